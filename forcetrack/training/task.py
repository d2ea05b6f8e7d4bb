"""A scene with its targets: how an episode starts, what a controller sees, and what it costs."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack import controllers, sim
from forcetrack.sim import engines, kinematics, statics
from forcetrack.sim.forces import Forces
from forcetrack.sim.topology import Joint
from forcetrack.training import scales
from forcetrack.training.config import Loaded, load_config
from forcetrack.training.schema import Controller

DEFAULT_RATE = 250  # [Hz] Or the nearest rate that the scene's time step allows.
MOST_STEPS = 10**7  # time steps in an episode
_SMOOTH = 0.005  # The loss is quadratic in errors below this share of the target.
_GAP_WEIGHT = 0.5  # More lands sooner and harder.


class Task(eqx.Module):
    system: sim.System
    targets: Array  # [N] the normal force that each target asks for
    gap_scale: Array  # [m] for each target
    start_range: Array  # [m] how much further apart than in the scene an episode may start
    lift: Array  # the change of pose that opens the gaps by a metre
    scales: controllers.Scales
    names: tuple[str, ...] = eqx.field(static=True)
    between: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    substeps: int = eqx.field(static=True)

    def start(self, key: Array) -> sim.State:
        height = jax.random.uniform(key, (), self.lift.dtype, *self.start_range)
        q = kinematics.integrate(self.system.topology.joints, self.system.init_q, height * self.lift)
        return sim.pipeline.init(self.system, q)

    def forces(self, seen: Forces) -> Array:
        """[N] With the targets on the last axis."""
        return jnp.stack([seen.normal_force(*pair) for pair in self.between], -1)

    def gaps(self, seen: Forces) -> Array:
        return jnp.stack([seen.gap(*pair) for pair in self.between], -1)

    def observe(self, state: sim.State) -> Array:
        """Each target's gap and force error (capped, to hide impacts), then the posture and qd."""
        seen, posture = (self.system.forces(state), (state.q - self.system.init_q)[_posture(self.system)])
        gaps, error = jnp.maximum(self.gaps(seen), 0), self.forces(seen) - self.targets
        return jnp.concatenate([gaps, jnp.minimum(error, self.targets), posture, state.qd])

    def rollout(self, controller: Callable[[Array], Array], key: Array) -> sim.Record:
        def control(state: sim.State) -> Array:
            return controller(self.observe(state))

        return sim.rollout(self.system, self.start(key), control, self.steps, self.substeps)

    def cost(self, forces: Array, gaps: Array, gaps_before: Array) -> Array:
        """Of one control step. It grows as a logarithm, so a hard landing cannot drown the hold.

        Out of contact a force has no gradient, so an open gap costs too: hovering never pays. So
        does the speed of an open gap, which a bounce leaves as it was.
        """
        opening, before = (jnp.maximum(x, 0) / self.gap_scale for x in (gaps, gaps_before))
        apart = opening + _size(scales.RESPONSE * (opening - before), 0.1)
        return jnp.mean(jnp.log1p(_size(forces / self.targets - 1, _SMOOTH)) + _GAP_WEIGHT * jnp.log1p(apart))

    def loss(self, record: sim.Record) -> Array:
        """The mean cost of an episode, in which later steps count more."""
        gaps = self.gaps(record)
        costs = jax.vmap(self.cost)(self.forces(record)[1:], gaps[1:], gaps[:-1])
        return jnp.mean(costs * jnp.linspace(0, 2, self.steps)[1:])

    def errors(self, record: sim.Record) -> dict[str, Array]:
        """[N] Over one episode, and over its second half."""
        squared = (self.forces(record) - self.targets[None]) ** 2
        return {
            "force_rms": jnp.sqrt(squared.mean()),
            "settled_force_rms": jnp.sqrt(squared[self.steps // 2 :].mean()),
            "peak_force": jnp.stack([record.peak_force(*pair) for pair in self.between]).max(),
        }

    def controller(self, settings: Controller, key: Array) -> controllers.Scaled:
        """An untrained controller, which only balances the weight and the targets."""
        sizes = len(self.scales.observation), self.system.nu, settings.width, settings.depth
        return controllers.Scaled(controllers.MLP(*sizes, key), self.scales)


def _size(x: Array, corner: float) -> Array:
    """abs(x), rounded off below the corner."""
    return jnp.sqrt(x**2 + corner**2) - corner


def _posture(system: sim.System) -> np.ndarray:
    """The places in q of all but the positions of free bodies."""
    joints = system.topology.joints
    positions = joints.q_start[joints.kind == Joint.FREE, None] + np.arange(3)
    return np.delete(np.arange(system.nq, dtype=np.int32), positions)


def load_task(name: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Task:
    """From the path of a task file or the name of a shipped one."""
    return build_task(load_config(name, overrides))


def build_system(loaded: Loaded) -> sim.System:
    with loaded.origin.at("scene"):
        system = sim.load(loaded.scene)
    for index, contact in enumerate(loaded.config.contacts):
        with loaded.origin.at("contacts", index):
            system = system.with_contact(*contact.between, **contact.model_dump(exclude={"between"}))
    with loaded.origin.at("engine"):
        system = system.with_engine(loaded.config.engine)
        engines.require(system)
    return system


def _timing(loaded: Loaded, timestep: float) -> tuple[int, int]:
    episode = loaded.config.episode
    exact = 1 / ((episode.control_rate or DEFAULT_RATE) * timestep)
    substeps = max(round(min(exact, MOST_STEPS)), 1)
    if episode.control_rate and abs(exact / substeps - 1) > 1e-3:
        problem = f"must be a whole number of the scene's {timestep:g} s time steps"
        raise loaded.origin.error(
            ("episode", "control_rate"), f"a control step {problem}; try {1 / (substeps * timestep):.5g}"
        )
    if not 2 * substeps <= episode.seconds / timestep <= MOST_STEPS:
        limits = f"from {2 * substeps * timestep:g} (two control steps) to {MOST_STEPS * timestep:g}"
        raise loaded.origin.error(("episode", "seconds"), f"must be {limits}")
    return round(episode.seconds / (substeps * timestep)), substeps


def build_task(loaded: Loaded) -> Task:
    config, system = loaded.config, build_system(loaded)
    if system.nu == 0:
        raise loaded.origin.error(("scene",), "there is nothing to train: the scene has no actuator")
    for name, target in config.targets.items():
        with loaded.origin.at("targets", name, "between"):
            system = system.with_contact(*target.between)
    timestep = float(system.source.model.opt.timestep)
    steps, substeps = _timing(loaded, timestep)
    between = tuple(tuple(target.between) for target in config.targets.values())
    values = {name: target.value for name, target in config.targets.items()}
    rest = statics.linearize(system, between)
    limits = np.asarray(system.parameters.actuator_control_range, float)
    sizes = scales.natural(rest, values, limits, substeps * timestep)

    gap = rest.gaps.min()
    start_range = np.array(config.episode.start_gap or gap + max(gap, 0) * np.array([-0.5, 0.5])) - gap
    posture, speeds = np.ones(len(_posture(system))), np.full(system.nv, sizes.speed.min())
    observation: Any = np.concatenate([sizes.gap, list(values.values()), posture, speeds])
    arrays: Any = np.array(list(values.values())), sizes.gap, start_range, sizes.lift
    arrays += (controllers.Scales(observation, sizes.centre, sizes.action, sizes.room),)
    return Task(system, *jax.device_put(arrays), tuple(values), between, steps, substeps)
