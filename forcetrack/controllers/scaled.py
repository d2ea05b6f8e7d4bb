"""Between SI units and the numbers that a network works with."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


class Scales(NamedTuple):
    observation: Float[Array, " observation"]  # the size of a change that matters
    centre: Float[Array, " actuator"]  # the action for an output of zero
    action: Float[Array, " actuator"]  # the size of a change that matters
    room: Float[Array, "actuator 2"]  # from the centre down and up to the limits


class Scaled(eqx.Module):
    """A network in SI units, whose actions level off softly at their limits. Only `network` learns."""

    network: Any
    scales: Scales

    def __call__(self, observation: Array) -> Array:
        scales = self.scales
        change = scales.action * self.network(observation / scales.observation)
        room = jnp.where(change < 0, scales.room[:, 0], scales.room[:, 1])
        return scales.centre + change / jnp.sqrt(1 + (change / room) ** 2)
