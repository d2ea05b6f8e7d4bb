"""Which pair each contact slot serves, and sweeps over the slots.

In a small scene each point that could touch has a slot for good. Otherwise each world fills a buffer anew.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import kernel
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.kernel import Bins
from forcetrack.sim.model.topology import Topology

UNROLLED_POINTS = 12  # Up to this many fixed slots are written out; more go through a loop that skips.


class Slots(NamedTuple):
    """NumPy arrays for fixed slots, and else traced. In the buffer, -1 stands for a body that no dof moves."""

    pair: Any
    bodies: Any  # (slot, 2)
    moving: Any  # (slot, 2) as `bodies`, for values that are zero on the others
    is_link: Any  # whether dofs move both bodies
    grounded: Any  # the one body that moves, of a slot that is no link
    keys: Any  # (slot, key) Equal keys mean the same point in another list. Zeros mark an empty place.


def slots_of(pair: Any, bodies: Any, moves: Any, keys: Any) -> Slots:
    """`moves` tells it for each of the bodies."""
    xp, nobody = (np, 0) if isinstance(bodies, np.ndarray) else (jnp, -1)
    moving, is_link = xp.where(moves, bodies, nobody), moves.all(-1)
    return Slots(pair, bodies, moving, is_link, xp.where(is_link, nobody, moving.max(-1)), keys)


def resolve(topology: Topology, slots: Slots | None) -> Slots:
    """Fixed slots travel as None, so that they are never traced."""
    if slots is not None:
        return slots
    pairs = topology.pairs
    pair = np.array([i for x in pairs.groups for i in range(x.start, x.stop) for _ in range(x.points)], int)
    return slots_of(pair, pairs.bodies[pair], topology.tree.moves[pairs.bodies[pair]], None)


def over_points(
    topology: Topology, function: Any, active: Array, items: Any, shared: Any, bins: Any
) -> list[Any]:
    """As `kernel.sweep`, written out in a scene of few fixed slots."""
    unroll = topology.pairs.capacity is None and len(active) <= UNROLLED_POINTS
    return kernel.sweep(function, active, items, shared, bins, unroll)


def any_of(topology: Topology, flags: Array) -> Array:
    """As `flags.any()`, at no cost for an idle slot."""
    bins = [Bins.of(np.zeros(len(flags)), 1)]
    return over_points(topology, lambda on, *_: [on.astype(np.int32)], flags, (), (), bins)[0][0] > 0


def point_twists(topology: Topology, slots: Slots | None, axes: Array, qd: Array) -> Any:
    """The twists of the two bodies of each point, as items."""
    return kernel.pick(kinematics.twists(topology, axes, qd), resolve(topology, slots).moving)


def body_bins(topology: Topology, slots: Slots | None) -> list[Any]:
    """Sum over the points of each first body, and of each second."""
    return [Bins.of(side, len(topology.tree.subtree)) for side in resolve(topology, slots).moving.T]


def find(keys: Array, key: Array) -> Array:
    """The place of a key in a list, or -1."""
    places = np.arange(1, len(keys) + 1, dtype=np.int32)
    return jnp.where((keys == key[None]).all(1), places, 0).max() - 1


def matched(slots: Slots | None, active: Array, keys: Array | None, rows: Any) -> Any:
    """As items, the rows of another list that belong to the same points; zeros for a point that it lacks."""
    if slots is None:
        return rows
    (places,) = kernel.sweep(lambda _, key, keys: [find(keys, key)], active, slots.keys, keys, [None])
    return kernel.pick(rows, places)
