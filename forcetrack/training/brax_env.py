"""A task as a Brax environment, for learners that expect one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from brax import envs
from jax import Array

from forcetrack import sim
from forcetrack.training.tasks.task import Memory, Task, World, measure


class _Held(NamedTuple):
    """The controller that gives one action."""

    action: Any = None

    def start(self) -> tuple[()]:
        return ()

    def __call__(self, observation: Array, memory: Any) -> tuple[Array, Any]:
        return self.action, memory


class BraxEnv(envs.Env):
    """One step is one control step, and an episode is done after the task's length.

    Observations are the task's, on a logarithmic scale. Actions are in the actuators' own units.
    The reward is the task's cost, negated, with all steps counting alike.
    """

    def __init__(self, task: Task) -> None:
        self.task = task.evenly_weighted()

    def reset(self, rng: Array) -> envs.State:
        world = self.task.world(rng)
        state = self.task.start(world)
        memory, zero = self.task.first_memory(world, state, _Held()), jnp.zeros_like(state.time)
        info = {"key": jax.random.key_data(rng), "memory": memory, "first_memory": memory}
        return envs.State(state, self._observe(world, state, memory), zero, zero, {"force_error": zero}, info)  # ty: ignore

    def step(self, state: envs.State, action: Array) -> envs.State:
        task, world = self.task, self.task.world(jax.random.wrap_key_data(state.info["key"]))
        before: Any = state.pipeline_state
        # Brax's wrappers reset the pipeline's state, and leave the rest.
        memory = jax.tree.map(
            lambda *x: jnp.where(before.steps == 0, *x), state.info["first_memory"], state.info["memory"]
        )
        record, costs = task.advance(world, _Held(action), before, memory, 1)
        after, found = record.state, measure(record, costs)
        done = (after.steps >= task.steps * task.substeps) | (after.health & sim.Health.NOT_FINITE > 0)
        return state.replace(  # ty: ignore
            pipeline_state=after,
            obs=self._observe(world, after, record.memory),
            reward=-found["loss"],
            done=done.astype(after.time.dtype),
            metrics={**state.metrics, "force_error": found["force_rms"]},
            info={**state.info, "memory": record.memory},
        )

    def _observe(self, world: World, state: sim.State, memory: Memory) -> Array:
        return jnp.arcsinh(self.task.scales.normalise(self.task.observe(world, state, memory)[0]))

    @property
    def observation_size(self) -> int:
        return len(self.task.observed)

    @property
    def action_size(self) -> int:
        return self.task.system.nu

    @property
    def backend(self) -> str:
        return self.task.system.engine
