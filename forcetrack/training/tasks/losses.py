"""The named terms of a loss, each a cost for every row of a record."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack import sim
from forcetrack.controllers.classical import RESPONSE
from forcetrack.errors import UserError
from forcetrack.sim.sensors import force_channels
from forcetrack.sim.spatial import positive, take
from forcetrack.training.config import schema
from forcetrack.training.tasks.build_context import Probe, Setting
from forcetrack.training.tasks.episode_spec import Script

_SMOOTH = 0.005  # A logarithm or an absolute value is quadratic in errors below this.
_ASKED = 0.02  # The share of its largest value from which a target asks for contact.
_GENTLE = 0.3  # The share of a hard landing's speed at which an approach is free.
_MEASURES = {
    "force": (*force_channels.FORCES, "ceiling"),
    "peak": ("normal", "ceiling"),
    "gap": force_channels.FORCES,
    "approach": ("normal",),
    "impulse": ("impulse",),
}


class Stretch(NamedTuple):
    """Some rows of an episode, and what was before the first of them."""

    script: Script
    record: sim.Record
    tracking: force_channels.Tracking
    targets: Float[Array, "step gauge"]
    progress: Float[Array, " step"]  # from 0 at the start of the episode to 1 at its end
    force: Float[Array, " gauge"]
    gap: Float[Array, " gauge"]
    action: Float[Array, " actuator"]


def _size(x: Array, corner: float) -> Array:
    """abs(x), rounded off below the corner."""
    return jnp.sqrt(x**2 + corner**2) - corner


def _changes(first: Array, rows: Array) -> Array:
    return rows - jnp.concatenate([first[None], rows[:-1]])


class Term(eqx.Module):
    weight: Array
    scale: Float[Array, "1 entry"]
    level: Float[Array, "1 entry"]  # what an error is measured from; a peak's ratio, an approach's braking
    kind: str = eqx.field(static=True)
    shape: str = eqx.field(static=True)
    rising: bool = eqx.field(static=True)
    picks: tuple[int, ...] = eqx.field(static=True)  # gauges or actuators
    probe: Probe | None = eqx.field(static=True)

    def costs(self, name: str, stretch: Stretch) -> Float[Array, " step"]:
        costs = self._shaped(self._errors(name, stretch) / self.scale)
        if self.kind in ("peak", "approach"):  # One row of many would count for nothing.
            return self.weight * jnp.broadcast_to(costs.max(0).mean(), len(costs))
        if self.kind == "impulse":
            contacts = take(stretch.tracking.counts, self.picks).sum(0, keepdims=True)
            costs *= len(costs) / jnp.maximum(contacts, 1)
        return self.weight * costs.mean(1) * (2 * stretch.progress if self.rising else 1)

    def _shaped(self, errors: Array) -> Array:
        if self.shape == "square":
            return errors**2
        return jnp.log1p(_size(errors, _SMOOTH)) if self.shape == "log" else _size(errors, _SMOOTH)

    def _errors(self, name: str, stretch: Stretch) -> Float[Array, "step entry"]:
        record, picks = stretch.record, self.picks
        if self.probe:
            return self.probe.read(record) - self.level - stretch.script.goal(name, record.time)[:, None]
        match self.kind:
            case "force" | "impulse":
                return take(stretch.tracking.error, picks)
            case "force_rate":
                return take(_changes(stretch.force, record.read(record.gauges)), picks) / record.duration
            case "effort":
                return take(record.actions, picks) - self.level
            case "smoothness":
                return take(_changes(stretch.action, record.actions), picks)
            case "slip":
                return jnp.stack([record.slip_speed(*record.gauges[i].between) for i in picks], 1)
            case "peak":
                peaks = take(record.read_peaks(record.gauges), picks)
                targets = take(stretch.targets, picks)
                is_ceiling = take(force_channels.which(record.gauges, "ceiling"), picks)[None]
                return positive(
                    peaks - jnp.where(is_ceiling, targets, self.level * abs(targets).max(0, keepdims=True))
                )
            case "approach":
                # The peak has a gradient only once a landing is hard. This keeps a margin from that.
                gaps = take(jnp.maximum(record.read_gaps(record.gauges), 0), picks)
                closing = -_changes(take(jnp.maximum(stretch.gap, 0), picks), gaps) / record.duration
                free = jnp.minimum(gaps / (RESPONSE * record.duration), jnp.sqrt(self.level * gaps + 1e-12))
                return positive(closing - free - _GENTLE * self.scale)
            case _:
                # Out of contact a force has no gradient, so an open gap costs too: hovering never pays.
                # So does the speed of an open gap, which a bounce leaves as it was.
                gaps = take(jnp.maximum(record.read_gaps(record.gauges), 0), picks)
                speed = RESPONSE * _changes(take(jnp.maximum(stretch.gap, 0), picks), gaps)
                apart = gaps + self.scale * _size(speed / self.scale, 0.1)
                return jnp.where(abs(take(stretch.targets, picks)) > self.level, apart, 0.0)


def _gap_scales(setting: Setting) -> np.ndarray:
    """[m] No more than the smaller geom's radius, or a light finger could hover far off at no cost."""
    radii = setting.system.source.model.geom_rbound[setting.system.topology.pairs.geoms]
    radii = np.where(radii > 0, radii, np.inf).min(1)
    return np.minimum(setting.sizes.gap, [radii[setting.pairs(gauge)].min() for gauge in setting.gauges])


def _landing_speeds(setting: Setting) -> np.ndarray:
    """[m/s] The speed at which each contact's impact alone would reach its largest target."""
    system, mass = setting.system, setting.sizes.mass
    stiffness = np.asarray(system.parameters.pair_stiffness)
    stiffness = np.array([stiffness[setting.pairs(gauge)].max() or np.inf for gauge in setting.gauges])
    return setting.sizes.force / np.minimum(np.sqrt(stiffness * mass), mass / float(system.timestep))


def build(setting: Setting, term: schema.Term) -> Term:
    sizes, kind, probe, level = setting.sizes, term.kind, None, 0.0
    picks: Any = ()
    if kind in ("pose", "velocity"):
        probe, entries = setting.probe_term(term, kind == "velocity")
        if term.joint and len(entries) != len(term.joint):
            raise UserError(
                "a joint here must be a hinge or a slide, named once; for any other, name its body"
            )
        scale, level = np.transpose([(entry.scale, entry.offset) for entry in entries])
    elif kind in ("effort", "smoothness"):
        picks = setting.actuators(term.of)
        servos = np.isin(picks, setting.system.topology.actuators.servo)
        scale, level = sizes.action[list(picks)], sizes.centre[list(picks)] * servos
    else:
        picks = setting.pick(term.of, *_MEASURES.get(kind, ()))
        force = sizes.force
        scales = {
            "gap": _gap_scales(setting),
            "approach": _landing_speeds(setting),
            "slip": sizes.speed,
            "impulse": force * sizes.time,
            "force_rate": force / sizes.time,
        }
        levels = {"peak": np.full(len(force), term.ratio), "approach": sizes.braking}
        scale, level = scales.get(kind, force)[list(picks)], levels.get(kind, _ASKED * force)[list(picks)]
    arrays: Any = [np.full((1, len(scale)), x) for x in (term.scale or scale, level)]
    return Term(np.array(term.weight), *arrays, kind, term.shape, term.weighting == "rising", picks, probe)  # ty: ignore
