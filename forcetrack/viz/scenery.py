"""A stage in viser. Its nodes are numbered, so no name of a user's reaches it."""

import contextlib
import io
from collections.abc import Generator
from typing import Any

import numpy as np
import viser

from forcetrack.sim.model.shapes import Shape
from forcetrack.viz.stage import ARROW_COLOUR, VIEW, Stage

_FIELD_OF_VIEW = 0.6  # [rad]
_SEE_THROUGH = 0.7  # The opacity of moving bodies, inside which arrows begin.


class _Private(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """A page could otherwise ask for a tunnel to the internet."""


@contextlib.contextmanager
def serving(port: int = 0) -> Generator[viser.ViserServer]:
    """On loopback, and without viser's banners."""
    with contextlib.redirect_stdout(io.StringIO()):
        server = _Private("127.0.0.1", port, "Forcetrack", verbose=False)
    try:
        server.gui.configure_theme(show_share_button=False, show_logo=False, control_width="large")
        yield server
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.stop()


class Scenery:
    def __init__(self, server: viser.ViserServer, stage: Stage) -> None:
        self.stage, scene, camera = stage, server.scene, server.initial_camera
        camera.fov, camera.look_at, camera.position = (
            _FIELD_OF_VIEW,
            np.zeros(3),
            VIEW * stage.radius / np.sin(_FIELD_OF_VIEW / 2),
        )
        camera.near = stage.radius / 50
        self.root = scene.add_frame("/stage", show_axes=False)
        self.bodies: list[tuple[Any, np.ndarray, np.ndarray]] = []
        for number, actor in enumerate(stage.actors):
            for body in sorted({solid.body for solid in actor.solids}):
                frame = scene.add_frame(f"/stage/{number}-{body}", show_axes=False)
                self.bodies.append((frame, actor.positions[:, body], actor.rotations[:, body]))
            for index, (body, vertices, faces, colour, shape) in enumerate(actor.solids):
                opacity = min(float(colour[3]), _SEE_THROUGH if body else 1)
                scene.add_mesh_simple(
                    *(f"/stage/{number}-{body}/{index}", vertices, faces),
                    color=tuple((255 * colour[:3]).astype(int).tolist()),
                    opacity=opacity if opacity < 1 else None,
                    flat_shading=shape in (Shape.BOX, Shape.MESH, Shape.CYLINDER),
                    cast_shadow=not number and shape != Shape.PLANE,
                )
        sizes = {
            "shaft_radius": stage.radius / 60,
            "head_radius": stage.radius / 25,
            "head_length": stage.radius / 12,
        }
        self.arrows = scene.add_arrows("/stage/forces", self._arrows(0), ARROW_COLOUR, **sizes)  # ty: ignore

    def _arrows(self, frame: int) -> np.ndarray:
        points, forces = self.stage.actors[0].points[frame], self.stage.actors[0].forces[frame]
        return np.stack([points, points + forces / self.stage.newtons], 1)[forces.any(1)].astype(np.float32)

    def show(self, frame: int) -> None:
        self.root.position = -self.stage.centres[frame]
        for handle, positions, rotations in self.bodies:
            handle.position, handle.wxyz = positions[frame], rotations[frame]
        self.arrows.points = self._arrows(frame)
