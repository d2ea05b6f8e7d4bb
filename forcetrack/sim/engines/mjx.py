"""MuJoCo's MJX."""

import functools
import importlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim.engines import shared
from forcetrack.sim.errors import SceneError
from forcetrack.sim.model.state import State
from forcetrack.sim.system import System

mjx: Any = importlib.import_module("mujoco.mjx")
_support: Any = importlib.import_module("mujoco.mjx._src.support")


def _model(system: System) -> Any:
    try:
        with jax.ensure_compile_time_eval():
            return mjx.put_model(system.source.model, impl="jax")
    except NotImplementedError as error:
        raise SceneError(f"{system.source.label}: the mjx engine cannot honour this scene: {error}") from None


def objections(system: System) -> dict[str, Any]:
    _model(system)
    smooth = system.source.model.dof_frictionloss == 0
    return {
        **shared.objections(system),
        "friction on a joint that had none in the scene": (system.parameters.dof_friction > 0) & smooth,
        "a mocap body": len(system.init_mocap) > 0,
    }


def _step(system: System, state: State, act: Array, **options: int) -> State:
    model = shared.with_values(_model(system), system)
    model = model.replace(opt=model.opt.replace(**options))
    data = mjx.make_data(system.source.model, impl="jax")
    data = data.replace(qpos=state.q, qvel=state.qd, act=state.activation, ctrl=act, qacc_warmstart=state.qdd)
    data = mjx.step(model, data)
    contact = data._impl.contact
    local = jnp.zeros((len(contact.dim), 3), state.q.dtype)
    for dimension in np.unique(contact.dim):
        forces, index = _support.contact_force_dim(model, data, dimension)
        local = local.at[index].set(forces[:, :3])
    pairs = shared.pair_forces(system, contact, jnp.einsum("ca,cax->cx", local, contact.frame))
    return state.replace(
        q=data.qpos, qd=data.qvel, activation=data.act, qf_constraint=data.qfrc_constraint, pairs=pairs
    )


@jax.custom_jvp
def step(system: System, state: State, act: Array) -> State:
    """With the scene's solver settings; derivatives take one iteration, as MJX's reverse mode must."""
    return _step(system, state, act)


@step.defjvp
def _step_jvp(primals: Any, tangents: Any) -> tuple[State, State]:
    return step(*primals), jax.jvp(
        functools.partial(_step, iterations=1, ls_iterations=4), primals, tangents
    )[1]
