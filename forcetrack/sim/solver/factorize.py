"""Factor Newton's matrix and solve with it, by the cheapest method that its structure allows.

Dofs are eliminated from the last to the first: going from the leaves to the root fills in no zero of a tree.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim.collision.contact_map import any_of
from forcetrack.sim.constraints import scalar
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.topology import Table, Topology
from forcetrack.sim.solver import articulated, block_lu, dense_lu, woodbury
from forcetrack.sim.solver import links as link_terms
from forcetrack.sim.solver.links import Links

SHALLOW = 6  # [dofs] Up to this depth of a tree, LU factors are cheaper than articulated bodies.
DENSE = 18  # [dofs] Up to this many, trees that touch are cheaper in one matrix than in blocks.
_BLOCK = 6  # [dofs] as a free body has


class Terms(NamedTuple):
    """The matrix is the sum of these, and of what points add between two moving bodies."""

    blocks: Float[Array, "body 6 6"]  # from the twist of each body to a wrench on it
    diagonal: Float[Array, " dof"]
    jacobian: Float[Array, "row dof"]
    slope: Float[Array, " row"]


class Factors(NamedTuple):
    usual: articulated.Factors | block_lu.Blocks | Array
    pressed: Array | None = None
    whole: Array | block_lu.Blocks | None = None  # in place of the usual factors while `pressed`
    update: woodbury.Update | None = None  # to the usual factors, for a few links


def factor(topology: Topology, axes: Array, terms: Terms, links: Links | None) -> Factors:
    trees = np.bincount(topology.dof_root)
    if links is not None and topology.nv > DENSE and 2 * trees.max() <= topology.nv:
        return Factors(block_lu.factor(_in_blocks(topology, axes, terms, links)))
    if topology.carried_by.sum(1).max(initial=0) > SHALLOW and scalar.are_single(topology):
        diagonal = terms.diagonal + terms.slope @ (terms.jacobian * terms.jacobian)
        usual = articulated.factor(topology, axes, terms.blocks, diagonal)
    else:
        usual = dense_lu.factor(jnp.flip(_matrix(topology, axes, terms)))
    if links is None:
        return Factors(usual)

    if topology.nv <= DENSE:
        pressed, unused = any_of(topology, links.active), jnp.zeros((topology.nv, topology.nv), axes.dtype)

        def dense() -> Array:
            return dense_lu.factor(
                jnp.flip(_matrix(topology, axes, terms) + link_terms.dense(topology, axes, links))
            )

        return Factors(usual, pressed, lax.cond(pressed, dense, lambda: unused))
    update, pressed = woodbury.factor(
        topology, axes, links, lambda own, x: _solve(topology, *own, x), (axes, usual)
    )
    count = len(_block_dofs(topology))
    empty = block_lu.Blocks(
        jnp.zeros((count, count, _BLOCK, _BLOCK), axes.dtype), jnp.zeros((count, count), bool)
    )
    whole = lax.cond(
        pressed, lambda: block_lu.factor(_in_blocks(topology, axes, terms, links)), lambda: empty
    )
    return Factors(usual, pressed, whole, update)


def solve(topology: Topology, axes: Array, factors: Factors, forces: Array) -> Array:
    usual, pressed, whole, update = factors
    found = _solve(topology, axes, usual, forces)
    found = found if update is None else woodbury.correct(update, found)
    return (
        found
        if whole is None
        else lax.cond(pressed, lambda: _solve(topology, axes, whole, forces), lambda: found)
    )


def _solve(topology: Topology, axes: Array, factors: Any, forces: Array) -> Array:
    if isinstance(factors, block_lu.Blocks):
        found = block_lu.solve(factors, select(jnp.pad(forces, (0, 1)), _block_dofs(topology)))
        return select(found.ravel(), _places(topology))
    if isinstance(factors, articulated.Factors):
        return articulated.solve(topology, axes, factors, forces)
    return jnp.flip(dense_lu.above(factors, dense_lu.below(factors, jnp.flip(forces)[:, None]))[:, 0])


def _matrix(topology: Topology, axes: Array, terms: Terms) -> Array:
    of_rows = terms.jacobian.T @ (terms.slope[:, None] * terms.jacobian)
    return dense_lu.of_bodies(topology, axes, terms.blocks) + jnp.diag(terms.diagonal) + of_rows


def _block_dofs(topology: Topology) -> Table:
    """(block, place) Each tree starts a new block. One past the last dof stands for an unused place."""
    trees = [np.flatnonzero(topology.dof_root == root)[::-1] for root in np.unique(topology.dof_root)[::-1]]
    padded = [np.pad(dofs, (0, -len(dofs) % _BLOCK), constant_values=topology.nv) for dofs in trees]
    return np.concatenate(padded).reshape(-1, _BLOCK)


def _places(topology: Topology) -> Table:
    """Of each dof, among the places of all blocks."""
    return np.argsort(_block_dofs(topology).ravel())[: topology.nv]


def _both_ways(matrix: Array, index: Table) -> Array:
    return select(select(matrix, index).T, index).T


def _in_blocks(topology: Topology, axes: Array, terms: Terms, links: Links) -> block_lu.Blocks:
    flat, added = (
        _block_dofs(topology).ravel(),
        link_terms.in_blocks(topology, axes, links, _block_dofs(topology)),
    )
    matrix = _both_ways(jnp.pad(_matrix(topology, axes, terms), (0, 1)), flat) + np.diag(flat == topology.nv)
    values = matrix.reshape(-1, _BLOCK, len(added.filled), _BLOCK).swapaxes(1, 2)
    filled = jnp.any(values != 0, (2, 3)) | added.filled
    return block_lu.Blocks(values + added.values, filled | filled.T)
