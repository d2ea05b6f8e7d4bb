"""MuJoCo C, called back from JAX one step at a time. It has no derivatives."""

import threading
from typing import Any

import jax
import numpy as np
from jax import Array

from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading.mjcf import writing
from forcetrack.sim.loading.mjcf.library import mujoco, rotation
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.state import PairForces, State
from forcetrack.sim.system import System

MAPPING = (
    "MuJoCo ran with elliptic cones, impratio 1000, implicitfast, and each pair's own friction. A stiffness k and "
    "damping c became solref = -(k, c) w (1 - d) at a constant solimp d = 0.02 (more where the time step needs it), "
    "with w the bodies' invweight0, which gives the same sink. A restitution became a spring and damper whose bounce "
    "lasts 10 steps. Other pairs kept the scene's solref and solimp. Contacts saw the velocity of mocap bodies."
)
_IMPEDANCE = 0.02  # Less is closer to a plain spring, and lets friction creep more.
_BOUNCE_STEPS = 10


def objections(system: System) -> dict[str, Any]:
    ours, model = system.parameters.body_com, system.source.model
    moved = abs(ours - model.body_ipos).sum(1) > 1e-6
    return {
        "a new centre of mass for a body that was compiled with it at the origin": moved
        & (model.body_simple == 1)
    }


class _World:
    """One set of values in MuJoCo."""

    def __init__(self, system: System, values: Parameters) -> None:
        self.model = model = writing.with_values(system.source.model, system.topology, values)
        model.opt.cone, model.opt.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 1000
        model.opt.integrator, model.opt.solver = (
            mujoco.mjtIntegrator.mjINT_IMPLICITFAST,
            mujoco.mjtSolver.mjSOL_NEWTON,
        )
        model.opt.iterations, model.opt.ls_iterations = 100, 50
        self.values, geoms = values, system.topology.pair_geoms
        self.pairs = {pair[::side]: (index, side) for index, pair in enumerate(geoms) for side in (1, -1)}
        weight = model.body_invweight0[system.topology.pairs.bodies, 0].sum(1) + 1e-12
        step, decay = model.opt.timestep, -np.log(np.maximum(values.pair_restitution, 1e-3))
        bounces = values.pair_restitution > 0
        stiffness = np.where(
            bounces, (np.pi**2 + decay**2) / (_BOUNCE_STEPS * step) ** 2, values.pair_stiffness * weight
        )
        damping = np.where(bounces, 2 * decay / (_BOUNCE_STEPS * step), values.pair_damping * weight)
        load = stiffness * step**2 + damping * step
        self.impedance = np.clip(load / (1 + load), _IMPEDANCE, 0.999)
        self.reference = -np.stack([stiffness, damping], 1) * (1 - self.impedance[:, None])

    def _set_contacts(self, data: Any) -> None:
        for contact in data.contact:
            pair = self.pairs.get(tuple(contact.geom), (None,))[0]
            if pair is None:
                contact.exclude, contact.efc_address = 1, -1
                continue
            friction = self.values.pair_friction[pair]
            contact.friction = np.maximum(friction[[0, 0, 1, 2, 2]], 1e-5)
            contact.dim = 6 if friction[2] else 4 if friction[1] else 3 if friction[0] else 1
            if self.reference[pair, 0]:
                contact.solref, contact.solimp[:2] = self.reference[pair], self.impedance[pair]
                contact.solreffriction = 0, -1 / self.model.opt.timestep

    def _move_surfaces(self, data: Any, goal: Any) -> None:
        """To MuJoCo a mocap body stands still, so it would neither drag nor damp what it touches."""
        model, turn = self.model, np.zeros(3)
        for contact in (contact for contact in data.contact if contact.efc_address >= 0):
            rows = slice(contact.efc_address, contact.efc_address + min(contact.dim, 3))
            for side, mocap in zip(
                (-1, 1), model.body_mocapid[model.body_rootid[model.geom_bodyid[contact.geom]]], strict=True
            ):
                if mocap >= 0:
                    origin, quat = data.mocap_pos[mocap], data.mocap_quat[mocap]
                    mujoco.mju_subQuat(turn, np.array(goal[mocap, 3:], float), quat)
                    travel = goal[mocap, :3] - origin + np.cross(rotation(quat) @ turn, contact.pos - origin)
                    speed = (contact.frame.reshape(3, 3) @ travel)[: contact.dim] / model.opt.timestep
                    data.efc_aref[rows] -= side * data.efc_KBIP[rows, 1] * speed

    def step(self, data: Any, state: State, act: Any, mocap: Any, push: Any) -> tuple[Any, ...]:
        model = self.model
        data.qpos, data.qvel, data.act, data.ctrl = state.q, state.qd, state.activation, act
        data.mocap_pos, data.mocap_quat = state.mocap[:, :3], state.mocap[:, 3:]
        data.qacc_warmstart, data.xfrc_applied[1:] = state.qdd, 0 if push is None else push
        mujoco.mj_fwdPosition(model, data)
        self._set_contacts(data)
        for stage in (
            "makeConstraint",
            "island",
            "projectConstraint",
            "fwdVelocity",
            "fwdActuation",
            "fwdAcceleration",
        ):
            getattr(mujoco, f"mj_{stage}")(model, data)
        if model.nmocap:
            self._move_surfaces(data, mocap)
        mujoco.mj_fwdConstraint(model, data)
        forces, local = jax.tree.map(np.zeros_like, state.pairs), np.zeros(6)
        for index, contact in enumerate(data.contact):
            if found := self.pairs.get(tuple(contact.geom)):
                (pair, side), frame = found, contact.frame.reshape(3, 3)
                mujoco.mj_contactForce(model, data, index, local)
                forces.force[pair] += side * local[:3] @ frame
                forces.normal[pair] += side * local[0] * frame[0]
                forces.load[pair] += local[0]
                forces.moment[pair] += local[0] * contact.pos
        mujoco.mj_implicit(model, data)
        return data.qpos, data.qvel, data.act, data.qfrc_constraint, forces


def step(system: System, state: State, act: Array, mocap: Array, push: Array | None) -> State:
    worlds: dict[bytes, _World] = {}
    data, lock = mujoco.MjData(system.source.model), threading.Lock()

    def on_host(values: Parameters, state: State, *inputs: Any) -> Any:
        key = b"".join(x.tobytes() for x in jax.tree.leaves(values))
        with lock:
            if key not in worlds:
                if len(worlds) > 1024:
                    worlds.clear()
                worlds[key] = _World(system, values)
            return jax.tree.map(lambda x: np.array(x, state.q.dtype), worlds[key].step(data, state, *inputs))

    @jax.custom_jvp
    def call(*arguments: Any) -> tuple[Array, Array, Array, Array, PairForces]:
        shapes = jax.eval_shape(lambda s: (s.q, s.qd, s.activation, s.qf_constraint, s.pairs), arguments[1])
        return jax.pure_callback(
            lambda *x: on_host(*jax.tree.map(np.asarray, x)), shapes, *arguments, vmap_method="sequential"
        )

    @call.defjvp
    def _(*_: Any) -> Any:
        raise SceneError("the mujoco engine has no derivatives; train with another, or with train.method=es")

    q, qd, activation, constraint, pairs = call(system.parameters, state, act, mocap, push)
    return state.replace(q=q, qd=qd, activation=activation, qf_constraint=constraint, pairs=pairs)
