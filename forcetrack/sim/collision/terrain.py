"""A height field against any convex shape, feature by feature.

A triangle carries the points of the shape that lie over it, as a plane would. An edge or a vertex takes part only
if it juts out, and only with a normal that no neighbour rises above. So level seams between cells have no effect.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from forcetrack.sim import spatial
from forcetrack.sim.collision import height_field, plane_convex
from forcetrack.sim.collision.convex import patch, support
from forcetrack.sim.collision.convex.depth import Nearest
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.height_field import Grid
from forcetrack.sim.collision.manifold import FAR, Geom, Manifold
from forcetrack.sim.kernel import lookup
from forcetrack.sim.kernel.tracing.indexing import rows_at
from forcetrack.sim.model.shapes import Form
from forcetrack.sim.spatial import clamp, cross, direction, dot, positive

# The (column, row) of the vertices that each feature of a cell looks at. A triangle has its corners and the vertex
# beyond each edge, an edge its ends and the two beside it, and a vertex itself and its neighbours.
_STENCILS = np.array(
    [
        [(0, 0), (1, 0), (1, 1), (0, -1), (2, 1), (0, 1), (0, 0)],
        [(0, 0), (1, 1), (0, 1), (1, 0), (1, 2), (-1, 0), (0, 0)],
        [(0, 0), (1, 0), (1, 1), (0, -1), (0, 0), (0, 0), (0, 0)],
        [(0, 0), (0, 1), (-1, 0), (1, 1), (0, 0), (0, 0), (0, 0)],
        [(0, 0), (1, 1), (0, 1), (1, 0), (0, 0), (0, 0), (0, 0)],
        [(0, 0), (1, 0), (1, 1), (0, 1), (-1, 0), (-1, -1), (0, -1)],
    ]
)
FEATURES = len(_STENCILS)
_CREASE = 1e-4  # [rad] Triangles that meet at less than this lie in one plane.
_SLACK = 2e-3  # [rad] A neighbour may rise this much above the contact plane.
_TIE = np.array(
    [1.3e-3, 0.7e-3, 0.4e-3]
)  # [cells] A point on a level seam belongs to the side that this leads to.


class Piece(NamedTuple):
    """A feature that may touch. All is in the frame of the height field."""

    corners: Float[Array, "3 3"]  # An edge repeats its end, and a vertex itself.
    samples: Int[Array, "3"]
    used: Float[Array, " point"]  # of a triangle: 1 for each point that lies over it
    nearest: Nearest  # of an edge or a vertex


def solids_for(solids: Solids) -> Solids:
    """Edges and vertices are capsules with no radius."""
    return Solids(solids.shapes, solids.forms | {Form.CAPSULE})


def _as_geom(corners: Array, axis: Array, like: Geom) -> Geom:
    """A plane or a segment, whose z runs along an axis."""
    axis, length = direction(axis)
    axis = jnp.where(length > 0, axis, np.array([0, 0, 1], axis.dtype))
    east, zero = spatial.perpendicular(axis), jnp.zeros_like(length)
    rotation = jnp.stack([east, cross(axis, east), axis], 1)
    size = jnp.stack([zero, length / 2, zero])
    return Geom(
        (corners[0] + corners[1]) / 2, rotation, size, 0 * axis, jnp.full_like(like.form, Form.CAPSULE)
    )


def _plane(corners: Array, like: Geom) -> Geom:
    return _as_geom(corners, cross(corners[1] - corners[0], corners[2] - corners[0]), like)


def _segment(corners: Array, like: Geom) -> Geom:
    return _as_geom(corners, corners[1] - corners[0], like)


def _over_triangle(
    solids: Solids, grid: Grid, heights: Array, points: Array, geom: Geom, reach: Array
) -> tuple[Array, Array]:
    corners, beyond = points[:3], points[3:6]
    plane = _plane(corners, geom)
    normal, found = plane.rotation[:, 2], plane_convex.any_shape(solids, plane, geom)
    touching = found.pos + found.normal * found.gap[:, None] / 2
    along = direction(jnp.roll(corners, -1, 0) - corners)[0]
    rise = direction(cross(cross(along, beyond - corners), along))[0] @ normal
    inward, cell = cross(normal[None], along), grid.spacing.min()
    # Past a hollow crease the plane runs under its neighbour, so it may look ahead there.
    ahead = jnp.where(rise > _CREASE, jnp.minimum(reach * jnp.minimum(10 * rise, 1.0), cell), 0.0)
    spare = 2e-5 * cell + ahead[None] + positive(-found.gap)[:, None] * positive(rise)[None]
    spare += jnp.where(
        abs(rise) > _CREASE, _SLACK * (cell + support.radius(solids, geom)), cell * inward @ _TIE
    )[None]
    is_over = (dot(touching[:, None] - corners[None], inward[None]) > -spare).all(1)
    # A point can be behind one face and yet outside, or just under another.
    depths = jnp.stack([height_field.depth(grid, heights, x) for x in touching])
    used = (
        is_over
        & (found.gap > -3 * positive(depths) - 1e-3 * cell)
        & (found.gap < reach)
        & (plane.size[1] > 0)
    )
    return used.astype(reach.dtype), jnp.where(used, found.gap, FAR).min()


def examine(
    solids: Solids,
    grid: Grid,
    heights: Array,
    place: tuple[Array, Array],
    geom: Geom,
    reach: Array,
    wanted: Any,
    for_contact: bool = True,
) -> tuple[Piece, Float[Array, ""], Bool[Array, ""]]:
    """One feature of a cell, its gap if that is within reach and else `FAR`, and whether it is a triangle."""
    cell, feature = place
    points, samples = grid.vertices(heights, cell[None] + lookup(_STENCILS, feature))
    is_triangle, is_vertex = feature < 2, feature == FEATURES - 1
    zeros, far = jnp.zeros(patch.POINTS, reach.dtype), jnp.full_like(reach, FAR)
    used, over = lax.cond(
        wanted & is_triangle,
        partial(_over_triangle, solids, grid, heights, points, geom, reach),
        lambda: (zeros, far),
    )

    def ends(rows: Array) -> Array:
        end = jnp.where(is_vertex, rows[0], rows[1])
        return jnp.stack([rows[0], end, jnp.where(is_triangle, rows[2], end)])

    corners = ends(points)
    along, length = direction(corners[1] - corners[0])
    spokes = points[1:] - points[:1]
    spokes = direction(spokes - (spokes @ along)[:, None] * along[None])[0]
    spokes = jnp.where(is_vertex | np.isin(np.arange(6), (1, 2))[:, None], spokes, 0.0)
    juts = jnp.where(
        is_vertex,
        (spokes[:3] + spokes[3:])[:, 2].max() < -_CREASE,
        (length > 0) & ((cross(along, spokes[1]) @ spokes[2] < -_CREASE) | (spokes[1] @ spokes[2] == 0)),
    )

    def beside() -> tuple[Nearest, Array]:
        segment = _segment(corners, geom)
        found = patch.search(solids_for(solids), segment, geom, reach, for_contact)
        normal = segment.rotation @ found.normal
        is_own = ((spokes @ normal).max() < _SLACK) & (abs(along @ normal) < _SLACK)
        return found, jnp.where((found.gap < reach) & (is_own | (not for_contact)), found.gap, FAR)

    blank = Nearest(zeros[:3], far, jnp.zeros((2, 3), reach.dtype))
    nearest, gap = lax.cond(wanted & ~is_triangle & (juts | (not for_contact)), beside, lambda: (blank, far))
    return Piece(corners, ends(samples), used, nearest), jnp.minimum(over, gap), is_triangle


def _corners(piece: Piece, heights: Array) -> Array:
    """With the derivative of the heights that were picked for them."""
    return jnp.column_stack(
        [piece.corners[:, :2], jnp.where(piece.samples < 0, piece.corners[:, 2], heights)]
    )


def on_triangle(solids: Solids, field: Geom, geom: Geom, piece: Piece, heights: Array) -> Manifold:
    found = plane_convex.any_shape(solids, _plane(_corners(piece, heights), geom), geom.seen_from(field))
    return found.only(piece.used > 0).out_of(field)


def on_edge(solids: Solids, field: Geom, geom: Geom, piece: Piece, heights: Array) -> Manifold:
    segment = _segment(_corners(piece, heights), geom)
    return patch.manifold(solids_for(solids), segment, geom.seen_from(field), piece.nearest).out_of(field)


_SIGHT = 8  # [cells] A gap is exact if the nearest feature is at most this far beside the shape.


def gap(solids: Solids, field: Geom, geom: Geom, heights: Array) -> Array:
    """[m] The least over all features in sight."""
    grid, (local, fixed) = (
        height_field.grid_of(solids, field),
        lax.stop_gradient((geom.seen_from(field), heights)),
    )
    sight = clamp(-height_field.depth(grid, fixed, local.pos), 0.0, _SIGHT * grid.spacing.max())
    window = height_field.window(solids, grid, local, sight)

    def visit(loop: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        cell, feature, best = loop
        found = examine(solids, grid, fixed, (cell, feature), local, best[1], True, for_contact=False)
        best = jax.tree.map(partial(jnp.where, found[1] < best[1]), found, best)
        is_last = feature == FEATURES - 1
        cell = lax.cond(
            is_last,
            lambda: window.next_cell(grid, fixed, window.following(cell), positive(best[1])),
            lambda: cell,
        )
        return cell, jnp.where(is_last, 0, feature + 1), best

    start = blank_piece(sight.dtype), jnp.full_like(sight, FAR), jnp.array(True)
    piece, _, is_triangle = lax.while_loop(
        lambda loop: window.has(loop[0]), visit, (window.first, jnp.int32(0), start)
    )[2]
    picked = rows_at(heights, piece.samples)
    segment = _segment(_corners(piece, picked), geom)
    beside = patch.gap(solids_for(solids), segment, geom.seen_from(field), piece.nearest)
    return jnp.where(is_triangle, on_triangle(solids, field, geom, piece, picked).gap.min(), beside)


def blank_piece(dtype: Any) -> Piece:
    zeros = partial(jnp.zeros, dtype=dtype)
    return Piece(
        zeros((3, 3)),
        jnp.zeros(3, np.int32),
        zeros(patch.POINTS),
        Nearest(zeros(3), zeros(()), zeros((2, 3))),
    )
