"""Batches of episodes that training has not seen."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from forcetrack import sim
from forcetrack.sim import engines
from forcetrack.training.tasks import memory_budget
from forcetrack.training.tasks.task import Task, measure
from forcetrack.training.trainers import shared

BATCH = 16  # One size serves every use, so it is compiled once; it fills the widest vector unit.


@eqx.filter_jit
def _batch(task: Task, controller: Any, seeds: Any, stream: Any) -> tuple[sim.Record, dict[str, jax.Array]]:
    def one(seed: jax.Array) -> Any:
        record, costs = task.episode(controller, shared.stream(seed, stream))
        return record, measure(record, costs)

    return jax.vmap(one)(seeds)


def run(
    task: Task, controller: Any, seeds: Sequence[int], stream: int = shared.EVALUATION
) -> tuple[sim.Record, dict[str, np.ndarray]]:
    """The record of each seed's episode, in NumPy, and its loss and errors."""
    if not len(seeds) or not all(
        isinstance(x, int | np.integer) and 0 <= x < 2**31 for x in (seeds[0], seeds[-1])
    ):
        raise sim.InputError(
            f"there must be at least one episode, and seeds are whole numbers from 0 to {2**31 - 1}"
        )
    size = min(BATCH, len(seeds)) if task.system.engine in engines.FOREIGN else BATCH
    memory_budget.require_room(
        memory_budget.of_records(task, size + 2 * len(seeds)), "shorten the episodes, or ask for fewer"
    )
    parts = [
        jax.tree.map(
            np.asarray,
            _batch(task, controller, np.resize(seeds[first : first + size], size), np.array(stream)),
        )
        for first in range(0, len(seeds), size)
    ]
    return jax.tree.map(lambda *x: np.concatenate(x)[: len(seeds)], *parts)
