"""The natural sizes of a task, worked out from its scene so that nothing needs tuning."""

from typing import NamedTuple

import numpy as np

from forcetrack.sim.analysis.linearization import Statics
from forcetrack.sim.model.topology import Table

_UNLIMITED = 1e6  # The room of an actuator with no limit, in units of its scale.


class Natural(NamedTuple):
    time: float  # [s] in which a controller is expected to react
    force: Table  # (gauge,) [N] the largest target
    nominal: Table  # (gauge,) [N] the mean target
    mass: Table  # (gauge,) [kg] behind each contact, with the actuators limp
    speed: Table  # (gauge,) [m/s] what the force gives its body in that time
    gap: Table  # (gauge,) [m] how far that speed goes in it
    braking: Table  # (gauge,) [m/s^2] the most with which the actuators can slow a closing gap
    dof_speed: Table  # (dof,) the same speed at each joint
    dof_travel: Table  # (dof,) how far that goes, or how far the joint must go to close the gaps
    centre: Table  # (actuator,) the action that best balances weight and targets
    action: Table  # (actuator,) the change that moves a force by its target
    room: Table  # (actuator, 2)
    lift: Table  # (dof,) the least motion that opens every gap by a metre


def whitening(statics: Statics) -> np.ndarray:
    """Makes joint forces comparable: the square of a whitened impulse is twice its energy."""
    return np.linalg.inv(np.linalg.cholesky(statics.mass))


def natural(statics: Statics, force: Table, nominal: Table, limits: Table, time: float) -> Natural:
    whiten = whitening(statics)
    pushing, opening, drive = statics.pushing @ whiten.T, statics.opening @ whiten.T, whiten @ statics.drive
    mass = 1 / np.maximum(np.sum(pushing**2, 1), 1e-3 / np.linalg.eigvalsh(statics.mass)[-1])
    leverage = -mass[:, None] * (pushing @ drive)

    balance = np.linalg.lstsq(drive, -whiten @ statics.rest - nominal @ pushing)[0]
    alike = np.max(force / np.sqrt(mass)) / np.maximum(np.linalg.norm(drive, axis=0), 1e-9)
    direct = 1 / np.maximum(np.max(abs(leverage) / force[:, None], 0), 1e-30)
    action = np.min([direct, (limits[:, 1] - limits[:, 0]) / 4, 10 * alike], 0)
    centre = np.clip(balance, limits[:, 0] + action / 100, limits[:, 1] - action / 100)
    room = np.minimum(abs(limits - centre[:, None]), _UNLIMITED * action[:, None])

    # Behind a foot stands the whole robot: what is left to move once the actuators lock their joints.
    locked = np.sum((pushing - pushing @ drive @ np.linalg.pinv(drive)) ** 2, 1)
    speed = force * time * np.where(locked * mass > 1e-4, locked, 1 / mass)
    lift = whiten.T @ np.linalg.lstsq(opening, np.ones(len(force)), 1e-6)[0]
    reach = np.maximum(np.linalg.norm(statics.jacobians[:, :3], axis=1).max(0), abs(statics.pushing).max(0))
    dof_speed = speed.min() / np.maximum(reach, 0.1)
    dof_travel = np.maximum(dof_speed * time, abs(lift * statics.gaps.min()))
    pull = np.max(leverage[..., None] * (room * [1, -1]), 2).sum(1)
    braking = np.maximum(pull / mass + pushing @ (whiten @ statics.rest + drive @ centre), 0)
    sizes = speed, speed * time, braking, dof_speed, dof_travel, centre, action, room, lift
    return Natural(time, force, nominal, mass, *sizes)
