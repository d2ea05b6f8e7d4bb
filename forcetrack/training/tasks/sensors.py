"""What a controller sees: readings with noise, bias, a filter, a delay and a history."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack import sim
from forcetrack.errors import UserError, choices
from forcetrack.sim import spatial
from forcetrack.sim.sensors import force_channels
from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.training.config.schema import Observation
from forcetrack.training.tasks import delays, randomization, signals
from forcetrack.training.tasks.build_context import Entry, Probe, Setting
from forcetrack.training.tasks.episode_spec import Script


class View(NamedTuple):
    """All that could be sensed at the start of a control step."""

    state: sim.State
    force: Float[Array, " gauge"]
    gap: Float[Array, " gauge"]
    impulse: Float[Array, " gauge"]  # of the last contact that has ended
    action: Float[Array, " actuator"]  # the last that was asked for


class Sensor(eqx.Module):
    """A reading is what is measured plus what can be `foreseen` for a whole episode at once."""

    settings: dict[str, Any]  # noise, bias, delay and so on, which may be spreads
    kind: str = eqx.field(static=True)
    size: int = eqx.field(static=True)
    picks: tuple[Any, ...] = eqx.field(static=True)  # gauges, actuators, or the names of pose terms
    probes: tuple[Probe, ...] = eqx.field(static=True)
    ages: tuple[int, ...] = eqx.field(static=True)  # [control steps] of the readings that are shown
    depth: int = eqx.field(static=True)

    def foreseen(self, script: Script, time: Array, period: Array, key: Array) -> Float[Array, "step entry"]:
        """A target belongs to the middle of its control step."""
        settings, columns = self.settings, [jnp.zeros_like(time)] * self.size
        if self.kind == "time":
            columns = [time]
        elif self.kind == "target":
            columns = [
                script.target(i, time + period / 2 + ahead) for ahead in settings["ahead"] for i in self.picks
            ]
        elif self.kind == "force_error":
            columns = [-script.target(i, jnp.maximum(time - period / 2, 0)) for i in self.picks]
        elif self.kind == "phase":
            turns: Any = [signals.cycles(script.targets[i], time) for i in self.picks]
            columns = [wave(2 * jnp.pi * turn) for turn in turns for wave in (jnp.sin, jnp.cos)]
        elif self.kind == "goal_error":
            columns = []
            for name, probe in zip(self.picks, self.probes[::2], strict=True):
                now, then = script.goal(name, time), script.goal(name, time + period)
                columns += [-now] * len(probe.places) + [(now - then) / period] * len(probe.places)
        values = jnp.stack(columns, 1) + (settings["bias"] - settings["zero"])[None]
        return (
            values + settings["noise"] * jax.random.normal(key, values.shape)
            if "noise" in settings
            else values
        )

    def read(self, view: View, foreseen: Array) -> Array:
        if self.probes:
            return foreseen + jnp.concatenate([probe.read(view.state) for probe in self.probes])
        if self.kind in ("time", "target", "phase"):
            return foreseen
        measured = spatial.take(getattr(view, self.kind.removesuffix("_error")), self.picks)
        if self.kind == "force_error":  # The cap hides impacts.
            return jnp.minimum(measured + foreseen, self.settings["cap"])
        return foreseen + (jnp.maximum(measured, 0) if self.kind == "gap" else measured)

    def start(self, reading: Array) -> tuple[Array, Array]:
        """As if the first reading had always been."""
        return reading[: self.size * ("filter" in self.settings)], jnp.repeat(reading[None], self.depth, 0)

    def pass_on(self, reading: Array, memory: tuple[Array, Array], period: Array) -> tuple[Array, Any]:
        smooth, past = memory
        if "filter" in self.settings:
            reading = smooth = smooth - (reading - smooth) * jnp.expm1(
                -2 * jnp.pi * self.settings["filter"] * period
            )
        shown, past = delays.push(
            past, reading, np.array(self.ages, np.float32)[:, None] + self.settings["delay"] / period
        )
        return shown.ravel(), (smooth, past)


def build(setting: Setting, name: str, wanted: Observation) -> tuple[Sensor, list[Entry]]:
    """A sensor, and an entry for each number that it shows."""
    picks, probes, entries = _entries(setting, wanted)
    if not entries:
        raise UserError(f"this scene has nothing for the kind {wanted.kind} to read")
    size, ages = len(entries), tuple(range(0, wanted.history * wanted.stride, wanted.stride))
    settings = randomization.as_tree(
        {"noise": wanted.noise or None, "filter": wanted.filter, "delay": wanted.delay, "ahead": wanted.ahead}
    )
    settings["bias"] = jax.tree.map(lambda x: np.full(size, x), randomization.as_tree(wanted.bias))
    settings["zero"] = np.array([entry.offset * (wanted.kind == "goal_error") for entry in entries])
    settings["cap"] = np.array([entry.scale for entry in entries])
    sensor = Sensor(
        settings, wanted.kind, size, picks, probes, ages, delays.depth(setting, wanted.delay, ages[-1])
    )
    return sensor, [
        entry._replace(
            name=".".join(filter(None, (name, entry.name))) + (f"[-{age}]" if age else ""),
            scale=wanted.scale or entry.scale,
            offset=entry.offset - zero,
        )
        for age in ages
        for entry, zero in zip(entries, settings["zero"], strict=True)
    ]


def _entries(setting: Setting, wanted: Observation) -> tuple[tuple[Any, ...], tuple[Probe, ...], list[Entry]]:
    kind, sizes, config = wanted.kind, setting.sizes, setting.loaded.config
    if kind == "time":
        return (), (), [Entry("", "s", config.episode.seconds / 4, config.episode.seconds / 2)]
    if kind == "action":
        picks, names = setting.actuators(wanted.of), setting.system.source.names["actuator"]
        return picks, (), [Entry(names[i], "ctrl", sizes.action[i], sizes.centre[i]) for i in picks]
    if kind == "goal_error":
        terms = {name: term for name, term in config.loss.items() if term.kind == "pose"}
        for name in (name for name in wanted.of or () if name not in terms):
            raise UserError(f"no pose term {name!r} in the loss; {choices(name, terms)}")
        picks = tuple(wanted.of or terms)
        found = [
            (name + ".rate" * rate, *setting.probe_term(terms[name], rate))
            for name in picks
            for rate in (False, True)
        ]
        return (
            picks,
            tuple(x[1] for x in found),
            [x._replace(name=f"{name}.{x.name}") for name, _, own in found for x in own],
        )
    if kind not in ("force", "force_error", "gap", "impulse", "phase", "target"):
        probe, entries = setting.probe(kind, wanted.of, wanted.axes)
        return (), (probe,), entries
    picks = setting.pick(
        wanted.of, *{"force_error": force_channels.FORCES, "impulse": ("impulse",)}.get(kind, ())
    )
    return (
        picks,
        (),
        [
            entry._replace(name=entry.name + (f"[+{ahead:g}s]" if ahead else ""))
            for ahead in wanted.ahead
            for i in picks
            for entry in _of_gauge(setting, kind, i, setting.gauges[i])
        ],
    )


def _of_gauge(setting: Setting, kind: str, i: int, gauge: Gauge) -> list[Entry]:
    sizes = setting.sizes
    if kind == "phase":
        target = setting.loaded.config.targets[gauge.target]
        signal = target.axes.get(gauge.measure, target)
        if signal.kind not in ("sine", "chirp", "gait") and not signal.repeat:
            raise UserError(
                f"target {gauge.name!r} has no period; name under `of` a sine, chirp, gait or repeated recording"
            )
        return [Entry(f"{gauge.name}.{wave}", "1", 1.0) for wave in ("sin", "cos")]
    if kind == "gap":
        return [Entry(gauge.name, "m", sizes.gap[i], gauge=i)]
    if gauge.measure == "impulse" and kind in ("impulse", "target"):
        return [
            Entry(gauge.name, gauge.unit, sizes.force[i] * sizes.time / 4, sizes.force[i] * sizes.time, i)
        ]
    return [Entry(gauge.name, "N", sizes.force[i], sizes.nominal[i] * (kind != "force_error"), i)]
