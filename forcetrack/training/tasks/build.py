"""From a checked config to a `Task`, with every mistake blamed on its key."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from forcetrack import controllers, sim
from forcetrack.controllers.classical import RESPONSE
from forcetrack.sim.analysis import linearization
from forcetrack.sim.sensors import force_channels
from forcetrack.training.config.loader import Loaded, load_config
from forcetrack.training.tasks import (
    delays,
    episode_spec,
    feasibility,
    losses,
    overrides,
    randomization,
    scales,
    sensors,
    wiring,
)
from forcetrack.training.tasks.build_context import Entry, Setting
from forcetrack.training.tasks.task import Task

DEFAULT_RATE = 250  # [Hz] Or the nearest rate that the scene's time step allows.
MOST_STEPS = 10**7  # time steps in an episode
MOST_OBSERVATIONS = 4096
_SAMPLES = 32, 2000  # episodes and times, from which the sizes of the targets are taken

_log = logging.getLogger("forcetrack.training")


def load_task(name: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Task:
    """From the path of a task file or the name of a shipped one."""
    return build_task(load_config(name, overrides))


def build_task(loaded: Loaded) -> Task:
    config, origin = loaded.config, loaded.origin
    scene = overrides.load_scene(loaded)
    if scene.nu == 0:
        raise origin.error(("scene",), "there is nothing to train: the scene has no actuator")
    timestep = config.options.timestep or float(scene.source.model.opt.timestep)
    steps, substeps = _timing(loaded, timestep)
    plan, measured = episode_spec.build(loaded, scene, timestep)
    plan.values["options"].pop("timestep", None)
    scene, start_qd = _at_start(loaded, scene.with_options(timestep=config.options.timestep))
    start = linearization.moved(
        scene, scene.init_q, np.array(randomization.middle(plan.position) or np.zeros(scene.nv))
    )
    system = overrides.build_system(loaded, scene).replace(init_q=jax.device_put(start))

    period, rest = substeps * timestep, linearization.linearize(system, measured)
    samples = _sample_targets(loaded, plan, measured, steps, period)
    force = abs(samples).max((0, 1)) / np.where(
        force_channels.which(measured, "impulse"), RESPONSE * period, 1
    )
    force = np.where(force > 0, force, force.max())
    nominal = samples.mean((0, 1)) * force_channels.which(measured, *force_channels.FORCES)
    limits = np.asarray(system.parameters.actuator_control_range, float)
    sizes = scales.natural(rest, force, nominal, limits, RESPONSE * period)
    setting = Setting(loaded, system, measured, rest, sizes, period)
    for objection in feasibility.objections(setting, samples):
        _log.warning("%s", objection)

    seen, entries = _sensors(setting)
    gap, wired = rest.gaps.min(), wiring.wire(setting, seen, entries)
    start_gap = config.episode.start_gap or (
        [gap / 2, 1.5 * gap] if gap > 0 and not config.episode.start else None
    )
    shown: Any = np.transpose([(entry.scale, entry.offset) for entry in entries])
    task = Task(
        system=system,
        scene=scene,
        script=plan,
        sensors=seen,
        terms=_terms(setting),
        start_qd=start_qd,
        start_gap=jax.device_put(np.array(start_gap)) if start_gap else None,
        lift=sizes.lift,
        gap_scale=sizes.gap,
        speed_scale=sizes.dof_speed,
        scales=controllers.Scales(*shown, sizes.centre, sizes.action, sizes.room),
        wiring=wired,
        first_law=jax.device_put(wiring.first_law(setting, wired)),
        gauges=measured,
        observed=tuple(entry[:2] for entry in entries),
        steps=steps,
        substeps=substeps,
        delay_depth=_delay_depth(setting),
    )
    return jax.tree.map(lambda x: jax.device_put(x) if eqx.is_array(x) else x, task)


def _timing(loaded: Loaded, timestep: float) -> tuple[int, int]:
    episode = loaded.config.episode
    exact = 1 / ((episode.control_rate or DEFAULT_RATE) * timestep)
    substeps = max(round(min(exact, MOST_STEPS)), 1)
    if episode.control_rate and abs(exact / substeps - 1) > 1e-3:
        problem = f"must be a whole number of the scene's {timestep:g} s time steps"
        raise loaded.origin.error(
            ("episode", "control_rate"), f"a control step {problem}; try {1 / (substeps * timestep):.5g}"
        )
    for section, seconds in (("episode", episode.seconds), ("train", loaded.config.train.seconds)):
        if seconds and not 2 * substeps <= seconds / timestep <= MOST_STEPS:
            limits = f"from {2 * substeps * timestep:g} (two control steps) to {MOST_STEPS * timestep:g}"
            raise loaded.origin.error((section, "seconds"), f"must be {limits}")
    return round(episode.seconds / (substeps * timestep)), substeps


def _at_start(loaded: Loaded, scene: sim.System) -> tuple[sim.System, Any]:
    """In the keyframe, if there is one."""
    start = loaded.config.episode.start
    if not (start and start.keyframe):
        return scene, np.zeros(scene.nv)
    with loaded.origin.at("episode", "start", "keyframe"):
        q, qd = scene.keyframe(start.keyframe)
    return scene.replace(init_q=q), qd


@eqx.filter_jit
def _sampled(plan: episode_spec.Script, times: Any) -> jax.Array:
    shares = np.random.default_rng(0).permuted(
        np.tile(np.linspace(0, 1, _SAMPLES[0]), (randomization.count(plan), 1)), axis=1
    )
    return jax.vmap(lambda own: randomization.at(plan, own).all_targets(times))(shares.T)


def _sample_targets(
    loaded: Loaded,
    plan: episode_spec.Script,
    measured: Sequence[force_channels.Gauge],
    steps: int,
    period: float,
) -> Any:
    times = (np.linspace(0, steps - 1, min(steps, _SAMPLES[1])).round() + 0.5) * period
    signed = [target | {"signed": True} for target in plan.targets]
    samples = np.array(
        _sampled(episode_spec.Script({}, [], [], [], plan.named, signed, {}, {}, {}), times), float
    )
    for gauge, own in zip(measured, np.moveaxis(samples, -1, 0), strict=True):
        if gauge.measure not in "xyz":
            if own.max() <= max(-own.min(), 0):
                problem = f"must push, but runs from {own.min():.4g} to {own.max():.4g} {gauge.unit} in this episode"
                raise loaded.origin.error(
                    ("targets", gauge.name), f"{problem}; a recording may need scale: -1, or a start"
                )
            if own.min() < -0.05 * own.max():
                _log.warning(
                    "target %r goes down to %.4g %s, and is cut off at zero",
                    gauge.name,
                    own.min(),
                    gauge.unit,
                )
            own.clip(0, None, own)
    if not samples.any():
        raise loaded.origin.error(("targets",), "no target asks for any force")
    return samples


def _sensors(setting: Setting) -> tuple[list[sensors.Sensor], list[Entry]]:
    seen, entries, origin = [], [], setting.loaded.origin
    for name, wanted in setting.loaded.config.observations.items():
        with origin.at("observations", name):
            sensor, own = sensors.build(setting, name, wanted)
        seen, entries = [*seen, sensor], entries + own
        if len(entries) > MOST_OBSERVATIONS:
            raise origin.error(
                ("observations", name), f"a controller may see at most {MOST_OBSERVATIONS} numbers"
            )
    return seen, entries


def _terms(setting: Setting) -> dict[str, losses.Term]:
    terms, origin = {}, setting.loaded.origin
    for name, term in setting.loaded.config.loss.items():
        with origin.at("loss", name):
            built = losses.build(setting, term)
        terms |= {name: built} if term.weight else {}
    if not terms:
        raise origin.error(("loss",), "every term has a weight of zero")
    return terms


def _delay_depth(setting: Setting) -> int:
    deepest = 0
    for name, actuator in setting.loaded.config.actuators.items():
        with setting.loaded.origin.at("actuators", name, "delay"):
            deepest = max(deepest, delays.depth(setting, actuator.delay or 0.0))
    return deepest
