"""Run a controller for many steps, and fill a preallocated `Record` in a jitted `fori_loop`."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import engines, kernel, pipeline, spatial
from forcetrack.sim.errors import InputError, as_array
from forcetrack.sim.kernel.tracing.indexing import row_at
from forcetrack.sim.loading.scenes import as_system
from forcetrack.sim.model.state import State
from forcetrack.sim.records.record import Record
from forcetrack.sim.stepping import warm_start
from forcetrack.sim.system import System

_MOST_STEPS = 4096  # [time steps] Past this, a gradient recomputes the steps and stores few,
_MOST_POINTS = 2**18  # as it does if one world's steps would store the impulses of more points than this.


def rollout(
    system: Any,
    state: State,
    control: Any = None,
    steps: int | None = None,
    substeps: int = 1,
    *,
    memory: Any = None,
    mocap: Callable[[Array], Any] | None = None,
    push: Callable[[Array], Any] | None = None,
    rematerialise: bool | None = None,
) -> Record:
    """Take `steps` control steps, each of which holds its action for `substeps` time steps.

    `control` is None, an array with a row for each step, or a function `state -> act`. Given a
    `memory`, which is any pytree, it is `(state, memory) -> (act, memory)`. A controller sees the
    mean forces of the last control step. `mocap` and `push` map a time to those arguments of `step`.
    """
    system = as_system(system)
    engines.require(system)
    if control is not None and not callable(control):
        control = _actions(system, control)
        steps = len(control) if steps is None else steps
    if steps is None:
        raise InputError("steps is needed unless control is an array")
    for name, count in (("steps", steps), ("substeps", substeps)):
        if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
            raise InputError(f"{name} must be a positive whole number, not {count!r}")
    if isinstance(control, jax.Array) and steps > len(control):
        raise InputError(f"steps is {steps}, but control has only {len(control)} rows")
    if memory is not None and not callable(control):
        raise InputError("memory needs a control function (state, memory) -> (act, memory)")
    if rematerialise is None:
        rematerialise = steps * substeps > most_stored(system)
    dtype = state.qdd.dtype
    state = state.replace(
        q=as_array("state.q", state.q, dtype=dtype), qd=as_array("state.qd", state.qd, dtype=dtype)
    )
    memory = jax.tree.map(jnp.asarray, memory)
    return _rollout(system, state, control, memory, (mocap, push), int(steps), int(substeps), rematerialise)


def most_stored(system: System) -> int:
    """[time steps] The longest rollout whose gradient stores every step."""
    return min(_MOST_STEPS, _MOST_POINTS // max(warm_start.places(system.topology), 1))


def _actions(system: System, control: Any) -> Array:
    actions = as_array("control", control)
    if actions.ndim == 1 and system.nu == 1:
        actions = actions[:, None]
    if actions.ndim != 2 or actions.shape[1] != system.nu:
        raise InputError(f"control has shape {actions.shape}, but this scene needs (steps, {system.nu})")
    return actions


def _require_same(before: Any, after: Any) -> None:
    """A loop's carry may not change, and JAX's own message would not say where it did."""
    if jax.tree.structure(before) != jax.tree.structure(after):
        raise InputError(
            f"the controller's memory changed from {jax.tree.structure(before)} to {jax.tree.structure(after)}"
        )
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        grew = old.weak_type and jnp.issubdtype(old.dtype, jnp.floating) == jnp.issubdtype(
            new.dtype, jnp.floating
        )
        if old.shape != new.shape or (old.dtype != new.dtype and not grew):
            raise InputError(
                f"the controller's memory{jax.tree_util.keystr(path)} changed from shape {old.shape} "
                f"({old.dtype}) to shape {new.shape} ({new.dtype}); it must keep both"
            )


def _hold(system: System, state: State, act: Array, script: Any, substeps: int) -> tuple[State, Array]:
    """The state after one control step, with mean forces and all flags, and the peak forces."""

    def step(state: State) -> State:
        (mocap, push), time, length = script, state.time, system.timestep
        return pipeline.moved(
            system, state, act, mocap and mocap(time + length), push and push(time + length / 2)
        )

    if substeps == 1:
        state = pipeline.described(system, step(state), state.mocap)
        return state, state.pairs.force

    def body(_: Array, loop: Any) -> Any:
        before, _, total, peaks, health = loop
        state = step(before)
        force = state.pairs.force
        higher = spatial.dot(force, force) > spatial.dot(peaks, peaks)
        total = jax.tree.map(lambda t, x: t + x / substeps, total, (state.qf_constraint, state.pairs))
        return state, before.mocap, total, jnp.where(higher[:, None], force, peaks), health | state.health

    zeros = jax.tree.map(
        jnp.zeros_like, ((state.qf_constraint, state.pairs), state.pairs.force, state.health)
    )
    state, mocap, (constraint, pairs), peaks, health = _loop(substeps, body, (state, state.mocap, *zeros))
    state = pipeline.described(system, state, mocap)
    return state.replace(qf_constraint=constraint, pairs=pairs, health=health), peaks


def _loop(count: int, body: Callable[[Array, Any], Any], carry: Any) -> Any:
    """`fori_loop`, also inside a `shard_map`, where the carry must differ by device from the start."""
    axes = frozenset(jax.sharding.get_abstract_mesh().manual_axes)
    if axes:
        axes = kernel.varying_axes(jax.make_jaxpr(body)(0, carry).out_avals)
    alike = functools.partial(kernel.vary_alike, axes=axes)
    return kernel.fuse(lambda: lax.fori_loop(0, count, lambda i, x: alike(body(i, x)), alike(carry)))


def _fill(count: int, advance: Callable[[Array, Any], Any], carry: Any, row: Any) -> tuple[Any, Any]:
    """Allocate `count` rows like `row`, and write what `advance(index, carry)` gives into each."""

    def body(index: Array, loop: Any) -> Any:
        carry, new = advance(index, loop[0])
        return carry, jax.tree.map(lambda rows, x: kernel.put_row(rows, x, index), loop[1], new)

    return _loop(count, body, (carry, jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), row)))


def _fill_in_stretches(
    count: int, advance: Callable[[Array, Any], Any], carry: Any, row: Any
) -> tuple[Any, Any]:
    """As `_fill`, but a gradient keeps only the carry at the start of each stretch."""
    length = math.isqrt(count)
    stretches, rest = divmod(count, length)

    @jax.checkpoint
    def stretch(number: Array, carry: Any) -> Any:
        return _fill(length, lambda i, x: advance(number * length + i, x), carry, row)

    block = jax.tree.map(lambda x: jax.ShapeDtypeStruct((length, *x.shape), x.dtype), row)
    carry, rows = _fill(stretches, stretch, carry, block)
    rows = jax.tree.map(lambda x: x.reshape(count - rest, *x.shape[2:]), rows)
    if rest:
        carry, last = _fill(rest, lambda i, x: advance(count - rest + i, x), carry, row)
        rows = jax.tree.map(lambda *x: jnp.concatenate(x), rows, last)
    return carry, rows


@eqx.filter_jit
def _rollout(
    system: System,
    state: State,
    control: Any,
    memory: Any,
    script: Any,
    steps: int,
    substeps: int,
    rematerialise: bool,
) -> Record:
    dtype = state.qdd.dtype

    def row(state: State, act: Any, peaks: Array) -> dict[str, Any]:
        return {
            "time": state.time,
            "q": state.q,
            "velocities": state.qd,
            "positions": state.x.pos,
            "rotations": state.x.rot,
            "motions": state.xd,
            "actions": act,
            "constraint_forces": state.qf_constraint,
            "pairs": state.pairs,
            "peaks": peaks,
            "gaps": state.gap,
            "listed": state.listed,
            "health": state.health,
        }

    def advance(index: Array, carry: tuple[State, Any]) -> Any:
        state, memory = carry
        if control is None:
            act = np.zeros(system.nu)
        elif not callable(control):
            act = row_at(control, index)
        elif memory is None:
            act = control(state)
        else:
            act, memory = control(state, memory)
            memory = jax.tree.map(jnp.asarray, memory)
            _require_same(carry[1], memory)
        act = as_array("the controller's act", act, (system.nu,), dtype)
        state, peaks = _hold(system, pipeline.unlisted(state), act, script, substeps)
        return (state, memory), row(state, act, peaks)

    pipeline.require_fit(system, state)
    fill = _fill_in_stretches if rematerialise else _fill
    blank = row(state, np.zeros(system.nu, dtype), state.pairs.force)
    (state, memory), rows = fill(steps, advance, (state, memory), blank)
    duration = jnp.asarray(substeps * system.timestep, dtype)
    scene = {
        "parameters": system.parameters,
        "pair_geoms": system.topology.pair_geoms,
        "source": system.source,
    }
    return Record(**rows, **scene, duration=duration, state=state, memory=memory)
