"""Backpropagation through whole episodes."""

from typing import Any

from jax import Array

from forcetrack.training.tasks.task import Task
from forcetrack.training.trainers import shared
from forcetrack.training.trainers.shared import Attempt, Learner, Numbers, Plan

begin = finish = shared.stateless


def attempt(task: Task, learner: Learner, plan: Plan, numbers: Numbers, index: Array) -> Attempt:
    def loss(controller: Any) -> tuple[Array, Any]:
        record, costs = task.episode(
            controller, shared.stream(numbers.seed, shared.TRAINING, numbers.update, index)
        )
        return shared.total(costs).mean(), (record, costs)

    gradient, outcome = shared.differentiate(loss, learner.controller)
    return Attempt(gradient, *outcome)
