"""The impulses of the few points that carry a load, as a short list.

A scene's points grow with the square of its bodies, and the loaded ones only in step with them. So this
list is what a rollout hands from step to step, and what its gradient stores.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver.linearize import Solution
from forcetrack.sim.stepping import assemble


class Packed(NamedTuple):
    """Of a warm start or a solution."""

    rows: Float[Array, " row"]
    points: Float[Array, "place part"]
    numbers: Float[Array, " place"] | None  # of the points, from 1; None if each point has its own place


def places(topology: Topology) -> int:
    """Enough for all but a jam of bodies. A load that finds no place only costs time."""
    pairs, most = topology.pairs, np.zeros(len(topology.tree.subtree), int)
    for group in pairs.groups:
        bodies = pairs.bodies[group.start : group.stop]
        most[bodies] = np.maximum(most[bodies], min(group.points, 4))
    count = 8 + min(3 * int(most[topology.tree.moves].sum()), 2 * topology.nv)
    return count if 5 * count <= 2 * len(pairs.point_pair) else len(pairs.point_pair)


def is_used(topology: Topology) -> bool:
    return places(topology) < len(topology.pairs.point_pair)


def _scatter(rows: Array, index: Array, length: int) -> Array:
    zeros = jnp.zeros((length, rows.shape[1]), rows.dtype)
    return zeros.at[index].set(rows, mode="drop", wrap_negative_indices=False)


@partial(jax.jit, static_argnums=0)
def pack(topology: Topology, rows: Array, points: Array) -> Packed:
    if not is_used(topology):
        return Packed(rows, points, None)
    loaded, numbers = jnp.any(points != 0, 1), 1 + np.arange(len(points), dtype=points.dtype)
    index = jnp.where(loaded, lax.associative_scan(jnp.add, loaded.astype(jnp.int32)) - 1, -1)
    listed = _scatter(jnp.column_stack([points, numbers]), index, places(topology))
    return Packed(rows, listed[:, :-1], listed[:, -1])


def unpack(topology: Topology, packed: Packed) -> tuple[Array, Array]:
    if packed.numbers is None:
        return packed.rows, packed.points
    index = packed.numbers.astype(jnp.int32) - 1
    return packed.rows, _scatter(packed.points, index, len(topology.pairs.point_pair))


def pack_solution(topology: Topology, solution: Solution) -> tuple[Array, Packed]:
    return solution.change, pack(topology, solution.rows, solution.points)


def unpack_solution(topology: Topology, stored: tuple[Array, Packed]) -> tuple[Solution, Any]:
    """Also whether it is surely whole, as it is if the last place is free."""
    change, packed = stored
    return Solution(change, *unpack(topology, packed)), packed.numbers is None or packed.numbers[-1] == 0


def pack_warm_start(topology: Topology, warm_start: Array) -> Packed:
    shapes = assemble.unknowns(topology, warm_start.dtype)
    rows, points = jnp.split(warm_start, shapes.rows.shape)
    return pack(topology, rows, points.reshape(shapes.points.shape))


def unpack_warm_start(topology: Topology, packed: Packed) -> Array:
    return jnp.concatenate([x.ravel() for x in unpack(topology, packed)])
