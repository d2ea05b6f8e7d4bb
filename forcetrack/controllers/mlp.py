"""A multilayer perceptron beside a linear map."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class MLP(eqx.Module):
    """Starts near zero. The linear path finds a feedback law that holds at any amplitude.

    The layers bend that law. They see logarithms, since a falling body is thousands of times
    further from rest than the errors that matter at rest.
    """

    layers: eqx.nn.MLP
    linear: Array

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, key: Array) -> None:
        layers = eqx.nn.MLP(inputs, outputs, width, depth, jnp.tanh, key=key)
        quiet = jax.tree.map(lambda weights: 0.01 * weights, layers.layers[-1])
        self.layers = eqx.tree_at(lambda mlp: mlp.layers[-1], layers, quiet)
        self.linear = jnp.zeros((outputs, inputs))

    def __call__(self, observation: Array) -> Array:
        # Adam moves all weights alike, so the sum over a layer is scaled to keep its pace.
        bend = self.layers(jnp.arcsinh(observation)) * self.layers.width_size**-0.5
        return self.linear @ observation + bend
