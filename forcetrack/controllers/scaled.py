"""Between SI units and the numbers that a network works with."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from forcetrack.controllers.classical import Wiring


class Scales(NamedTuple):
    observation: Float[Array, " observation"]  # the size of a change that matters
    offset: Float[Array, " observation"]  # the observation for an input of zero
    centre: Float[Array, " actuator"]  # the action for an output of zero
    action: Float[Array, " actuator"]  # the size of a change that matters
    room: Float[Array, "actuator 2"]  # from the centre down and up to the limits

    def normalise(self, observation: Array) -> Array:
        offset, size = (jnp.broadcast_to(x, observation.shape) for x in (self.offset, self.observation))
        return (observation - offset) / size


class Scaled(eqx.Module):
    """A network in SI units, whose actions level off softly at their limits. Only `network` learns."""

    network: Any
    scales: Scales

    def start(self) -> Any:
        """The memory at the start of an episode."""
        return self.network.start() if hasattr(self.network, "start") else ()

    def __call__(self, observation: Array, memory: Any) -> tuple[Array, Any]:
        scales = self.scales
        output, memory = respond(self.network, scales.normalise(observation), memory)
        change = scales.action * output
        room = jnp.where(change < 0, scales.room[:, 0], scales.room[:, 1])
        return scales.centre + change / jnp.sqrt(1 + (change / room) ** 2), memory


def respond(network: Any, inputs: Array, memory: Any) -> tuple[Array, Any]:
    """The output and the next memory of a network, whether it has a memory or not."""
    return network(inputs, memory) if hasattr(network, "start") else (network(inputs), ())


def split(network: Any) -> tuple[Any, Any]:
    """The weights that learn, and the rest, for `eqx.combine`."""
    learns = jax.tree.map(eqx.is_inexact_array, network, is_leaf=lambda node: isinstance(node, Wiring))
    return eqx.partition(network, learns)
