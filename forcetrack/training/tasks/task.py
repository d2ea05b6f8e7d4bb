"""A scene with its targets: how an episode starts, how it runs, and what it costs."""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack import controllers, sim
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.kernel import put_row
from forcetrack.sim.kernel.tracing.indexing import row_at
from forcetrack.sim.sensors import force_channels
from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.training.tasks import delays, overrides, randomization
from forcetrack.training.tasks.episode_spec import Script
from forcetrack.training.tasks.losses import Stretch, Term
from forcetrack.training.tasks.sensors import Sensor, View


class World(NamedTuple):
    """What was drawn for one episode."""

    system: sim.System
    script: Script
    sensors: list[Sensor]
    key: Array


class Memory(NamedTuple):
    """All that passes from one control step to the next, besides the state."""

    controller: Any
    sensors: list[Any]
    asked: Float[Array, " actuator"]  # the controller's last action
    on_the_way: Float[Array, "depth actuator"]
    applied: Float[Array, " actuator"]
    running: Float[Array, " gauge"]  # [N s] of the contact that goes on, but for the last control step
    impulse: Float[Array, " gauge"]  # [N s] of the last that has ended


class Task(eqx.Module):
    system: sim.System  # in the usual start pose, with each spread at its middle
    scene: sim.System  # before the task's values are put in
    script: Script
    sensors: list[Sensor]
    terms: dict[str, Term]
    start_qd: Array
    start_gap: Array | None  # [m] the least and the most
    lift: Array  # the change of pose that opens the gaps by a metre
    gap_scale: Float[Array, " gauge"]  # [m]
    speed_scale: Float[Array, " dof"]
    scales: controllers.Scales
    wiring: controllers.Wiring
    first_law: Float[Array, "actuator observation"]
    gauges: tuple[Gauge, ...] = eqx.field(static=True)
    observed: tuple[tuple[str, str], ...] = eqx.field(static=True)  # the name and unit of each observation
    steps: int = eqx.field(static=True)
    substeps: int = eqx.field(static=True)
    delay_depth: int = eqx.field(static=True)

    @property
    def period(self) -> Array:
        """[s] Of a control step."""
        return self.substeps * self.system.timestep

    def with_engine(self, engine: str) -> Self:
        return dataclasses.replace(
            self, system=self.system.with_engine(engine), scene=self.scene.with_engine(engine)
        )

    def first(self, seconds: float | None) -> Self:
        """With its episodes cut short."""
        return (
            dataclasses.replace(self, steps=round(seconds / float(self.system.timestep) / self.substeps))
            if seconds
            else self
        )

    def evenly_weighted(self) -> Self:
        return dataclasses.replace(
            self, terms={name: dataclasses.replace(x, rising=False) for name, x in self.terms.items()}
        )

    def with_half_step(self) -> Self:
        system, scene = (x.with_options(timestep=x.timestep / 2) for x in (self.system, self.scene))
        return dataclasses.replace(self, system=system, scene=scene, substeps=2 * self.substeps)

    def world(self, key: Array) -> World:
        script, sensors = randomization.draw((self.script, self.sensors), jax.random.fold_in(key, 0))
        system = (
            overrides.apply(self.scene, script.values)
            if randomization.count(self.script.values)
            else self.system
        )
        return World(system, script, sensors, key)

    def start(self, world: World) -> sim.State:
        system, script, joints = world.system, world.script, self.system.topology.joints
        if script.motions:
            system = system.replace(
                init_mocap=script.mocap(system.init_mocap, jnp.zeros_like(system.timestep))
            )
        q = (
            kinematics.integrate(joints, self.scene.init_q, jnp.stack(script.position))
            if script.position
            else self.scene.init_q
        )
        qd = self.start_qd + jnp.stack(script.velocity) if script.velocity else self.start_qd
        state = sim.pipeline.init(system, q, qd)
        if self.start_gap is None:
            return state
        gap = jax.random.uniform(world.key, (), q.dtype, *self.start_gap)
        for _ in range(2):  # The second round mends what an arm's curved path has missed.
            height = gap - system.forces(state).read_gaps(self.gauges).min()
            state = sim.pipeline.init(system, kinematics.integrate(joints, state.q, height * self.lift), qd)
        return state

    def first_memory(self, world: World, state: sim.State, controller: Any) -> Memory:
        centre, zeros = self.scales.centre, jnp.zeros(len(self.gauges))
        memory = Memory(
            controller.start(),
            [],
            centre,
            jnp.repeat(centre[None], self.delay_depth, 0),
            centre,
            zeros,
            zeros,
        )
        readings, _ = self._read(world, state, memory, self._foreseen(world, state, 1)[0])
        return memory._replace(
            sensors=[x.start(reading) for x, reading in zip(world.sensors, readings, strict=True)]
        )

    def _foreseen(self, world: World, state: sim.State, steps: int) -> Float[Array, "step reading"]:
        time = state.time + self.period * jnp.arange(steps)
        keys = jax.random.split(
            jax.random.fold_in(world.key, 1 + state.steps // self.substeps), len(world.sensors)
        )
        parts = (
            x.foreseen(world.script, time, self.period, key)
            for x, key in zip(world.sensors, keys, strict=True)
        )
        return jnp.concatenate(list(parts), 1)

    def _read(
        self, world: World, state: sim.State, memory: Memory, foreseen: Array
    ) -> tuple[list[Array], Memory]:
        seen = world.system.forces(state)
        force = seen.read(self.gauges)
        if force_channels.which(self.gauges, "impulse").any():
            running, ended = force_channels.gather(memory.running, force * self.period)
            memory = memory._replace(running=running, impulse=jnp.where(ended > 0, ended, memory.impulse))
        view = View(state, force, seen.read_gaps(self.gauges), memory.impulse, memory.asked)
        parts = jnp.split(foreseen, np.cumsum([sensor.size for sensor in world.sensors[:-1]], dtype=int))
        return [sensor.read(view, part) for sensor, part in zip(world.sensors, parts, strict=True)], memory

    def observe(
        self, world: World, state: sim.State, memory: Memory, foreseen: Array | None = None
    ) -> tuple[Array, Memory]:
        foreseen = self._foreseen(world, state, 1)[0] if foreseen is None else foreseen
        readings, memory = self._read(world, state, memory, foreseen)
        passed = [
            x.pass_on(reading, own, self.period)
            for x, reading, own in zip(world.sensors, readings, memory.sensors, strict=True)
        ]
        return jnp.concatenate([x[0] for x in passed]), memory._replace(sensors=[x[1] for x in passed])

    def advance(
        self, world: World, controller: Any, state: sim.State, memory: Memory, steps: int
    ) -> tuple[sim.Record, dict[str, Array]]:
        """Some control steps, and the cost of each under each term. The record holds the next state and memory."""
        system, script, foreseen = world.system, world.script, self._foreseen(world, state, steps)
        ages = jnp.stack(script.delays)[None] / self.period

        def control(state: sim.State, carry: tuple[Memory, Array, Array]) -> tuple[Array, Any]:
            memory, row, log = carry
            known = row_at(foreseen, row)
            observation, memory = self.observe(world, state, memory, known)
            asked, own = controller(observation, memory.controller)
            (applied,), on_the_way = delays.push(memory.on_the_way, asked, ages)
            memory = memory._replace(controller=own, asked=asked, on_the_way=on_the_way, applied=applied)
            return applied, (memory, row + 1, put_row(log, observation, row))

        record = sim.rollout(
            *(system, state, control, steps, self.substeps),
            memory=(memory, np.int32(0), jnp.zeros((steps, len(self.observed)))),
            mocap=(lambda time: script.mocap(system.init_mocap, time)) if script.motions else None,
            push=(lambda time: script.push(len(system.body_names), time)) if script.pushes else None,
        )
        after, _, log = record.memory
        targets = script.all_targets(state.time + self.period * (jnp.arange(steps) + 0.5))
        record = record.replace(memory=after, observations=log, gauges=self.gauges, targets=targets)
        before = system.forces(state)
        force = before.read(self.gauges)
        running = force_channels.gather(memory.running, force * self.period)[0]
        tracking = force_channels.track(self.gauges, record.read(self.gauges), targets, self.period, running)
        progress = (state.steps // self.substeps + jnp.arange(steps)) / (self.steps - 1)
        stretch = Stretch(
            script, record, tracking, targets, progress, force, before.read_gaps(self.gauges), memory.applied
        )
        return record, {name: term.costs(name, stretch) for name, term in self.terms.items()}

    def episode(self, controller: Any, key: Array) -> tuple[sim.Record, dict[str, Array]]:
        world = self.world(key)
        state = self.start(world)
        return self.advance(world, controller, state, self.first_memory(world, state, controller), self.steps)


def measure(record: sim.Record, costs: dict[str, Array]) -> dict[str, Array]:
    """The loss, its terms, and errors in newtons over all rows and over their second half.

    The error of an impulse counts as a force over one row.
    """
    forces = record.read(record.gauges)
    error = force_channels.track(record.gauges, forces, record.targets, record.duration).error  # ty: ignore
    squared = (
        error / jnp.where(force_channels.which(record.gauges, "impulse"), record.duration, 1)[None]
    ) ** 2
    terms = {f"loss_{name}": cost.mean() for name, cost in costs.items()}
    return {
        "loss": jnp.stack(list(terms.values())).sum(),
        "force_rms": jnp.sqrt(squared.mean()),
        "settled_force_rms": jnp.sqrt(squared[len(squared) // 2 :].mean()),
        "peak_force": jnp.stack([record.peak_force(*gauge.between) for gauge in record.gauges]).max(),
        **terms,
    }
