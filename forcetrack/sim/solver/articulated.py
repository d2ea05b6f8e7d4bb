"""Solve along the trees of joints in linear time, by Featherstone's articulated bodies.

The matrix is a diagonal plus a 6 by 6 block on each body, which friction makes unsymmetric. All blocks of
a tree are about one origin, so none is ever transformed.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim.kernel.tracing.indexing import row_at, with_row
from forcetrack.sim.model.topology import Table, Topology
from forcetrack.sim.spatial import apply, dot


class Factors(NamedTuple):
    passed: Float[Array, "dof 6"]  # the wrench that reaches the parent for a unit force on the dof
    resisted: Float[Array, "dof 6"]  # the force on the dof for each part of the parent's twist
    mobility: Float[Array, " dof"]


def _last(mask: Table) -> Table:
    """The last dof that each row marks. One past the last of all stands for the world."""
    count = mask.shape[1]
    return np.where(mask.any(1), count - 1 - mask[:, ::-1].argmax(1), count).astype(np.int32)


def _links(topology: Topology) -> tuple[Table, Table]:
    """Each dof, and the one that carries it."""
    return np.arange(topology.nv, dtype=np.int32), _last(np.tril(topology.carried_by, -1))


def factor(topology: Topology, axes: Array, blocks: Float[Array, "body 6 6"], diagonal: Array) -> Factors:
    def eliminate(blocks: Array, item: Any) -> tuple[Array, Factors]:
        (dof, parent), axis, own = item
        block = row_at(blocks, dof)
        wrench, resisted = apply(block, axis), apply(block.T, axis)
        mobility = 1 / (dot(axis, wrench) + own)
        passed = wrench * mobility
        block = row_at(blocks, parent) + block - jnp.outer(passed, resisted)
        return with_row(blocks, parent, block), Factors(passed, resisted, mobility)

    by_dof = jnp.zeros((topology.nv + 1, 6, 6), axes.dtype).at[_last(topology.tree.body_dofs)].add(blocks)
    return lax.scan(eliminate, by_dof, (_links(topology), axes, diagonal), reverse=True)[1]


def solve(topology: Topology, axes: Array, factors: Factors, forces: Array) -> Array:
    def inward(wrenches: Array, item: Any) -> tuple[Array, Array]:
        (dof, parent), axis, own, force = item
        wrench = row_at(wrenches, dof)
        left = force - dot(axis, wrench)
        return with_row(wrenches, parent, row_at(wrenches, parent) + wrench + own.passed * left), left

    def outward(twists: Array, item: Any) -> tuple[Array, Array]:
        (dof, parent), axis, own, force = item
        twist = row_at(twists, parent)
        speed = (force - dot(own.resisted, twist)) * own.mobility
        return with_row(twists, dof, twist + axis * speed), speed

    zeros, items = jnp.zeros((topology.nv + 1, 6), axes.dtype), (_links(topology), axes, factors)
    left = lax.scan(inward, zeros, (*items, forces), reverse=True)[1]
    return lax.scan(outward, zeros, (*items, left))[1]
