"""A box against a box: the best separating axis, then the overlap of two faces or two edges."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import spatial
from forcetrack.sim.collision.manifold import FAR, Geom, Touch, on_face
from forcetrack.sim.collision.plane_convex import CORNERS, face_axes, face_corners
from forcetrack.sim.collision.sphere_capsule import clip_line
from forcetrack.sim.spatial import clamp, divide, dot, first_best, sign

POINTS = 13
_TOLERANCE = 1e-4  # As a share of the boxes' size: flush faces and level seams count as exact.


def box_box(first: Geom, second: Geom) -> Touch:
    tolerance = jax.lax.stop_gradient(_TOLERANCE * jnp.minimum(first.size.max(), second.size.max()))
    axes, gaps, scores = _axes(first, second, tolerance)
    face = first_best(scores[:6] - tolerance * np.repeat([0.0, 0.1], 3))
    edge = first_best(scores[6:])
    crossed = scores[6:].max() > scores[:6].max() + 2 * tolerance

    swap, normal = face[3:].sum() > 0, face @ axes[:6]
    reference, incident = jax.tree.map(lambda a, b: jnp.where(swap, b, a), (first, second), (second, first))
    faces = _faces(reference, incident, jnp.where(swap, -normal, normal), tolerance)
    faces = faces._replace(normal=jnp.where(swap, -faces.normal, faces.normal))

    gap = jnp.where(crossed, edge @ gaps[6:], face @ gaps[:6])
    normal = jnp.where(crossed, edge @ axes[6:], normal)
    faces = faces.only(faces.gap > gap - 2 * tolerance)
    along = jnp.where(crossed, edge.reshape(3, 3), 0.0)
    nearest = on_face(_nearest(first, second, normal, along)[None], gap[None], normal)
    nearest = nearest.only((crossed & (faces.gap.min() > gap + tolerance)) | (faces.gap.min() == FAR))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), faces, nearest)


def _axes(first: Geom, second: Geom, tolerance: Array) -> tuple[Array, Array, Array]:
    """The 15 axes, their gaps, and scores that favour an axis which stays clear over the shift."""
    crosses, sines = spatial.direction(spatial.cross(first.rotation.T[:, None], second.rotation.T[None]))
    axes = jnp.concatenate([first.rotation.T, second.rotation.T, crosses.reshape(9, 3)])
    offset = second.pos - first.pos
    axes = axes * sign(axes @ offset)[:, None]
    gaps = axes @ offset - abs(axes @ first.rotation) @ first.size - abs(axes @ second.rotation) @ second.size
    least = jnp.minimum(gaps, gaps + axes @ (second.shift - first.shift))
    scores = jnp.where(least > -tolerance, least + tolerance / _TOLERANCE, gaps)
    usable = jnp.concatenate([jnp.ones(6, bool), sines.ravel() > 1e-2])
    return axes, gaps, jnp.where(usable, scores, -FAR)


def _faces(reference: Geom, incident: Geom, normal: Array, tolerance: Array) -> Touch:
    """The corners of the region where the incident box's nearest face lies over the reference face."""
    local = face_axes(normal @ reference.rotation)
    frame, size = local @ reference.rotation.T, abs(local) @ reference.size
    corners = face_corners(face_axes(-normal @ incident.rotation), incident.size) @ incident.rotation.T
    corners = (corners + (incident.pos - reference.pos)[None]) @ frame.T
    sides, bounds = jnp.roll(corners, -1, 0) - corners, size[None, :2] + tolerance
    enter, leave = clip_line(corners[:, :2], sides[:, :2], bounds, 0.0, 1.0)
    on_sides = [corners + clamp(t, 0.0, 1.0)[:, None] * sides for t in (enter, leave)]

    # Corners of the reference face, in coordinates along two sides of the incident one.
    (a, b), (x, y) = (sides[0], -sides[3]), (np.array(CORNERS) * bounds - corners[:1, :2]).T
    area = a[0] * b[1] - a[1] * b[0]
    u, v = (x * b[1] - y * b[0]) / area, (y * a[0] - x * a[1]) / area
    under = corners[:1] + u[:, None] * a[None] + v[:, None] * b[None]
    within = (u > 0) & (u < 1) & (v > 0) & (v < 1)

    points = jnp.concatenate([*on_sides, under])
    used = jnp.concatenate([enter < leave, (enter < leave) & (leave < 1), within])
    return on_face(reference.pos[None] + points @ frame, points[:, 2] - size[2], frame[2]).only(used)


def _nearest(first: Geom, second: Geom, normal: Array, along: Array) -> Array:
    """The second box's point on the crossing of two edges, or with no edges its nearest corner."""
    picks = along.sum(1), along.sum(0)
    middles, edges = [], []
    for box, pick, toward in zip((first, second), picks, (normal, -normal), strict=True):
        middles.append(box.pos + box.rotation @ (sign(toward @ box.rotation) * box.size * (1 - pick)))
        edges.append(box.rotation @ pick)
    offset, cosine = middles[0] - middles[1], dot(*edges)
    place = divide(dot(offset, edges[1] - cosine * edges[0]), 1 - cosine**2, cosine**2 < 1 - 1e-5)
    half = dot(picks[1], second.size)
    return middles[1] + clamp(place, -half, half) * edges[1]
