"""One update of a controller, by any method, with the worlds shared among all devices.

A method is a module with `begin`, which gives its own state, `attempt`, which gives the gradient of
one world, and `finish`, which gives its next state from what each world kept.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from forcetrack import controllers, sim
from forcetrack.training.config import schema
from forcetrack.training.tasks.task import Task, measure
from forcetrack.training.trainers import bptt, es, optimisers, shac
from forcetrack.training.trainers.shared import Attempt, Learner, Numbers, Plan, over_worlds

_METHODS: dict[str, Any] = {"bptt": bptt, "shac": shac, "es": es}
_NO_NORM = 1e-9
_FINAL_RATE = 0.01  # The share of the learning rate that is left at the end.


def plan_of(settings: schema.Train) -> Plan:
    return Plan(settings.method, settings.optimiser, settings.worlds, settings.window)


def numbers_of(config: schema.Config, update: int) -> Numbers:
    settings = config.train
    done = update / settings.updates
    left = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}[
        settings.schedule
    ]
    rate = (
        settings.learning_rate
        * (_FINAL_RATE + (1 - _FINAL_RATE) * left)
        * min((update + 1) / (settings.warmup + 1), 1)
    )
    return Numbers(
        *map(np.array, (config.seed, update, rate, settings.clip, settings.discount, settings.noise))
    )


@eqx.filter_jit
def begin(task: Task, controller: controllers.Scaled, plan: Plan, numbers: Numbers) -> Learner:
    weights = controllers.split(controller.network)[0]
    own = _METHODS[plan.method].begin(task, controller, plan, numbers)
    return Learner(controller, optimisers.BY_NAME[plan.optimiser].init(weights), own, jnp.ones(()))


def _world(task: Task, learner: Learner, plan: Plan, numbers: Numbers, index: Array) -> tuple[Any, Any]:
    """The clipped gradient and the metrics, both zero if either is not finite, and what is kept."""
    attempt: Attempt = _METHODS[plan.method].attempt(task, learner, plan, numbers, index)
    metrics, norm = measure(attempt.record, attempt.costs), optax.tree.norm(attempt.gradient)
    finite, flagged = jnp.isfinite(norm + metrics["loss"]), attempt.record.health.any()
    most = numbers.clip * learner.usual_norm
    gradient = optax.tree.scale(most / jnp.maximum(norm, most), attempt.gradient)
    summed = jax.tree.map(lambda x: jnp.where(finite, x, 0.0), (gradient, {**metrics, "gradient_norm": norm}))
    return summed, (flagged * 1, ~finite * 1, summed[1]["gradient_norm"], attempt.kept)


@eqx.filter_jit
def update(
    task: Task, learner: Learner, plan: Plan, numbers: Numbers
) -> tuple[Learner, dict[str, Array], Array]:
    """The next learner, the means over the worlds that stayed finite, and the first world that did not."""
    summed, (flagged, dropped, norms, kept) = over_worlds(_world, (task, learner, plan, numbers), plan.worlds)
    gradient, metrics = optax.tree.scale(1 / jnp.maximum(plan.worlds - dropped.sum(), 1), summed)
    steps, optimiser = optimisers.BY_NAME[plan.optimiser].update(gradient, learner.optimiser)
    network = eqx.apply_updates(learner.controller.network, optax.tree.scale(-numbers.rate, steps))
    usual = jnp.nan_to_num(jnp.nanmedian(jnp.where(norms > _NO_NORM, norms, jnp.nan)), nan=1)
    learner = Learner(
        controllers.Scaled(network, learner.controller.scales), optimiser, learner.method, usual
    )
    learner = learner._replace(method=_METHODS[plan.method].finish(task, learner, numbers, kept, dropped > 0))
    return (
        learner,
        {**metrics, "flagged_worlds": flagged.sum(), "dropped_worlds": dropped.sum()},
        dropped.argmax(),
    )


@eqx.filter_jit
def replay(task: Task, learner: Learner, plan: Plan, numbers: Numbers, index: Any) -> sim.Record:
    """What one world of an update went through."""
    return _METHODS[plan.method].attempt(task, learner, plan, numbers, index).record
