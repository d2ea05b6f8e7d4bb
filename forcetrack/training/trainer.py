"""One update: backpropagate through whole episodes, with the worlds shared among all devices."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from forcetrack.controllers import Scaled
from forcetrack.sim import kernel
from forcetrack.training.schema import Train
from forcetrack.training.task import Task

_CLIP = 1.0  # The largest gradient norm of one world, so that a wild bounce cannot steer an update.
_FINAL_RATE = 0.01  # The share of the learning rate that is left at the end.
_adam = optax.scale_by_adam(b1=0.8, b2=0.95)


class Learner(NamedTuple):
    """All that changes in training."""

    controller: Scaled
    optimiser: Any


def begin(controller: Scaled) -> Learner:
    return Learner(controller, _adam.init(eqx.filter(controller.network, eqx.is_inexact_array)))


def learning_rate(settings: Train, update: int) -> float:
    """Falls in a straight line."""
    return settings.learning_rate * (1 - (1 - _FINAL_RATE) * update / settings.updates)


def _world(task: Task, controller: Scaled, key: Array) -> tuple[Any, dict[str, Array]]:
    """The clipped gradient and the metrics of one episode; both are zero if it is not finite."""

    def loss(network: Any) -> tuple[Array, dict[str, Array]]:
        record = task.rollout(Scaled(network, controller.scales), key)
        return task.loss(record), {**task.errors(record), "flagged": record.health.any()}

    (value, metrics), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(controller.network)
    norm = optax.tree.norm(gradient)
    finite, flagged = jnp.isfinite(norm + value), metrics.pop("flagged")
    gradient = optax.tree.scale(_CLIP / jnp.maximum(norm, _CLIP), gradient)
    kept = gradient, {"loss": value, **metrics, "gradient_norm": norm}
    gradient, metrics = jax.tree.map(lambda x: jnp.where(finite, x, 0.0), kept)
    return gradient, {**metrics, "flagged_worlds": flagged * 1.0, "dropped_worlds": ~finite * 1.0}


def gradient(task: Task, controller: Scaled, key: Array, worlds: int) -> tuple[Any, dict[str, Array]]:
    """Means over the worlds that stayed finite, the same however many devices there are."""
    devices = jax.device_count()
    share = -(-worlds // devices)
    arrays, static = eqx.partition((task, controller), eqx.is_array)

    def total(arrays: Any, key: Array, first: Any) -> Any:
        task, controller = eqx.combine(arrays, static)
        index = first + jnp.arange(share)
        each = jax.vmap(lambda i: _world(task, controller, jax.random.fold_in(key, i)))(index)
        return jax.tree.map(
            lambda x: jnp.tensordot((index < worlds).astype(x.dtype), x, 1, precision="highest"), each
        )

    def shared(arrays: Any, key: Array) -> Any:
        first = share * jax.lax.axis_index("worlds")
        return jax.lax.psum(total(*kernel.vary_alike((arrays, key, first))), "worlds")

    if devices == 1:
        summed, metrics = total(arrays, key, 0)
    else:
        mesh = jax.sharding.Mesh(jax.devices(), ("worlds",))
        summed, metrics = jax.shard_map(shared, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(arrays, key)
    counts = {name: metrics.pop(name) for name in ("flagged_worlds", "dropped_worlds")}
    mean, metrics = optax.tree.scale(1 / jnp.maximum(worlds - counts["dropped_worlds"], 1), (summed, metrics))
    return mean, {**metrics, **counts}


@eqx.filter_jit
def update(
    task: Task, learner: Learner, numbers: tuple[Array, Array, Array], worlds: int
) -> tuple[Learner, dict[str, Array]]:
    """`numbers` are the seed, the index of this update, and its learning rate."""
    (seed, index, rate), controller = numbers, learner.controller
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), 1), index)
    mean, metrics = gradient(task, controller, key, worlds)
    steps, optimiser = _adam.update(mean, learner.optimiser)
    network = eqx.apply_updates(controller.network, optax.tree.scale(-rate, steps))
    return Learner(Scaled(network, controller.scales), optimiser), metrics
