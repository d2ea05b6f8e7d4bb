"""Convex shapes as tables: vertices by direction, the edges around each vertex, and faces with their outlines.

Every shape is a unit shape times a scale, grown by a radius. A cylinder or capsule is stored as the one slice
that faces +x; it is turned about its axis to face a contact, and so stays round.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forcetrack.sim.model.shapes import Table

CHUNK = 4  # [vectors] that one pass of a search compares
LINE_WIDTH = 0.02  # As a share of its radius: how far aside another line may lie and still count as parallel.
_FACE_WEIGHT = (
    0.02  # In choosing a face, its own alignment counts this much beside that of its flattest edge.
)
_COPLANAR = 5e-4  # [rad] Triangles that meet at less than this are one face.
_RIM = 32  # [sides] of the polygon around a cap, which only places the points that other shapes have on it


class Hulls(NamedTuple):
    """A list is a first chunk and a number of chunks. Searching one finds the vector that best follows a direction."""

    form: Table  # (form, 3) its first cell, the cells along a side of its cube map, and its first vertex
    cell: Table  # (cell, 2) the list of the vertices that can be furthest in the directions of a cell
    chunk: Table  # (chunk, CHUNK, 3)
    member: Table  # (chunk * CHUNK,) the vertex or the edge that each vector stands for
    vertex: Table  # (vertex, 3)
    fan: Table  # (vertex, 2) the list of the edges that leave a vertex, once for each face beside them
    edge_end: Table  # (edge, 3)
    edge_face: Table
    plane: Table  # (face, 4) the outward normal, and its product with the face's points
    quad: Table  # (face, 4, 3) the corners in order, the last repeated; of more than four, some that span it
    face: Table  # (face, 3) its first side, its number of sides, and its number of corners
    side: Table  # (side, 4) as `plane`, but within the face


class _Solid(NamedTuple):
    vertex: Table
    edge: Table  # (edge, 3) start, end and face
    plane: Table
    quad: Table
    corners: Table
    side: Table
    side_face: Table


def build(meshes: Sequence[Table]) -> Hulls:
    """For the forms of `Shapes.form`: sphere, capsule, ellipsoid, cylinder and box, then these meshes."""
    cube = np.indices((2, 2, 2)).reshape(3, -1).T[:, ::-1] * 2.0 - 1
    solids = [_point(), _round(0.0), _point(), _round(1.0), _polytope(cube), *map(_polytope, meshes)]
    parts: dict[str, list[Any]] = defaultdict(list)

    def length(name: str) -> int:
        return sum(map(len, parts[name]))

    def add_lists(name: str, count: int, owners: Table, vectors: Table, members: Table) -> None:
        order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=count)
        chunks = -(-sizes // CHUNK)
        parts[name].append(np.stack([length("chunk") + np.cumsum(chunks) - chunks, chunks], 1))
        owner = np.repeat(np.arange(count), chunks * CHUNK)
        within = np.arange(len(owner)) - CHUNK * (np.cumsum(chunks) - chunks)[owner]
        padded = order[(np.cumsum(sizes) - sizes)[owner] + np.minimum(within, sizes[owner] - 1)]
        parts["chunk"].append(vectors[padded].reshape(-1, CHUNK, 3))
        parts["member"].append(members[padded])

    for solid in solids:
        resolution = int(np.clip(np.sqrt(len(solid.vertex) / 2), 1, 20))
        parts["form"].append([[length("cell"), resolution, length("vertex")]])
        cells, vertices = _cube_map(solid.vertex, resolution)
        add_lists("cell", 6 * resolution**2, cells, solid.vertex[vertices], length("vertex") + vertices)
        start, end, face = solid.edge.T
        scores = _unit(solid.vertex[end] - solid.vertex[start]) + _FACE_WEIGHT * solid.plane[face, :3]
        add_lists("fan", len(solid.vertex), start, scores, length("edge_end") + np.arange(len(start)))
        sides = np.bincount(solid.side_face, minlength=len(solid.plane))
        parts["edge_end"].append(solid.vertex[end])
        parts["edge_face"].append(length("plane") + face)
        parts["face"].append(np.stack([length("side") + np.cumsum(sides) - sides, sides, solid.corners], 1))
        parts["side"].append(solid.side[np.argsort(solid.side_face, kind="stable")])
        for name in ("vertex", "plane", "quad"):
            parts[name].append(getattr(solid, name))
    return Hulls(**{name: np.concatenate(arrays) for name, arrays in parts.items()})


def _unit(vectors: Table) -> Table:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def _cube_map(vertices: Table, resolution: int) -> tuple[Table, Table]:
    """Pairs of a cell and a vertex. A vertex is left out if one other is ahead of it at all four corners."""
    ticks, found = np.linspace(-1, 1, resolution + 1), []
    corner = np.arange((resolution + 1) ** 2).reshape(resolution + 1, -1)
    corners = np.stack([corner[:-1, :-1], corner[1:, :-1], corner[:-1, 1:], corner[1:, 1:]], -1).reshape(
        -1, 4
    )
    grid = np.stack(np.meshgrid(ticks, ticks, indexing="ij"), -1).reshape(-1, 2)
    for face in range(6):
        directions = np.roll(np.c_[np.full(len(grid), 1 - 2 * (face // 3)), grid], face % 3, 1)
        heights = directions @ vertices.T
        leaders = np.c_[(directions[corners].sum(1) @ vertices.T).argmax(1), heights.argmax(1)[corners]]
        ahead = np.zeros((len(corners), len(vertices)), bool)
        for own in corners.T:
            ahead |= heights[own] >= heights[own, leaders[:, 0], None]
        cell, vertex = np.nonzero(ahead)
        for leader in leaders.T[1:]:
            kept = (
                heights[corners[cell], vertex[:, None]] >= heights[corners[cell], leader[cell, None]]
            ).any(1)
            cell, vertex = cell[kept], vertex[kept]
        found.append((face * resolution**2 + cell, vertex))
    cells, members = map(np.concatenate, zip(*found, strict=True))
    return cells, members


def _point() -> _Solid:
    """One vertex, with a face that has no corners."""
    zeros = np.zeros((1, 3))
    return _Solid(
        zeros,
        zeros.astype(int),
        np.eye(1, 4),
        np.zeros((1, 4, 3)),
        np.zeros(1, int),
        np.eye(1, 4),
        np.zeros(1, int),
    )


def _round(rim: float) -> _Solid:
    """A capsule's axis or a cylinder's side as a narrow face, and a cylinder's caps."""
    vertex = np.array([[rim, 0, -1], [rim, 0, 1], [-rim, 0, -1], [-rim, 0, 1]])
    sides = np.array([[0, 0, 1, 1], [0, 0, -1, 1], [0, 1, 0, LINE_WIDTH], [0, -1, 0, LINE_WIDTH]])
    edges, planes, quads = [[0, 1, 0], [1, 0, 0]], [[1, 0, 0, rim]], [vertex[[0, 1, 1, 0]]]
    if rim:
        angles = 2 * np.pi * np.arange(_RIM) / _RIM
        circle = np.stack([np.cos(angles), np.sin(angles), 0 * angles, 1 + 0 * angles], 1)
        edges += [[0, 2, 1], [1, 3, 2]]
        planes += [[0, 0, z, 1] for z in (-1, 1)]
        quads += [circle[:: _RIM // 4, :3].round() + np.array([[0, 0, z]]) for z in (-1, 1)]
        sides = np.concatenate([sides, circle, circle])
    side_face = np.repeat([0, 1, 2], [4, _RIM, _RIM])[: len(sides)]
    return _Solid(vertex, *map(np.array, (edges, planes, quads, [2, 4, 4][: len(planes)])), sides, side_face)


def _faces(points: Table) -> tuple[Any, Table, Table]:
    """The hull, the face of each of its triangles, and the faces' normals."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import ConvexHull

    hull = ConvexHull(points)
    normals, corners, count = hull.equations[:, :3], points[hull.simplices], len(hull.simplices)
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)

    def merged(joined: Table) -> tuple[Table, Table]:
        own, place = np.nonzero(joined)
        graph = coo_array((np.ones(len(own)), (own, hull.neighbors[own, place])), (count, count))
        face = csgraph.connected_components(graph, directed=False)[1]
        return face, _unit(np.stack([np.bincount(face, (areas + 1e-30) * x) for x in normals.T], 1))

    bends = np.linalg.norm(normals[:, None] - normals[hull.neighbors], axis=2)
    face, mean = merged(bends < _COPLANAR)
    # Many slight bends add up to a curve, whose triangles must stay apart.
    curved = np.bincount(face, np.linalg.norm(normals - mean[face], axis=1) > 2 * _COPLANAR)[face] > 0
    return hull, *merged(bends < np.where(curved[:, None], 1e-2, 1) * _COPLANAR)


def _polytope(points: Table) -> _Solid:
    hull, face, normal = _faces(points)
    triangle, place = np.nonzero(face[:, None] != face[hull.neighbors])
    start, end = (hull.simplices[triangle, (place + k) % 3] for k in (1, 2))
    side_face, count = face[triangle], len(normal)

    owner, corner = np.unique(np.stack([np.tile(side_face, 2), np.r_[start, end]], 1), axis=0).T
    corners = np.bincount(owner, minlength=count)
    centre = np.stack([np.bincount(owner, x) for x in points[corner].T], 1) / corners[:, None]
    first, spokes = np.cumsum(corners) - corners, points[corner] - centre[owner]
    east = spokes[first][owner]
    angle = np.arctan2(np.sum(np.cross(east, spokes) * normal[owner], 1), np.sum(east * spokes, 1))
    corner = corner[np.lexsort((angle, owner))]
    quad = points[corner[first[:, None] + np.minimum(np.arange(4), corners[:, None] - 1)]]

    outward = _unit(np.cross(points[end] - points[start], normal[side_face]))
    outward *= np.where(np.sum(outward * (points[start] - centre[side_face]), 1) < 0, -1, 1)[:, None]
    reach = np.einsum("sx,scx->sc", outward, quad[side_face]).max(1)
    for index in np.flatnonzero(corners > 4):
        outline, own = points[corner[first[index] :][: corners[index]]], side_face == index
        quad[index], reach[own] = _spanning(outline, normal[index]), (outward[own] @ outline.T).max(1)
    height = np.full(count, -np.inf)
    np.maximum.at(height, face, np.einsum("tx,tcx->tc", normal[face], points[hull.simplices]).max(1))

    # A vertex inside a face has an edge of no length, which leads to that face.
    inner = ~np.isin(hull.simplices, corner)
    edges = [(start, end, side_face), (end, start, side_face)]
    edges.append((hull.simplices[inner], hull.simplices[inner], face[np.nonzero(inner)[0]]))
    edge = np.concatenate([np.stack(x, 1) for x in edges])
    return _Solid(points, edge, np.c_[normal, height], quad, corners, np.c_[outward, reach], side_face)


def _spanning(outline: Table, normal: Table) -> Table:
    """Nearly the largest quadrilateral in a convex polygon."""
    one = np.linalg.norm(outline - outline.mean(0), axis=1).argmax()
    picks = [one, np.linalg.norm(outline - outline[one], axis=1).argmax()]
    for _ in range(3):
        aside = outline @ np.cross(outline[picks[1]] - outline[picks[0]], normal)
        picks = [aside.argmin(), aside.argmax(), *picks[:2]]
    return outline[np.sort(picks)]
