"""A few links as an update of low rank to the solution along the trees, by the Woodbury identity.

With T the matrix of the trees, Z = T⁻¹ J', and y = T⁻¹ f, the solution is y - Z (1 + S J Z)⁻¹ S J y.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim import kernel, spatial
from forcetrack.sim.kernel import Bins
from forcetrack.sim.kernel.tracing.indexing import rows_at
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver import dense_lu, links
from forcetrack.sim.solver.links import Links

RANK = 18  # [rows] With more, factoring the whole matrix is about as fast.


class Update(NamedTuple):
    count: Array  # of the links; zero if there are too many
    weighted: Float[Array, "link part dof"]  # S J
    solved: Float[Array, "link part dof"]  # Z'
    factors: Float[Array, "row row"]


def _frame(normal: Array, slope: Float[Array, "3 3"]) -> Float[Array, "3 3"]:
    """Axes in which the slope is diagonal, but for what friction takes from the load. LU then needs no pivoting."""
    across = jnp.eye(3, dtype=normal.dtype) - jnp.outer(normal, normal)
    friction = across @ slope @ across
    stiffest = spatial.direction(across @ (spatial.first_best(jnp.diagonal(friction)) @ friction))[0]
    stiffest = jnp.where(
        abs(stiffest @ stiffest - 1) + abs(stiffest @ normal) < 1e-3, stiffest, spatial.perpendicular(normal)
    )
    return lax.stop_gradient(jnp.stack([normal, stiffest, spatial.cross(normal, stiffest)]))


def factor(
    topology: Topology, axes: Array, linked: Links, solve: Callable[[Any, Array], Array], shared: Any
) -> tuple[Update, Array]:
    """`solve(shared, forces)` is that of the trees. Also gives whether there are too many links."""
    parts = linked.slopes.shape[1]
    most = RANK // parts
    listed, total = kernel.nonzero(linked.active, most)
    count, moves = jnp.where(total > most, 0, total), topology.tree.body_dofs.astype(axes.dtype)
    used = kernel.first(count, most)

    def rows(_: Array, item: Any, axes: Array) -> list[Array]:
        slope, arms, normal, bodies = item
        frame = jax.scipy.linalg.block_diag(
            *(_frame(normal, slope[k : k + 3, k : k + 3]) for k in range(0, parts, 3))
        )
        turned = frame @ links.jacobian(axes, rows_at(moves, bodies), arms, parts).T
        return [turned, frame @ slope @ frame.T @ turned]

    items = kernel.pick(
        (linked.slopes, linked.arms, linked.normals, jnp.asarray(linked.slots.bodies, np.int32)), listed
    )
    jacobians, weighted = kernel.sweep(rows, used, items, links.only_between(topology, axes), [None] * 2)
    columns = kernel.first(count * parts, RANK), jacobians.reshape(RANK, -1)
    solved = kernel.sweep(lambda _, x, own: [solve(own, x)], *columns, shared, [None])[0].reshape(
        weighted.shape
    )

    def small() -> Array:
        i, j = np.indices((most, most)).reshape(2, -1)
        items = kernel.pick(weighted, i), kernel.pick(solved, j)
        (blocks,) = kernel.sweep(lambda _, x, __: [x[0] @ x[1].T], used[i] & used[j], items, (), [None])
        matrix = blocks.reshape(most, most, parts, parts).swapaxes(1, 2).reshape(RANK, RANK)
        return dense_lu.factor(matrix + np.eye(RANK, dtype=axes.dtype))

    return Update(
        count, weighted, solved, lax.cond(count > 0, small, lambda: jnp.zeros((RANK, RANK), axes.dtype))
    ), total > most


def correct(update: Update, found: Array) -> Array:
    """From the solution along the trees to that with the links."""
    used = kernel.first(update.count, len(update.solved))

    def corrected() -> Array:
        (loads,) = kernel.sweep(lambda _, x, found: [x @ found], used, update.weighted, found, [None])
        shares = dense_lu.above(update.factors, dense_lu.below(update.factors, loads.reshape(-1, 1))).reshape(
            loads.shape
        )
        bins = [Bins.of(np.zeros(len(used)), 1)]
        return (
            found
            - kernel.sweep(lambda _, x, __: [x[0] @ x[1]], used, (shares, update.solved), (), bins)[0][0]
        )

    return lax.cond(update.count > 0, corrected, lambda: found)
