"""Matrices over the dofs: built from 6 by 6 blocks on bodies, and solved with their zeros kept."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim import dynamics, kinematics
from forcetrack.sim.spatial import apply, dot, select
from forcetrack.sim.topology import Table, Topology


def _by_dof(topology: Topology, values: Array) -> Array:
    """For each dof, the sum over the bodies that it moves."""
    return select(kinematics.subtree_sums(topology, values), topology.dof_body)


def of_bodies(topology: Topology, axes: Array, blocks: Float[Array, "body 6 6"]) -> Array:
    """Each block takes a body's twist to a wrench on the same body."""
    own, carried = _by_dof(topology, blocks), dynamics.carried_by(topology)
    lower = jnp.where(carried, apply(own.mT, axes) @ axes.T, 0.0)
    return lower + jnp.where(np.tril(carried, -1).T, axes @ apply(own, axes).T, 0.0)


def of_links(topology: Topology, axes: Array, links: Table, forth: Array, back: Array) -> Array:
    """`forth` takes the twist of each link's second body to a wrench on its first; `back` the reverse."""
    count, (first, second) = len(topology.tree.subtree), links.T
    blocks = (
        jnp.zeros((count, count, 6, 6), axes.dtype).at[second, first].add(forth).at[first, second].add(back)
    )
    columns = apply(_by_dof(topology, blocks), axes[:, None])
    return dot(_by_dof(topology, columns.swapaxes(0, 1)), axes[:, None])


def factor(matrix: Array) -> Array:
    """LU factors with the dofs reversed: going from the leaves to the root fills in no zero of a tree."""
    index = jnp.arange(len(matrix), dtype=jnp.int32)

    def eliminate(matrix: Array, k: Array) -> tuple[Array, None]:
        row, column = (lax.dynamic_index_in_dim(matrix, k, axis, keepdims=False) for axis in (0, 1))
        later, pivot = index > k, lax.dynamic_index_in_dim(row, k, keepdims=False)
        ratios = jnp.where(later, column * (1 / pivot), 0.0)
        matrix = lax.dynamic_update_index_in_dim(matrix, jnp.where(later, ratios, column), k, 1)
        return matrix - jnp.outer(ratios, jnp.where(later, row, 0.0)), None

    return lax.scan(eliminate, jnp.flip(matrix), index)[0]


def solve(factors: Array, vector: Array) -> Array:
    column = jnp.flip(vector)[:, None]
    column = lax.linalg.triangular_solve(factors, column, left_side=True, lower=True, unit_diagonal=True)
    return jnp.flip(lax.linalg.triangular_solve(factors, column, left_side=True)[:, 0])
