"""Which function serves which pair of shapes."""

from collections.abc import Callable
from functools import partial

from forcetrack.sim.collision import boxes, planes, round, surfaces
from forcetrack.sim.collision.touch import Geom, Touch
from forcetrack.sim.topology import Group, Shape

_SURFACES = {
    Shape.PLANE: surfaces.plane,
    Shape.SPHERE: surfaces.sphere,
    Shape.CAPSULE: surfaces.capsule,
    Shape.BOX: surfaces.box,
    Shape.CYLINDER: surfaces.cylinder,
    Shape.ELLIPSOID: surfaces.ellipsoid,
}

# (first shape, second shape) -> (contact points, function). A mesh's function takes its hull first.
COLLIDERS: dict[tuple[Shape, Shape], tuple[int, Callable[..., Touch]]] = {
    **{(shape, Shape.SPHERE): (1, partial(round.sphere, s)) for shape, s in _SURFACES.items()},
    (Shape.MESH, Shape.SPHERE): (1, lambda hull, *pair: round.sphere(surfaces.hull(*hull), *pair)),
    (Shape.PLANE, Shape.CAPSULE): (2, round.plane_capsule),
    (Shape.CAPSULE, Shape.CAPSULE): (2, round.capsule_capsule),
    (Shape.BOX, Shape.CAPSULE): (3, round.box_capsule),
    (Shape.CYLINDER, Shape.CAPSULE): (3, round.cylinder_capsule),
    (Shape.ELLIPSOID, Shape.CAPSULE): (1, round.ellipsoid_capsule),
    (Shape.PLANE, Shape.BOX): (4, planes.box),
    (Shape.PLANE, Shape.CYLINDER): (5, planes.cylinder),
    (Shape.PLANE, Shape.ELLIPSOID): (1, planes.ellipsoid),
    (Shape.PLANE, Shape.MESH): (5, lambda hull, *pair: planes.mesh(hull[0], *pair)),
    (Shape.BOX, Shape.BOX): (boxes.POINTS, boxes.box_box),
}


def collider(group: Group) -> Callable[[Geom, Geom], Touch]:
    function = COLLIDERS[group.shapes][1]
    return function if group.hull is None else partial(function, group.hull)
