"""What the contacts between two moving bodies, the links, add to Newton's matrix: J' slope J for each."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision.contact_map import Slots, over_points
from forcetrack.sim.kernel import Bins, lookup
from forcetrack.sim.kernel.tracing.indexing import rows_at, select, set_rows
from forcetrack.sim.model.shapes import Table
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver.block_lu import Blocks


class Links(NamedTuple):
    active: Bool[Array, " point"]  # whether a slot holds a link that acts
    slots: Slots
    slopes: Float[Array, "point part part"]
    arms: Float[Array, "point 2 3"]
    normals: Float[Array, "point 3"]


def are_possible(topology: Topology) -> bool:
    return bool(topology.tree.moves[topology.pairs.bodies].all(1).any())


def _between(topology: Topology) -> Table:
    """(pair, dof) true where a dof moves one body of a link and not the other."""
    first, second = topology.tree.body_dofs[topology.pairs.bodies.T]
    return (first != second) & topology.tree.moves[topology.pairs.bodies].all(1)[:, None]


def only_between(topology: Topology, axes: Array) -> Array:
    """With zeros for the dofs that no link acts on."""
    return jnp.where(_between(topology).any(0)[:, None], axes, 0.0)


def jacobian(axes: Array, moved: Array, arms: Array, parts: int) -> Float[Array, "dof part"]:
    """`moved` is 1 where a dof moves the first body, and in its second row the second."""
    arm = jnp.where(moved[1, :, None] > 0, arms[1:], arms[:1])
    rows = spatial.join(spatial.point_velocity(axes, arm), axes[:, :3])
    return (moved[1] - moved[0])[:, None] * rows[:, :parts]


def dense(topology: Topology, axes: Array, links: Links) -> Float[Array, "dof dof"]:
    def one(_: Array, item: Any, axes: Array) -> list[Array]:
        slope, arms, moved = item
        rows = jacobian(axes, moved, arms, len(slope))
        return [rows @ slope @ rows.T]

    items = (
        links.slopes,
        links.arms,
        kernel.pick(topology.tree.body_dofs.astype(axes.dtype), links.slots.bodies),
    )
    bins = [Bins.of(np.zeros(len(links.active)), 1)]
    items = (jnp.where(_is_link(links)[:, None, None], items[0], 0.0), *items[1:])
    return over_points(topology, one, links.active, items, only_between(topology, axes), bins)[0][0]


def _is_link(links: Links) -> Table:
    """As far as is known beforehand, since a sweep that is written out runs on every slot."""
    known = links.slots.is_link
    return known if isinstance(known, np.ndarray) else np.ones(len(known), bool)


def in_blocks(topology: Topology, axes: Array, links: Links, dofs: Table) -> Blocks:
    """`dofs` has those of each block. A link counts once for each two blocks that lie between its bodies."""
    count, size = dofs.shape
    touched = np.pad(_between(topology), ((0, 0), (0, 1)))[:, dofs].any(2)
    lengths = touched.sum(1)
    paths = np.argsort(~touched, 1, kind="stable")[:, : lengths.max()]
    moved = np.pad(topology.tree.body_dofs, ((0, 0), (0, 1)))[:, dofs].reshape(-1, size)
    own_axes = select(jnp.pad(axes, ((0, 1), (0, 0))), dofs)
    listed, total = kernel.nonzero(links.active, len(links.active))
    facts = (
        links.slopes,
        links.arms,
        *(jnp.asarray(x, np.int32) for x in (links.slots.pair, links.slots.bodies)),
    )

    def add(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        done, row, column, values, filled = loop
        slope, arms, pair, bodies = rows_at(facts, rows_at(listed, done))
        blocks = lookup(paths.ravel(), pair * paths.shape[1] + jnp.stack([row, column]))
        left, right = (
            jacobian(rows_at(own_axes, x), lookup(moved, bodies * count + x, axes.dtype), arms, len(slope))
            for x in blocks
        )
        place, length = blocks[0] * count + blocks[1], lookup(lengths, pair)
        row_ends = column + 1 >= length
        link_ends = row_ends & (row + 1 >= length)
        return (
            done + link_ends,
            jnp.where(link_ends, 0, row + row_ends),
            jnp.where(row_ends, 0, column + 1),
            set_rows(values, place, left @ slope @ right.T, add=True),
            set_rows(filled, place, jnp.int32(1)),
        )

    start = *[jnp.int32(0)] * 3, jnp.zeros((count**2, size, size), axes.dtype), jnp.zeros(count**2, np.int32)
    values, filled = lax.while_loop(lambda loop: loop[0] < total, add, start)[3:]
    return Blocks(values.reshape(count, count, size, size), filled.reshape(count, count) > 0)
