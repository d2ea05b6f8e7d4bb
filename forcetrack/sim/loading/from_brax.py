"""Accept a Brax `System` as it is, with whatever values have been replaced on it.

Brax keeps most values twice, under its own names and under MJX's. A change to either counts.
"""

import copy
import dataclasses
import functools
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import spatial
from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading import mjcf
from forcetrack.sim.loading.mjcf import actuators, bodies, pairs
from forcetrack.sim.model.topology import Joint, Placements
from forcetrack.sim.system import System


def is_brax(system: Any) -> bool:
    return hasattr(system, "link_types") and hasattr(system, "mj_model")


@functools.lru_cache(maxsize=16)
def _base(model: Any, x64: bool) -> System:
    system = mjcf.system_of(copy.copy(model), None, "model")
    driven = system.topology.actuators._replace(servo=np.arange(system.nu))  # Any bias may be set.
    joints = system.topology.joints._replace(passive=np.arange(system.nv))  # So may any friction.
    return system.replace(topology=dataclasses.replace(system.topology, actuators=driven, joints=joints))


def _either(own: Array, mjx: Array, original: Any) -> Array:
    return own + (mjx - np.array(original, mjx.dtype))


def _with_world(rows: Array, world: Any) -> Array:
    return jnp.concatenate([np.array(world, rows.dtype)[None], rows])


def adopt(brax: Any) -> System:
    model = brax.mj_model
    if model is None:
        raise SceneError("this Brax System has no mj_model; pass it as brax.io.mjcf loaded it")
    base = _base(model, jax.config.read("jax_enable_x64"))
    fluid = base.parameters.fluid and base.parameters.fluid.replace(
        density=_either(brax.density, brax.opt.density, model.opt.density),
        viscosity=_either(brax.viscosity, brax.opt.viscosity, model.opt.viscosity),
        wind=brax.opt.wind,
    )
    for value in (brax.density, brax.viscosity):
        if fluid is None and not isinstance(value, jax.core.Tracer) and np.asarray(value).any():
            raise SceneError("Brax System: a fluid (density or viscosity) must be in the file's <option> too")
    topology, inertia = base.topology, brax.link.inertia
    quat = _either(_with_world(inertia.transform.rot, model.body_iquat[0]), brax.body_iquat, model.body_iquat)
    moments = brax.body_inertia - np.array(model.body_inertia, quat.dtype)
    tensor = _with_world(inertia.i, np.zeros((3, 3))) + jax.vmap(jnp.diag)(moments)
    restitution = brax.elasticity[topology.pairs.geoms].mean(1)
    joint, limited = model.dof_jntid, topology.joints.limited
    limits = brax.jnt_range[limited]
    if brax.dof.limit is not None:
        own = jnp.stack(brax.dof.limit, 1)[model.jnt_dofadr[limited]]
        scalar = model.jnt_type[limited, None] != Joint.BALL
        limits = jnp.where(scalar, _either(own, limits, model.jnt_range[limited]), limits)
    parameters = base.parameters.replace(
        timestep=brax.opt.timestep,
        gravity=_either(brax.gravity, brax.opt.gravity, model.opt.gravity)
        * bodies.switched_on(model, "GRAVITY"),
        body_mass=_either(_with_world(inertia.mass, 0), brax.body_mass, model.body_mass),
        body_com=_either(
            _with_world(inertia.transform.pos, model.body_ipos[0]), brax.body_ipos, model.body_ipos
        ),
        body_inertia=spatial.matrix(quat) @ tensor @ spatial.matrix(quat).mT,
        geom_size=brax.geom_size,
        dof_armature=_either(brax.dof.armature, brax.dof_armature, model.dof_armature),
        dof_damping=_either(brax.dof.damping, brax.dof_damping, model.dof_damping),
        dof_friction=brax.dof_frictionloss,
        dof_stiffness=_either(
            brax.dof.stiffness,
            brax.jnt_stiffness[joint],
            model.jnt_stiffness[joint] * (model.jnt_type[joint] >= Joint.SLIDE),
        ),
        joint_range=limits,
        pair_friction=pairs.friction(model, topology.pairs.geoms, brax.geom_friction, brax.pair_friction),
        pair_restitution=restitution,
        pair_timed=(restitution > 0).astype(restitution.dtype),
        fluid=fluid,
        placements=_placements(brax, model),
        **_actuators(brax, model, base),
    )
    return base.replace(parameters=parameters, init_q=brax.init_q)


def _placements(brax: Any, model: Any) -> Placements:
    link, loose = brax.link, bodies.placed_by_state(model)[:, None]
    pos = _either(_with_world(link.transform.pos, np.zeros(3)), brax.body_pos, model.body_pos)
    quat = _either(_with_world(link.transform.rot, model.body_quat[0]), brax.body_quat, model.body_quat)
    axis = (brax.dof.motion.ang + brax.dof.motion.vel)[model.jnt_dofadr]
    return Placements(
        body_pos=jnp.where(loose, 0.0, pos),
        body_quat=jnp.where(loose, np.array([[1.0, 0, 0, 0]]), quat),
        joint_pos=jnp.where(model.jnt_type[:, None] == Joint.FREE, 0.0, brax.jnt_pos),
        joint_axis=_either(axis, brax.jnt_axis, model.jnt_axis),
        geom_pos=brax.geom_pos,
        geom_quat=brax.geom_quat,
    )


def _actuators(brax: Any, model: Any, base: System) -> dict[str, Array]:
    """Brax's own table has only the actuators that drive joints."""
    own, loaded = brax.actuator, base.parameters
    (rows,) = np.nonzero(model.actuator_trntype == 0)

    def moved(value: Array, original: Any) -> Array:
        original = np.array(original, value.dtype)
        return value - original

    def limits(start: Array, mine: Array, mjx: Array, original: np.ndarray) -> Array:
        start = jnp.where(mjx == original.astype(mjx.dtype), start, mjx)
        return start.at[rows].set(jnp.where(mine == original[rows].astype(mine.dtype), start[rows], mine))

    gear = moved(brax.actuator_gear[:, 0], model.actuator_gear[:, 0])
    gear = gear.at[rows].add(moved(own.gear, model.actuator_gear[rows, 0]))
    gain = moved(brax.actuator_gainprm[:, :3], model.actuator_gainprm[:, :3])
    bias = moved(brax.actuator_biasprm[:, :3], model.actuator_biasprm[:, :3])
    own_bias = jnp.stack([own.bias_q, own.bias_qd], 1) - loaded.actuator_bias[rows, 1:]
    return {
        "actuator_gear": loaded.actuator_gear + gear * actuators.scalar_gears(model),
        "actuator_gain": loaded.actuator_gain
        + gain.at[rows, 0].add(moved(own.gain, model.actuator_gainprm[rows, 0])),
        "actuator_bias": loaded.actuator_bias + bias.at[rows, 1:].add(own_bias),
        "actuator_control_range": limits(
            loaded.actuator_control_range, own.ctrl_range, brax.actuator_ctrlrange, model.actuator_ctrlrange
        ),
        "actuator_force_range": limits(
            loaded.actuator_force_range, own.force_range, brax.actuator_forcerange, model.actuator_forcerange
        ),
    }
