"""Rows of arrays, at indices that are known to be in range."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def select(rows: Any, index: Any) -> Array:
    """Rows at fixed indices, which is quicker to trace than `rows[index]`."""
    index = np.array(index, np.int32)[..., None]
    numbers = jax.lax.GatherDimensionNumbers(
        tuple(range(index.ndim - 1, index.ndim - 2 + rows.ndim)), (0,), (0,)
    )
    if 0 in rows.shape:
        return jnp.zeros((*index.shape[:-1], *rows.shape[1:]), rows.dtype)
    return jax.lax.gather(rows, index, numbers, (1, *rows.shape[1:]), mode="promise_in_bounds")


def row_at(rows: Array, index: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_index_in_dim(rows, index, axis, keepdims=False, allow_negative_indices=False)


def with_row(rows: Array, index: Array, row: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row, index, axis, allow_negative_indices=False)
