"""Which function serves which pair of shapes."""

from collections.abc import Callable
from functools import partial

from forcetrack.sim.collision import box_box, plane_convex, sdf, sphere_capsule
from forcetrack.sim.collision.manifold import Geom, Touch
from forcetrack.sim.model.topology import Group, Shape

_SURFACES = {
    Shape.PLANE: sdf.plane,
    Shape.SPHERE: sdf.sphere,
    Shape.CAPSULE: sdf.capsule,
    Shape.BOX: sdf.box,
    Shape.CYLINDER: sdf.cylinder,
    Shape.ELLIPSOID: sdf.ellipsoid,
}

# (first shape, second shape) -> (contact points, function). A mesh's function takes its hull first.
COLLIDERS: dict[tuple[Shape, Shape], tuple[int, Callable[..., Touch]]] = {
    **{(shape, Shape.SPHERE): (1, partial(sphere_capsule.sphere, s)) for shape, s in _SURFACES.items()},
    (Shape.MESH, Shape.SPHERE): (1, lambda hull, *pair: sphere_capsule.sphere(sdf.hull(*hull), *pair)),
    (Shape.PLANE, Shape.CAPSULE): (2, sphere_capsule.plane_capsule),
    (Shape.CAPSULE, Shape.CAPSULE): (2, sphere_capsule.capsule_capsule),
    (Shape.BOX, Shape.CAPSULE): (3, sphere_capsule.box_capsule),
    (Shape.CYLINDER, Shape.CAPSULE): (3, sphere_capsule.cylinder_capsule),
    (Shape.ELLIPSOID, Shape.CAPSULE): (1, sphere_capsule.ellipsoid_capsule),
    (Shape.PLANE, Shape.BOX): (4, plane_convex.box),
    (Shape.PLANE, Shape.CYLINDER): (5, plane_convex.cylinder),
    (Shape.PLANE, Shape.ELLIPSOID): (1, plane_convex.ellipsoid),
    (Shape.PLANE, Shape.MESH): (5, lambda hull, *pair: plane_convex.mesh(hull[0], *pair)),
    (Shape.BOX, Shape.BOX): (box_box.POINTS, box_box.box_box),
}


def collider(group: Group) -> Callable[[Geom, Geom], Touch]:
    function = COLLIDERS[group.shapes][1]
    return function if group.hull is None else partial(function, group.hull)
