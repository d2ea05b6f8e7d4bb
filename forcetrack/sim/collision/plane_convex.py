"""Boxes, cylinders, ellipsoids and convex meshes against a plane."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import spatial
from forcetrack.sim.collision.manifold import Geom, Touch, on_face
from forcetrack.sim.spatial import direction, first_best, sign

CORNERS = ((1, 1), (-1, 1), (-1, -1), (1, -1))  # of a rectangle, in order around it
_LEVEL = 1e-4  # [rad] A cylinder tilted less than this stands on four fixed points of its rim.
_LEAN = 0.05  # [rad] A face of a mesh within this angle of the plane is held at its corners.


def _up(plane: Geom, solid: Geom) -> Array:
    return plane.rotation[:, 2] @ solid.rotation


def _touch(plane: Geom, solid: Geom, local: Array) -> Touch:
    points, normal = solid.pos[None] + local @ solid.rotation.T, plane.rotation[:, 2]
    return on_face(points, (points - plane.pos[None]) @ normal, normal)


def face_axes(toward: Array) -> Array:
    """Rows: two axes along the face of a box that looks most in a direction, then its normal."""
    face = first_best(abs(toward))
    return jnp.stack([jnp.roll(face, 1), jnp.roll(face, 2), face * sign(toward)])


def face_corners(axes: Array, size: Array) -> Array:
    return jnp.array([(*corner, 1.0) for corner in CORNERS]) @ (axes * size[None])


def box(plane: Geom, solid: Geom) -> Touch:
    return _touch(plane, solid, face_corners(face_axes(-_up(plane, solid)), solid.size))


def cylinder(plane: Geom, solid: Geom) -> Touch:
    """Four points on the lower rim, from its lowest one round, and the lowest of the upper rim."""
    up, radius = _up(plane, solid), solid.size[0]
    downhill, tilt = direction(-up[:2])
    x, y = radius * jnp.where(tilt > _LEVEL, downhill, np.array([1.0, 0.0]))
    z = -sign(up[2]) * solid.size[1]
    points = jnp.array([[x, y, z], [-y, x, z], [-x, -y, z], [y, -x, z], [x, y, -z]])
    return _touch(plane, solid, points)


def ellipsoid(plane: Geom, solid: Geom) -> Touch:
    return _touch(plane, solid, -(solid.size * direction(solid.size * _up(plane, solid))[0])[None])


def mesh(vertices: np.ndarray, plane: Geom, solid: Geom) -> Touch:
    """The lowest vertex, and those that would be lowest if the plane leaned in four directions."""
    up = lax.stop_gradient(_up(plane, solid))
    east = direction(spatial.cross(up, np.array([0.83, 0.47, 0.3])))[0]
    north = spatial.cross(up, east)
    leans = _LEAN * jnp.stack([east, north, -east, -north, 0 * east])
    points = first_best(-(up[None] + leans) @ vertices.T) @ vertices
    repeats = jnp.all(points[:, None] == points[None], -1) & np.tri(5, k=-1, dtype=bool)
    return _touch(plane, solid, points).only(~repeats.any(1))
