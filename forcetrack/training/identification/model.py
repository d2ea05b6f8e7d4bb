"""What the measurements of a trial would be, for some values and a start."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack import sim
from forcetrack.sim import spatial
from forcetrack.sim.dynamics import kinematics
from forcetrack.training.identification.starts import Starts
from forcetrack.training.identification.trials import Trials
from forcetrack.training.tasks import overrides, randomization


class Model(NamedTuple):
    """Each value to fit is a `Draw`, and is given as its share of the way from least to most."""

    scene: sim.System
    values: dict[str, Any]
    measured: dict[str, Any]

    def at(self, shares: Any) -> "Model":
        return Model(self.scene, *randomization.at((self.values, self.measured), shares))


def _simulated(
    system: sim.System, first: sim.State, record: sim.Record, measurement: dict[str, Any]
) -> Array:
    """A row for the start and one after each time step."""
    kind, axes = measurement["kind"], ["xyz".index(axis) for axis in measurement["axes"]]
    if kind.endswith("force"):
        pair = measurement["between"]
        force = (
            record.normal_force(*pair)[:, None]
            if kind == "normal_force"
            else spatial.take(record.contact_force(*pair), axes)
        )
        return jnp.pad(force, ((1, 0), (0, 0)))

    def rows(start: Array, later: Array) -> Array:
        return jnp.concatenate([start[None], later])

    if kind.startswith("joint"):
        picks, joints = (
            [system.source.index("joint", name) for name in measurement["of"]],
            system.topology.joints,
        )
        if kind == "joint_position":
            return spatial.take(rows(first.q, record.q), joints.q_start[picks])
        return spatial.take(rows(first.qd, record.velocities), joints.dof_start[picks])
    body = system.source.index("body", measurement["of"][0]) - 1
    rotation = rows(first.x.rot, record.rotations)[:, body]
    if kind == "spin":
        return spatial.take(
            spatial.apply(spatial.matrix(rotation).mT, rows(first.xd.ang, record.motions.ang)[:, body]), axes
        )
    vectors = (
        rows(first.x.pos, record.positions) if kind == "position" else rows(first.xd.vel, record.motions.vel)
    )
    return rotation if kind == "rotation" else spatial.take(vectors[:, body], axes)


def _at(rows: Array, place: Array) -> Array:
    """Along straight lines, which go on past the ends."""
    index = jnp.clip(jnp.floor(place), 0, len(rows) - 2).astype(int)
    return rows[index] + (place - index)[:, None] * (rows[index + 1] - rows[index])


def _mean_until(force: Array, place: Array, width: Array) -> Array:
    """Over the `width` time steps before each place, or over one at least, so that an impact keeps its impulse."""
    width, usual = jnp.maximum(width, 1), force.mean(0, keepdims=True)
    impulse = jnp.cumsum(force - usual, 0)  # Less the mean, which keeps a long sum precise.
    return usual + (_at(impulse, place) - _at(impulse, place - width)) / width[:, None]


def predict(model: Model, start: Starts, trial: Trials, shares: Array, change: Array) -> dict[str, Array]:
    """Of one trial, whose start is moved by `change` along its free directions."""
    model = model.at(shares)
    system, (move, speed) = overrides.apply(model.scene, model.values), jnp.split(change @ start.free, 2)
    first = sim.pipeline.init(
        system, kinematics.integrate(system.topology.joints, start.q, move), start.qd + speed
    )
    record, found = sim.rollout(system, first, trial.actions, rematerialise=False), {}
    for name, measurement in model.measured.items():
        rows, place = (
            _simulated(system, first, record, measurement),
            (trial.time - measurement["delay"]) / system.timestep,
        )
        if measurement["kind"].endswith("force"):
            value = _mean_until(rows, place, jnp.diff(place, prepend=place[0]))
        else:
            value = (
                spatial.direction(_at(rows, place))[0]
                if measurement["kind"] == "rotation"
                else _at(rows, place)
            )
        found[name] = measurement["scale"] * value + jnp.stack(measurement["offset"])[None]
    return found


def _errors(model: Model, start: Starts, trial: Trials, shares: Array, change: Array) -> dict[str, Array]:
    """Simulated less measured, in SI units. A force has no first sample, since it is a mean over the time before."""
    errors = {}
    for name, value in predict(model, start, trial, shares, change).items():
        kind, measured = model.measured[name]["kind"], trial.measured[name]
        error = (
            spatial.log(spatial.multiply(spatial.conjugate(measured), value))
            if kind == "rotation"
            else value - measured
        )
        counts = trial.present * (np.arange(len(error)) >= kind.endswith("force"))
        errors[name] = jnp.where(counts[:, None] > 0, error, 0.0)
    return errors


@eqx.filter_jit
def predictions(model: Model, starts: Starts, trials: Trials, shares: Any, changes: Any) -> dict[str, Array]:
    return jax.vmap(lambda *own: predict(model, *own[:2], shares, own[2]))(starts, trials, changes)


@eqx.filter_jit
def errors(model: Model, starts: Starts, trials: Trials, shares: Any, changes: Any) -> dict[str, Array]:
    """Each is (trial, sample, number)."""
    return jax.vmap(lambda *own: _errors(model, *own[:2], shares, own[2]))(starts, trials, changes)


@eqx.filter_jit
def slopes(model: Model, starts: Starts, trials: Trials, shares: Any, changes: Any) -> dict[str, Array]:
    """Of the errors, with a last axis for the shares and then the trial's own changes."""

    def one(start: Starts, trial: Trials, change: Array) -> dict[str, Array]:
        return jax.jacfwd(lambda x: _errors(model, start, trial, *jnp.split(x, [len(shares)])))(
            jnp.concatenate([shares, change])
        )

    return jax.vmap(one)(starts, trials, changes)
