"""The natural sizes of a task, worked out from its scene so that nothing needs tuning."""

import logging
from typing import NamedTuple

import numpy as np

from forcetrack.sim.statics import Statics
from forcetrack.sim.topology import Table

RESPONSE = 10  # [control steps] The time in which a controller is expected to react.
_UNLIMITED = 1e6  # The room of an actuator with no limit, in units of its scale.

_log = logging.getLogger("forcetrack.training")


class Natural(NamedTuple):
    speed: Table  # (target,) [m/s] what the target force gives its body in the response time
    gap: Table  # (target,) [m] how far that speed goes in it
    centre: Table  # (actuator,) the action that best balances weight and targets
    action: Table  # (actuator,) the change that moves a force by its target
    room: Table  # (actuator, 2)
    lift: Table  # (dof,) the least motion that opens every gap by a metre


def natural(statics: Statics, targets: dict[str, float], limits: np.ndarray, period: float) -> Natural:
    forces, time = np.array(list(targets.values())), RESPONSE * period
    response = np.linalg.solve(statics.mass, statics.opening.T).T
    coupling = response @ statics.opening.T
    masses = 1 / np.maximum(np.diag(coupling), 1e-3 / np.linalg.eigvalsh(statics.mass)[-1])
    leverage = -masses[:, None] * (response @ statics.drive)  # of each action on each force

    whiten = np.linalg.inv(np.linalg.cholesky(statics.mass))
    balance = np.linalg.lstsq(whiten @ statics.drive, -whiten @ (statics.rest + forces @ statics.opening))[0]
    span = limits[:, 1] - limits[:, 0]
    sensitivity = np.max(abs(leverage) / forces[:, None], 0)
    fallback = np.where(np.isfinite(span), span / 4, np.where(sensitivity > 1e-9, np.inf, 1.0))
    action = np.minimum(1 / np.maximum(sensitivity, 1e-30), fallback)
    centre = np.clip(balance, limits[:, 0] + action / 100, limits[:, 1] - action / 100)
    room = np.minimum(abs(limits - centre[:, None]), _UNLIMITED * action[:, None])

    swings = leverage[..., None] * np.stack([centre - room[:, 0], centre + room[:, 1]], 1)
    ends = -masses * (response @ statics.rest) + np.sort(swings).sum(1).T
    for (name, force), least, most in zip(targets.items(), *ends, strict=True):
        if not least <= force <= most:
            _log.warning(
                "target %r is %g N, but in the start pose the weight and the actuators' limits allow only %.4g to %.4g N",
                *(name, force, max(least, 0), max(most, 0)),
            )
    speed = forces * time / masses
    lift = np.linalg.lstsq(coupling, np.ones(len(forces)))[0] @ response
    return Natural(speed, speed * time, centre, action, room, lift)
