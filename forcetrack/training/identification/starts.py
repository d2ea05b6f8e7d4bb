"""Each trial's start as its first samples show it, and the directions in which they show it."""

from typing import Any, NamedTuple

import numpy as np

from forcetrack import sim
from forcetrack.sim.loading.mjcf.library import mujoco
from forcetrack.training.config.schema.experiment import Measurement
from forcetrack.training.identification.trials import Trials

_POSES = ("joint_position", "position", "rotation")
_RATES = ("joint_velocity", "velocity", "spin")
_EARLY = 10  # samples
_SPAN = 2  # Samples over which a velocity is taken from poses.


class Starts(NamedTuple):
    q: Any  # (trial, nq)
    qd: Any  # (trial, dof)
    free: Any  # (trial, direction, 2 dof) the changes of pose and velocity that are fitted, each as large as its doubt


def _linearize(
    system: sim.System, data: Any, measurement: Measurement, value: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows over the dofs, and what they must give: the error of a pose, or a velocity."""
    model, source, kind, names = system.source.model, system.source, measurement.kind, measurement.of or []
    if kind.startswith("joint"):
        joints = [source.index("joint", name) for name in names]
        return np.eye(model.nv)[model.jnt_dofadr[joints]], value - data.qpos[model.jnt_qposadr[joints]] * (
            kind in _POSES
        )
    body, rows, axes = (
        source.index("body", names[0]),
        np.zeros((6, model.nv)),
        ["xyz".index(x) for x in measurement.axes],
    )
    mujoco.mj_jacBody(model, data, rows[:3], rows[3:], body)
    if kind in ("position", "velocity"):
        return rows[axes], value - data.xpos[body, axes] * (kind in _POSES)
    own, turn = data.xmat[body].reshape(3, 3).T @ rows[3:], np.zeros(3)
    if kind == "spin":
        return own[axes], value
    mujoco.mju_subQuat(turn, value, data.xquat[body])
    return own, turn


def _noise(measurement: Measurement, values: np.ndarray, present: np.ndarray) -> float:
    """From the roughness of the first samples, which includes the acceleration that a straight line misses."""
    values = values[:, :_EARLY]
    if measurement.kind == "rotation":
        values = 2 * values * np.sign(np.sum(values * values[:, :1], 2, keepdims=True))
    bends = np.diff(values, 2, 1)[present[:, 2:_EARLY] > 0]
    rough = np.sqrt(np.sum(bends**2) / max(6 * bends.size, 1))
    return max(rough, measurement.noise or 0, 1e-5 * abs(values).max(), 1e-9)


def estimate(system: sim.System, measured: dict[str, Measurement], trials: Trials, refine: bool) -> Starts:
    """What no measurement shows is as in the scene, at rest. `trials` are in the simulator's terms."""
    model, data = system.source.model, mujoco.MjData(system.source.model)

    noise = {name: _noise(x, trials.measured[name], trials.present) for name, x in measured.items()}

    def equations(kinds: tuple[str, ...], trial: int, sample: int) -> tuple[np.ndarray, np.ndarray]:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        found = [
            [part / noise[name] for part in _linearize(system, data, x, trials.measured[name][trial, sample])]
            for name, x in measured.items()
            if x.kind in kinds
        ]
        rows, wanted = zip((np.zeros((1, model.nv)), np.zeros(1)), *found, strict=True)
        return np.concatenate(rows), np.concatenate(wanted)

    def pose(trial: int, sample: int) -> np.ndarray:
        for _ in range(20):
            change = np.linalg.lstsq(*equations(_POSES, trial, sample), 1e-6)[0]
            mujoco.mj_integratePos(model, data.qpos, change, 1.0)
            if abs(change).max() < 1e-9:
                break
        return data.qpos.copy()

    def one(trial: int) -> tuple[np.ndarray, ...]:
        data.qpos, qd, later = system.init_q, np.zeros(model.nv), min(_SPAN, trials.time.shape[1] - 1)
        second, first = pose(trial, later), pose(trial, 0)
        mujoco.mj_differentiatePos(model, qd, trials.time[trial, later], first, second)
        (rates, wanted), poses = equations(_RATES, trial, 0), equations(_POSES, trial, 0)[0]
        qd += np.linalg.lstsq(rates, wanted - rates @ qd, 1e-6)[0]
        seen = np.block(
            [[poses, 0 * poses], [0 * poses, poses * trials.time[trial, later] / 2], [0 * rates, rates]]
        )
        _, sizes, directions = np.linalg.svd(seen, full_matrices=False)
        return first, qd, directions * (refine * (sizes > 1e-7 * sizes.max()) / (sizes + 1e-30))[:, None]

    q, qd, free = map(np.array, zip(*map(one, range(len(trials.time))), strict=True))
    return Starts(q, qd, free[:, free.any((0, 2))])
