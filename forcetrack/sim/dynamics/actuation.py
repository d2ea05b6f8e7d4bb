"""Actuators: their filters, their transmissions, and the force that they ask for."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.spatial import apply, clamp, dot


class Drive(NamedTuple):
    moment: Float[Array, "actuator dof"]
    force: Float[Array, " actuator"]  # before the force range is applied
    stiffness: Float[Array, " actuator"]  # how fast that force falls with length
    damping: Float[Array, " actuator"]  # and with speed


def activate(
    topology: Topology, parameters: Parameters, activation: Array, act: Array
) -> tuple[Array, Array]:
    """The input of each actuator during a step, and the activations after it."""
    actuators, step = topology.actuators, parameters.timestep
    control = clamp(act, *parameters.actuator_control_range.T)
    if not len(actuators.filtered):
        return control, activation
    goal, is_filter = select(control, actuators.filtered), actuators.time_constant > 0
    decay = jnp.exp(-step / np.where(is_filter, actuators.time_constant, 1.0))
    after = jnp.where(is_filter, goal + (activation - goal) * decay, activation + step * goal)
    after = clamp(after, *actuators.activation_range.T)
    during = jnp.where(actuators.early, after, (activation + after) / 2)
    return control.at[actuators.filtered].set(during, unique_indices=True), after


def coordinates(topology: Topology, q: Array) -> Float[Array, " dof"]:
    """q with one number for each dof: a ball joint has its rotation vector."""
    zero = np.zeros(topology.nq)
    zero[kinematics.rotary_places(topology.joints)[1][:, 0]] = 1
    return kinematics.displacement(topology.joints, q, zero)


def _moments(topology: Topology, poses: Poses, q: Array) -> Array:
    actuators, joints = topology.actuators, topology.joints
    moment = jnp.asarray(actuators.moment, q.dtype)
    if actuators.wrench.any():
        rotation = select(poses.rotation, actuators.body)
        torque, force = (apply(rotation, part) for part in np.split(actuators.wrench, 2, -1))
        wrench = spatial.join(torque + spatial.cross(select(poses.pos, actuators.body), force), force)
        moment += topology.tree.body_dofs[actuators.body] * (wrench @ poses.axes.T)
    rotary, q_rotary, dof_rotary = kinematics.rotary_places(joints)
    for index in np.flatnonzero(actuators.in_parent.any(1)):
        (place,) = np.flatnonzero(joints.body[rotary] == actuators.body[index])
        torque = actuators.in_parent[index] @ spatial.matrix(select(q, q_rotary[place]))
        moment = moment.at[index, dof_rotary[place]].set(torque, unique_indices=True)
    return moment


def drive(
    topology: Topology, parameters: Parameters, poses: Poses, q: Array, qd: Array, inputs: Array
) -> Drive:
    moment = parameters.actuator_gear[:, None] * _moments(topology, poses, q)
    length = jnp.where(topology.actuators.has_length, moment @ coordinates(topology, q), 0.0)
    terms = parameters.actuator_gain * inputs[:, None] + parameters.actuator_bias
    is_servo = np.isin(np.arange(topology.nu), topology.actuators.servo)[:, None]
    terms = jnp.where(is_servo | (np.arange(3) == 0)[None], terms, 0.0)
    force = dot(terms, jnp.stack([jnp.ones_like(length), length, moment @ qd], -1))
    return Drive(moment, force, -terms[:, 1], -terms[:, 2])
