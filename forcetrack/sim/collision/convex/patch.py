"""The contact manifold of any two convex shapes: their nearest points, and the overlap of their nearest faces."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim import spatial
from forcetrack.sim.collision.convex import clipping, depth, hulls, support, witness
from forcetrack.sim.collision.convex.clipping import Face
from forcetrack.sim.collision.convex.depth import Nearest
from forcetrack.sim.collision.convex.support import Feature, Solids
from forcetrack.sim.collision.manifold import FAR, Geom, Manifold

POINTS = 5
_DISTINCT = 10  # [flush distances] Contact points that are closer count as one.


@partial(jax.jit, static_argnums=(0, 4))
def search(solids: Solids, first: Geom, second: Geom, cutoff: Array, for_contact: bool = True) -> Nearest:
    """With the gap between the surfaces. It has no derivative."""
    found = depth.nearest(solids, first.at_origin(), second.seen_from(first), cutoff, for_contact)
    return found._replace(
        gap=found.gap - lax.stop_gradient(sum(support.radius(solids, x) for x in (first, second)))
    )


def gap(solids: Solids, first: Geom, second: Geom, found: Nearest) -> Array:
    """[m] That of a search, with its derivative: to first order the nearest points stay fixed on their shapes."""
    geoms = first.at_origin(), second.seen_from(first)
    one, other = (
        x.pos + x.rotation @ (support.scale(solids, x) * u) for x, u in zip(geoms, found.units, strict=True)
    )
    return spatial.with_value(
        found.gap, found.normal @ (other - one) - sum(support.radius(solids, x) for x in geoms)
    )


def is_deepest(gap: Array, others: Array, noise: Array) -> Array:
    """Whether a point is needed beside others. In a soft contact it must be much deeper, or it would flicker."""
    return gap < others.min() - noise - 0.2 * spatial.positive(-gap)


def _rank(feature: Feature, area: Array) -> Array:
    """The face that ranks higher clips the other: the better aligned or, of two level ones, the larger."""
    rank = jnp.where(feature.cosine > support.ALIGNED, 2 + area, feature.cosine)
    return jnp.where(
        (feature.corners == 0) | (feature.cosine < clipping.STEEP), -1.0, rank * (feature.corners > 2)
    )


@partial(jax.jit, static_argnums=0)
def manifold(solids: Solids, first: Geom, second: Geom, found: Nearest) -> Manifold:
    geoms = first.at_origin(), second.seen_from(first)
    noise, flush = depth.tolerances(solids, *geoms)
    features = (
        support.feature(solids, geoms[0], found.normal),
        support.feature(solids, geoms[1], -found.normal @ geoms[1].rotation),
    )
    scales = [support.scale(solids, x) for x in geoms]
    patches = [support.patch(solids, x) for x in features]
    quads = [quad * scale[None] for (quad, _), scale in zip(patches, scales, strict=True)]
    areas = lax.stop_gradient(
        jnp.stack([spatial.norm(spatial.cross(x[2] - x[0], x[3] - x[1])) for x in quads])
    )
    ranks = jnp.stack(list(map(_rank, features, areas / (areas.sum() + noise**2))))
    swap = ranks[1] > ranks[0] + 1e-3
    nearest = witness.polish(solids, geoms, features, found, swap, noise, flush)

    normal = nearest.normal
    faces = [
        Face(
            geom.pos, support.turned(solids, geom, toward), scale, feature.face, feature.plane, quad, corners
        )
        for geom, toward, scale, feature, quad, (_, corners) in zip(
            geoms, (normal, -normal), scales, features, quads, patches, strict=True
        )
    ]
    face, patch = jax.tree.map(partial(jnp.where, swap), faces[::-1], faces)
    on_line = jnp.where(swap, features[1].corners, features[0].corners) == 2
    distinct = lax.stop_gradient(
        _DISTINCT * flush + jnp.where(on_line, 2.5 * hulls.LINE_WIDTH * face.scale[1], 0.0)
    )
    points, gaps, used = clipping.overlap(
        solids.tables, face, patch, jnp.where(swap, -normal, normal), flush, distinct
    )
    points -= jnp.where(swap, gaps, 0.0)[:, None] * normal[None]
    used &= (ranks.max() >= 0) & (patch.corners > 0)

    # Off a face, the witness is more exact than a clipped point beside it.
    used &= nearest.on_face | (gaps > nearest.gap - 2 * flush)
    twins = used & ~nearest.on_face & (spatial.norm(points - nearest.point[None]) < 2 * distinct)
    used &= ~twins
    is_needed = twins.any() | is_deepest(nearest.gap, jnp.where(used, gaps, FAR), noise)

    radii = [support.radius(solids, x) for x in geoms]
    gaps = jnp.append(gaps, nearest.gap) - sum(radii)
    points = jnp.concatenate([points, nearest.point[None]]) + (radii[0] + gaps / 2)[:, None] * normal[None]
    found_points = Manifold(gaps, points, jnp.tile(normal, (POINTS, 1)), jnp.full(POINTS, nearest.bend))
    return found_points.only(jnp.append(used, is_needed)).out_of(first)
