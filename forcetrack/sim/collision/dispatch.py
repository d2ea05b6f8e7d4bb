"""Which function serves which pair of shapes, and how much room a scene's contacts get."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forcetrack.sim.collision import plane_convex, sdf, sphere_capsule
from forcetrack.sim.collision.convex import patch
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import Geom, Manifold
from forcetrack.sim.model.shapes import Shape, Shapes, Table
from forcetrack.sim.model.topology import Group, Pairs, Tree

CONVEX, TERRAIN, PLANE_MESH = "convex", "terrain", "plane mesh"
STATIC_POINTS = 48  # Up to this many points in closed form each have a slot of their own, and constants fold.
MOST_CONTACTS = 4096  # [points] that a buffer may be asked to hold
_POINTS = {Shape.SPHERE: 1, Shape.ELLIPSOID: 1, Shape.CAPSULE: 2}
_CLASP = 128  # [points] at most
_DENSE_PAIRS = 12  # Up to this many pairs each have a gap in the state.


class Collider(NamedTuple):
    points: int
    function: Callable[[Geom, Geom], Manifold]


_SURFACES = {
    "plane": sdf.plane,
    "sphere": sdf.sphere,
    "capsule": sdf.capsule,
    "box": sdf.box,
    "cylinder": sdf.cylinder,
}
CLOSED_FORMS = {
    **{f"{name} sphere": Collider(1, partial(sphere_capsule.sphere, x)) for name, x in _SURFACES.items()},
    "plane capsule": Collider(2, sphere_capsule.plane_capsule),
    "capsule capsule": Collider(2, sphere_capsule.capsule_capsule),
    "plane box": Collider(4, plane_convex.box),
    "plane cylinder": Collider(5, plane_convex.cylinder),
    "plane ellipsoid": Collider(1, plane_convex.ellipsoid),
}


def kind_of(first: int, second: int) -> str:
    """For shapes in the order of `oriented`."""
    name = f"{Shape(first).name} {Shape(second).name}".lower()
    return name if name in (*CLOSED_FORMS, PLANE_MESH) else TERRAIN if first == Shape.HEIGHT_FIELD else CONVEX


def oriented(kinds: Table, geoms: Table) -> Table:
    """A plane or a height field comes first, and otherwise the shape that is less round."""
    rank = np.where(kinds[geoms] < Shape.SPHERE, Shape.SDF, kinds[geoms])
    return np.where(rank[:, :1] < rank[:, 1:], geoms[:, ::-1], geoms)


def solids_of(shapes: Shapes, geoms: Any) -> Solids:
    return Solids(shapes, shapes.forms(geoms))


def direct(kind: str, solids: Solids) -> Callable[[Geom, Geom], Manifold]:
    """The function for a kind that needs no search."""
    return partial(plane_convex.any_shape, solids) if kind == PLANE_MESH else CLOSED_FORMS[kind].function


def groups_of(kinds: Table, geoms: Table) -> tuple[Group, ...]:
    groups: list[Group] = []
    for kind, members in itertools.groupby(kind_of(*pair) for pair in kinds[geoms].tolist()):
        start, points = (
            groups[-1].stop if groups else 0,
            CLOSED_FORMS[kind].points if kind in CLOSED_FORMS else patch.POINTS,
        )
        groups.append(Group(kind, start, start + len(list(members)), points))
    return tuple(groups)


def order(kinds: Table, geom_body: Table, geoms: Table) -> Table:
    """Pairs of one kind lie together, and within those the pairs of two bodies."""
    names = [kind_of(*pair) for pair in kinds[geoms].tolist()]
    shapes = kinds[geoms] * np.isin(names, [CONVEX, TERRAIN], invert=True)[:, None]
    return np.lexsort((*geom_body[geoms].T[::-1], names, *shapes.T[::-1]))


def arrange(
    shapes: Shapes,
    tree: Tree,
    geom_body: Table,
    geoms: Table,
    margin: Table,
    spin: bool,
    capacity: int | None = None,
) -> Pairs:
    """From pairs in their `order`. By default each geom that moves has room for a face's worth of points,
    and two bodies for a clasp, in which all their geoms meet as the pads of a gripper do.
    """
    groups = groups_of(shapes.kind, geoms)
    kinds, points = {x.kind for x in groups}, sum(x.points * (x.stop - x.start) for x in groups)
    if points <= STATIC_POINTS and kinds.isdisjoint((CONVEX, TERRAIN)):
        return Pairs(geoms, geom_body[geoms], margin, groups, spin, None, len(geoms), has_gaps=True)
    used = np.unique(geoms)
    each = [_POINTS.get(kind, 4) for kind in shapes.kind[used[tree.moves[geom_body[used]]]]]
    linked = tree.moves[geom_body[geoms]].all(1)
    couple = np.unique(np.sort(geom_body[geoms[linked]]), axis=0, return_inverse=True)[1].ravel()
    own = np.repeat([x.points for x in groups], [x.stop - x.start for x in groups])
    clasp = min(np.bincount(couple, own[linked], 1).max().astype(int), _CLASP)
    capacity = capacity or 32 + sum(each) + int(clasp) + 32 * (TERRAIN in kinds)
    rows = min(len(geoms), max(capacity // 3, _DENSE_PAIRS))
    capacity = capacity if TERRAIN in kinds else min(capacity, points)
    return Pairs(
        geoms, geom_body[geoms], margin, groups, spin, capacity, rows, has_gaps=len(geoms) <= _DENSE_PAIRS
    )
