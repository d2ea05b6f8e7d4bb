"""Connect a classical controller to a task's sensors and actuators, by the scene's statics."""

from typing import Any

import numpy as np

from forcetrack.controllers import Wiring, classical
from forcetrack.sim.sensors import force_channels
from forcetrack.training.config.schema.base import bounds
from forcetrack.training.tasks import scales
from forcetrack.training.tasks.build_context import Entry, Setting
from forcetrack.training.tasks.sensors import Sensor

_DAMPING = 0.5  # The share of a closing speed that one control step removes at first; near 2 it would ring.
_LESSER = 1e-3  # The weight of an aim that is met only as far as a greater one allows.


def _solve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The map from a wanted `first @ x` to x, which among equals keeps `second @ x` small."""
    second = _LESSER * second * np.linalg.norm(first) / max(np.linalg.norm(second), 1e-30)
    return np.linalg.pinv(np.vstack([first, second]), 1e-6)[:, : len(first)]


def wire(setting: Setting, sensors: list[Sensor], entries: list[Entry]) -> Wiring:
    statics, sizes, count = setting.statics, setting.sizes, len(setting.gauges)
    newest: list[tuple[Sensor, int, Entry, np.ndarray]] = []  # with the row that undoes its normalisation
    rows, first = np.diag([entry.scale for entry in entries]), 0
    for sensor in sensors:
        newest += [(sensor, i, entries[first + i], rows[first + i]) for i in range(sensor.size)]
        first += sensor.size * len(sensor.ages)

    def of_gauges(kind: str, ahead: int = 0) -> np.ndarray:
        found = np.zeros((count, len(entries)))
        for sensor, i, entry, row in newest:
            if sensor.kind == kind and entry.gauge is not None and i // len(sensor.picks) <= ahead:
                found[entry.gauge] = row
        return found

    def estimate(field: str, with_goals: bool) -> np.ndarray:
        """Of each dof, by least squares. The error of a pose term outweighs the start pose."""
        known: Any = [
            (weight * slope, weight * row)
            for sensor, _, entry, row in newest
            if (slope := getattr(entry, field)) is not None
            for weight in [(1 / _LESSER if with_goals else _LESSER) if sensor.kind == "goal_error" else 1]
        ]
        slopes, picked = map(np.array, zip((0 * statics.rest, 0 * rows[0]), *known, strict=True))
        return np.linalg.pinv(slopes, 1e-9) @ picked

    follows, time = force_channels.which(setting.gauges, *force_channels.FORCES)[:, None], sizes.time
    target, soon, later = (of_gauges("target", ahead) for ahead in (0, 1, len(entries)))
    error, force = of_gauges("force_error"), of_gauges("force")
    error = np.where(error.any(1, keepdims=True), error, (force - target) * force.any(1, keepdims=True))
    hits, impulse = force_channels.which(setting.gauges, "impulse")[:, None], of_gauges("impulse")
    error = np.where(hits, (impulse - target) * impulse.any(1, keepdims=True), error)
    forces = [(follows + hits / time) * x for x in (error, target, soon - target, later - target)]
    closing = np.sum(statics.pushing * statics.opening, 1) / np.maximum(np.sum(statics.opening**2, 1), 1e-30)
    travel, speed = (statics.pushing @ estimate(field, False) for field in ("by_position", "by_velocity"))
    mirror = np.where(hits, -1, 1)  # A juggler's hand goes down as the ball goes up.
    lengths = [
        mirror * sizes.mass[:, None] / time**2 * x
        for x in (closing[:, None] * of_gauges("gap"), travel, time * speed)
    ]

    whiten = scales.whitening(statics)
    pushing, drive = statics.pushing @ whiten.T, whiten @ statics.drive * sizes.action
    answer = np.linalg.pinv(pushing.T, 1e-6)
    free = np.eye(len(whiten)) - pushing.T @ answer  # what leaves the contacts as they are
    leverage = -answer @ drive / sizes.force[:, None]
    posture = _solve(free @ drive, leverage) @ free @ whiten @ statics.mass
    joints = np.linalg.pinv(statics.drive * sizes.action) / np.diag(whiten.T @ whiten)
    errors = estimate("by_position", True) / time**2, estimate("by_velocity", True) / time
    maps: Any = (
        np.stack(forces + lengths) / sizes.force[:, None],
        -np.stack([holding @ error for holding in (posture, joints) for error in errors]),
        _solve(leverage, free @ drive),
        sizes.nominal / sizes.force + hits[:, 0],
        classical.uses("pi"),
    )
    return Wiring(*maps)


def first_law(setting: Setting, wiring: Wiring) -> np.ndarray:
    """(actuator, observation) Where a network's linear path starts: feedforward, and a damped approach.

    From zero, training would have to find its way through hard bounces, whose gradients say little.
    """
    config, sizes = setting.loaded.config, setting.sizes
    lags = [
        bounds(x.delay)[1] + (1 / (2 * np.pi * x.filter) if x.filter else 0)
        for x in config.observations.values()
    ]
    lag = max(lags) + max((bounds(x.delay or 0)[1] for x in config.actuators.values()), default=0)
    damping = _DAMPING * sizes.time / (setting.period + 2 * lag)
    braked = 2 * np.sqrt(np.maximum(setting.statics.gaps, 0) / np.maximum(sizes.braking, 1e-9))
    approach = np.maximum(
        np.minimum(braked, config.episode.seconds / 12), 4 * sizes.time / damping + sizes.time
    )
    _, target, _, _, gap, _, speed = np.asarray(wiring.contact)
    force = target + damping * (speed + (sizes.time / approach)[:, None] * gap)
    return np.asarray(wiring.press) @ (
        force * force_channels.which(setting.gauges, *force_channels.FORCES)[:, None]
    )
