"""A record as triangles and arrows at some instants, for any renderer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import trimesh
from matplotlib import colors
from scipy.spatial.transform import Rotation

from forcetrack.sim.model.shapes import Shape
from forcetrack.viz.traces import Trace

MOST_ARROWS = 32
VIEW = np.array([0.35, -0.9, 0.3]) / np.linalg.norm([0.35, -0.9, 0.3])  # from the scene to the camera
ARROW_COLOUR = (214, 39, 40)
_ARROW = 0.9  # The length of a large force, in radii of the scene.
_UNSET, _PLAIN = np.array(
    [[0.5, 0.5, 0.5, 1], [0.45, 0.62, 0.8, 1]]
)  # MuJoCo's colour for a geom with none, and ours
_MOST_SAMPLES = 256  # of a height field that are drawn, each way
_HIDDEN_GROUP = 3  # From this group on, MuJoCo's viewer hides geoms.


class Solid(NamedTuple):
    body: int  # 0 for the world
    vertices: np.ndarray  # in the body's frame
    faces: np.ndarray
    colour: np.ndarray  # RGBA from 0 to 1
    shape: Shape


class Actor(NamedTuple):
    """One trace, with a row for each frame."""

    solids: list[Solid]
    positions: np.ndarray  # (frame, body, 3), the world included
    rotations: np.ndarray  # (frame, body, 4)
    points: np.ndarray  # (frame, arrow, 3) [m]
    forces: np.ndarray  # (frame, arrow, 3) [N]


class Stage(NamedTuple):
    times: np.ndarray  # [s] of the frames
    actors: list[Actor]
    centres: np.ndarray  # (frame, 3) where the camera looks; it follows a scene that travels
    radius: float  # [m] about the centre, which holds all that moves
    newtons: float  # [N/m] of an arrow


def _terrain(model: Any, grid: int, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns, (x, y) = model.hfield_nrow[grid], model.hfield_ncol[grid], model.hfield_size[grid, :2]
    heights = heights[model.hfield_adr[grid] :][: rows * columns].reshape(rows, columns)
    points = np.stack([*np.meshgrid(np.linspace(-x, x, columns), np.linspace(-y, y, rows)), heights], -1)
    points = points[np.ix_(*(np.linspace(0, n - 1, min(n, _MOST_SAMPLES), dtype=int) for n in heights.shape))]
    rows, columns = points.shape[:2]
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    return points.reshape(-1, 3), (
        corners + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])
    ).reshape(-1, 3)


def _mesh(model: Any, geom: int, size: np.ndarray, heights: Any) -> tuple[np.ndarray, np.ndarray]:
    shape, made = Shape(model.geom_type[geom]), trimesh.creation
    if shape == Shape.HEIGHT_FIELD:
        return _terrain(model, model.geom_dataid[geom], heights)
    if shape == Shape.MESH:
        index = model.geom_dataid[geom]
        vertices, faces = (
            model.mesh_vert[model.mesh_vertadr[index] :],
            model.mesh_face[model.mesh_faceadr[index] :],
        )
        return vertices[: model.mesh_vertnum[index]], faces[: model.mesh_facenum[index]]
    if shape == Shape.PLANE:
        return np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * size, np.array(
            [[0, 1, 2], [0, 2, 3]]
        )
    if shape == Shape.CAPSULE:
        mesh = made.capsule(2 * size[1], size[0], [12, 8])
    elif shape == Shape.CYLINDER:
        mesh = made.cylinder(size[0], 2 * size[1], 24)
    else:
        mesh = made.box(2 * size) if shape == Shape.BOX else made.icosphere(3)
    return np.asarray(mesh.vertices) * {Shape.SPHERE: size[0], Shape.ELLIPSOID: size}.get(
        shape, 1
    ), np.asarray(mesh.faces)


def turned(quaternions: np.ndarray) -> np.ndarray:
    """Rotation matrices."""
    return (
        Rotation.from_quat(quaternions.reshape(-1, 4), scalar_first=True)
        .as_matrix()
        .reshape(*quaternions.shape[:-1], 3, 3)
    )


def _solids(trace: Trace, planes: bool, reach: float = 0.0) -> list[Solid]:
    """The planes, which have no end and are drawn out to `reach` at least, or else all other geoms."""
    model, heights, solids = trace.record.source.model, trace.record.parameters.terrain_heights, []
    for geom, (body, size) in enumerate(
        zip(model.geom_bodyid, trace.record.parameters.geom_size, strict=True)
    ):
        own, material = model.geom_rgba[geom], model.geom_matid[geom]
        colour = model.mat_rgba[material] if material >= 0 and np.allclose(own, _UNSET) else own
        hidden = (
            colour[3] == 0
            or model.geom_group[model.geom_bodyid == body].min() < _HIDDEN_GROUP <= model.geom_group[geom]
        )
        if not hidden and (model.geom_type[geom] == Shape.PLANE) == planes:
            vertices, faces = _mesh(model, geom, np.full(3, reach) if planes else size, heights)
            vertices = vertices @ turned(model.geom_quat[geom]).T + model.geom_pos[geom]
            colour = np.array([0.88, 0.88, 0.88, 1]) if planes and np.ptp(colour[:3]) == 0 else colour
            colour = _PLAIN if np.allclose(colour, _UNSET) else colour
            solids.append(Solid(int(body), vertices, faces, colour, Shape(model.geom_type[geom])))
    return solids


def _arrows(record: Any, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each pair, the row with the largest force since the frame before, so that no impact is missed."""
    loads, bodies = np.nan_to_num(record.pairs.load), record.source.model.geom_bodyid
    pairs = np.array([i for i in np.argsort(-loads.sum(0))[:MOST_ARROWS] if loads[:, i].any()], int)
    starts = np.minimum(np.concatenate([ends[:1], ends[:-1] + 1]), ends)
    rows = np.array(
        [start + loads[start : end + 1, pairs].argmax(0) for start, end in zip(starts, ends, strict=True)]
    )
    # The force is drawn on what a target names first, or else on the body that is not the world.
    sides = np.array([1 if bodies[second] else -1 for _, second in record.pair_geoms], int)
    for gauge in record.gauges:
        named = record.source.sides(record.pair_geoms, *gauge.between)
        sides = np.where(named, named, sides)
    points = record.pairs.moment[rows, pairs] / np.maximum(loads[rows, pairs], 1e-30)[..., None]
    return np.nan_to_num(points), np.nan_to_num(record.pairs.force[rows, pairs] * sides[pairs, None])


def _actor(trace: Trace, times: np.ndarray, leads: bool) -> Actor:
    """A world that stops being finite, or ends early, stands still. Those that do not lead are tinted ghosts."""
    record = trace.record
    finite = np.isfinite(record.positions.sum((1, 2)) + record.rotations.sum((1, 2)))
    rows = np.minimum(
        np.searchsorted(record.time, times - record.duration / 2), max(finite.cumprod().sum() - 1, 0)
    )
    positions = np.pad(
        np.nan_to_num(record.positions[rows], posinf=0, neginf=0).clip(-1e6, 1e6), ((0, 0), (1, 0), (0, 0))
    )
    rotations = np.pad(np.nan_to_num(record.rotations[rows], posinf=0, neginf=0), ((0, 0), (1, 0), (0, 0)))
    rotations[~rotations.any(-1), 0] = 1
    solids, arrows = _solids(trace, False), _arrows(record.by_pair(), rows)
    if leads:
        return Actor(solids, positions, rotations, *arrows)
    ghost = np.array(colors.to_rgba(f"C{trace.colour}", 0.3))
    return Actor(
        [x._replace(colour=ghost) for x in solids if x.body],
        positions,
        rotations,
        *(x[:, :0] for x in arrows),
    )


def _differing(ghost: Actor, first: Actor, radius: float) -> Actor:
    """A ghost that always lies inside the same body of the first would only tint it."""
    if ghost.positions.shape != first.positions.shape:
        return ghost
    moved = abs(ghost.positions - first.positions).max((0, 2)) / radius + abs(
        ghost.rotations - first.rotations
    ).max((0, 2))
    return ghost._replace(solids=[solid for solid in ghost.solids if moved[solid.body] > 0.05])


def stage(traces: Sequence[Trace], interval: float) -> Stage:
    """With a frame at the start, and one after each `interval` seconds."""
    start = float(traces[0].record.time[0] - traces[0].record.duration)
    times = start + interval * np.arange(
        round((max(x.record.time[-1] for x in traces) - start) / interval) + 1
    )
    first, *others = (_actor(trace, times, trace is traces[0]) for trace in traces)
    lows, highs = [], []
    unseen = [(len(first.positions[0]) - 1, np.eye(3) / 10)]  # A body with no geom still has a place.
    for body, vertices in [solid[:2] for solid in first.solids if solid.body] or unseen:
        corners = trimesh.bounds.corners([vertices.min(0), vertices.max(0)])
        placed = corners @ turned(first.rotations[:, body]).mT + first.positions[:, body, None]
        lows, highs = [*lows, placed.min(1)], [*highs, placed.max(1)]
    low, high = np.min(lows, 0), np.max(highs, 0)
    size = np.median((high - low).max(1))
    travels = (high.max(0) - low.min(0) > [5 * size, 5 * size, 20 * size])[None]
    middle = np.where(travels, (low + high) / 2, (low.min(0) + high.max(0)) / 2)
    reach = float(np.maximum(high - middle, middle - low).max())
    radius = reach * (
        1.25 if len(lows) > 1 or reach > size else 1.8
    )  # A lone, still body needs room about it.
    sizes = np.linalg.norm(first.forces, axis=-1).max(1, initial=0)
    large = min(sizes.max(), 2 * np.quantile(sizes[sizes > 0], 0.9)) if sizes.any() else 1.0
    planes = _solids(traces[0], True, abs(middle[:, :2]).max() + 2 * radius)
    others = [_differing(ghost, first, radius) for ghost in others]
    return Stage(
        times,
        [first._replace(solids=planes + first.solids), *others],
        middle,
        radius,
        large / (_ARROW * radius),
    )
