"""The geometry and the velocities of one world at one instant."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim.collision import driver
from forcetrack.sim.collision.driver import Contacts
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Topology


class Scene(NamedTuple):
    poses: Poses
    scripted: Array  # the twists of mocap bodies
    twists: Array
    contacts: Contacts | None
    gaps: Array  # [m] the smallest of each pair


@partial(jax.jit, static_argnums=0)
def observe(
    topology: Topology,
    parameters: Parameters,
    q: Array,
    qd: Array,
    mocap: tuple[Array, Array],
    horizon: Array,
) -> Scene:
    placements = parameters.placements or jax.tree.map(lambda x: np.array(x, q.dtype), topology.placements)
    poses = kinematics.forward(topology, placements, q, mocap[0])
    scripted = kinematics.mocap_twists(topology, poses, mocap[1])
    twists = kinematics.twists(topology, poses.axes, qd) + scripted
    if not topology.pairs.groups:
        return Scene(poses, scripted, twists, None, jnp.zeros(0, q.dtype))
    return Scene(
        poses, scripted, twists, *driver.find(topology, parameters, placements, poses, twists, horizon)
    )


def describe(
    topology: Topology, parameters: Parameters, q: Array, qd: Array, mocap: tuple[Array, Array]
) -> tuple[Any, ...]:
    """q with unit quaternions, and the poses, velocities and gaps that it gives."""
    q = kinematics.integrate(topology.joints, q, jnp.zeros_like(qd))
    scene = observe(topology, parameters, q, qd, mocap, parameters.timestep)
    return q, *kinematics.body_states(scene.poses, scene.twists), scene.gaps
