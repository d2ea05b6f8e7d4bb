"""Draw a stage with no OpenGL: flat-shaded triangles from the back to the front."""

import numpy as np
import trimesh
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from forcetrack.sim.model.shapes import Shape
from forcetrack.viz.stage import ARROW_COLOUR, VIEW, Actor, Solid, Stage, turned

_SMOOTHING = 2  # Pixels are drawn at this many times the size, then averaged.
_RIGHT = np.cross([0, 0, 1], VIEW) / np.linalg.norm(VIEW[:2])
_CAMERA = np.stack([_RIGHT, np.cross(_RIGHT, VIEW), VIEW], 1)  # to right, down and near
_LIGHT = np.array([0.3, -0.5, 0.81])


def _evened(solid: Solid, radius: float) -> Solid:
    """Large triangles would be sorted wrongly, and tiny ones cost time for nothing."""
    vertices, faces = solid.vertices, solid.faces
    if solid.shape == Shape.MESH:
        _, kept, merged = np.unique(
            (vertices / radius * 80).round(), axis=0, return_index=True, return_inverse=True
        )
        vertices, faces = vertices[kept], merged.ravel()[faces]
        faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    if solid.shape != Shape.PLANE and len(faces):
        edge = max(radius / (6 if solid.shape == Shape.BOX else 2), np.ptp(vertices, axis=0).max() / 16)
        vertices, faces = trimesh.remesh.subdivide_to_size(vertices, faces, edge)[:2]
    return solid._replace(vertices=vertices, faces=faces)


class Camera:
    """Orthographic, on a square picture."""

    def __init__(self, stage: Stage, pixels: int) -> None:
        self.stage, self.size = stage, pixels * _SMOOTHING
        self.actors = [
            x._replace(solids=[_evened(solid, stage.radius) for solid in x.solids]) for x in stage.actors
        ]

    def _screen(self, points: np.ndarray, frame: int) -> np.ndarray:
        return ((points - self.stage.centres[frame]) @ _CAMERA / self.stage.radius + 1) * self.size / 2

    def _placed(self, actor: Actor, frame: int) -> list[Solid]:
        rotations, positions = turned(actor.rotations[frame]), actor.positions[frame]
        return [
            x._replace(vertices=x.vertices @ rotations[x.body].T + positions[x.body]) for x in actor.solids
        ]

    def _outline(self, points: np.ndarray, frame: int) -> list[float]:
        flat = self._screen(points, frame)[:, :2].clip(-1e5, 1e5)
        return flat[ConvexHull(flat, qhull_options="QJ").vertices].ravel().tolist()

    def picture(self, frame: int) -> Image.Image:
        image = Image.new("RGB", (self.size, self.size), "white")
        pen, (first, *ghosts) = (
            ImageDraw.Draw(image, "RGBA"),
            (self._placed(actor, frame) for actor in self.actors),
        )
        solids = [solid for solid in first if solid.shape != Shape.PLANE and len(solid.faces)]
        for plane in (solid for solid in first if solid.shape == Shape.PLANE):
            self._plane(pen, plane, solids, frame)
        for solid in (solid for ghost in ghosts for solid in ghost if len(solid.faces)):
            pen.polygon(self._outline(solid.vertices, frame), tuple((255 * solid.colour).astype(int)))
        if solids:
            self._triangles(pen, solids, frame)
        for point, force in zip(self.actors[0].points[frame], self.actors[0].forces[frame], strict=True):
            self._arrow(
                pen, *self._screen(np.stack([point, point + force / self.stage.newtons]), frame)[:, :2]
            )
        return image.reduce(_SMOOTHING)

    def _plane(self, pen: ImageDraw.ImageDraw, plane: Solid, solids: list[Solid], frame: int) -> None:
        """With a grid and shadows, which show travel and height."""
        corner, along, _, across = plane.vertices
        along, across = along - corner, across - corner
        normal = np.cross(along, across) / np.linalg.norm(np.cross(along, across))
        if normal @ VIEW <= 0:
            return
        pen.polygon(self._outline(plane.vertices, frame), tuple((255 * plane.colour).astype(int)))
        for side, other in ((along, across), (across, along)):
            step = self.stage.radius / 2 / np.linalg.norm(side)
            near = round((self.stage.centres[frame] - corner) @ side / (side @ side) / step)
            for share in (x for x in step * np.arange(near - 12, near + 13) if 0 <= x <= 1):
                ends = self._screen(corner + share * side + np.outer([0, 1], other), frame)
                pen.line(
                    ends[:, :2].ravel().tolist(), tuple((235 * plane.colour[:3]).astype(int)), _SMOOTHING
                )
        for solid in (solid for solid in solids if solid.body):
            pen.polygon(
                self._outline(solid.vertices - np.outer((solid.vertices - corner) @ normal, normal), frame),
                (0, 0, 0, 30),
            )

    def _triangles(self, pen: ImageDraw.ImageDraw, solids: list[Solid], frame: int) -> None:
        corners = np.concatenate([solid.vertices[solid.faces] for solid in solids])
        colours = np.repeat([solid.colour[:3] for solid in solids], [len(solid.faces) for solid in solids], 0)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        light = 0.7 + 0.4 * normals @ _LIGHT / (np.linalg.norm(normals, axis=1) + 1e-30)
        screen, shades = (
            self._screen(corners, frame).clip(-1e5, 1e5),
            (255 * colours * light[:, None]).clip(0, 255).astype(int),
        )
        (facing,) = np.nonzero(normals @ VIEW > 0)
        order = facing[screen[facing, :, 2].sum(1).argsort()]
        for points, shade in zip(
            screen[order, :, :2].reshape(-1, 6).tolist(), shades[order].tolist(), strict=True
        ):
            pen.polygon(points, tuple(shade))

    def _arrow(self, pen: ImageDraw.ImageDraw, tail: np.ndarray, tip: np.ndarray) -> None:
        length = np.linalg.norm(tip - tail)
        if 1 < length < 1e5:
            back = (tail - tip) * min(self.size / 30 / length, 0.5)
            side = back[::-1] * [0.45, -0.45]
            pen.line([*tail, *(tip + back)], ARROW_COLOUR, 3 * _SMOOTHING)
            pen.polygon([*tip, *(tip + back + side), *(tip + back - side)], ARROW_COLOUR)
