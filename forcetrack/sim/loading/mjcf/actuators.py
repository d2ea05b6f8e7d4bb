"""Actuators."""

from typing import Any

import numpy as np

from forcetrack.sim.loading.mjcf.constraints import tendon_moments
from forcetrack.sim.loading.mjcf.library import mujoco, ranges, rotation, switched_on
from forcetrack.sim.model.topology import Actuators, Joint


def driven_joints(model: Any) -> np.ndarray:
    """The joint of each actuator, or -1."""
    kinds = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
    return np.where(np.isin(model.actuator_trntype, kinds), model.actuator_trnid[:, 0], -1)


def scalar_gears(model: Any) -> np.ndarray:
    """Whether each actuator's gear is one number."""
    joint = driven_joints(model)
    on_tendon = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON)
    return on_tendon | ((joint >= 0) & (model.jnt_type[joint] >= Joint.SLIDE))


def actuators(model: Any) -> Actuators:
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
    )


def values(model: Any) -> dict[str, Any]:
    """The actuators' fields of `Parameters`."""
    group = model.actuator_group
    off = (group >= 0) & (group <= 30) & (model.opt.disableactuator >> group.clip(0, 30) & 1 == 1)
    gear = np.where(scalar_gears(model), model.actuator_gear[:, 0], 1.0)
    force_range = ranges(model.actuator_forcelimited, model.actuator_forcerange)
    for index, joint in enumerate(driven_joints(model)):
        if joint >= 0 and model.jnt_actfrclimited[joint] and gear[index]:
            force_range[index] = force_range[index].clip(*np.sort(model.jnt_actfrcrange[joint] / gear[index]))
    clamped = model.actuator_ctrllimited * switched_on(model, "CLAMPCTRL")
    return {
        "actuator_gear": gear * ~off * switched_on(model, "ACTUATION"),
        "actuator_gain": model.actuator_gainprm[:, :3] * (model.actuator_gaintype[:, None] >= [0, 1, 1]),
        "actuator_bias": model.actuator_biasprm[:, :3] * (model.actuator_biastype[:, None] > 0),
        "actuator_control_range": ranges(clamped, model.actuator_ctrlrange),
        "actuator_force_range": force_range,
    }
