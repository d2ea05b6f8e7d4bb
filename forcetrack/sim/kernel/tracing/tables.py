"""Primitives for lists whose length is known only at run time: lookups in constant data, and compaction."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_lookup, _nonzero = Primitive("lookup"), Primitive("nonzero")
_nonzero.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class _Constant:
    array: np.ndarray


def lookup(table: np.ndarray, index: Any, dtype: Any = np.int32) -> Array:
    """Rows of a constant array, which a kernel keeps once in read-only memory. The index is clipped."""
    if not isinstance(index, jax.Array):
        return jnp.asarray(np.take(table, index, 0, mode="clip"), dtype)
    return _lookup.bind(index.astype(np.int32), table=_Constant(table), dtype=np.dtype(dtype))


def nonzero(flags: Array, capacity: int) -> tuple[Array, Array]:
    """The places of the first true flags, padded with -1, and the number of all that are true."""
    return tuple(_nonzero.bind(flags, capacity=capacity))


def first(count: Array, length: int) -> Any:
    """Flags for the places of a list that are in use. A sweep over these ends with the longest list."""
    return np.arange(length, dtype=np.int32) < count


def _take(index: Array, *, table: _Constant, dtype: Any) -> Array:
    return jnp.take(jnp.asarray(table.array, dtype), index, 0, mode="clip")


def _compact(flags: Array, *, capacity: int) -> list[Array]:
    places = jnp.nonzero(flags, size=capacity, fill_value=-1)[0]
    return [places.astype(np.int32), flags.sum(dtype=np.int32)]


def _batch_nonzero(operands: Any, axes: Any, *, capacity: int) -> Any:
    return jax.vmap(lambda flags: _compact(flags, capacity=capacity), axes)(*operands), [0, 0]


_lookup.def_impl(_take)
_lookup.def_abstract_eval(
    lambda index, *, table, dtype: index.update(shape=(*index.shape, *table.array.shape[1:]), dtype=dtype)
)
mlir.register_lowering(_lookup, mlir.lower_fun(_take, multiple_results=False))
batching.primitive_batchers[_lookup] = lambda x, axes, **params: (_lookup.bind(*x, **params), axes[0])

_nonzero.def_impl(_compact)
_nonzero.def_abstract_eval(
    lambda _, *, capacity: [jax.core.ShapedArray(shape, np.int32) for shape in ((capacity,), ())]
)
mlir.register_lowering(_nonzero, mlir.lower_fun(_compact))
batching.primitive_batchers[_nonzero] = _batch_nonzero
