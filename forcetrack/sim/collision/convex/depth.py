"""The direction in which two convex shapes are furthest apart, whether they overlap or not.

This is GJK (Gilbert, Johnson and Keerthi 1988) aimed at the nearest point of the best supporting plane so far,
as in the DepthRefiner of BepuPhysics 2. That point is never inside the Minkowski difference, so one loop serves
apart, touching and overlapping, with no EPA. Nothing here has a derivative; `witness` supplies it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.collision.convex import support
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import FAR, Geom
from forcetrack.sim.kernel import lookup
from forcetrack.sim.spatial import clamp, cross, direction, divide, dot, positive

_ITERATIONS = 48  # Flat shapes need about five, and curved ones up to twenty.
_FLUSH = 1e-4  # As a share of the smaller shape's size: flush faces and level seams count as exact.
_PUSH = 8  # [such tolerances] How far shapes are pressed together, to see whether they only graze.
_DEEP = (
    100  # [such tolerances] A deeper overlap that is only measured is searched again, from tilted directions.
)
_TILTS = np.array([[0.45], [1.3]] * 6) * np.array([(np.cos(a), np.sin(a)) for a in np.arange(12) * np.pi / 6])


class Nearest(NamedTuple):
    """In the frame of the first geom."""

    normal: Float[Array, "3"]  # toward the second
    gap: Float[Array, ""]  # [m] between the cores
    units: Float[Array, "2 3"]  # where each unit shape is nearest


def tolerances(solids: Solids, first: Geom, second: Geom) -> tuple[Array, Array]:
    """[m] The rounding in a gap, and the distance within which features are flush."""
    sizes = jnp.stack(
        [(support.half_sizes(solids, x) + support.radius(solids, x)).max() for x in (first, second)]
    )
    noise = spatial.rounding(sizes.sum())
    return noise, lax.stop_gradient(jnp.maximum(_FLUSH * sizes.min(), 4 * noise))


def _seed(halves: Array, second: Geom) -> Array:
    """The best of the six axes of the bounding boxes."""
    axes = jnp.concatenate([jnp.eye(3, dtype=halves.dtype), second.rotation.T])
    along = axes @ second.pos
    gaps = abs(along) - abs(axes) @ halves[0] - jnp.append(abs(second.rotation) @ halves[1], halves[1])
    return (spatial.first_best(gaps) * spatial.sign(along)) @ axes


def _closest(new: Array, old: Array) -> tuple[Array, Array, Array]:
    """The point nearest the origin, on the triangles from a new vertex to two old ones.

    Gives the point, a one-hot mark on the first of those two, and their weights.
    """
    edges = old - new[None]
    lengths = dot(edges, edges)
    share = clamp(divide(-edges @ new, lengths, lengths > 0), 0.0, 1.0)
    on_edge = new[None] + share[:, None] * edges
    # Rounding along a long edge would swamp a short distance across it.
    on_edge -= divide(dot(on_edge, edges), lengths, (share > 0) & (share < 1))[:, None] * edges

    following = jnp.roll(edges, -1, 0)
    normals = cross(edges, following)
    areas = dot(normals, normals)
    usable = areas > 1e2 * jnp.finfo(new.dtype).eps ** 2 * lengths * jnp.roll(lengths, -1)
    normals_over_area = normals * divide(1.0, areas, usable)[:, None]
    turned = cross(new[None], normals_over_area)
    u, v = dot(turned, following), -dot(turned, edges)
    inside = usable & (u >= 0) & (v >= 0) & (u + v <= 1)
    points = jnp.where(inside[:, None], normals * (normals_over_area @ new)[:, None], on_edge)
    weights = jnp.stack([jnp.where(inside, u, share), jnp.where(inside, v, 0.0)], 1)
    tie = 3 * float(jnp.finfo(new.dtype).eps) ** 0.5  # A triangle wins against its own edge.
    best = spatial.first_best(-dot(points, points) * jnp.where(inside, 1 - tie, 1.0))
    return best @ points, best, best @ weights


class _Search(NamedTuple):
    simplex: Float[Array, "3 2 3"]  # the points of both unit shapes behind each vertex
    weights: Float[Array, "3"]
    heading: Float[Array, "3"]  # to try next
    normal: Float[Array, "3"]  # the best so far
    gap: Float[Array, ""]
    distance: Float[Array, ""]  # from the simplex to the target
    count: Array
    more: Array


def _refine(
    solids: Solids, geoms: tuple[Geom, Geom], scales: Array, start: _Search, cutoff: Array, tolerance: Array
) -> _Search:
    second = geoms[1]

    def difference(units: Array) -> Array:
        return second.pos + second.rotation @ (scales[1] * units[1]) - scales[0] * units[0]

    def iterate(loop: tuple[_Search, Array]) -> tuple[_Search, Array]:
        last, vertices = loop
        towards = scales * jnp.stack([last.heading, -last.heading @ second.rotation])
        units = jnp.stack([support.furthest(solids, *x) for x in zip(geoms, towards, strict=True)])
        new = difference(units)
        is_empty = last.count == 0
        simplex, vertices = (
            jnp.where(is_empty, units[None], last.simplex),
            jnp.where(is_empty, new[None], vertices),
        )
        improves = last.heading @ new > last.gap
        normal, gap = (
            jnp.where(improves, last.heading, last.normal),
            jnp.maximum(last.heading @ new, last.gap),
        )

        target = jnp.minimum(gap, 0.0) * normal
        point, kept, weights = _closest(new - target, vertices - target[None])
        heading, distance = direction(point)
        following, replaced = jnp.roll(kept, 1), jnp.roll(kept, 2)
        weights = kept * weights[0] + following * weights[1] + replaced * (1 - weights.sum())
        simplex = jnp.where(replaced[:, None, None] > 0, units[None], simplex)
        vertices = jnp.where(replaced[:, None] > 0, new[None], vertices)
        more = (
            (distance - positive(gap) > tolerance) & (improves | (distance < last.distance)) & (gap < cutoff)
        )
        count = last.count + 1
        return _Search(
            simplex, weights, heading, normal, gap, distance, count, more & (count < _ITERATIONS)
        ), vertices

    return lax.while_loop(lambda loop: loop[0].more, iterate, (start, jax.vmap(difference)(start.simplex)))[0]


def nearest(solids: Solids, first: Geom, second: Geom, cutoff: Array, for_contact: bool = True) -> Nearest:
    """`second` is in the frame of the first. The search stops at any gap over `cutoff`, which then is a lower bound.

    Among overlaps it can only descend to a local least depth. So it looks again with both shapes shrunk, where a
    much shallower way out is a gap, which has no false optimum. Shapes that are about to touch are first pressed
    together: if they then come apart sideways, they meet at a seam, and the normal along which they close
    more slowly is the right one.
    """
    first, second, cutoff = lax.stop_gradient((first, second, cutoff))
    geoms, (noise, flush) = (first, second), tolerances(solids, first, second)
    scales, halves = (jnp.stack([f(solids, x) for x in geoms]) for f in (support.scale, support.half_sizes))
    radii = support.radius(solids, first) + support.radius(solids, second)
    tolerance = jnp.maximum(noise / 2, 1e-11 * halves.max(1).min())

    stages = 3 if for_contact else 3 + len(_TILTS)

    def attempt(loop: tuple[Array, _Search, Nearest]) -> tuple[Array, _Search, Nearest]:
        """Stage 0 is on the shapes as they are, 1 on them pressed and shrunk, 2 on them pressed, and the rest are restarts."""
        stage, last, best = loop
        depth = jnp.maximum(-best.gap, _PUSH * flush * for_contact)
        push = jnp.where((stage == 0) | (stage > 2), 0.0, best.gap + depth)
        shrunk = scales * (1 - jnp.minimum(divide(depth / 4, halves, halves > 0), 0.5))
        start = last._replace(
            heading=last.normal,
            gap=-jnp.full_like(depth, FAR),
            count=jnp.minimum(last.count, 1),
            more=jnp.array(True),
        )
        if not for_contact:
            east, (x, y) = spatial.perpendicular(best.normal), lookup(_TILTS, stage - 3, depth.dtype)
            tilted = direction(best.normal + x * east + y * cross(best.normal, east))[0]
            start = start._replace(
                heading=jnp.where(stage > 2, tilted, start.heading), count=start.count * (stage <= 2)
            )
        pressed = first, second._replace(pos=second.pos - push * best.normal)
        found = _refine(
            solids, pressed, jnp.where(stage == 1, shrunk, scales), start, cutoff + radii, tolerance
        )

        normal = jnp.where(found.gap > 100 * noise, found.heading, found.normal)
        new = Nearest(
            normal, found.gap + push * (normal @ best.normal), jnp.tensordot(found.weights, found.simplex, 1)
        )
        is_better = found.gap + depth > jnp.where(push > 0, 0.75 * depth, flush if for_contact else noise)
        is_better &= (push <= 0) | ((normal - best.normal) @ second.shift >= 0)
        closes = (found.gap + 1.5 * jnp.minimum(normal @ second.shift, 0.0) < 2 * flush) & (radii == 0)
        goes_on = jnp.where(
            stage == 0,
            (found.gap < -flush) | (closes & for_contact),
            (stage == 1) & (normal @ best.normal < 0.99),
        )
        best = jax.tree.map(
            lambda a, b: jnp.where((stage == 0) | ((stage >= 2) & is_better), a, b), new, best
        )
        restart = jnp.where(best.gap < -_DEEP * flush, jnp.maximum(stage + 1, 3), stages)
        return jnp.where(goes_on, stage + 1, restart), found, best

    zero, seed = jnp.zeros_like(noise), _seed(halves, second)
    empty = _Search(
        jnp.zeros((3, 2, 3), zero.dtype), 0 * seed, seed, seed, zero, zero, jnp.int32(0), jnp.array(True)
    )
    start = jnp.int32(0), empty, Nearest(seed, zero, empty.simplex[0])
    return lax.while_loop(lambda loop: loop[0] < stages, attempt, start)[2]
