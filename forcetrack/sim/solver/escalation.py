"""How each iteration of the solver goes about it: plain Newton first, then ever more patient ways.

Plain Newton can cycle between sticking and sliding, most of all where strong motors wedge a light link.
No one cure fits all such cycles, so several take turns. None of them changes the solution.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import kernel

_PLAIN = 5  # Newton iterations before each ramp; most passes end within the first two.
_LOAD_SPEED = 0.3  # [m/s] In a relaxed stage, a point weighs at least its impulse over this speed.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples never repeat, and so neither can a cycle of steps.


class Ramp(NamedTuple):
    """Damping that fades."""

    iterations: int
    first_give: float
    last_give: float


class Relaxed(NamedTuple):
    """Steps that stop short, each by another share."""

    iterations: int
    give: float
    least_share: float
    grip: float


class Way(NamedTuple):
    give: Any  # See `contact.linearize`.
    share: Any  # of Newton's step that is taken
    per_impulse: Any  # [s/m] the least inertia of a point, for each unit of its impulse
    grip: Any  # a factor on the inertia with which friction is chosen
    ends_stage: Any  # 1 where an iterate that has run away starts afresh


# The last ramp ends damped, so that a failure is a mild one.
_STAGES = (
    Ramp(16, 0.09, 0.001),
    Relaxed(45, 3e-3, 0.5, 0.1),
    Ramp(10, 3.0, 0.02),
    Ramp(24, 10.0, 0.01),
    Relaxed(80, 3e-4, 0.25, 1.0),
    Ramp(50, 30.0, 0.003),
    Relaxed(100, 3e-3, 0.25, 1.0),
    Relaxed(100, 3e-4, 0.1, 0.1),
    Relaxed(100, 3e-2, 0.25, 0.1),
    Relaxed(100, 3e-5, 0.25, 1.0),
    Ramp(20, 10.0, 1.0),
)
# Then a world is flagged as not converged.
ITERATIONS = sum(stage.iterations + _PLAIN * isinstance(stage, Ramp) for stage in _STAGES)


def least_give(dtype: Any) -> float:
    """One iteration leaves this share of the error; less would lose the masses in rounding."""
    return 3e-4 if dtype == jnp.float32 else 1e-6


@functools.cache
def _table(least: float) -> np.ndarray:
    ways: list[Way] = []
    for stage in _STAGES:
        if isinstance(stage, Ramp):
            for count in range(len(ways), len(ways) + _PLAIN):
                # Extreme mass ratios need less give than rounding likes, so later every other step has that.
                ways.append(Way(least / 10 if count > _PLAIN and count % 2 else least, 1, 0, 1, False))
            ways[-1] = ways[-1]._replace(ends_stage=len(ways) == _PLAIN)
            gives = np.geomspace(stage.first_give, stage.last_give, stage.iterations)
            ways += [Way(give, 1, 0, 1, False) for give in gives]
        else:
            for count in range(stage.iterations):
                share = 1 - (1 - stage.least_share) * (count * _GOLDEN % 1)
                give = max(stage.give, least) if count % 2 == 0 else stage.give
                ways.append(Way(give, share, 1 / _LOAD_SPEED, stage.grip, False))
        ways[-1] = ways[-1]._replace(ends_stage=True)
    return np.array(ways, float)


def way(count: Array, dtype: Any) -> Way:
    return Way(*kernel.lookup(_table(least_give(dtype)), count, dtype))
