"""A task as a Brax environment, for learners that expect one."""

import jax.numpy as jnp
from brax import envs
from jax import Array

from forcetrack import sim
from forcetrack.training.task import Task


class BraxEnv(envs.Env):
    """One step is one control step, and an episode is done after the task's length.

    Observations are the task's, on a logarithmic scale. Actions are in the actuators' own units.
    The reward is the task's cost, negated.
    """

    def __init__(self, task: Task) -> None:
        self.task = task

    def reset(self, rng: Array) -> envs.State:
        state = self.task.start(rng)
        zero = jnp.zeros_like(state.time)
        return envs.State(state, self._observe(state), zero, zero, {"force_error": zero})  # ty: ignore

    def step(self, state: envs.State, action: Array) -> envs.State:
        task, before = self.task, state.pipeline_state
        after = sim.rollout(task.system, before, action[None], 1, task.substeps).state  # ty: ignore
        seen = task.system.forces(after)
        cost = task.cost(task.forces(seen), task.gaps(seen), task.gaps(task.system.forces(before)))  # ty: ignore
        done = (after.steps >= task.steps * task.substeps) | (after.health & sim.Health.NOT_FINITE > 0)
        return state.replace(  # ty: ignore
            pipeline_state=after,
            obs=self._observe(after),
            reward=-cost,
            done=done.astype(cost.dtype),
            metrics={**state.metrics, "force_error": abs(task.forces(seen) - task.targets).mean()},
        )

    def _observe(self, state: sim.State) -> Array:
        return jnp.arcsinh(self.task.observe(state) / self.task.scales.observation)

    @property
    def observation_size(self) -> int:
        return len(self.task.scales.observation)

    @property
    def action_size(self) -> int:
        return self.task.system.nu

    @property
    def backend(self) -> str:
        return self.task.system.engine
