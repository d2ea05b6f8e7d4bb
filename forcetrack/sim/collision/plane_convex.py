"""Boxes, cylinders, ellipsoids and convex meshes against a plane."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import spatial
from forcetrack.sim.collision.convex import patch, support
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import FAR, Geom, Manifold, on_face
from forcetrack.sim.model.shapes import Form
from forcetrack.sim.spatial import direction, first_best, sign

_CORNERS = ((1, 1), (-1, 1), (-1, -1), (1, -1))  # of a rectangle, in order around it


def _up(plane: Geom, solid: Geom) -> Array:
    return plane.rotation[:, 2] @ solid.rotation


def _touch(plane: Geom, solid: Geom, local: Array) -> Manifold:
    points, normal = solid.pos[None] + local @ solid.rotation.T, plane.rotation[:, 2]
    return on_face(points, (points - plane.pos[None]) @ normal, normal)


def _face_axes(toward: Array) -> Array:
    """Rows: two axes along the face of a box that looks most in a direction, then its normal."""
    face = first_best(abs(toward))
    return jnp.stack([jnp.roll(face, 1), jnp.roll(face, 2), face * sign(toward)])


def _face_corners(axes: Array, size: Array) -> Array:
    return jnp.array([(*corner, 1.0) for corner in _CORNERS]) @ (axes * size[None])


def box(plane: Geom, solid: Geom) -> Manifold:
    return _touch(plane, solid, _face_corners(_face_axes(-_up(plane, solid)), solid.size))


def cylinder(plane: Geom, solid: Geom) -> Manifold:
    """Four points on the lower rim, from its lowest one round, and the lowest of the upper rim."""
    up, radius = _up(plane, solid), solid.size[0]
    x, y = radius * support.azimuth(-up)
    z = -sign(up[2]) * solid.size[1]
    points = jnp.array([[x, y, z], [-y, x, z], [-x, -y, z], [y, -x, z], [x, y, -z]])
    return _touch(plane, solid, points)


def ellipsoid(plane: Geom, solid: Geom) -> Manifold:
    return _touch(plane, solid, -(solid.size * direction(solid.size * _up(plane, solid))[0])[None])


def any_shape(solids: Solids, plane: Geom, solid: Geom) -> Manifold:
    """The corners of the lowest face, and the lowest point unless it is among them."""
    normal, scale = plane.rotation[:, 2], support.scale(solids, solid)
    feature = support.feature(solids, solid, -_up(plane, solid))
    quad, corners = support.patch(solids, feature)
    cases: dict[tuple[Form, ...], Any] = {(Form.ELLIPSOID,): lambda: -direction(scale * _up(plane, solid))[0]}
    local = jnp.concatenate([quad, solids.choose(solid, feature.vertex, cases)[None]]) * scale[None]
    centre = solid.pos - support.radius(solids, solid) * normal
    found = _touch(plane, solid._replace(pos=centre, rotation=support.turned(solids, solid, -normal)), local)
    used, noise = np.arange(4, dtype=np.int32) < corners, spatial.rounding(abs(local[4]).sum())
    is_needed = patch.is_deepest(found.gap[4], jnp.where(used, found.gap[:4], FAR), noise)
    return found.only(jnp.append(used, is_needed))
