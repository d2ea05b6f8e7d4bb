"""Tune the classical controllers on a task's own loss, with its own sensors and limits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cmaes
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from forcetrack import controllers
from forcetrack.controllers import classical
from forcetrack.training.config.schema.learning import CLASSICAL
from forcetrack.training.tasks.task import Task
from forcetrack.training.trainers import shared

GENERATIONS = 160  # Twice as many lower the shipped tasks' errors by a tenth at most.
_CANDIDATES, _EPISODES = 16, 8  # in a generation; each has new episodes, so that none is learned by heart
_FINALS = 16  # Batches of episodes on which the means of some generations of all kinds are compared.


class Tuned(NamedTuple):
    kind: str
    gains: dict[str, float]


def network(task: Task, tuned: Tuned) -> controllers.Classical:
    weights, used = map(jax.device_put, (classical.encode(tuned.gains), classical.uses(tuned.kind)))
    return controllers.Classical(weights, task.wiring._replace(used=used))


@eqx.filter_jit
def _losses(task: Task, weights: Any, used: Any, batch: Any) -> jax.Array:
    def loss(weights: jax.Array, index: jax.Array) -> jax.Array:
        controller = controllers.Scaled(
            controllers.Classical(weights, task.wiring._replace(used=used)), task.scales
        )
        return shared.total(task.episode(controller, shared.stream(0, shared.TUNING, batch, index))[1]).mean()

    losses = jax.vmap(lambda x: jax.vmap(lambda i: loss(x, i))(jnp.arange(_EPISODES)))(weights)
    return jnp.nan_to_num(losses.mean(1), nan=1e30, posinf=1e30)


def tune(task: Task, seconds: float | None = None, kinds: Sequence[str] = CLASSICAL) -> Tuned:
    """The best of some kinds, each by CMA-ES on the first `seconds` of episodes, and then judged on whole ones.

    The same task gives the same result.
    """
    guess, short, found = classical.encode({}), task.first(seconds), []
    for kind in kinds:
        used, means = classical.uses(kind), []
        search = cmaes.CMA(guess, 1.0, population_size=_CANDIDATES, seed=0)
        for generation in range(GENERATIONS):
            candidates = np.array([search.ask() for _ in range(_CANDIDATES)])
            losses = np.asarray(_losses(short, candidates, used, np.array(generation)))
            search.tell(list(zip(candidates, losses.tolist(), strict=True)))
            means.append(search.mean.copy())
        means = np.array(means)[np.linspace(GENERATIONS // 4, GENERATIONS - 1, _CANDIDATES).astype(int)]
        finals = np.mean([_losses(task, means, used, np.array(GENERATIONS + i)) for i in range(_FINALS)], 0)
        found.append((finals.min(), kind, means[finals.argmin()]))
    _, kind, weights = min(found, key=lambda x: x[0])
    gains = np.asarray(classical.decode(weights))
    return Tuned(
        kind,
        {
            name: float(x)
            for name, x, on in zip(classical.GAINS, gains, classical.uses(kind), strict=True)
            if on
        },
    )
