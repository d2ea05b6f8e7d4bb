"""A scene at rest in its start pose, linearised by MuJoCo, which needs no compiling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forcetrack.sim.loading.mjcf import writing
from forcetrack.sim.loading.mjcf.library import mujoco
from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.sim.system import System


class Statics(NamedTuple):
    """mass @ acceleration = rest + drive @ act + pushing.T @ the gauges' forces"""

    mass: np.ndarray  # (dof, dof)
    rest: np.ndarray  # (dof,) gravity, springs and the actuators' biases
    drive: np.ndarray  # (dof, actuator), once any filters have settled
    gaps: np.ndarray  # (gauge,) [m]
    opening: np.ndarray  # (gauge, dof) how each gap grows with each coordinate
    pushing: np.ndarray  # (gauge, dof) the same for a normal force, and along its axis for a part of a vector
    normals: np.ndarray  # (gauge, 3) of the force on the gauge's first name
    positions: np.ndarray  # (body, 3) [m], the world included
    rotations: np.ndarray  # (body, 3, 3)
    jacobians: np.ndarray  # (body, 6, dof) from qd to the velocity of each origin, and the spin


def linearize(system: System, gauges: Sequence[Gauge]) -> Statics:
    model = writing.with_values(system.source.model, system.topology, system.parameters)
    data, start = mujoco.MjData(model), np.array(system.init_q, float)

    def applied(inputs: np.ndarray) -> np.ndarray:
        data.ctrl, data.act = inputs, inputs[system.topology.actuators.filtered]
        mujoco.mj_fwdActuation(model, data)
        return data.qfrc_actuator + data.qfrc_passive - data.qfrc_bias

    def jacobian(body: int, point: Any) -> np.ndarray:
        rows = np.zeros((6, model.nv))
        mujoco.mj_jac(model, data, rows[:3], rows[3:], point, body)
        return rows

    def nearest(gauge: Gauge) -> tuple[Any, ...]:
        sides = system.source.sides(system.topology.pair_geoms, *gauge.between)
        pairs = [pair[::side] for pair, side in zip(system.topology.pair_geoms, sides, strict=True) if side]
        other, own = min(pairs, key=lambda pair: mujoco.mj_geomDistance(model, data, *pair, 1e3, None))
        ends, place, slopes = np.zeros(6), data.geom_xpos[own].copy(), []
        for nudge in 1e-4 * np.eye(3):  # The nearest points give no direction when the surfaces just touch.
            for sign in (1, -1):
                data.geom_xpos[own] = place + sign * nudge
                slopes.append(mujoco.mj_geomDistance(model, data, other, own, 1e3, None))
        data.geom_xpos[own], normal = place, np.subtract(slopes[::2], slopes[1::2]) / 2e-4
        gap = mujoco.mj_geomDistance(model, data, other, own, 1e3, ends)
        moving = (
            jacobian(model.geom_bodyid[own], ends[3:])[:3] - jacobian(model.geom_bodyid[other], ends[:3])[:3]
        )
        along = np.eye(3)["xyz".index(gauge.measure)] if gauge.measure in "xyz" else normal
        return gap, normal @ moving, along @ moving, normal

    data.qpos = start
    mujoco.mj_fwdPosition(model, data)
    mujoco.mj_fwdVelocity(model, data)
    mass = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, mass)
    low, high = np.asarray(system.parameters.actuator_control_range, float).T
    middle = np.clip(0, low + 1e-6, high - 1e-6)
    model.actuator_forcelimited = model.jnt_actfrclimited = (
        0  # A servo far from its goal would have no slope.
    )
    changes = [applied(middle + nudge) - applied(middle - nudge) for nudge in 1e-6 * np.eye(model.nu)]
    drive = np.reshape(changes, (model.nu, model.nv)).T / 2e-6
    contacts = map(np.array, zip(*map(nearest, gauges), strict=True))
    bodies = (
        data.xpos.copy(),
        data.xmat.reshape(-1, 3, 3).copy(),
        np.array([*map(jacobian, range(model.nbody), data.xpos)]),
    )
    return Statics(mass, applied(middle) - drive @ middle, drive, *contacts, *bodies)


def moved(system: System, q: Any, change: np.ndarray) -> np.ndarray:
    """As `kinematics.integrate`, with nothing to compile."""
    q = np.array(q, float)
    mujoco.mj_integratePos(system.source.model, q, change, 1.0)
    return q
