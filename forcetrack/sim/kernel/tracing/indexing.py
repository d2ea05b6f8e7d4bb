"""Rows of arrays, at fixed indices and at ones that are computed at run time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def select(rows: Any, index: Any) -> Array:
    """Rows at fixed indices, which is quicker to trace than `rows[index]`."""
    index = np.array(index, np.int32)[..., None]
    numbers = gathering(rows.ndim, index.ndim - 1)
    if 0 in rows.shape:
        return jnp.zeros((*index.shape[:-1], *rows.shape[1:]), rows.dtype)
    return jax.lax.gather(rows, index, numbers, (1, *rows.shape[1:]), mode="promise_in_bounds")


def row_at(rows: Array, index: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_index_in_dim(rows, index, axis, keepdims=False, allow_negative_indices=False)


def with_row(rows: Array, index: Array, row: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row, index, axis, allow_negative_indices=False)


def rows_at(tables: Any, index: Array) -> Any:
    """Of each array, the rows at indices that each world computes. One out of range gives zeros."""

    def gather(rows: Any) -> Array:
        return jax.lax.gather(
            jnp.asarray(rows),
            index[..., None],
            gathering(rows.ndim, index.ndim),
            (1, *rows.shape[1:]),
            mode="fill",
            fill_value=0,
        )

    return jax.tree.map(gather, tables)


def set_rows(rows: Array, index: Array, new: Array, add: bool = False) -> Array:
    """As `rows_at`, but writes. It is done in place if `rows` is a loop's carry that nothing else touches."""
    scatter = jax.lax.scatter_add if add else jax.lax.scatter
    return scatter(rows, index[..., None], new, scattering(rows.ndim, index.ndim), mode="drop")


def gathering(rank: int, index_rank: int) -> jax.lax.GatherDimensionNumbers:
    """How XLA says that whole rows are read."""
    return jax.lax.GatherDimensionNumbers(tuple(range(index_rank, index_rank + rank - 1)), (0,), (0,))


def scattering(rank: int, index_rank: int) -> jax.lax.ScatterDimensionNumbers:
    return jax.lax.ScatterDimensionNumbers(*gathering(rank, index_rank))
