"""Networks with no structure of their own."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class MLP(eqx.Module):
    """The linear path finds a feedback law that holds at any amplitude.

    The layers bend that law. They see logarithms, since a falling body is thousands of times
    further from rest than the errors that matter at rest.
    """

    layers: eqx.nn.MLP
    linear: Array

    def __init__(self, linear: Array, width: int, depth: int, key: Array) -> None:
        """It starts near the map `linear`."""
        outputs, inputs = linear.shape
        layers = eqx.nn.MLP(inputs, outputs, width, depth, jnp.tanh, key=key)
        quiet = jax.tree.map(lambda weights: 0.01 * weights, layers.layers[-1])
        self.layers = eqx.tree_at(lambda mlp: mlp.layers[-1], layers, quiet)
        self.linear = linear

    def __call__(self, observation: Array) -> Array:
        # Adam moves all weights alike, so the sum over a layer is scaled to keep its pace.
        bend = self.layers(jnp.arcsinh(observation)) * self.layers.width_size**-0.5
        return self.linear @ observation + bend


class GRU(eqx.Module):
    """An `MLP` that also sees the memory of a gated recurrent unit."""

    cell: eqx.nn.GRUCell
    head: MLP

    def __init__(self, linear: Array, width: int, key: Array) -> None:
        first, second = jax.random.split(key)
        self.cell, self.head = (
            eqx.nn.GRUCell(linear.shape[1], width, key=first),
            MLP(jnp.pad(linear, ((0, 0), (0, width))), width, 1, second),
        )

    def start(self) -> Array:
        return jnp.zeros(self.cell.hidden_size)

    def __call__(self, observation: Array, memory: Array) -> tuple[Array, Array]:
        memory = self.cell(jnp.arcsinh(observation), memory)
        return self.head(jnp.concatenate([observation, memory * len(memory) ** -0.5])), memory


class Sequence(eqx.Module):
    """Open loop: straight lines between actions that are evenly spread over `steps` control steps."""

    knots: Array
    steps: int = eqx.field(static=True)

    def __init__(self, outputs: int, knots: int, steps: int) -> None:
        self.knots, self.steps = jnp.zeros((knots, outputs)), steps

    def start(self) -> Array:
        return jnp.zeros(1)

    def __call__(self, observation: Array, step: Array) -> tuple[Array, Array]:
        last = len(self.knots) - 1
        place = jnp.minimum(step * (last / (self.steps - 1)), last)
        return jnp.maximum(1 - abs(place - np.arange(last + 1.0)), 0) @ self.knots, step + 1
