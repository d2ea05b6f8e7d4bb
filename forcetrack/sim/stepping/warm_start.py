"""The impulses of a solution in the form that steps hand on, and that a gradient stores.

From the contact buffer only the points that carry a load are kept, with keys by which the next step finds them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from forcetrack.sim import kernel
from forcetrack.sim.collision import buffer
from forcetrack.sim.collision.contact_map import Slots
from forcetrack.sim.constraints import scalar
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver.linearize import Solution


class Packed(NamedTuple):
    rows: Float[Array, " row"]
    points: Float[Array, "place part"]
    keys: Float[Array, "place key"] | None  # None if each point has a fixed slot


class Stored(NamedTuple):
    """A solution."""

    change: Float[Array, " dof"]
    impulses: Packed


def places(topology: Topology) -> int:
    """Enough for all but a jam of bodies. A load that finds no place only costs time."""
    pairs = topology.pairs
    return pairs.slots if pairs.capacity is None else min(pairs.slots, 16 + 2 * topology.nv)


def shapes(topology: Topology, dtype: Any, length: int | None = None) -> Packed:
    pairs, length = topology.pairs, places(topology) if length is None else length
    keys = None if pairs.capacity is None else (length, buffer.key_size(topology))
    sizes = (scalar.count(topology)[0],), (length, 6 if pairs.spin else 3), keys
    return Packed(*(size and jax.ShapeDtypeStruct(size, dtype) for size in sizes))  # ty: ignore


def loaded(slots: Slots | None, active: Array, solution: Solution) -> tuple[Array, Array] | None:
    """The slots of the buffer that carry a load, and their number."""
    if slots is None:
        return None
    (flags,) = kernel.sweep(lambda _, x, __: [jnp.any(x != 0)], active, solution.points, (), [None])
    return kernel.nonzero(flags, len(flags))


def store(slots: Slots | None, listed: tuple[Array, Array] | None, solution: Solution) -> Stored:
    if slots is None or listed is None:
        return Stored(solution.change, Packed(solution.rows, solution.points, None))
    items, used = (
        kernel.pick((solution.points, slots.keys), listed[0]),
        kernel.first(listed[1], len(listed[0])),
    )
    return Stored(
        solution.change,
        Packed(solution.rows, *kernel.sweep(lambda _, x, __: list(x), used, items, (), [None] * 2)),
    )


def shortened(topology: Topology, stored: Stored) -> Stored:
    rows, *lists = stored.impulses
    return Stored(stored.change, Packed(rows, *jax.tree.map(lambda x: x[: places(topology)], lists)))


def restored(topology: Topology, stored: Stored) -> tuple[Stored, Any]:
    """Undoes `shortened`, and tells whether the result is surely whole, as it is if the last place was free."""
    (rows, points, keys), missing = stored.impulses, topology.pairs.slots - places(topology)
    if keys is None or not missing:
        return stored, True
    padded = (jnp.pad(x, ((0, missing), (0, 0))) for x in (points, keys))
    return Stored(stored.change, Packed(rows, *padded)), keys[-1, 0] == 0


def flattened(packed: Packed) -> Array:
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(packed)])


def unflattened(topology: Topology, flat: Array) -> Packed:
    leaves, structure = jax.tree.flatten(shapes(topology, flat.dtype))
    parts = jax.lax.split(flat, [x.size for x in leaves])
    return structure.unflatten(part.reshape(x.shape) for part, x in zip(parts, leaves, strict=True))
