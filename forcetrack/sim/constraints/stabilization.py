"""How an impulse depends on the change of speed over a pass: springs, dampers and rigid stops."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from forcetrack.sim.spatial import clamp, with_value

RECOVERY = 0.2  # The share of an overlap that one step removes; more makes landings rebound.
RECOVERY_SPEED = 0.2  # [m/s] The fastest that an overlap is removed; a body pops up 2 mm from it.
SETTLE_SPEED = 1e-2  # [m/s] Slower impacts do not bounce; lower costs more impacts for each step.
RESTING_SCALE = 0.05  # [m/s] Under any load, the solver's error in a resting speed is a share of this.
SETTLE_GAP = 5e-6  # [m] The height of such a bounce: a smaller gap counts as closed.


class Clock(NamedTuple):
    """One pass over part of a step. An impact is a pass of no length."""

    length: Array  # [s]
    horizon: Array  # [s] from the middle of this pass to the middle of the next step
    impact: Array


def softness(dtype: Any) -> float:
    """The speed at which a rigid constraint gives way, over the speed that its impulse cancels."""
    return 1e-6 if dtype == jnp.float32 else 1e-9


def unresolved(squared_phase: Array) -> Array:
    """From 0 for a spring that the step resolves to 1 for one that must be damped to be stable."""
    return stop_gradient(clamp((squared_phase - 1) / 3, 0.0, 1.0))


def spring(
    force: Array, stiffness: Array, damping: Array, speed: Array, inertia: Array, clock: Clock
) -> tuple[Array, Array]:
    """(offset, slope) such that the impulse of a spring and damper is offset - slope * change.

    The rule is the trapezoid, which damps nothing, and turns into backward Euler as it gets stiff.
    """
    step = clock.length
    stiffness, damping = (jnp.where(x >= 0, x, 0.0) for x in (stiffness, damping))
    stiff, decay = (unresolved(stiffness * step**2 / inertia), stop_gradient(damping * step / inertia))
    slope = damping * (3 + decay) / (6 + decay) + stiffness * step * (0.25 + 0.75 * stiff)
    return step * (force - stiff * stiffness * step * speed), step * slope


def lowest_speed(gap: Array, noise: Array, clock: Clock, fastest: Any = RECOVERY_SPEED) -> Array:
    """The lowest speed that a rigid stop allows after the pass.

    An open gap may just close by the middle of the next step. A gap that rounding cannot tell from
    zero asks for no speed, or rounding would shake a body at rest.
    """
    seen, rate = with_value(jnp.minimum(gap + 3 * noise, 0.0), gap), 1 / clock.horizon
    return jnp.where(gap < noise, jnp.minimum(seen * (-RECOVERY * rate), fastest), -gap * rate)
