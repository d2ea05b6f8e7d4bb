"""Matrices over the dofs: built from 6 by 6 blocks on bodies, and solved with their zeros kept."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim.dynamics.kinematics import by_dof
from forcetrack.sim.kernel.tracing.indexing import row_at, with_row
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.spatial import apply


def of_bodies(topology: Topology, axes: Array, blocks: Float[Array, "body 6 6"]) -> Array:
    """Each block takes a body's twist to a wrench on the same body."""
    own, carried = by_dof(topology, blocks), topology.carried_by
    lower = jnp.where(carried, apply(own.mT, axes) @ axes.T, 0.0)
    return lower + jnp.where(np.tril(carried, -1).T, axes @ apply(own, axes).T, 0.0)


def factor(matrix: Array) -> Array:
    """LU factors in one array, with no pivoting."""
    index = jnp.arange(len(matrix), dtype=jnp.int32)

    def eliminate(matrix: Array, k: Array) -> tuple[Array, None]:
        row, column, later = row_at(matrix, k), row_at(matrix, k, 1), index > k
        ratios = jnp.where(later, column * (1 / row_at(row, k)), 0.0)
        matrix = with_row(matrix, k, jnp.where(later, ratios, column), 1)
        return matrix - jnp.outer(ratios, jnp.where(later, row, 0.0)), None

    return lax.scan(eliminate, matrix, index)[0]


def below(factors: Array, columns: Array) -> Array:
    """Divide by the lower factor."""
    return lax.linalg.triangular_solve(factors, columns, left_side=True, lower=True, unit_diagonal=True)


def above(factors: Array, columns: Array, left_side: bool = True) -> Array:
    return lax.linalg.triangular_solve(factors, columns, left_side=left_side)
