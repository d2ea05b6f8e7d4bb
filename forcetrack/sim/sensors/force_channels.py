"""What a target measures, and how far an episode is from its targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim.spatial import positive

FORCES = ("normal", "x", "y", "z")  # the measures that follow their target at every step


class Gauge(NamedTuple):
    name: str
    between: tuple[str, ...]  # two geoms or bodies, or one against all that it touches
    measure: str  # one of `FORCES`, or impulse, or ceiling

    @property
    def target(self) -> str:
        """The name of its target. The parts of a vector add their axes to that."""
        return self.name.removesuffix(f".{self.measure}") if self.measure in "xyz" else self.name

    @property
    def unit(self) -> str:
        return "N s" if self.measure == "impulse" else "N"


def which(gauges: Sequence[Gauge], *measures: str) -> np.ndarray:
    return np.array([gauge.measure in measures for gauge in gauges])


def gather(running: Array, impulse: Array) -> tuple[Array, Array]:
    """After one more row: the impulse of the contact that goes on, and of the one that has ended."""
    return jnp.where(impulse > 0, running + impulse, 0.0), jnp.where(impulse > 0, 0.0, running)


class Tracking(NamedTuple):
    measured: Float[Array, "step gauge"]  # [N]; for an impulse, [N s] since the contact began
    error: Float[Array, "step gauge"]  # in the same units; zero where it does not count
    counts: Bool[Array, "step gauge"]  # for an impulse, only the row after each contact


def track(
    gauges: Sequence[Gauge], forces: Array, targets: Array, duration: Any, running: Any = 0.0
) -> Tracking:
    """Of one world. `running` is the impulse of any contact that began before the first row.

    Only what is over a ceiling is an error. A contact that has not ended by the last row counts
    there if its impulse is already too large.
    """
    error, is_impulse = forces - targets, which(gauges, "impulse")[None]
    error = jnp.where(which(gauges, "ceiling")[None], positive(error), error)
    if not is_impulse.any():
        return Tracking(forces, error, jnp.ones(forces.shape, bool))

    def row(running: Array, impulse: Array) -> tuple[Array, Any]:
        gathered = gather(running, impulse)
        return gathered[0], gathered

    going, ended = lax.scan(row, running + 0 * forces[0], forces * duration)[1]
    last = jnp.arange(len(forces))[:, None] == len(forces) - 1
    counts = (ended > 0) | (last & (going > targets))
    missed = jnp.where(counts, going + ended - targets, 0.0)
    return Tracking(
        jnp.where(is_impulse, going + ended, forces),
        jnp.where(is_impulse, missed, error),
        counts | ~is_impulse,
    )
