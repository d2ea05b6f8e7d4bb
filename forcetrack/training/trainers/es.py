"""Evolution strategies: each world runs its episode twice, with the weights moved one way and the other.

That follows the slope of a blurred loss, which sees contacts that were narrowly missed.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from forcetrack import controllers
from forcetrack.training.tasks.task import Task
from forcetrack.training.trainers import shared
from forcetrack.training.trainers.shared import Attempt, Learner, Numbers, Plan

begin = finish = shared.stateless


def attempt(task: Task, learner: Learner, plan: Plan, numbers: Numbers, index: Array) -> Attempt:
    network, scales = learner.controller.network, learner.controller.scales
    episode, trial = (
        shared.stream(numbers.seed, x, numbers.update, index) for x in (shared.TRAINING, shared.TRIALS)
    )
    change = optax.tree.random_like(trial, controllers.split(network)[0])

    def moved(step: Array) -> Any:
        return task.episode(
            controllers.Scaled(eqx.apply_updates(network, optax.tree.scale(step, change)), scales), episode
        )

    records, costs = jax.vmap(moved)(numbers.noise * jnp.array([1, -1]))
    losses = shared.total(costs).mean(1)
    worse = jnp.nan_to_num(losses, nan=jnp.inf).argmax()
    slope = (losses[0] - losses[1]) / (2 * numbers.noise)
    return Attempt(optax.tree.scale(slope, change), *jax.tree.map(lambda x: x[worse], (records, costs)))
