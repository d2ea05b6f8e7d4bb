"""Find the contact points of a world: in fixed slots for a small scene, and else in the buffer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import kernel
from forcetrack.sim.collision import broad_phase, buffer, dispatch, narrow_phase
from forcetrack.sim.collision.contact_map import UNROLLED_POINTS, Slots
from forcetrack.sim.collision.narrow_phase import Contacts, Placed
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Group, Placements, Topology


def find(
    topology: Topology,
    parameters: Parameters,
    placements: Placements,
    poses: Poses,
    twists: Array,
    horizon: Array,
) -> tuple[Contacts, Slots | None, Array]:
    """The points, their slots unless those are fixed, and whether any point found no room."""
    pairs = topology.pairs
    placed, bounds = narrow_phase.place(topology, parameters.geom_size, placements, poses, twists, horizon)
    if pairs.capacity is not None:
        return buffer.fill(topology, placed, bounds, parameters.terrain_heights, horizon)
    # One collision can pass twice a body's speed on to another, which may meet a third head on.
    reach = jax.lax.stop_gradient(
        3 * placed.travel[np.unique(pairs.geoms)].max() + horizon * narrow_phase.SPARE_SPEED
    )
    near = broad_phase.near_pairs(topology, bounds, jnp.full_like(placed.radius, reach / 2))
    found = [_in_fixed_slots(topology, group, placed, near[group], reach) for group in pairs.groups]
    return jax.tree.map(lambda *x: jnp.concatenate(x), *found), None, jnp.array(False)


def _in_fixed_slots(topology: Topology, group: Group, placed: Placed, near: Array, reach: Array) -> Contacts:
    pairs, geoms = topology.pairs, topology.pairs.geoms[group.rows]
    function = dispatch.direct(group.kind, dispatch.solids_of(topology.shapes, geoms))
    unroll = len(geoms) * group.points <= UNROLLED_POINTS and group.kind != dispatch.PLANE_MESH

    def one(_: Array, item: Any, reach: Array) -> list[Contacts]:
        return [narrow_phase.collide(function, *item, reach)]

    facts = topology.tree.moves[pairs.bodies[group.rows, 0]], pairs.margin[group.rows].astype(reach.dtype)
    items = *(kernel.pick(placed, side) for side in geoms.T), *map(jnp.asarray, facts)
    (contacts,) = kernel.sweep(one, jnp.ones_like(near) if unroll else near, items, reach, [None], unroll)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), contacts)
