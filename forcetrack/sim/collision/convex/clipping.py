"""Where a patch of one shape lies over a face of another, reduced to the four points that span the overlap."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from forcetrack.sim import spatial
from forcetrack.sim.collision.convex.hulls import Hulls
from forcetrack.sim.collision.manifold import FAR
from forcetrack.sim.kernel import lookup
from forcetrack.sim.spatial import cross, direction, divide, dot, first_best

STEEP = 0.3  # A face whose normal has a smaller cosine with the contact's is too steep to project on.


class Face(NamedTuple):
    """Of a core, with the frame in which its shape is stored."""

    pos: Float[Array, "3"]
    rotation: Float[Array, "3 3"]
    scale: Float[Array, "3"]
    index: Int[Array, ""]
    plane: Float[Array, "4"]  # of the unit shape
    quad: Float[Array, "4 3"]  # scaled
    corners: Int[Array, ""]


class Overlap(NamedTuple):
    points: Float[Array, "4 3"]  # on the clipping face
    gaps: Float[Array, "4"]  # [m] from there to the patch
    used: Bool[Array, "4"]


def _height(plane: Array, scale: Array, points: Array) -> Array:
    """Above a plane of a unit shape. Each shape is scaled in ways that turn none of its planes."""
    return dot(plane[..., :3], points) - plane[..., 3] * (plane[..., :3] ** 2 @ scale)


def _cut(tables: Hulls, face: Face, corners: Array, flush: Array) -> tuple[Array, Array]:
    """For each edge of a quadrilateral, the shares at which it enters and leaves a face, and the sides there."""
    first, count, _ = lookup(tables.face, face.index)

    def by_side(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        side, (enter, leave), sides = loop
        start = _height(lookup(tables.side, side, corners.dtype)[None], face.scale, corners) - flush
        end = jnp.roll(start, -1)
        share = jnp.where((start > 0) & (end > 0), 2.0, divide(start, start - end, (start > 0) != (end > 0)))
        cuts = jnp.stack([(start > 0) & (share > enter), (end > 0) & (share < leave)])
        return side + 1, jnp.where(cuts, share[None], loop[1]), jnp.where(cuts, side, sides)

    start: Any = (
        first,
        np.repeat(np.arange(2, dtype=corners.dtype)[:, None], 4, 1),
        np.full((2, 4), -1, np.int32),
    )
    return lax.while_loop(lambda loop: loop[0] < first + count, by_side, start)[1:]


def _span(points: Array, valid: Array, normal: Array, distinct: Array) -> tuple[Array, Array]:
    """Four one-hot rows: an extreme point, the furthest from it, from their line, and from their triangle."""

    def furthest(scores: Array) -> tuple[Array, Array, Array]:
        scores = jnp.where(valid, scores, -FAR)
        mark = first_best(scores)
        return mark, mark @ points, scores.max()

    def beside(start: Array, end: Array) -> Array:
        return (points - start[None]) @ cross(normal, direction(end - start)[0])

    first, a, _ = furthest(points @ np.array([0.83, 0.47, 0.3], points.dtype))
    second, b, squared = furthest(dot(points - a[None], points - a[None]))
    left = beside(a, b)
    third, c, width = furthest(jnp.maximum(left, -0.99 * left))
    side = spatial.sign(third @ left)
    fourth, _, beyond = furthest(-jnp.stack([side * x for x in (left, beside(b, c), beside(c, a))]).min(0))
    is_long, is_wide = squared > distinct**2, width > distinct
    used = jnp.stack([valid.any(), is_long, is_wide, is_wide & (beyond > distinct)])
    return jnp.stack([first, second, third, fourth]), used


def overlap(tables: Hulls, face: Face, patch: Face, toward: Array, flush: Array, distinct: Array) -> Overlap:
    """Seen along `toward`, which leads from the face to the patch. Points within `distinct` count as one."""
    rotation, toward = face.rotation.T @ patch.rotation, toward @ face.rotation
    raised = ((patch.pos - face.pos) @ face.rotation)[None] + patch.quad @ rotation.T
    normal, patch_normal = face.plane[:3], rotation @ patch.plane[:3]
    heights = _height(face.plane[None], face.scale, raised) * divide(
        1.0, normal @ toward, normal @ toward > STEEP / 2
    )
    corners = raised - heights[:, None] * toward[None]
    edges = jnp.roll(corners, -1, 0) - corners

    # The candidates are the ends of what is left of the patch's edges, and the face's corners under the patch.
    shares, sides = _cut(tables, *lax.stop_gradient((face, corners)), flush)
    turns = cross(normal[None], edges)
    inside = (face.quad @ turns.T <= dot(turns, corners)[None]) == (turns[0] @ edges[1] < 0)
    inside |= (dot(edges, edges) == 0)[None]
    is_covered = inside.all(1) & (patch.corners > 2) & (-patch_normal @ toward > STEEP)
    candidates = jnp.concatenate([*(corners[None] + shares[..., None] * edges[None]), face.quad])
    valid = jnp.concatenate([*[shares[0] <= shares[1]] * 2, is_covered])
    marks, used = _span(*lax.stop_gradient((candidates, valid, normal, distinct)))

    own, under = marks[:, :4] + marks[:, 4:8], marks[:, 8:]
    side = (marks[:, :8] @ (sides.ravel() + 1).astype(marks.dtype)).astype(np.int32) - 1
    planes, start, step = lookup(tables.side, side, marks.dtype), own @ corners, own @ edges
    rate = dot(planes[:, :3], step)
    is_cut = (side >= 0) & (abs(rate) > flush / 100)
    share = divide(flush - _height(planes, face.scale, start), rate, is_cut)
    share = jnp.where(is_cut, share, marks[:, :8] @ shares.ravel())
    points = start + share[:, None] * step + under @ face.quad
    depths = divide((raised[:1] - points) @ patch_normal, patch_normal @ toward, is_covered.any())
    gaps = jnp.where(
        under.sum(1) > 0, depths, own @ heights + share * (own @ (jnp.roll(heights, -1) - heights))
    )
    return Overlap(face.pos[None] + points @ face.rotation.T, gaps, used)
