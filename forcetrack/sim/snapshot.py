"""The geometry and the velocities of one world at one instant."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import collision, contact, kinematics, solver
from forcetrack.sim.collision import Contacts
from forcetrack.sim.kinematics import Poses
from forcetrack.sim.parameters import Parameters
from forcetrack.sim.spatial import dot
from forcetrack.sim.topology import Topology


class Scene(NamedTuple):
    poses: Poses
    scripted: Array  # the twists of mocap bodies
    twists: Array
    contacts: Contacts | None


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
        return Scene(poses, scripted, twists, None)
    return Scene(
        poses, scripted, twists, collision.find(topology, parameters, placements, poses, twists, horizon)
    )


def refined(topology: Topology, scene: Scene, remainder: Array) -> Scene:
    """With the gaps moved by what rounding left out of q."""
    if scene.contacts is None:
        return scene
    contacts = scene.contacts
    items = (contacts.arms, contacts.normal, solver.point_twists(topology, scene.poses.axes, remainder))

    def one(near: Array, item: Any, _: Any) -> list[Array]:
        return [jnp.where(near, dot(item[1], contact.velocity(item[0], item[2])), 0.0)]

    (shift,) = solver.over_points(topology, one, contacts.near, lax.stop_gradient(items), (), [None])
    return scene._replace(contacts=contacts._replace(gap=contacts.gap + shift))


def describe(
    topology: Topology, parameters: Parameters, q: Array, qd: Array, mocap: tuple[Array, Array]
) -> tuple[Any, ...]:
    """q with unit quaternions, and the poses, velocities and gaps that it gives."""
    q = kinematics.integrate(topology.joints, q, jnp.zeros_like(qd))
    scene = observe(topology, parameters, q, qd, mocap, parameters.timestep)
    return q, *kinematics.body_states(scene.poses, scene.twists), gaps(topology, scene)


def gaps(topology: Topology, scene: Scene) -> Array:
    if scene.contacts is None:
        return jnp.zeros(0, scene.twists.dtype)
    return collision.pair_gaps(topology, scene.contacts.gap)
