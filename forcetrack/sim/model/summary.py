"""A scene in tables, with the values that are in effect."""

from typing import Any

import jax
import numpy as np

from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.source import Source
from forcetrack.sim.model.topology import Joint, Topology
from forcetrack.tables import Table


def _span(limits: Any) -> str:
    return f"{limits[0]:.5g} to {limits[1]:.5g}" if np.isfinite(limits).any() else "unlimited"


def headline(source: Source, topology: Topology, parameters: Parameters) -> str:
    gravity = ", ".join(f"{part:g}" for part in np.asarray(parameters.gravity))
    return (
        f"{source.label}: nq {topology.nq}, nv {topology.nv}, nu {topology.nu}, time step {float(parameters.timestep):g} s, "
        f"gravity ({gravity}) m/s², mass {np.sum(np.asarray(parameters.body_mass)):.5g} kg"
    )


def tables(source: Source, topology: Topology, parameters: Parameters) -> list[Table]:
    values = jax.tree.map(lambda x: np.asarray(x, float), parameters)
    names, model, joints = source.names, source.model, topology.joints
    bodies = [
        [name, names["body"][model.body_parentid[i]], values.body_mass[i]]
        for i, name in enumerate(names["body"])
        if i
    ]
    ranges = dict(zip(joints.limited, map(_span, values.joint_range), strict=True))
    per_dof = np.stack(
        [values.dof_damping, values.dof_friction, values.dof_stiffness, values.dof_armature], 1
    )
    hinges = [
        [
            name,
            Joint(joints.kind[i]).name.lower(),
            joints.q_start[i],
            joints.dof_start[i],
            ranges.get(i, "unlimited"),
            *per_dof[joints.dof_start[i]],
        ]
        for i, name in enumerate(names["joint"])
    ]
    actuators = [
        [
            name,
            "servo" if i in topology.actuators.servo else "motor",
            values.actuator_gear[i],
            values.actuator_gain[i, 0],
            _span(values.actuator_control_range[i]),
            _span(values.actuator_force_range[i]),
        ]
        for i, name in enumerate(names["actuator"])
    ]
    pairs = [
        [
            *(names["geom"][geom] for geom in geoms),
            "-".join(Shape(x).name.lower() for x in model.geom_type[geoms]),
            *values.pair_friction[i],
            _law(values, i),
        ]
        for i, geoms in enumerate(topology.pairs.geoms)
    ]
    return [
        Table("Bodies", ["name", "parent", "mass [kg]"], bodies),
        Table(
            "Joints",
            ["name", "kind", "q", "qd", "range", "damping", "friction", "stiffness", "armature"],
            hinges,
        ),
        Table("Actuators", ["name", "kind", "gear", "gain", "control", "force"], actuators),
        Table(
            "Contact pairs",
            ["first", "second", "shapes", "friction", "torsional [m]", "rolling [m]", "normal force"],
            pairs,
        ),
        Table(
            "Unused, since they only tune MuJoCo's solver or outputs",
            ["setting"],
            [[x] for x in source.unused],
        ),
    ]


def _law(values: Any, pair: int) -> str:
    if values.pair_stiffness[pair]:
        return (
            f"stiffness {values.pair_stiffness[pair]:.5g} N/m, damping {values.pair_damping[pair]:.5g} N·s/m"
        )
    return f"rigid, restitution {values.pair_restitution[pair]:.5g}"
