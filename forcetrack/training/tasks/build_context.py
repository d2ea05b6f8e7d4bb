"""What is known of a task before its sensors and its loss are built, and the probes that both use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack import sim
from forcetrack.errors import UserError, choices
from forcetrack.sim import spatial
from forcetrack.sim.analysis.linearization import Statics
from forcetrack.sim.model.topology import Joint
from forcetrack.sim.records import storage
from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema import Term
from forcetrack.training.tasks.scales import Natural

_UNITS = {"position": "m", "velocity": "m/s", "orientation": "1", "spin": "rad/s"}


class Entry(NamedTuple):
    """One number that can be read."""

    name: str
    unit: str
    scale: float
    offset: float = 0.0  # in the start pose
    gauge: int | None = None
    by_position: Any = None  # (dof,) how it changes with each coordinate, if it does
    by_velocity: Any = None


class Probe(NamedTuple):
    """Some entries of one field of a state, or of each row of a record."""

    field: str
    places: tuple[int, ...]

    def read(self, seen: sim.State | sim.Record) -> Array:
        if isinstance(seen, sim.State):
            qd, positions, rotations, motions = seen.qd, seen.x.pos, seen.x.rot, seen.xd
        else:
            qd, positions, rotations, motions = seen.velocities, seen.positions, seen.rotations, seen.motions
        if self.field == "orientation":  # The world's z axis in the body's frame.
            array = spatial.matrix(rotations)[..., 2, :]
        else:
            fields = {"joint_position": seen.q, "joint_velocity": qd, "position": positions}
            array = (fields | {"velocity": motions.vel, "spin": motions.ang})[self.field]
        return spatial.take(jnp.reshape(array, (*seen.q.shape[:-1], -1)), self.places)


class Setting(NamedTuple):
    loaded: Loaded
    system: sim.System  # with each spread at its middle
    gauges: tuple[Gauge, ...]
    statics: Statics
    sizes: Natural
    period: float  # [s] of a control step

    def pick(self, names: Sequence[str] | None, *measures: str) -> tuple[int, ...]:
        """The gauges of some targets, by default of all that have one of these measures."""
        owners = {
            i: gauge.target
            for i, gauge in enumerate(self.gauges)
            if gauge.measure in measures or not measures
        }
        for name in (name for name in names or () if name not in owners.values()):
            raise UserError(f"no target {name!r} of a measure that fits; {choices(name, owners.values())}")
        if not owners:
            raise UserError(f"no target has the measure {' or '.join(x for x in measures if x not in 'xyz')}")
        return tuple(i for i, owner in owners.items() if names is None or owner in names)

    def pairs(self, gauge: Gauge) -> np.ndarray:
        """Whether a gauge sees each pair."""
        return self.system.source.sides(self.system.topology.pair_geoms, *gauge.between) != 0

    def actuators(self, names: Sequence[str] | None) -> tuple[int, ...]:
        source = self.system.source
        return tuple(source.index("actuator", name) for name in names or source.names["actuator"])

    def probe(self, field: str, names: Sequence[str] | None, axes: str = "xyz") -> tuple[Probe, list[Entry]]:
        if field.startswith("joint"):
            found = self._of_joints(field == "joint_velocity", names)
        else:
            found = dict(
                self._of_body(field, name, "xyz".index(axis)) for name in names or () for axis in axes
            )
        return Probe(field, tuple(found)), list(found.values())

    def probe_term(self, term: Term, rate: bool) -> tuple[Probe, list[Entry]]:
        """What a pose term holds, or with `rate` how fast that changes."""
        if term.joint:
            return self.probe("joint_velocity" if rate else "joint_position", term.joint)
        fields = ("orientation", "spin") if term.axes == "tilt" else ("position", "velocity")
        return self.probe(fields[rate], [term.body or ""], "xy" if term.axes == "tilt" else term.axes)

    def _of_joints(self, rate: bool, names: Sequence[str] | None) -> dict[int, Entry]:
        """By default all, but for where free bodies are."""
        source, joints, sizes = self.system.source, self.system.topology.joints, self.sizes
        labels, unit, start, found = (
            storage.coordinates(source)[rate],
            np.eye(self.system.nv),
            np.asarray(self.system.init_q),
            {},
        )
        for joint in (source.index("joint", name) for name in names or source.names["joint"]):
            dofs, kind = np.flatnonzero(joints.dof_joint == joint).tolist(), joints.kind[joint]
            if rate:
                found |= {i: Entry(*labels[i], sizes.dof_speed[i], by_velocity=unit[i]) for i in dofs}
                continue
            # The vector part of a quaternion turns at half the spin; its scalar part stands still.
            slopes = (
                [unit[i] for i in dofs]
                if kind >= Joint.SLIDE
                else [*unit[dofs[:-3]], None, *unit[dofs[-3:]] / 2]
            )
            for i, slope in enumerate(slopes, int(joints.q_start[joint])):
                if names or labels[i][1] != "m" or kind != Joint.FREE:
                    scale = sizes.dof_travel[dofs[0]] if kind >= Joint.SLIDE or labels[i][1] == "m" else 1.0
                    found[i] = Entry(*labels[i], scale, start[i], by_position=slope)
        return found

    def _of_body(self, field: str, name: str, axis: int) -> tuple[int, Entry]:
        body, statics, sizes = self.system.source.index("body", name), self.statics, self.sizes
        if body == 0:
            raise UserError(f"the world does not move; {choices(name, self.system.body_names)}")
        label, (linear, angular) = (
            (f"{name}.{'xyz'[axis]}", _UNITS[field]),
            np.split(statics.jacobians[body], 2),
        )
        rotation, speed = statics.rotations[body], sizes.speed.min()
        travel = max(speed * sizes.time, abs(linear[axis] @ sizes.lift * statics.gaps.min()))
        tilting = np.cross(rotation[:, axis], [0, 0, 1]) @ angular
        return 3 * (body - 1) + axis, {
            "position": Entry(*label, travel, statics.positions[body, axis], by_position=linear[axis]),
            "velocity": Entry(*label, speed, by_velocity=linear[axis]),
            "orientation": Entry(*label, 0.1, rotation[2, axis], by_position=tilting),
            "spin": Entry(*label, 0.1 / sizes.time, by_velocity=angular[axis]),
        }[field]
