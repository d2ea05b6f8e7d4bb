"""`init` and `step`, as in Brax's pipelines."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import engines, kernel
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.errors import InputError, as_argument, as_array
from forcetrack.sim.loading.scenes import as_system
from forcetrack.sim.model.state import Health, Motion, PairForces, State, Transform
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.stepping import geometry, substep, warm_start
from forcetrack.sim.stepping.assemble import Given
from forcetrack.sim.stepping.substep import Gains
from forcetrack.sim.system import System


def init(system: Any, q: Any = None, qd: Any = None) -> State:
    """The state at a pose and velocity, by default the scene's start pose at rest."""
    system = as_system(system)
    engines.require(system)
    q = as_array("q", system.init_q if q is None else q, (system.nq,))
    qd = as_array("qd", np.zeros(system.nv) if qd is None else qd, (system.nv,))
    if not isinstance(q, jax.core.Tracer):
        joints, places, _ = kinematics.rotary_places(system.topology.joints)
        for joint in joints[~np.asarray(q)[places].any(1)]:
            name = system.source.names["joint"][joint]
            raise InputError(f"q holds a zero quaternion for joint {name!r}; no rotation is (1, 0, 0, 0)")
    return _init(system, q, qd)


def step(system: Any, state: State, act: Any = None, mocap: Any = None, push: Any = None) -> State:
    """Advance by one time step.

    `act` is MuJoCo's `ctrl`. `mocap` holds the position and quaternion that each mocap body reaches
    by the end of the step; it moves there at a steady pace, and drags what it touches. `push` holds a force
    and a torque on the centre of mass of each body but the world, in the world frame.
    """
    return _step(*_checked(system, state, act, mocap, push))


def moved(system: System, state: State, act: Any, mocap: Any, push: Any) -> State:
    """As `step` for an `unlisted` state, but `x`, `xd` and `gap`, which no step reads, are left as they were."""
    return _move(*_checked(system, state, act, mocap, push))


def _checked(system: Any, state: State, act: Any, mocap: Any, push: Any) -> tuple[Any, ...]:
    system, dtype = as_system(system), state.qdd.dtype
    engines.require(system)
    act = as_argument("act", np.zeros(system.nu) if act is None else act, (system.nu,), dtype)
    if mocap is not None:
        mocap = as_argument("mocap", mocap, system.init_mocap.shape, dtype)
    if push is not None:
        push = as_argument("push", push, (len(system.body_names), 6), dtype)
    if type(state.q) is not type(state.qdd) or type(state.qd) is not type(state.qdd):
        state = state.replace(q=as_array("state.q", state.q), qd=as_array("state.qd", state.qd))
    return system, state, act, mocap, push


def blank_state(topology: Topology, dtype: Any) -> State:
    """A state of the right shapes, in NumPy."""
    bodies, pairs = len(topology.tree.subtree) - 1, topology.pairs.rows

    def zeros(*shape: int) -> Any:
        return np.zeros(shape, dtype)

    return State(
        q=zeros(topology.nq),
        qd=zeros(topology.nv),
        qdd=zeros(topology.nv),
        activation=zeros(len(topology.actuators.filtered)),
        mocap=zeros(len(topology.tree.mocap_body), 7),
        x=Transform(zeros(bodies, 3), zeros(bodies, 4)),
        xd=Motion(zeros(bodies, 3), zeros(bodies, 3)),
        qf_constraint=zeros(topology.nv),
        pairs=PairForces(zeros(pairs, 3), zeros(pairs, 3), zeros(pairs), zeros(pairs, 3)),
        gap=zeros(len(topology.pairs.geoms)) if topology.pairs.has_gaps else None,
        warm_start=zeros(sum(x.size for x in jax.tree.leaves(warm_start.shapes(topology, dtype)))),
        remainder=zeros(topology.nv),
        time=zeros(),
        steps=zeros().astype(np.int32),
        health=zeros().astype(np.int32),
        listed=np.full(pairs, -1, np.int32) if topology.pairs.are_listed else None,  # ty: ignore
    )


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), tree)


def _key(topology: Topology, name: str, arguments: Any) -> str:
    structure, x64 = jax.tree.structure(arguments), jax.config.read("jax_enable_x64")
    return f"{name} {kernel.source_digest(Path(__file__).parent)} {topology.digest} {structure} {x64}"


@functools.lru_cache(maxsize=64)
def _describer(topology: Topology, key: str, native: bool, dtype: Any) -> Any:
    blank = blank_state(topology, dtype)
    results = blank.q, blank.x, blank.xd, blank.gap
    return kernel.compiled(functools.partial(geometry.describe, topology), native, key, results)


def _describe(system: System, state: State, mocap_velocity: Array) -> tuple[Array, State]:
    """q normalised, and the state with the poses, velocities and gaps that follow from q and qd."""
    dtype = state.qdd.dtype
    arguments = _cast((system.parameters, state.q, state.qd, (state.mocap, mocap_velocity)), dtype)
    key = _key(system.topology, f"describe {dtype}", arguments)
    q, x, xd, gap = _describer(system.topology, key, system.engine != "xla", dtype)(*arguments)
    return q, state.replace(x=x, xd=xd, gap=gap)


@jax.jit
def described(system: System, state: State, mocap_before: Array) -> State:
    """Finish what `moved` began. It is a kernel of its own, which JAX drops if nothing reads it."""
    velocity = kinematics.mocap_velocity(mocap_before, state.mocap, system.timestep)
    q, state = _describe(system, state, velocity)
    return state.replace(q=q) if system.engine in engines.FOREIGN else state


@jax.jit
def _init(system: System, q: Array, qd: Array) -> State:
    state = blank_state(system.topology, q.dtype).replace(q=q, qd=qd, mocap=_cast(system.init_mocap, q.dtype))
    q, state = _describe(system, jax.tree.map(jnp.asarray, state), jnp.zeros_like(state.mocap[:, 1:]))
    return kernel.vary_alike(state.replace(q=q))


@functools.lru_cache(maxsize=64)
def _loop(topology: Topology, key: str, structure: Any, shapes: tuple[Any, ...]) -> kernel.Loop:
    given = structure.unflatten(shapes)
    blank = blank_state(topology, given.q.dtype)
    gains = Gains(*(getattr(blank, name) for name in Gains._fields[:-1]), blank.health.repeat(len(Health)))
    found = warm_start.Stored(blank.qd, warm_start.shapes(topology, given.q.dtype, topology.pairs.slots))
    pack, unpack = (functools.partial(x, topology) for x in (warm_start.shortened, warm_start.restored))
    one = functools.partial(substep.advance, topology)
    return kernel.Loop(
        substep.start,
        one,
        (given, gains, found),
        key,
        pack,
        unpack,
        is_large=topology.pairs.capacity is not None,
    )


def unlisted(state: State) -> State:
    """With every row of the forces free. Steps that follow with `moved` each add their pairs to the list."""
    return state if state.listed is None else state.replace(listed=jnp.full_like(state.listed, -1))


def require_fit(system: System, state: State) -> None:
    """Refuse a state that is not one of this scene."""
    blank = blank_state(system.topology, state.qdd.dtype)
    if jax.tree.structure(state) != jax.tree.structure(blank):
        raise InputError("the state is one of another scene; make it with pipeline.init")
    for (path, leaf), wanted in zip(jax.tree.leaves_with_path(state), jax.tree.leaves(blank), strict=True):
        if leaf.shape != wanted.shape:
            raise InputError(
                f"state{jax.tree_util.keystr(path)} has shape {leaf.shape}, but this scene needs {wanted.shape}; "
                "make the state with pipeline.init, and use jax.vmap for a batch"
            )
    if system.init_q.ndim != 1:
        raise InputError(f"the system is a batch of {len(system.init_q)}; step it under jax.vmap")


@jax.jit
def _step(system: System, state: State, act: Array, mocap: Array | None, push: Array | None) -> State:
    require_fit(system, state)
    after = _move(system, unlisted(state), act, mocap, push)
    return described(system, after, state.mocap)


@jax.jit
def _move(system: System, state: State, act: Array, mocap: Array | None, push: Array | None) -> State:
    dtype, steps = state.qdd.dtype, state.steps + 1
    parameters, q, qd, activation, before = _cast(
        (system.parameters, state.q, state.qd, state.activation, state.mocap), dtype
    )
    goal = before if mocap is None else mocap
    state = state.replace(q=q, qd=qd, activation=activation, time=steps * parameters.timestep, steps=steps)
    if system.engine in engines.FOREIGN:
        return engines.step(system, state, act, goal, push)
    given = Given(
        parameters,
        q,
        qd,
        state.qdd,
        activation,
        before,
        warm_start.unflattened(system.topology, jax.lax.stop_gradient(state.warm_start)),
        None if state.listed is None else state.listed.astype(dtype),
        state.remainder,
        steps - 1,
        jnp.any((parameters.pair_stiffness == 0) & (parameters.pair_timed > 0)).astype(dtype),
        act,
        goal,
        push,
    )
    leaves, structure = jax.tree.flatten(given)
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
    loop = _loop(system.topology, _key(system.topology, "step", given), structure, shapes)
    last, gains = loop(given, native=system.engine != "xla")
    forces, remainder = jax.lax.stop_gradient((warm_start.flattened(last.warm_start), last.remainder))
    listed = None if last.listed is None else last.listed.astype(np.int32)
    state = state.replace(
        q=last.q, qd=last.qd, warm_start=forces, remainder=remainder, mocap=goal, listed=listed
    )
    return state.replace(
        **dict(zip(Gains._fields[:-1], gains, strict=False)), health=substep.health(gains.failures)
    )
