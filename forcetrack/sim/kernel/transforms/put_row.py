"""Write one row of a preallocated array, in place.

JAX's own update turns into a bounds-checked scatter under `vmap`, and its transpose writes again.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from forcetrack.sim.kernel.tracing.indexing import row_at, with_row
from forcetrack.sim.kernel.transforms.primitive import vary_alike

_put = Primitive("put_row")


def put_row(rows: Array, row: Array, index: Array) -> Array:
    """The row at `index` must exist, and must not have been written before."""
    return _put.bind(*vary_alike((rows, row.astype(rows.dtype), index)), axis=0)


def _update(rows: Array, row: Array, index: Array, *, axis: int) -> Array:
    return with_row(rows, index, row, axis)


def _jvp(primals: Any, tangents: Any, *, axis: int) -> tuple[Array, Array]:
    moved = vary_alike((*map(ad.instantiate_zeros, tangents[:2]), primals[2]))
    return _put.bind(*primals, axis=axis), _put.bind(*moved, axis=axis)


def _transpose(seed: Any, rows: Any, row: Any, index: Array, *, axis: int) -> list[Any]:
    seed = ad.instantiate_zeros(seed)
    part = row_at(seed, index, axis)
    return [
        seed if ad.is_undefined_primal(rows) else None,
        part if ad.is_undefined_primal(row) else None,
        None,
    ]


def _batch(operands: Any, axes: Any, *, axis: int) -> tuple[Array, int]:
    size = next(x.shape[at] for x, at in zip(operands, axes, strict=True) if at is not None)
    rows, row = (
        jnp.broadcast_to(x, (size, *x.shape)) if at is None else jnp.moveaxis(x, at, 0)
        for x, at in zip(operands[:2], axes[:2], strict=True)
    )
    return _put.bind(rows, row, operands[2], axis=axis + 1), 0


_put.def_impl(_update)
_put.def_abstract_eval(lambda rows, *_, axis: rows)
mlir.register_lowering(_put, mlir.lower_fun(_update, multiple_results=False))
ad.primitive_jvps[_put] = _jvp
ad.primitive_transposes[_put] = _transpose
batching.primitive_batchers[_put] = _batch
