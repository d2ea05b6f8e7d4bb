"""Spheres and capsules against any solid. A capsule touches as a few spheres on its axis."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim import spatial
from forcetrack.sim.collision import sdf
from forcetrack.sim.collision.manifold import Geom, Touch
from forcetrack.sim.collision.sdf import Surface
from forcetrack.sim.spatial import clamp, divide, dot

_DISTINCT = 0.02  # Spheres closer than this share of their radius count as one contact point.


def _local(solid: Geom, other: Geom) -> tuple[Array, Array]:
    """The centre and the axis of the other geom in the solid's frame."""
    return (other.pos - solid.pos) @ solid.rotation, other.rotation[:, 2] @ solid.rotation


def _spheres(surface: Surface, solid: Geom, round_: Geom, places: Array, slides: Array) -> Touch:
    """`places` are along the axis; `slides` marks those that move along it as the bodies do."""
    (centre, axis), radius = _local(solid, round_), round_.size[0]
    shift = (round_.shift - solid.shift) @ solid.rotation

    def one(place: Array, slides: Array) -> Touch:
        point = centre + place * axis
        across = lax.stop_gradient(shift - jnp.where(slides, dot(shift, axis), 0.0) * axis)
        (distance, normal), (_, turn) = jax.jvp(lambda p: surface(p, solid.size), (point,), (across,))
        pos = solid.pos + solid.rotation @ (point - normal * (distance + radius) / 2)
        bend = lax.stop_gradient(dot(turn, across) / 2)
        return Touch(distance - radius, pos, solid.rotation @ normal, bend)

    return jax.vmap(one)(places, slides)


def _capsule(surface: Surface, solid: Geom, capsule: Geom, places: list[Array]) -> Touch:
    stacked = jnp.stack(places)
    return _spheres(surface, solid, capsule, stacked, abs(stacked) < capsule.size[1])


def _apart(capsule: Geom, place: Array, other: Array) -> Array:
    return abs(place - other) > _DISTINCT * capsule.size[0]


def sphere(surface: Surface, solid: Geom, ball: Geom) -> Touch:
    return _spheres(surface, solid, ball, jnp.zeros(1, ball.pos.dtype), jnp.zeros(1, bool))


def plane_capsule(plane: Geom, capsule: Geom) -> Touch:
    return _capsule(sdf.plane, plane, capsule, [-capsule.size[1], capsule.size[1]])


def capsule_capsule(first: Geom, second: Geom) -> Touch:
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


def _closest(surface: Surface, solid: Geom, capsule: Geom) -> Array:
    def slope(place: Array, centre: Array, axis: Array, size: Array) -> Array:
        return dot(axis, surface(centre + place * axis, size)[1])

    return sdf.root(slope, -capsule.size[1], capsule.size[1], *_local(solid, capsule), solid.size)


def _supported(surface: Surface, solid: Geom, capsule: Geom, places: list[Array], valid: Array) -> Touch:
    """Two ends that may be valid, and the closest point unless it is one of them."""
    low, high, closest = places
    distinct = _apart(capsule, closest, low) & _apart(capsule, closest, high)
    used = jnp.stack([valid, valid & _apart(capsule, low, high), distinct | ~valid])
    return _capsule(surface, solid, capsule, places).only(used)


def ellipsoid_capsule(ellipsoid: Geom, capsule: Geom) -> Touch:
    closest = _closest(sdf.ellipsoid, ellipsoid, capsule)
    return _capsule(sdf.ellipsoid, ellipsoid, capsule, [closest])


def box_capsule(box: Geom, capsule: Geom) -> Touch:
    """The ends are those of the part of the axis that lies over the nearest face."""
    (centre, axis), half = _local(box, capsule), capsule.size[1]
    closest = _closest(sdf.box, box, capsule)
    face = spatial.first_best(abs(sdf.box(centre + closest * axis, box.size)[1])) > 0
    low, high = clip_line(centre, axis, jnp.where(face, 1e3 * (half + box.size), box.size), -half, half)
    places = [clamp(low, -half, half), clamp(high, -half, half), closest]
    return _supported(sdf.box, box, capsule, places, low <= high)


def cylinder_capsule(cylinder: Geom, capsule: Geom) -> Touch:
    """The ends are those of the part of the axis that lies over a cap, or else beside the wall."""
    (centre, axis), half = _local(cylinder, capsule), capsule.size[1]
    closest = _closest(sdf.cylinder, cylinder, capsule)
    on_cap = abs(sdf.cylinder(centre + closest * axis, cylinder.size)[1][2]) > 0.7
    across = dot(axis[:2], axis[:2]) + 1e-12
    middle = -dot(centre[:2], axis[:2]) / across
    miss = centre[:2] + middle * axis[:2]
    squared = (cylinder.size[0] ** 2 - dot(miss, miss)) / across
    chord = jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1.0)), 0.0)
    beside = clip_line(centre[2:], axis[2:], cylinder.size[1:2], -half, half)
    ends = jnp.where(on_cap, jnp.stack([middle - chord, middle + chord]), jnp.stack(beside))
    places = [*clamp(ends, -half, half), closest]
    return _supported(sdf.cylinder, cylinder, capsule, places, ends[0] < ends[1])


def clip_line(
    start: Array, step: Array, size: Array, low: Array | float, high: Array | float
) -> tuple[Array, Array]:
    """The range of t, within given ends, for which `abs(start + t * step) <= size`."""
    side = spatial.sign(step)
    rate = 1 / jnp.maximum(side * step, 1e-9)
    enter, leave = ((-size - side * start) * rate).max(-1), ((size - side * start) * rate).min(-1)
    return jnp.where(enter > low, enter, low), jnp.where(leave < high, leave, high)
