"""What all methods of training have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from forcetrack import controllers, sim
from forcetrack.sim import kernel

# Each use of chance has a stream of keys to itself, so that fresh episodes are fresh.
TRAINING, EVALUATION, VALIDATION, TUNING, TRIALS = 1, 2, 3, 4, 5


def stream(seed: Any, *path: Any) -> Array:
    key = jax.random.key(seed)
    for number in path:
        key = jax.random.fold_in(key, number)
    return key


@dataclass(frozen=True)
class Plan:
    """The settings that are compiled in."""

    method: str
    optimiser: str
    worlds: int
    window: int


class Numbers(NamedTuple):
    """The settings that are not."""

    seed: Array
    update: Array
    rate: Array
    clip: Array
    discount: Array
    noise: Array


class Learner(NamedTuple):
    """All that changes in training."""

    controller: controllers.Scaled
    optimiser: Any
    method: Any
    usual_norm: Array  # the median of the last update's gradients


class Attempt(NamedTuple):
    gradient: Any
    record: sim.Record
    costs: dict[str, Array]
    kept: Any = None


def total(costs: dict[str, Array]) -> Array:
    """The cost of each row."""
    return jnp.stack(list(costs.values())).sum(0)


def differentiate(
    loss: Callable[[controllers.Scaled], Any], controller: controllers.Scaled
) -> tuple[Any, Any]:
    """The gradient in the weights of the first result of `loss`, and its second result."""
    weights, rest = controllers.split(controller.network)
    return jax.grad(
        lambda x: loss(controllers.Scaled(eqx.combine(x, rest), controller.scales)), has_aux=True
    )(weights)


def over_worlds(
    function: Callable[..., tuple[Any, Any]], arguments: tuple[Any, ...], worlds: int
) -> tuple[Any, Any]:
    """The sum of the first results of `function(*arguments, index)` and the stack of the second.

    Both are the same however many devices there are.
    """
    devices = jax.device_count()
    share = -(-worlds // devices)
    arrays, static = eqx.partition(arguments, eqx.is_array)

    def own(arrays: Any, first: Any) -> tuple[Any, Any]:
        index = first + jnp.arange(share)
        each, kept = jax.vmap(lambda i: function(*eqx.combine(arrays, static), i))(
            jnp.minimum(index, worlds - 1)
        )
        return jax.tree.map(
            lambda x: jnp.tensordot((index < worlds).astype(x.dtype), x, 1, precision="highest"), each
        ), kept

    def shared(arrays: Any) -> Any:
        arrays, first = kernel.vary_alike((arrays, share * jax.lax.axis_index("worlds")))
        summed, kept = kernel.vary_alike(own(arrays, first), frozenset({"worlds"}))

        def placed(rows: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(
                jnp.repeat(jnp.zeros_like(rows), devices, 0), rows, first, 0
            )[:worlds]

        return jax.lax.psum((summed, jax.tree.map(placed, kept)), "worlds")

    if devices == 1:
        return own(arrays, 0)
    mesh = jax.sharding.Mesh(jax.devices(), ("worlds",))
    return jax.shard_map(shared, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(arrays)


def stateless(*_: Any) -> None:
    """The `begin` and `finish` of a method that keeps nothing."""
