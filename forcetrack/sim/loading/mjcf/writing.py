"""A system's values, written back into a copy of its MuJoCo model."""

import copy
from typing import Any

import jax
import numpy as np

from forcetrack.sim.loading.mjcf import actuators
from forcetrack.sim.loading.mjcf.library import mujoco, rotation
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.topology import Topology


def with_values(model: Any, topology: Topology, parameters: Parameters) -> Any:
    """All but the values of contacts, which MuJoCo does not keep by pair."""
    model, values = copy.copy(model), jax.tree.map(lambda x: np.array(x, float), parameters)
    model.opt.timestep, model.opt.gravity = values.timestep, values.gravity
    model.body_mass, model.body_ipos = values.body_mass, values.body_com
    for body, inertia in enumerate(values.body_inertia):
        axes = rotation(model.body_iquat[body])
        if abs(np.triu(axes.T @ inertia @ axes, 1)).max() > 1e-5 * inertia.max():
            axes = np.linalg.eigh(inertia)[1]
            mujoco.mju_mat2Quat(model.body_iquat[body], (axes * np.linalg.det(axes)).ravel())
        model.body_inertia[body] = np.diag(axes.T @ inertia @ axes)
    # The compiler's shortcuts and bounding volumes hold for the values that it saw.
    model.geom_sameframe = model.site_sameframe = 0
    model.body_sameframe *= model.body_simple > 0
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    model.geom_rbound += (model.geom_type != Shape.PLANE) * abs(values.geom_size - model.geom_size).sum(1)
    model.geom_size = values.geom_size
    if values.body_pose is not None:
        model.body_pos[topology.tree.posed], model.body_quat[topology.tree.posed] = np.split(
            values.body_pose, [3], 1
        )
    for grid, start in enumerate(model.hfield_adr):
        rows = slice(start, start + model.hfield_nrow[grid] * model.hfield_ncol[grid])
        model.hfield_size[grid, 2] = max(values.terrain_heights[rows].max(), 1e-6)
        model.hfield_data[rows] = values.terrain_heights[rows] / model.hfield_size[grid, 2]
        model.geom_rbound[(model.geom_type == Shape.HEIGHT_FIELD) & (model.geom_dataid == grid)] += (
            model.hfield_size[grid, 2]
        )
    model.dof_armature, model.dof_damping = values.dof_armature, values.dof_damping
    model.dof_frictionloss, model.jnt_stiffness = values.dof_friction, values.dof_stiffness[model.jnt_dofadr]
    model.jnt_range[topology.joints.limited] = values.joint_range
    scalar = actuators.scalar_gears(model)
    model.actuator_gear[scalar, 0] = values.actuator_gear[scalar]
    model.actuator_gainprm[:, :3], model.actuator_biasprm[:, :3] = values.actuator_gain, values.actuator_bias
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model
