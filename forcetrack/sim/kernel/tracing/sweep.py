"""Apply one function to many items, most of them idle, and sum the results into bins.

In a kernel this stays a loop, so code does not grow with the items, and an item that is idle in
every lane costs at most one test. The same holds for its derivatives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from forcetrack.sim.kernel.tracing.indexing import rows_at, select, set_rows
from forcetrack.sim.kernel.tracing.program import Program, Spec, pull_back, push_forward

_sweep = Primitive("sweep")
_sweep.multiple_results = True


class Bins(NamedTuple):
    index: tuple[int, ...]  # the bin of each item
    length: int
    sparse: bool  # They are not cleared first, which pays if they are wide or most stay empty.

    @classmethod
    def of(cls, index: Any, length: int, sparse: bool = False) -> "Bins | _Computed":
        """If `index` is traced, an item whose bin is out of range adds to none."""
        if isinstance(index, jax.Array):
            return _Computed(index, length)
        return cls(tuple(np.asarray(index, int).tolist()), length, sparse)


class Indirect(NamedTuple):
    """Bins, or rows of a table, whose index is an operand of the sweep."""

    operand: int
    length: int


class _Computed(NamedTuple):
    places: Array
    length: int


@dataclass(frozen=True)
class _Picked:
    rows: Array
    index: Any


def pick(tables: Any, index: Any) -> Any:
    """Stands for `table[index]` among the items of a sweep, and costs nothing for an idle item.

    `index` has a number or a row of numbers for each item. If it is traced, one out of range picks zeros.
    """
    index = index if isinstance(index, jax.Array) else np.asarray(index, np.int32)
    return jax.tree.map(lambda rows: _Picked(jnp.asarray(rows), index), tables)


def sweep(
    function: Callable[..., Sequence[Any]],
    active: Array,
    items: Any,
    shared: Any,
    bins: Sequence[Bins | _Computed | None],
    unroll: bool = False,
) -> list[Any]:
    """Map `function(active, item, shared)`, which returns one pytree for each entry of `bins`.

    A result with no bins keeps a row for each item. An item that is not active gives zeros. The function
    may not close over tracers. `unroll` writes out each item instead, which is faster for a few that are
    often active; the function must then return those zeros itself, or the caller ignore what it returns.
    No index may then be traced.
    """
    if unroll:
        items = jax.tree.map(lambda x: select(x.rows, x.index) if isinstance(x, _Picked) else x, items)
        results = jax.vmap(function, (0, 0, None))(active, items, shared)
        return [jax.tree.map(partial(_collect, into), x) for x, into in zip(results, bins, strict=True)]
    spread = pick(jax.tree.map(lambda x: jnp.expand_dims(x, 0), shared), np.zeros(len(active)))
    leaves, structure = jax.tree.flatten((active, items, spread))
    columns = [pair for leaf in leaves for pair in _columns(leaf)]
    indices: list[Array] = []

    def placed(bins: Any) -> Bins | Indirect | None:
        if not isinstance(bins, _Computed):
            return bins
        indices.append(bins.places.astype(np.int32))
        return Indirect(len(columns) + len(indices) - 1, bins.length)

    picks, into_bins = tuple(placed(of) for _, of in columns), list(map(placed, bins))
    operands, picks = (*(x for x, _ in columns), *indices), picks + (None,) * len(indices)

    def of_columns(*row: Array) -> Sequence[Any]:
        rest = iter(row)
        stacked = [
            jnp.stack([next(rest) for _ in range(x.index.shape[1])])
            if isinstance(x, _Picked) and x.index.ndim > 1
            else next(rest)
            for x in leaves
        ]
        return function(*structure.unflatten(stacked))

    inputs = tuple(Spec.of(x, skip=1) for x in operands)
    traced, shapes = jax.make_jaxpr(of_columns, return_shape=True)(
        *(jax.ShapeDtypeStruct(*s) for s in inputs)
    )
    flat = partial(jax.core.eval_jaxpr, traced.jaxpr, traced.consts)
    program = Program(flat, inputs, tuple(map(Spec.of, traced.out_avals)))
    each = tuple(into for x, into in zip(shapes, into_bins, strict=True) for _ in jax.tree.leaves(x))
    results = _sweep.bind(*operands, program=program, picks=picks, bins=each)
    return list(jax.tree.structure(shapes).unflatten(results))


def _columns(leaf: Any) -> list[tuple[Array, Any]]:
    if not isinstance(leaf, _Picked):
        return [(jnp.asarray(leaf), None)]
    columns = list(leaf.index.T) if leaf.index.ndim > 1 else [leaf.index]
    return [(leaf.rows, Bins.of(column, len(leaf.rows))) for column in columns]


def _collect(bins: Any, rows: Array) -> Array:
    return rows if bins is None else jax.ops.segment_sum(rows, np.array(bins.index), bins.length)


def _dense(*operands: Array, program: Program, picks: Any, bins: Any) -> list[Array]:
    def one(*row: Array) -> list[Array]:
        return [jnp.where(row[0], x, jnp.zeros_like(x)) for x in program(*row)]

    def spread(rows: Array, of: Any) -> Array:
        if isinstance(of, Indirect):
            return rows_at(rows, operands[of.operand])
        return rows if of is None else rows[0] if is_shared(of) else select(rows, of.index)

    def collect(into: Any, rows: Array) -> Array:
        if not isinstance(into, Indirect):
            return _collect(into, rows)
        zeros = jnp.zeros((into.length, *rows.shape[1:]), rows.dtype)
        return set_rows(zeros, operands[into.operand], rows, add=True)

    axes = [None if is_shared(of) else 0 for of in picks]
    return list(map(collect, bins, jax.vmap(one, axes)(*map(spread, operands, picks))))


def is_shared(of: Any) -> bool:
    """Whether all items pick the one row of a table."""
    return isinstance(of, Bins) and of.length == 1


@_sweep.def_abstract_eval
def _abstract(active: Any, *_: Any, program: Program, picks: Any, bins: Any) -> list[Any]:
    return [
        jax.core.ShapedArray((into.length if into else active.shape[0], *spec.shape), spec.dtype)
        for spec, into in zip(program.outputs, bins, strict=True)
    ]


def _jvp(primals: Any, tangents: Any, *, program: Program, picks: Any, bins: Any) -> Any:
    def bind(tangent: Any, operands: Sequence[Array]) -> list[Array]:
        moved, smooth = tuple(picks[i] for i in tangent.origin[1]), tuple(bins[i] for i in program.smooth)
        return _sweep.bind(*operands, program=tangent, picks=picks + moved, bins=smooth)

    results = _sweep.bind(*primals, program=program, picks=picks, bins=bins)
    return results, push_forward(program, primals, tangents, results, bind)


def _transpose(cotangents: Any, *operands: Any, program: Program, picks: Any, bins: Any) -> Any:
    """Picking from a table and summing into bins are each other's transposes."""

    def bind(adjoint: Program, known: Sequence[Array], seeds: dict[int, Array]) -> list[Array]:
        into = tuple(of for x, of in zip(operands, picks, strict=True) if ad.is_undefined_primal(x))
        picked = (*picks[: len(known)], *(bins[i] for i in seeds))
        return _sweep.bind(*known, *seeds.values(), program=adjoint, picks=picked, bins=into)

    return pull_back(program, cotangents, operands, bind)


def _batch(operands: Any, axes: Any, **params: Any) -> Any:
    results = jax.vmap(partial(_dense, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


_sweep.def_impl(_dense)
mlir.register_lowering(_sweep, mlir.lower_fun(_dense))
ad.primitive_jvps[_sweep] = _jvp
ad.primitive_transposes[_sweep] = _transpose
batching.primitive_batchers[_sweep] = _batch
