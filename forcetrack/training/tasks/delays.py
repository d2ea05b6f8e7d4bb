"""Signals that arrive late, by any part of a control step."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.errors import UserError
from forcetrack.training.config.schema.base import bounds
from forcetrack.training.tasks.build_context import Setting

MOST_STEPS = 2048


def depth(setting: Setting, delay: Any, history: int = 0) -> int:
    """How many past values must be kept for a delay, or a spread of them, and some steps of history."""
    longest, seconds = bounds(delay)[1], setting.loaded.config.episode.seconds
    if longest >= seconds:
        raise UserError(f"a delay is in seconds, and {longest:g} outlasts the episode's {seconds:g}")
    steps = math.ceil(longest / setting.period - 1e-6) + history
    if steps > MOST_STEPS:
        raise UserError(f"this looks {steps} control steps back, and the limit is {MOST_STEPS}")
    return steps


def push(past: Float[Array, "depth entry"], new: Array, ages: Any) -> tuple[Float[Array, "tap entry"], Array]:
    """The values at some ages in control steps, of shape (tap, entry) or (tap, 1), and the next `past`."""
    if not len(past):
        return new[None], past
    line = jnp.concatenate([new[None], past])
    weights = jnp.maximum(1 - abs(ages[:, None] - np.arange(len(line), dtype=np.float32)[None, :, None]), 0)
    return jnp.sum(weights * line[None], 1), line[:-1]
