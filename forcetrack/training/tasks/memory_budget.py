"""Estimates of memory, so that a job that cannot fit is refused before it is compiled."""

import math
import os
import resource
from typing import Any

import jax

from forcetrack import controllers
from forcetrack.errors import UserError
from forcetrack.sim import pipeline, rollouts
from forcetrack.training.tasks.task import Task


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def of_records(task: Task, worlds: int) -> int:
    """A row is about as large as a state, with its observation and the sensors' noise."""
    dtype = task.lift.dtype
    row = _bytes(pipeline.blank_state(task.system.topology, dtype)) + 2 * len(task.observed) * dtype.itemsize
    return worlds * task.steps * row


def of_training(task: Task, controller: controllers.Scaled, worlds: int, steps: int) -> int:
    """A gradient keeps each world's states and activations, and has its own copy of the weights."""
    weights, state = (
        controllers.split(controller.network)[0],
        pipeline.blank_state(task.system.topology, task.lift.dtype),
    )
    activations = sum(3 * max(leaf.shape, default=1) * leaf.itemsize for leaf in jax.tree.leaves(weights))
    kept = 2 * math.isqrt(steps) if steps * task.substeps > rollouts.most_stored(task.system) else steps
    each = kept * (task.substeps * _bytes((state.q, [state.qd] * 4, [state.warm_start] * 2)) + activations)
    return math.ceil(worlds / jax.device_count()) * (
        each + 3 * _bytes(weights) + of_records(task, 1) * steps // task.steps
    )


def require_room(size: int, remedy: str) -> None:
    stats, cap = jax.local_devices()[0].memory_stats() or {}, resource.getrlimit(resource.RLIMIT_AS)[0]
    room = stats.get("bytes_limit") or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    room = min(room, cap) if cap > 0 and not stats else room
    if size > room:
        raise UserError(
            f"this would take about {size / 1e9:.3g} GB of memory, and there are {room / 1e9:.3g}; {remedy}"
        )
