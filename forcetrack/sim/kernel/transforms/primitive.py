"""The JAX primitive that runs a program on a batch of worlds.

An operand is either shared by all worlds, or has one leading axis of worlds; nested `vmap`s are
flattened into that axis. Results have the axis if any operand has.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from forcetrack.sim.kernel.tracing.program import Program, Spec, pull_back, push_forward


def call(program: Program, operands: Sequence[Array], native: bool = True) -> list[Array]:
    """Run a program as machine code where the device has a kernel, or else under XLA."""
    kept = (True,) * len(program.outputs)
    return _call.bind(*vary_alike(operands), program=program, native=native, kept=kept)


def varying_axes(tree: Any) -> frozenset[Any]:
    """The axes of an enclosing `shard_map` over which any leaf differs."""
    types = (x if isinstance(x, jax.core.ShapedArray) else jax.typeof(x) for x in jax.tree.leaves(tree))
    return frozenset().union(*(x.manual_axis_type.varying for x in types))


def vary_alike(tree: Any, axes: frozenset[Any] = frozenset()) -> Any:
    """Mark all leaves as differing over the same axes, as loops and primitives require."""
    axes |= varying_axes(tree)
    if not axes:
        return tree
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - varying_axes(x)), to="varying"), tree)


def _batched(specs: Sequence[Spec], operands: Sequence[Any]) -> list[bool]:
    return [len(getattr(x, "shape", ())) > len(spec.shape) for x, spec in zip(operands, specs, strict=True)]


def _worlds(program: Program, operands: Sequence[Any]) -> tuple[int, ...]:
    pairs = zip(operands, _batched(program.inputs, operands), strict=True)
    return next((x.shape[:1] for x, batched in pairs if batched), ())


def result_types(*avals: Any, program: Any, **_: Any) -> list[Any]:
    worlds, like = _worlds(program, avals), avals[0]
    for aval, spec in zip(avals, program.inputs, strict=True):  # The machine code trusts these.
        if aval.shape not in (spec.shape, (*worlds, *spec.shape)) or aval.dtype != spec.dtype:
            raise TypeError(f"a kernel takes {spec}, alone or for {worlds} worlds, but was given {aval}")
    sharding = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=(*worlds, *spec.shape), dtype=spec.dtype, weak_type=False, sharding=sharding)
        for spec in program.outputs
    ]


def each_world(function: Callable[..., Any], specs: Sequence[Spec], operands: Sequence[Array]) -> Any:
    """Map a function of one world, if there are several."""
    axes = [0 if batched else None for batched in _batched(specs, operands)]
    return (jax.vmap(function, axes) if 0 in axes else function)(*operands)


def _under_xla(*operands: Array, program: Program, **_: Any) -> list[Array]:
    return each_world(program, program.inputs, operands)


def run_native(
    platform: str, *operands: Array, program: Any, native: bool, kept: tuple[bool, ...]
) -> list[Array]:
    if not native:
        return _under_xla(*operands, program=program)
    from forcetrack.sim.kernel.runtime.jit import (
        on_cpu,
        on_cuda,  # LLVM loads only when it is needed.
    )

    worlds = _worlds(program, operands)
    (count,) = worlds or (1,)
    rows = [
        x if batched else x[None]
        for x, batched in zip(operands, _batched(program.inputs, operands), strict=True)
    ]
    shapes = [
        jax.ShapeDtypeStruct((count * keep, *spec.shape), spec.dtype)
        for spec, keep in zip(program.outputs, kept, strict=True)
    ]
    shared = [i for i, row in enumerate(rows) if len(row) == 1]
    name, scratch = on_cpu(program, count, shared) if platform == "cpu" else on_cuda(program, count)
    results = jax.ffi.ffi_call(name, shapes + scratch)(*rows)[: len(shapes)]
    return [
        result.reshape(*worlds, *spec.shape) if keep else jnp.zeros((*worlds, *spec.shape), spec.dtype)
        for result, spec, keep in zip(results, program.outputs, kept, strict=True)
    ]


def _jvp(primals: Any, tangents: Any, *, program: Program, native: bool, **_: Any) -> Any:
    results = call(program, primals, native)
    return results, push_forward(program, primals, tangents, results, partial(call, native=native))


def _transpose(cotangents: Any, *operands: Any, program: Program, native: bool, **_: Any) -> Any:
    def bind(adjoint: Program, known: Sequence[Array], seeds: dict[int, Array]) -> list[Array]:
        return call(adjoint, [*known, *seeds.values()], native)

    return sum_shared(pull_back(program, cotangents, operands, bind), operands)


def sum_shared(cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """An operand that all worlds share takes the sum of their cotangents."""
    return [
        result.sum(0) if result is not None and result.ndim > operand.aval.ndim else result
        for result, operand in zip(cotangents, operands, strict=True)
    ]


def _batch(primitive: Primitive, operands: Any, axes: Any, *, program: Program, **params: Any) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    moved = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    inner = _worlds(program, [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in moved])
    total, flat = size * (inner[0] if inner else 1), []
    for operand, x, axis, spec in zip(operands, moved, axes, program.inputs, strict=True):
        if axis is None and jnp.ndim(operand) == len(spec.shape):
            flat.append(operand)
            continue
        x = x[:, None] if inner and x.ndim == len(spec.shape) + 1 else x
        flat.append(jnp.broadcast_to(x, (size, *inner, *spec.shape)).reshape(total, *spec.shape))
    results = primitive.bind(*flat, program=program, **params)
    return [x.reshape(size, *inner, *x.shape[1:]) for x in results], [0] * len(results)


def dce_rule(rule: Callable[[list[bool], JaxprEqn], Any]) -> Callable[..., Any]:
    """From a rule for an equation of which some result is used."""

    def whole(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
        eqn = next(x for x in rest if isinstance(x, JaxprEqn))  # Its place depends on the JAX version.
        return rule(used, eqn) if any(used) else ([False] * len(eqn.invars), None)

    return whole


def _drop_unused(used: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn]:
    """The machine code stays the same; it is told at run time which results to leave unwritten."""
    return [True] * len(eqn.invars), eqn.replace(params={**eqn.params, "kept": tuple(used)})


def over_worlds(name: str) -> Primitive:
    """A primitive that maps its `program` over worlds, under XLA where it has no other lowering."""
    primitive = Primitive(name)
    primitive.multiple_results = True

    @partial(jax.jit, static_argnums=0)
    def jitted(params: tuple[Any, ...], *operands: Array) -> list[Array]:
        return primitive.bind(*operands, **dict(params))

    def eager(*operands: Array, **params: Any) -> list[Array]:
        with jax.disable_jit(False):
            return jitted(tuple(params.items()), *operands)

    primitive.def_impl(eager)
    primitive.def_abstract_eval(result_types)
    mlir.register_lowering(primitive, mlir.lower_fun(_under_xla))
    batching.primitive_batchers[primitive] = partial(_batch, primitive)
    return primitive


_call = over_worlds("kernel")
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_call, mlir.lower_fun(partial(run_native, _platform)), platform=_platform)
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
pe.dce_rules[_call] = dce_rule(_drop_unused)
