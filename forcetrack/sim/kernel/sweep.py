"""Apply one function to many items, most of them idle, and sum the results into bins.

In a kernel this stays a loop, so code does not grow with the items, and an item that is idle in
every lane costs one test. The same holds for its derivatives.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from forcetrack.sim.kernel.program import Program, Spec, pull_back, push_forward

_sweep = Primitive("sweep")
_sweep.multiple_results = True


class Bins(NamedTuple):
    index: tuple[int, ...]  # the bin of each item
    length: int

    @classmethod
    def of(cls, index: Any, length: int) -> "Bins":
        return cls(tuple(map(int, index)), length)


def sweep(
    function: Callable[..., Sequence[Any]],
    active: Array,
    items: Any,
    shared: Any,
    bins: Sequence[Bins | None],
    unroll: bool = False,
) -> list[Any]:
    """Map `function(active, item, shared)`, which returns one pytree for each entry of `bins`.

    A result with no bins keeps a row for each item. For an item that is not active, the function
    must return zeros, or the caller must ignore what it returns. It may not close over tracers.
    `unroll` writes out each item instead, which is faster for a few that are often active.
    """
    if unroll:
        results = jax.vmap(function, (0, 0, None))(active, items, shared)
        return [jax.tree.map(partial(_collect, into), x) for x, into in zip(results, bins, strict=True)]
    spread = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(active), *jnp.shape(x))), shared)
    operands, structure = jax.tree.flatten((active, items, spread))
    inputs = tuple(Spec.of(x, skip=1) for x in operands)
    traced, shapes = jax.make_jaxpr(lambda *row: function(*structure.unflatten(row)), return_shape=True)(
        *(jax.ShapeDtypeStruct(*spec) for spec in inputs)
    )
    flat = partial(jax.core.eval_jaxpr, traced.jaxpr, traced.consts)
    program = Program(flat, inputs, tuple(map(Spec.of, traced.out_avals)))
    each = tuple(into for x, into in zip(shapes, bins, strict=True) for _ in jax.tree.leaves(x))
    results = _sweep.bind(*map(jnp.asarray, operands), program=program, bins=each)
    return list(jax.tree.structure(shapes).unflatten(results))


def _collect(bins: Bins | None, rows: Array) -> Array:
    return rows if bins is None else jax.ops.segment_sum(rows, np.array(bins.index), bins.length)


def _dense(*operands: Array, program: Program, bins: Sequence[Bins | None]) -> list[Array]:
    return list(map(_collect, bins, jax.vmap(program)(*operands)))


@_sweep.def_abstract_eval
def _abstract(active: Any, *_: Any, program: Program, bins: Sequence[Bins | None]) -> list[Any]:
    return [
        jax.core.ShapedArray((into.length if into else active.shape[0], *spec.shape), spec.dtype)
        for spec, into in zip(program.outputs, bins, strict=True)
    ]


def _jvp(primals: Any, tangents: Any, *, program: Program, bins: Any) -> Any:
    def bind(tangent: Program, operands: Sequence[Array]) -> list[Array]:
        return _sweep.bind(*operands, program=tangent, bins=tuple(bins[i] for i in program.smooth))

    results = _sweep.bind(*primals, program=program, bins=bins)
    return results, push_forward(program, primals, tangents, results, bind)


def _transpose(cotangents: Any, *operands: Any, program: Program, bins: Any) -> Any:
    def bind(adjoint: Program, known: Sequence[Array], seeds: dict[int, Array]) -> list[Array]:
        rows = [x if bins[i] is None else x[np.array(bins[i].index)] for i, x in seeds.items()]
        return _sweep.bind(*known, *rows, program=adjoint, bins=(None,) * len(adjoint.outputs))

    return pull_back(program, cotangents, operands, bind)


def _batch(operands: Any, axes: Any, **params: Any) -> Any:
    results = jax.vmap(partial(_dense, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


_sweep.def_impl(_dense)
mlir.register_lowering(_sweep, mlir.lower_fun(_dense))
ad.primitive_jvps[_sweep] = _jvp
ad.primitive_transposes[_sweep] = _transpose
batching.primitive_batchers[_sweep] = _batch
