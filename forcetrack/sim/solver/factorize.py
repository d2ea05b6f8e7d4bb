"""Factor Newton's matrix and solve with it, by the cheapest method that its structure allows.

Dofs are eliminated from the last to the first: going from the leaves to the root fills in no zero of a tree.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import kernel
from forcetrack.sim.constraints import scalar
from forcetrack.sim.kernel import Bins
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.topology import Table, Topology
from forcetrack.sim.solver import articulated, block_lu, dense_lu

SHALLOW = 6  # [dofs] Up to this depth of a tree, LU factors are cheaper than articulated bodies.
DENSE = 18  # [dofs] Up to this many, trees that touch are cheaper in one matrix than in blocks.
_BLOCK = 6  # [dofs] as a free body has


class Terms(NamedTuple):
    """The matrix is the sum of these, and of what points add between two moving bodies."""

    blocks: Float[Array, "body 6 6"]  # from the twist of each body to a wrench on it
    diagonal: Float[Array, " dof"]
    jacobian: Float[Array, "row dof"]
    slope: Float[Array, " row"]


class Links(NamedTuple):
    """`sweep(function, points, items, bins)` maps `function(slope, jacobians, item)` over some points."""

    points: Table  # those between two moving bodies
    pressed: Bool[Array, ""]  # whether any of them acts
    sweep: Callable[..., list[Any]]


class Factors(NamedTuple):
    usual: articulated.Factors | block_lu.Blocks | Array
    pressed: Array | None = None
    whole: Array | None = None  # in place of the usual factors while any link is pressed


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

    def whole() -> Array:
        added = _of_links(topology, axes, links).values.swapaxes(1, 2)
        added = _both_ways(added.reshape(_BLOCK * len(added), -1), _places(topology))
        return dense_lu.factor(jnp.flip(_matrix(topology, axes, terms) + added))

    unused = jnp.zeros((topology.nv, topology.nv), axes.dtype)
    return Factors(usual, links.pressed, lax.cond(links.pressed, whole, lambda: unused))


def solve(topology: Topology, axes: Array, factors: Factors, forces: Array) -> Array:
    def dense(factors: Array) -> Array:
        return jnp.flip(dense_lu.above(factors, dense_lu.below(factors, jnp.flip(forces)[:, None]))[:, 0])

    usual, pressed, whole = factors
    if isinstance(usual, block_lu.Blocks):
        found = block_lu.solve(usual, select(jnp.pad(forces, (0, 1)), _block_dofs(topology)))
        return select(found.ravel(), _places(topology))
    found = (
        articulated.solve(topology, axes, usual, forces)
        if isinstance(usual, articulated.Factors)
        else dense(usual)
    )
    return found if whole is None else lax.cond(pressed, lambda: dense(whole), lambda: found)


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


def _of_links(topology: Topology, axes: Array, links: Links) -> block_lu.Blocks:
    """A point counts once for each block that moves its first body with each that moves its second."""
    dofs, bodies = _block_dofs(topology), topology.point_bodies[links.points]
    count = len(dofs)

    def one(slope: Array, jacobians: Array, axes: Array) -> list[Any]:
        first, second = jacobians @ axes.mT
        return [first.T @ slope @ second, second.T @ slope @ first, jnp.trace(slope)]

    moved: Table = np.pad(topology.tree.body_dofs, ((0, 0), (0, 1)))[:, dofs] > 0
    link, first, second = np.nonzero(moved.any(2)[bodies[:, 0], :, None] & moved.any(2)[bodies[:, 1], None])
    own_axes = jnp.where(moved[..., None], select(jnp.pad(axes, ((0, 1), (0, 0))), dofs)[None], 0.0)
    items = kernel.pick(own_axes.reshape(-1, _BLOCK, 6), bodies[link] * count + np.stack([first, second], 1))
    forth, back = (
        Bins.of(i * count + j, count**2, sparse=True) for i, j in ((first, second), (second, first))
    )
    *added, sizes = links.sweep(one, links.points[link], items, [forth, back, forth])
    return block_lu.Blocks(
        (added[0] + added[1]).reshape(count, count, _BLOCK, _BLOCK), (sizes > 0).reshape(count, count)
    )


def _in_blocks(topology: Topology, axes: Array, terms: Terms, links: Links) -> block_lu.Blocks:
    flat, added = _block_dofs(topology).ravel(), _of_links(topology, axes, links)
    matrix = _both_ways(jnp.pad(_matrix(topology, axes, terms), (0, 1)), flat) + np.diag(flat == topology.nv)
    values = matrix.reshape(-1, _BLOCK, len(added.filled), _BLOCK).swapaxes(1, 2)
    filled = jnp.any(values != 0, (2, 3)) | added.filled
    return block_lu.Blocks(values + added.values, filled | filled.T)
