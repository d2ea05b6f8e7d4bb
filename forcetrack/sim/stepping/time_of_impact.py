"""When in a pass the next impact comes, and how an impact is kept from creating energy."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from forcetrack.sim import kernel
from forcetrack.sim.collision import contact_map
from forcetrack.sim.collision.contact_map import Slots, over_points
from forcetrack.sim.constraints import contact, stabilization
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.spatial import divide, dot
from forcetrack.sim.stepping.geometry import Scene
from forcetrack.sim.stepping.warm_start import Packed

PASSES = 64  # Two for each impact. Past this the step ends with no more bounces, and is flagged.
_LATEST = 2e-3  # An impact within this share of a step from its end belongs to the next step.
_NO_ENERGY = 1e-16  # [J] The derivative of a division by much less would overflow in float32.


class Approach(NamedTuple):
    """Points at the start of a pass."""

    any: Bool[Array, ""]
    open: Bool[Array, " point"]  # left out of the solver, and watched for an impact
    gap: Float[Array, " point"]  # [m]
    speed: Float[Array, " point"]  # [m/s], negative when closing
    arms: Float[Array, "point 2 3"]
    normal: Float[Array, "point 3"]
    axes: Float[Array, "dof 6"]
    slots: Slots | None
    overflows: Bool[Array, ""]


def approach(
    topology: Topology, parameters: Parameters, scene: Scene, plastic: Array, warm: Packed, length: Array
) -> Approach:
    """Decide which points to watch, from what each pair does and from the points' last forces.

    The solver times a landing that does not bounce by itself, by looking one step ahead. It needs
    help only where it had no step before, which makes it `plastic`: at the start, and just after an impact.
    """

    def one(near: Array, item: Any, shared: Any) -> list[Array]:
        (point, twists, (stiffness, timed), warm), (length, plastic) = item, shared
        gap, speed = point.gap, dot(point.normal, contact.velocity(point.arms, twists))
        closed = (speed > -stabilization.SETTLE_SPEED) & (
            jnp.any(warm != 0) | (gap < stabilization.SETTLE_GAP + 3 * point.noise)
        )
        sudden = plastic & (gap + length / 2 * speed < 0)
        return [near & ~closed & (stiffness == 0) & ((timed > 0) | sudden), gap, speed]

    points: Any = scene.contacts
    slots = contact_map.resolve(topology, scene.slots)
    kinds = kernel.pick((parameters.pair_stiffness, parameters.pair_timed), slots.pair)
    forces = contact_map.matched(scene.slots, points.near, warm.keys, warm.points)
    items = points, kernel.pick(scene.twists, slots.bodies), kinds, forces
    found = over_points(topology, one, points.near, items, (length, plastic), [None] * 3)
    return Approach(
        found[0].any(), *found, points.arms, points.normal, scene.poses.axes, scene.slots, scene.overflows
    )


def left_out(watched: Approach, scene: Scene) -> Bool[Array, " point"]:
    """Which points of the middle of the pass are watched. A new one of a watched pair counts as watched."""
    if scene.slots is None or scene.contacts is None or watched.slots is None:
        return watched.open

    def one(_: Array, own: Slots, shared: Any) -> list[Array]:
        before, is_open = shared
        same = (before.keys == own.keys[None]).all(1)
        return [jnp.where(same.any(), (same & is_open).any(), ((before.pair == own.pair) & is_open).any())]

    return kernel.sweep(
        one, scene.contacts.near & watched.any, scene.slots, (watched.slots, watched.open), [None]
    )[0]


def first_impact(
    topology: Topology, watched: Approach, change: Array, length: Array, timestep: Array
) -> tuple[Array, Array]:
    """Whether an impact cuts the pass short, and the time for which the pass runs, given its change of qd.

    Each gap follows a parabola. One that closed just before the pass gives a time just below zero,
    which keeps the derivative right for an impact that falls between two steps.
    """

    def one(is_open: Array, item: Any, shared: Any) -> list[Array]:
        (gap, speed, arms, normal, twists), (length, timestep) = item, shared
        squared = speed**2 - 2 * gap * divide(dot(normal, contact.velocity(arms, twists)), length, length > 0)
        real = is_open & (squared > 1e-12)
        closing = jnp.sqrt(jnp.where(real, squared, 1.0)) - speed
        meets = real & (closing > 1e-6)
        time = jnp.where(meets, divide(2 * gap, closing, meets), 2 * timestep)
        return [jnp.where((gap < 0) & (~meets | (time < -5 * _LATEST * timestep)), 0.0, time)]

    twists = contact_map.point_twists(topology, watched.slots, watched.axes, change)
    items = watched.gap, watched.speed, watched.arms, watched.normal, twists
    (times,) = over_points(topology, one, watched.open, items, (length, timestep), [None])
    time = jnp.where(watched.open, times, 2 * timestep).min()
    cut = time < length - _LATEST * timestep
    return cut, jnp.where(cut, time, length)


def affordable(work: Array, kinetic: Array) -> Array:
    """The share of an impact's impulses that creates no energy.

    `work` is the impulses times the velocities before, and `kinetic` the energy of the change
    alone. Newton's law of restitution can ask for too much with friction or unequal restitutions.
    """
    gains = (work + kinetic > 1e2 * jnp.finfo(work.dtype).eps * kinetic) & (kinetic > _NO_ENERGY)
    return jnp.where(gains, jnp.maximum(divide(-work, kinetic, gains), 0.0), 1.0)
