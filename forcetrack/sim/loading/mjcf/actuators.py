"""Actuators."""

from typing import Any

import numpy as np

from forcetrack.sim.loading.mjcf.constraints import are_spatial, spans, tendon_moments
from forcetrack.sim.loading.mjcf.library import mujoco, ranges, rotation, switched_on
from forcetrack.sim.model.topology import Actuators, Joint, SharedLimits, Tree


def driven_joints(model: Any) -> np.ndarray:
    """The joint of each actuator, or -1."""
    kinds = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
    return np.where(np.isin(model.actuator_trntype, kinds), model.actuator_trnid[:, 0], -1)


def scalar_gears(model: Any) -> np.ndarray:
    """Whether each actuator's gear is one number."""
    joint = driven_joints(model)
    on_tendon = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON)
    return on_tendon | ((joint >= 0) & (model.jnt_type[joint] >= Joint.SLIDE))


def _on_tendons(model: Any) -> np.ndarray:
    """(actuator, tendon) true where it pulls it."""
    pulls = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON)
    return pulls[:, None] & (model.actuator_trnid[:, :1] == np.arange(model.ntendon))


def _moved_dofs(model: Any, tree: Tree) -> np.ndarray:
    """(actuator, dof) true where it may move it."""
    pulled = tendon_moments(model) != 0
    for own in spans(model):
        moved = tree.body_dofs[own.bodies[:, : 2 if own.shape is None else 3]] > 0
        np.logical_or.at(pulled, own.tendon, moved.any(1) & ~moved.all(1))
    moves = (_on_tendons(model) @ pulled) | (driven_joints(model)[:, None] == model.dof_jntid)
    on_site = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_SITE)
    moves[on_site] = tree.body_dofs[model.site_bodyid[model.actuator_trnid[on_site, 0]]] > 0
    return moves


def _shared_limits(model: Any, tree: Tree) -> SharedLimits:
    """A joint's limit on its one actuator is left to that actuator's own range."""
    moves, joint = _moved_dofs(model, tree), model.dof_jntid
    limited, lifted = model.jnt_actfrclimited[joint].astype(bool), model.jnt_actgravcomp[joint].astype(bool)
    sums = np.flatnonzero(model.tendon_actfrclimited)
    is_shared = limited & (lifted | (moves.sum(0) > 1) | moves[driven_joints(model) < 0].any(0))
    members: Any = moves[:, is_shared].any(1) | _on_tendons(model)[:, sums].any(1)
    while (more := moves[:, limited & moves[members].any(0)].any(1) & ~members).any():
        members |= more
    (dofs,) = np.nonzero(is_shared | moves[members].any(0))
    return SharedLimits(
        moves=moves & members[:, None],
        dofs=dofs,
        range=ranges(limited, model.jnt_actfrcrange[joint])[dofs],
        with_gravity=lifted[dofs],
        on_tendon=_on_tendons(model)[:, sums].T * 1.0,
        tendon_range=np.array(model.tendon_actfrcrange[sums]),
    )


def actuators(model: Any, tree: Tree) -> Actuators:
    count, scalar = model.nu, scalar_gears(model)
    moment, body = np.zeros((count, model.nv)), np.zeros(count, int)
    wrench, in_parent, has_length = np.zeros((count, 6)), np.zeros((count, 3)), scalar.copy()
    for index, joint in enumerate(driven_joints(model)):
        target, gear = model.actuator_trnid[index, 0], model.actuator_gear[index]
        if scalar[index]:
            moment[index] = tendon_moments(model)[target] if joint < 0 else model.dof_jntid == joint
        elif joint < 0:
            axes, body[index] = rotation(model.site_quat[target]), model.site_bodyid[target]
            force = axes @ gear[:3]
            wrench[index] = *(axes @ gear[3:] + np.cross(model.site_pos[target], force)), *force
        else:
            (dofs,) = np.nonzero(model.dof_jntid == joint)
            moment[index, dofs], has_length[index] = gear[: len(dofs)], len(dofs) == 3
            if model.actuator_trntype[index] == int(mujoco.mjtTrn.mjTRN_JOINTINPARENT):
                in_parent[index], body[index] = moment[index, dofs[-3:]], model.jnt_bodyid[joint]
    (filtered,) = np.nonzero(model.actuator_dyntype)
    integrates = model.actuator_dyntype[filtered] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    return Actuators(
        moment=moment,
        body=body,
        wrench=wrench,
        in_parent=in_parent,
        has_length=has_length,
        servo=np.flatnonzero(model.actuator_gaintype | model.actuator_biastype),
        filtered=filtered,
        time_constant=np.where(integrates, 0.0, np.maximum(model.actuator_dynprm[filtered, 0], 1e-15)),
        activation_range=ranges(model.actuator_actlimited, model.actuator_actrange)[filtered],
        early=np.array(model.actuator_actearly[filtered], bool),
        tendon=_on_tendons(model) * are_spatial(model) * 1.0,
        shared=_shared_limits(model, tree),
    )


def values(model: Any, shared: SharedLimits) -> dict[str, Any]:
    """The actuators' fields of `Parameters`."""
    group = model.actuator_group
    off = (group >= 0) & (group <= 30) & (model.opt.disableactuator >> group.clip(0, 30) & 1 == 1)
    gear = np.where(scalar_gears(model), model.actuator_gear[:, 0], 1.0)
    force_range = ranges(model.actuator_forcelimited, model.actuator_forcerange)
    for index, joint in enumerate(driven_joints(model)):
        if joint >= 0 and model.jnt_actfrclimited[joint] and gear[index] and not shared.moves[index].any():
            force_range[index] = force_range[index].clip(*np.sort(model.jnt_actfrcrange[joint] / gear[index]))
    clamped = model.actuator_ctrllimited * switched_on(model, "CLAMPCTRL")
    return {
        "actuator_gear": gear * ~off * switched_on(model, "ACTUATION"),
        "actuator_gain": model.actuator_gainprm[:, :3] * (model.actuator_gaintype[:, None] >= [0, 1, 1]),
        "actuator_bias": model.actuator_biasprm[:, :3] * (model.actuator_biastype[:, None] > 0),
        "actuator_control_range": ranges(clamped, model.actuator_ctrlrange),
        "actuator_force_range": force_range,
    }
