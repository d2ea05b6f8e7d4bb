"""Brax, MJX and MuJoCo C behind the same pipeline and record. Each is imported on first use."""

import contextlib
import importlib
import io
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import kernel
from forcetrack.sim.errors import SceneError
from forcetrack.sim.kernel.tracing.indexing import set_rows
from forcetrack.sim.model.state import Health, State
from forcetrack.sim.stepping import pair_list
from forcetrack.sim.system import System

FOREIGN = ("brax", "mjx", "mujoco")


def _adapter(engine: str) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):  # MJX prints about back ends that it lacks.
        return importlib.import_module(f"{__name__}.{engine}")


def mapping(engine: str) -> str:
    """In words, what becomes of the contact parameters."""
    return (
        _adapter(engine).MAPPING
        if engine == "mujoco"
        else f"The {engine} engine took each pair's values as they are."
    )


def _objections(system: System) -> dict[str, Any]:
    return _adapter(system.engine).objections(system)


def require(system: System) -> None:
    """Refuse what the system's engine would leave out. A traced value is caught in `step` instead."""
    if system.engine not in FOREIGN:
        return
    with jax.ensure_compile_time_eval():
        objections = _objections(system)
        found = [what for what, x in objections.items() if not isinstance(x, jax.core.Tracer) and np.any(x)]
    if found:
        raise SceneError(
            f"{system.source.label}: the {system.engine} engine cannot honour {'; '.join(found)}"
        )


def step(system: System, state: State, act: Array, mocap: Array, push: Array | None) -> State:
    """The new q, qd and forces; the caller works out the poses from them."""
    if push is not None and system.engine != "mujoco":
        raise SceneError(f"{system.source.label}: the {system.engine} engine cannot honour a push")
    outside = (mocap, push) if system.engine == "mujoco" else ()
    count = len(system.topology.pairs.geoms)
    by_pair = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), state.pairs)
    with jax.default_matmul_precision("highest"):
        new = _adapter(system.engine).step(system, state.replace(pairs=by_pair), act, *outside)
    refused = jnp.stack([jnp.any(x) for x in _objections(system).values()]).any()
    q = jnp.where(refused, jnp.nan, new.q)
    health = jnp.where(jnp.isfinite(q.sum() + new.qd.sum()), 0, int(Health.NOT_FINITE))
    if state.listed is not None:
        listed, rows, is_full = pair_list.enrol(
            state.listed, jnp.arange(count, dtype=np.int32), *kernel.nonzero(new.pairs.load > 0, count)
        )
        pairs = jax.tree.map(
            lambda own, x: set_rows(jnp.zeros_like(own), rows, x.astype(own.dtype)), state.pairs, new.pairs
        )
        new, health = (
            new.replace(pairs=pairs, listed=listed),
            health | is_full * int(Health.TOO_MANY_CONTACTS),
        )
    new = new.replace(q=q, mocap=mocap, qdd=(new.qd - state.qd) / system.timestep, health=health)
    return jax.tree.map(lambda x, like: x.astype(like.dtype), new, state)
