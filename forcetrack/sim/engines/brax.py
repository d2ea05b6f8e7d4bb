"""Brax's generalized pipeline."""

import copy
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax import actuator, contact
from brax.generalized import constraint, dynamics, integrator, pipeline
from brax.io import mjcf
from jax import Array

from forcetrack.sim.engines import shared
from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading.mjcf import actuators
from forcetrack.sim.model.state import State
from forcetrack.sim.model.topology import Joint
from forcetrack.sim.system import System


def objections(system: System) -> dict[str, Any]:
    """Brax's own checks fail on MuJoCo 4, and miss some of these."""
    model, topology, values = system.source.model, system.topology, system.parameters
    tendons, scalar = topology.tendons, model.jnt_qposadr[model.jnt_type >= Joint.SLIDE]
    on_scalar_joint = actuators.scalar_gears(model) & (model.actuator_trntype == 0)
    return {
        **shared.objections(system),
        "an actuator that is not on a hinge or slide joint": ~on_scalar_joint,
        "an actuator with a filter or an affine gain": model.actuator_dyntype | model.actuator_gaintype,
        "a ball joint": model.jnt_type == Joint.BALL,
        "a body with no joint, or with more than three": ~np.isin(model.body_jntnum[1:], (1, 2, 3)),
        "joints of one body at different places": model.jnt_pos
        != model.jnt_pos[model.body_jntadr[model.jnt_bodyid]],
        "a joint's ref or springref": (model.qpos0[scalar] != 0) | (model.qpos_spring[scalar] != 0),
        "a spring on a free joint": (values.dof_stiffness > 0)
        & (model.jnt_type[model.dof_jntid] == Joint.FREE),
        "joint friction": values.dof_friction > 0,
        "gravity compensation": model.body_gravcomp,
        "a tendon": np.concatenate(
            [tendons.stiffness, tendons.damping, tendons.friction, tendons.limited + 1]
        ),
        "an equality": bool(topology.couplings or topology.attachments),
        "torsional or rolling friction": values.pair_friction[:, 1:] > 0,
        "limits that are switched off": len(topology.joints.limited) != model.jnt_limited.sum(),
    }


def _brax_system(system: System) -> Any:
    try:
        with jax.ensure_compile_time_eval(), warnings.catch_warnings(action="ignore"):
            loaded: Any = mjcf.load_model(copy.copy(system.source.model))
    except NotImplementedError as error:
        raise SceneError(
            f"{system.source.label}: the brax engine cannot honour this scene: {error}"
        ) from None
    values = system.parameters
    own = {
        "gravity": values.gravity,
        "link.inertia.mass": values.body_mass[1:],
        "link.inertia.i": shared.principal_inertia(system)[1:],
        "link.inertia.transform.pos": values.body_com[1:],
        "dof.armature": values.dof_armature,
        "dof.damping": values.dof_damping,
        "dof.stiffness": values.dof_stiffness,
        "actuator.gear": values.actuator_gear,
        "actuator.gain": values.actuator_gain[:, 0],
        "actuator.bias_q": values.actuator_bias[:, 1],
        "actuator.bias_qd": values.actuator_bias[:, 2],
        "actuator.force_range": values.actuator_force_range,
    }
    return shared.with_values(loaded.replace(mj_model=None), system).tree_replace(own)


@jax.numpy_rank_promotion("allow")
def step(system: System, state: State, act: Array) -> State:
    brax = _brax_system(system)
    now: Any = pipeline.init(brax, state.q, state.qd)
    smooth = dynamics.forward(brax, now, actuator.to_tau(brax, act, now.q, now.qd))
    # Brax keeps only the sum of its constraint forces. Extra dofs that cannot move, one for each
    # row, make it report them all.
    count = len(now.con_jac)
    wide = now.replace(
        con_jac=jnp.concatenate([now.con_jac, jnp.eye(count)], 1),
        mass_mx_inv=jnp.pad(now.mass_mx_inv, (0, count)),
        qf_smooth=jnp.pad(smooth, (0, count)),
    )
    total, rows = jnp.split(constraint.force(brax, wide), [system.nv])
    after = integrator.integrate(brax, now.replace(qf_smooth=smooth, qf_constraint=total))
    state = state.replace(q=after.q, qd=after.qd, qf_constraint=total)
    points: Any = contact.get(brax, now.x)
    if points is None:
        return state
    edges = rows[: 4 * len(points.dist)].reshape(-1, 2, 2) * (points.dist < 0)[:, None, None]
    local = jnp.column_stack([edges.sum((1, 2)), (edges[..., 0] - edges[..., 1]) * points.friction[:, :1]])
    return state.replace(
        pairs=shared.pair_forces(system, points, jnp.einsum("ca,cax->cx", local, points.frame))
    )
