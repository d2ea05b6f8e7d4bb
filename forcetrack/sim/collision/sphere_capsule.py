"""Spheres and capsules, in closed form. A capsule touches as a few spheres on its axis."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim.collision import sdf
from forcetrack.sim.collision.manifold import Geom, Manifold
from forcetrack.sim.collision.sdf import Surface
from forcetrack.sim.spatial import clamp, divide, dot

_DISTINCT = 0.02  # Spheres closer than this share of their radius count as one contact point.


def _local(solid: Geom, other: Geom) -> tuple[Array, Array]:
    """The centre and the axis of the other geom in the solid's frame."""
    return (other.pos - solid.pos) @ solid.rotation, other.rotation[:, 2] @ solid.rotation


def _spheres(surface: Surface, solid: Geom, round_: Geom, places: Array, slides: Array) -> Manifold:
    """`places` are along the axis; `slides` marks those that move along it as the bodies do."""
    (centre, axis), radius = _local(solid, round_), round_.size[0]
    shift = (round_.shift - solid.shift) @ solid.rotation

    def one(place: Array, slides: Array) -> Manifold:
        point = centre + place * axis
        across = lax.stop_gradient(shift - jnp.where(slides, dot(shift, axis), 0.0) * axis)
        (distance, normal), (_, turn) = jax.jvp(lambda p: surface(p, solid.size), (point,), (across,))
        pos = solid.pos + solid.rotation @ (point - normal * (distance + radius) / 2)
        bend = lax.stop_gradient(dot(turn, across) / 2)
        return Manifold(distance - radius, pos, solid.rotation @ normal, bend)

    return jax.vmap(one)(places, slides)


def _capsule(surface: Surface, solid: Geom, capsule: Geom, places: list[Array]) -> Manifold:
    stacked = jnp.stack(places)
    return _spheres(surface, solid, capsule, stacked, abs(stacked) < capsule.size[1])


def _apart(capsule: Geom, place: Array, other: Array) -> Array:
    return abs(place - other) > _DISTINCT * capsule.size[0]


def sphere(surface: Surface, solid: Geom, ball: Geom) -> Manifold:
    return _spheres(surface, solid, ball, jnp.zeros(1, ball.pos.dtype), jnp.zeros(1, bool))


def plane_capsule(plane: Geom, capsule: Geom) -> Manifold:
    return _capsule(sdf.plane, plane, capsule, [-capsule.size[1], capsule.size[1]])


def capsule_capsule(first: Geom, second: Geom) -> Manifold:
    """The closest point, and the far end of the stretch along which the two lie side by side."""
    (centre, axis), reach, half = _local(first, second), first.size[1], second.size[1]
    skew = dot(axis[:2], axis[:2])
    ends = jnp.stack([-reach - centre[2], reach - centre[2]]) * axis[2] - dot(centre[:2], axis[:2])
    low, high = clamp(ends.min(), -half, half), clamp(ends.max(), -half, half)
    crossing = divide(-dot(centre[:2], axis[:2]), skew, skew > 1e-8)
    closest = jnp.where(skew > 1e-8, clamp(crossing, low, high), low)
    other = jnp.where(closest - low > high - closest, low, high)
    touch = _capsule(sdf.capsule, first, second, [closest, other])
    return touch.only(jnp.stack([True, _apart(second, closest, other)]))
