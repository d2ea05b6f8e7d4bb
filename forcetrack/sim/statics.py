"""A scene at rest in its start pose, linearised by MuJoCo, which needs no compiling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forcetrack.sim.mjcf.library import mujoco
from forcetrack.sim.system import System


class Statics(NamedTuple):
    """mass @ acceleration = rest + drive @ act + opening.T @ normal forces"""

    mass: np.ndarray  # (dof, dof)
    rest: np.ndarray  # (dof,) gravity, springs and the actuators' biases
    drive: np.ndarray  # (dof, actuator), once any filters have settled
    gaps: np.ndarray  # (contact,) [m]
    opening: np.ndarray  # (contact, dof) how each gap grows with each coordinate


def linearize(system: System, contacts: Sequence[Sequence[str]]) -> Statics:
    """For the model as it was loaded. Each contact is given by two names of geoms or bodies."""
    model = system.source.model
    data = mujoco.MjData(model)

    def applied(inputs: np.ndarray) -> np.ndarray:
        data.ctrl, data.act = inputs, inputs[system.topology.actuators.filtered]
        mujoco.mj_fwdActuation(model, data)
        return data.qfrc_actuator + data.qfrc_passive - data.qfrc_bias

    mujoco.mj_fwdPosition(model, data)
    mujoco.mj_fwdVelocity(model, data)
    mass = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, mass)
    low, high = np.asarray(system.parameters.actuator_control_range, float).T
    middle = np.clip(0, low + 1e-6, high - 1e-6)
    changes = [applied(middle + nudge) - applied(middle - nudge) for nudge in 1e-6 * np.eye(model.nu)]
    drive = np.reshape(changes, (model.nu, model.nv)).T / 2e-6

    def nearest(between: Sequence[str]) -> tuple[float, np.ndarray]:
        pairs = system.topology.pairs.geoms
        pairs = pairs[system.source.sides(pairs, *between) != 0]

        def gap(change: np.ndarray) -> float:
            data.qpos = model.qpos0
            mujoco.mj_integratePos(model, data.qpos, change, 1.0)
            mujoco.mj_kinematics(model, data)
            return min(mujoco.mj_geomDistance(model, data, *pair, 1e3, None) for pair in pairs)

        return gap(np.zeros(model.nv)), np.array([gap(x) - gap(-x) for x in 1e-4 * np.eye(model.nv)]) / 2e-4

    rest = applied(middle) - drive @ middle
    gaps, opening = map(np.array, zip(*map(nearest, contacts), strict=True))
    return Statics(mass, rest, drive, gaps, opening)
