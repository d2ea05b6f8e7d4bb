"""The nearest points of two convex shapes and their normal, with derivatives in pose and size.

Flat features fix the normal in closed form, and let the points slide along them. In any other direction the normal
turns until the points face each other. One Newton step on that condition polishes the search's answer, and by the
implicit function theorem carries its derivative.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import spatial
from forcetrack.sim.collision.convex import support
from forcetrack.sim.collision.convex.depth import Nearest
from forcetrack.sim.collision.convex.support import Feature, Solids
from forcetrack.sim.collision.manifold import Geom
from forcetrack.sim.model.shapes import Form
from forcetrack.sim.spatial import cross, direction, divide, sign

_FLAT = 1e-3  # [rad] A face or an edge within this of the contact plane lies in it.
_PARALLEL = 1e-2  # [rad] Edges at a smaller angle do not fix a normal.
_LARGEST_TURN = (
    0.05  # [rad] A longer Newton step comes from sharp corners that touch, which have no one normal.
)


class Witness(NamedTuple):
    """In the frame of the first geom."""

    normal: Float[Array, "3"]
    point: Float[Array, "3"]  # on the core of the first
    gap: Float[Array, ""]  # [m] between the cores
    bend: Float[Array, ""]  # [m] as in `Manifold`
    on_face: Bool[Array, ""]


def _point(solids: Solids, geom: Geom, unit: Array, is_flat: Array, toward: Array) -> Array:
    """A fixed point of a flat shape, or the one of a curved shape that faces a direction."""
    scale, own = support.scale(solids, geom), toward @ geom.rotation
    cases = {
        (Form.ELLIPSOID,): lambda: direction(scale * own)[0],
        (Form.CYLINDER,): lambda: jnp.where(is_flat, unit, jnp.append(support.azimuth(own), unit[2])),
    }
    return geom.pos + geom.rotation @ (scale * solids.choose(geom, unit, cases))


def _least_radius(solids: Solids, geom: Geom) -> Array:
    """[m] Of curvature; zero for a shape that is nowhere round."""
    size = geom.size
    cases = {
        (Form.ELLIPSOID,): lambda: size.min() ** 2 / size.max(),
        (Form.SPHERE, Form.CAPSULE, Form.CYLINDER): lambda: size[0],
    }
    return solids.choose(geom, jnp.zeros_like(size[0]), cases)


def polish(
    solids: Solids,
    geoms: tuple[Geom, Geom],
    features: tuple[Feature, Feature],
    found: Nearest,
    prefers_second: Array,
    noise: Array,
    flush: Array,
) -> Witness:
    """If both shapes have a face in the contact plane, the preferred one gives the normal."""
    guess = found.normal
    faces = [(x.corners > 2) & (x.tilt < _FLAT) for x in features]
    lines = [x.slope < 0.9 * _FLAT for x in features]
    edges = [g.rotation @ direction(x.end - x.vertex)[0] for g, x in zip(geoms, features, strict=True)]
    on_face, on_second = faces[0] | faces[1], faces[1] & (prefers_second | ~faces[0])
    across, sine = direction(cross(*edges))
    crossing = ~on_face & lines[0] & lines[1] & (sine > _PARALLEL)
    is_fixed, on_edge = on_face | crossing, ~on_face & (lines[0] | lines[1])
    outward = [g.rotation @ x.plane[:3] for g, x in zip(geoms, features, strict=True)]
    fixed = jnp.where(on_face, jnp.where(on_second, -outward[1], outward[0]), across * sign(across @ guess))
    edge = jnp.where(on_edge, jnp.where(lines[0], edges[0], edges[1]), 0.0)
    start = jnp.where(is_fixed, fixed, guess - edge * (edge @ guess))

    # The two unknowns each slide a point along a flat direction, or else turn the normal.
    east = lax.stop_gradient(jnp.where(on_edge, edge, spatial.perpendicular(start)))
    tangents = lax.stop_gradient(jnp.stack([east, cross(start, east)]))
    is_flat = jnp.stack([on_face | on_edge, is_fixed])[:, None]
    slides = jnp.where(is_flat, jnp.stack([east, jnp.where(crossing, edges[1], tangents[1])]), 0.0)
    turns = jnp.where(is_flat, 0.0, tangents)
    on_first = jnp.stack([jnp.where(on_face, ~on_second, lines[0]), on_face & ~on_second])

    def evaluate(unknowns: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        normal = direction(start + unknowns @ turns)[0]
        first, second = (
            _point(solids, *x) for x in zip(geoms, found.units, faces, (normal, -normal), strict=True)
        )
        offset = second - first
        gap = normal @ offset
        residual = tangents @ (offset - gap * normal - unknowns @ slides)
        return residual, (normal, first + jnp.where(on_first, unknowns, 0.0) @ slides, gap)

    zeros = jnp.zeros(2, guess.dtype)
    (a, b), (c, d) = jacobian = lax.stop_gradient(jax.jacfwd(lambda x: evaluate(x)[0])(zeros))
    determinant = a * d - b * c
    # Between sharp features the normal turns as fast as one over their distance, which no step can resolve.
    least = _least_radius(solids, geoms[0]) + _least_radius(solids, geoms[1])
    sharp = jnp.where((least > 0) | is_fixed, 0.0, flush * jnp.where(lines[0] & lines[1], 100, 4))
    usable = abs(determinant) > jnp.maximum(30 * noise, sharp) * jnp.where(
        is_flat[0, 0], 1.0, abs(jacobian).max()
    )
    inverse = jnp.array([[d, -b], [-c, a]]) * divide(1.0, determinant, usable)
    step = -inverse @ evaluate(zeros)[0]
    step = jnp.where(spatial.norm(step @ turns) < _LARGEST_TURN, step, 0.0)

    shift = tangents @ geoms[1].shift
    bend = jnp.minimum(-(inverse @ shift) @ turns @ geoms[1].shift, divide(shift @ shift, least, least > 0))
    return Witness(*evaluate(step)[1], lax.stop_gradient(spatial.positive(bend) / 2), on_face)
