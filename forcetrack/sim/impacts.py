"""When in a pass the next impact comes, and how an impact is kept from creating energy."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from forcetrack.sim import contact, laws
from forcetrack.sim.collision import Contacts
from forcetrack.sim.spatial import divide, dot

PASSES = 64  # Two for each impact. Past this the step ends with no more bounces, and is flagged.
_LATEST = 2e-3  # An impact within this share of a step from its end belongs to the next step.
_NO_ENERGY = 1e-16  # [J] The derivative of a division by much less would overflow in float32.


class Approach(NamedTuple):
    """Points at the start of a pass."""

    any: Bool[Array, ""]
    open: Bool[Array, " point"]  # left out of the solver, and watched for an impact
    gap: Float[Array, " point"]  # [m]
    speed: Float[Array, " point"]  # [m/s], negative when closing


def approach(
    point: Contacts, twists: Array, bounces: Array, plastic: Array, warm: Array, length: Array
) -> tuple[Array, Array, Array]:
    """Whether to watch a point, whose last force was `warm`, and its gap and speed.

    The solver times a landing that does not bounce by itself, by looking one step ahead. It needs
    help only where it had no step before: at the start, and just after an impact.
    """
    gap, speed = point.gap, dot(point.normal, contact.velocity(point.arms, twists))
    closed = (speed > -laws.SETTLE_SPEED) & (jnp.any(warm != 0) | (gap < laws.SETTLE_GAP + 3 * point.noise))
    sudden = plastic & (gap + length / 2 * speed < 0)
    return point.near & ~closed & (bounces | sudden), gap, speed


def first_impact(watched: Approach, change: Array, length: Array, timestep: Array) -> tuple[Array, Array]:
    """Whether an impact cuts the pass short, and the time for which the pass runs.

    Each gap follows a parabola. One that closed just before the pass gives a time just below zero,
    which keeps the derivative right for an impact that falls between two steps.
    """
    gap, speed = watched.gap, watched.speed
    squared = speed**2 - 2 * gap * divide(change, length, length > 0)
    real = watched.open & (squared > 1e-12)
    closing = jnp.sqrt(jnp.where(real, squared, 1.0)) - speed
    meets = real & (closing > 1e-6)
    times = jnp.where(meets, divide(2 * gap, closing, meets), 2 * timestep)
    overlaps = watched.open & (gap < 0) & (~meets | (times < -5 * _LATEST * timestep))
    time = jnp.where(overlaps, 0.0, times).min()
    cut = time < length - _LATEST * timestep
    return cut, jnp.where(cut, time, length)


def affordable(work: Array, kinetic: Array) -> Array:
    """The share of an impact's impulses that creates no energy.

    `work` is the impulses times the velocities before, and `kinetic` the energy of the change
    alone. Newton's law of restitution can ask for too much with friction or unequal restitutions.
    """
    gains = (work + kinetic > 1e2 * jnp.finfo(work.dtype).eps * kinetic) & (kinetic > _NO_ENERGY)
    return jnp.where(gains, jnp.maximum(divide(-work, kinetic, gains), 0.0), 1.0)
