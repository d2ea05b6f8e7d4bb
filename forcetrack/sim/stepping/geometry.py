"""The geometry and the velocities of one world at one instant."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from forcetrack.sim.collision import dispatch, distance, driver, narrow_phase
from forcetrack.sim.collision.contact_map import Slots
from forcetrack.sim.collision.narrow_phase import Contacts
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Topology


class Scene(NamedTuple):
    poses: Poses
    scripted: Array  # the twists of mocap bodies
    twists: Array
    contacts: Contacts | None
    slots: Slots | None
    overflows: Array  # whether a point found no room


@partial(jax.jit, static_argnums=0)
def observe(
    topology: Topology,
    parameters: Parameters,
    q: Array,
    qd: Array,
    mocap: tuple[Array, Array],
    horizon: Array,
) -> Scene:
    placements, poses, scripted, twists = _motion(topology, parameters, q, qd, mocap)
    if not topology.pairs.groups:
        return Scene(poses, scripted, twists, None, None, jnp.array(False))
    return Scene(
        poses, scripted, twists, *driver.find(topology, parameters, placements, poses, twists, horizon)
    )


def _motion(
    topology: Topology, parameters: Parameters, q: Array, qd: Array, mocap: tuple[Array, Array]
) -> tuple[Any, ...]:
    placements = kinematics.placements_of(topology, parameters)
    poses = kinematics.forward(topology, placements, q, mocap[0])
    scripted = kinematics.mocap_twists(topology, poses, mocap[1])
    return placements, poses, scripted, kinematics.twists(topology, poses.axes, qd) + scripted


def describe(
    topology: Topology, parameters: Parameters, q: Array, qd: Array, mocap: tuple[Array, Array]
) -> tuple[Any, ...]:
    """q with unit quaternions, and the poses, velocities and gaps that it gives."""
    pairs, q = topology.pairs, kinematics.integrate(topology.joints, q, jnp.zeros_like(qd))
    placements, poses, _, twists = _motion(topology, parameters, q, qd, mocap)
    if not pairs.has_gaps:
        return q, *kinematics.body_states(poses, twists), None
    placed = narrow_phase.place(
        topology, parameters.geom_size, placements, poses, twists, jnp.zeros((), q.dtype)
    )[0]
    gaps = [jnp.zeros(0, q.dtype)]
    for group in pairs.groups:
        geoms, first_moves = pairs.geoms[group.rows], topology.tree.moves[pairs.bodies[group.rows, 0]]
        sides = (jax.tree.map(partial(select, index=side), placed) for side in geoms.T)
        first, second, _ = jax.vmap(narrow_phase.side_by_side)(*sides, first_moves)
        solids = dispatch.solids_of(topology.shapes, geoms)
        gaps.append(distance.between(group.kind, solids, first, second, parameters.terrain_heights))
    return q, *kinematics.body_states(poses, twists), jnp.concatenate(gaps) - pairs.margin.astype(q.dtype)
