"""LU factors of a matrix of small blocks, most of which are zero. Which ones is decided at run time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import kernel
from forcetrack.sim.kernel import Bins
from forcetrack.sim.kernel.tracing.indexing import row_at, with_row
from forcetrack.sim.solver import dense_lu


class Blocks(NamedTuple):
    values: Float[Array, "row column size size"]
    filled: Bool[Array, "row column"]  # symmetric; the diagonal counts as filled whatever this says


def _products(_: Array, item: Any, __: Any) -> list[Any]:
    left, upper, lower, right = item
    return [(left @ upper, lower @ right), jnp.ones((), left.dtype)]


def _divided(_: Array, item: Any, pivot: Array) -> list[Array]:
    column, row, (from_column, from_row) = item
    return [
        dense_lu.above(pivot, column - from_column, left_side=False),
        dense_lu.below(pivot, row - from_row),
    ]


def factor(matrix: Blocks) -> Blocks:
    """Each row and column in turn takes what the earlier ones pass on to it."""
    count = len(matrix.values)
    index, (earlier, target) = jnp.arange(count, dtype=jnp.int32), np.triu_indices(count, 1)
    bins = [Bins.of(target, count, sparse=True), Bins.of(target, count)]

    def eliminate(matrix: Blocks, k: Array) -> tuple[Blocks, None]:
        values, later = matrix.values, index > k
        column, row, filled = row_at(values, k, 1), row_at(values, k), row_at(matrix.filled, k)
        active = filled[earlier] & (matrix.filled[target, earlier] & (earlier < k) & (target >= k))
        items = values[target, earlier], *kernel.pick((column, row), earlier), values[earlier, target]
        passed, terms = kernel.sweep(_products, active, items, (), bins)
        pivot, filled = dense_lu.factor(row_at(row, k) - row_at(passed[0], k)), filled | (later & (terms > 0))
        found = kernel.sweep(_divided, filled & later, (column, row, passed), pivot, [None, None])
        for axis, new, old in zip((1, 0), found, (column, row), strict=True):
            values = with_row(values, k, with_row(jnp.where(later[:, None, None], new, old), k, pivot), axis)
        return Blocks(values, with_row(with_row(matrix.filled, k, filled), k, filled, 1)), None

    return lax.scan(eliminate, matrix, index)[0]


def solve(factors: Blocks, vector: Float[Array, "row size"]) -> Array:
    index, bins = jnp.arange(len(vector), dtype=jnp.int32), [Bins.of(np.zeros(len(vector)), 1)]

    def substitute(vector: Array, backward: bool) -> Array:
        def one(vector: Array, item: Any) -> tuple[Array, None]:
            k, (row, filled) = item
            active = filled & (index > k if backward else index < k)
            (known,) = kernel.sweep(lambda _, x, __: [x[0] @ x[1]], active, (row, vector), (), bins)
            divide = dense_lu.above if backward else dense_lu.below
            return with_row(
                vector, k, divide(row_at(row, k), (row_at(vector, k) - known[0])[:, None])[:, 0]
            ), None

        return lax.scan(one, vector, (index, factors), reverse=backward)[0]

    return substitute(substitute(vector, False), True)
