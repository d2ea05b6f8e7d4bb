"""Optax transformations from a gradient to a step for a learning rate of 1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

_MOMENTUM, _MEMORY = 0.8, 0.95  # Short, since a loss changes its shape as contacts come and go.
_REFRESH = 5  # Updates between new axes.
_WIDEST = (
    512  # A longer side of a matrix keeps its own axes, or finding them would cost more than the physics.
)


class _Moments(NamedTuple):
    first: Array
    second: Array  # along `axes`
    spreads: list[Array | None]  # of the gradient, for each side
    axes: list[Array | None]


def _turned(array: Array, axes: list[Any]) -> Array:
    for side, turn in enumerate(axes):
        if turn is not None:
            array = jnp.moveaxis(jnp.tensordot(array, turn, (side, 0), precision="highest"), -1, side)
    return array


def _begin(weights: Array) -> _Moments:
    axes = [
        jnp.eye(size, dtype=weights.dtype) if weights.ndim <= 2 and 1 < size <= _WIDEST else None
        for size in weights.shape
    ]
    return _Moments(
        jnp.zeros_like(weights), jnp.zeros_like(weights), jax.tree.map(jnp.zeros_like, axes), axes
    )


def _step(count: Array, gradient: Array, old: _Moments) -> tuple[Array, _Moments]:
    spreads: list[Any] = []
    for side, spread in enumerate(old.spreads):
        rows = jnp.moveaxis(gradient, side, 0).reshape(gradient.shape[side], -1)
        spreads.append(None if spread is None else 0.99 * spread + rows @ rows.T / (jnp.sum(rows**2) + 1e-30))

    def refreshed() -> tuple[Any, Array]:
        axes = jax.tree.map(
            lambda x: jnp.linalg.eigh(x + 1e-6 * (jnp.trace(x) + 1e-20) * jnp.eye(len(x)))[1], spreads
        )
        return axes, _turned(
            old.second, jax.tree.map(lambda before, after: (before.T @ after) ** 2, old.axes, axes)
        )

    axes, second = lax.cond(count % _REFRESH == 0, refreshed, lambda: (old.axes, old.second))
    first = old.first + (1 - _MOMENTUM) * (gradient - old.first)
    second += (1 - _MEMORY) * (_turned(gradient, axes) ** 2 - second)
    size = jnp.sqrt(second / (1 - _MEMORY**count))
    # Along an axis that the gradient has never used, rounding alone would take whole steps.
    step = _turned(first, axes) / (1 - _MOMENTUM**count) / (size + 1e-4 * size.max(initial=0) + 1e-8)
    return _turned(step, jax.tree.map(jnp.transpose, axes)), _Moments(first, second, spreads, axes)


def soap() -> optax.GradientTransformation:
    """Adam along the principal axes of each matrix's gradients (Vyas et al. 2024).

    Readings of a sensor's history are nearly equal, and a good law lies in their small differences.
    """

    def init(weights: Any) -> Any:
        return jnp.zeros((), jnp.int32), list(map(_begin, jax.tree.leaves(weights)))

    def update(gradients: Any, state: Any, params: Any = None) -> Any:
        (leaves, structure), count = jax.tree.flatten(gradients), state[0] + 1
        steps, moments = zip(*(_step(count, *x) for x in zip(leaves, state[1], strict=True)), strict=True)
        return structure.unflatten(steps), (count, list(moments))

    return optax.GradientTransformation(init, update)  # ty: ignore


BY_NAME = {"adam": optax.scale_by_adam(_MOMENTUM, _MEMORY), "soap": soap()}
