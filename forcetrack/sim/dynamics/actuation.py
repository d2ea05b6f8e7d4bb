"""Actuators: their filters, their transmissions, and the force that they ask for."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.dynamics import kinematics, smooth
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.dynamics.tendons import Lengths
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.shapes import Table
from forcetrack.sim.model.topology import SharedLimits, Topology
from forcetrack.sim.spatial import apply, clamp, dot


class Drive(NamedTuple):
    """Forces that the solver takes implicitly: of servos, and of dofs whose actuators share a limit."""

    moment: Float[Array, "row dof"]
    force: Float[Array, " row"]  # before the bounds are applied
    stiffness: Float[Array, " row"]  # how fast that force falls with length
    damping: Float[Array, " row"]  # and with speed
    bounds: Float[Array, "row 2"]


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
    topology: Topology,
    parameters: Parameters,
    poses: Poses,
    q: Array,
    qd: Array,
    inputs: Array,
    tendons: Lengths,
) -> tuple[Float[Array, " dof"], Drive]:
    """The joint forces of motors, and the rest."""
    actuators, gear, bounds = topology.actuators, parameters.actuator_gear, parameters.actuator_force_range
    moment = gear[:, None] * _moments(topology, poses, q)
    length = jnp.where(actuators.has_length, moment @ coordinates(topology, q), 0.0)
    length += gear * (actuators.tendon @ tendons.length)
    moment += gear[:, None] * (actuators.tendon @ tendons.moment)
    terms = parameters.actuator_gain * inputs[:, None] + parameters.actuator_bias
    is_servo = np.isin(np.arange(topology.nu), actuators.servo)
    terms = jnp.where(is_servo[:, None] | (np.arange(3) == 0)[None], terms, 0.0)
    force = dot(terms, jnp.stack([jnp.ones_like(length), length, moment @ qd], -1))
    each = Drive(moment, force, -terms[:, 1], -terms[:, 2], bounds)

    direct = jnp.where(is_servo | actuators.shared.moves.any(1), 0.0, clamp(force, *bounds.T)) @ moment
    servos = jax.tree.map(lambda x: select(x, actuators.own_rows), each)
    if not len(actuators.shared.dofs):
        return direct, servos
    lift = smooth.compensation(topology, parameters, poses)
    lift = jnp.where(
        np.isin(np.arange(topology.nv), actuators.shared.dofs[actuators.shared.with_gravity]), lift, 0.0
    )
    return direct - lift, jax.tree.map(
        lambda *x: jnp.concatenate(x), servos, _shared(actuators.shared, each, is_servo, lift)
    )


def _shared(limits: SharedLimits, each: Drive, is_servo: Table, lift: Array) -> Drive:
    """A servo that is alone on its dof keeps its own limit as a bound. Any other is limited before the step."""
    total = limits.on_tendon @ each.force
    held = clamp(total, *limits.tendon_range.T)
    cut = spatial.divide(total - held, total, total != held) @ limits.on_tendon
    force, servos = each.force * (1 - cut), limits.moves & is_servo[:, None]
    is_alone = (servos.sum(1) == 1) & (servos @ servos.sum(0) == 1)
    clamped = jnp.where(is_alone, force, clamp(force, *each.bounds.T))
    moment = select(jnp.where(limits.moves, each.moment, 0.0).T, limits.dofs)
    # Each row of a servo's stiffness matrix is lumped on its diagonal, which errs on the stable side.
    lumped = abs(moment) * jnp.where((clamped == force) & (cut == 0), abs(moment).sum(0), 0.0)[None]
    rest = moment @ jnp.where(is_alone, 0.0, clamped) + select(lift, limits.dofs)
    own = servos.T[limits.dofs] & is_alone[None]
    ends = jnp.where(own[..., None], each.bounds[None], 0.0).sum(1)
    arm, is_open = jnp.where(own, moment, 0.0).sum(1, keepdims=True), ~jnp.isfinite(ends)
    ends = jnp.where(
        is_open, ends * lax.stop_gradient(spatial.sign(arm)), arm * jnp.where(is_open, 0.0, ends)
    )
    ends = jnp.where(
        own.any(1)[:, None],
        rest[:, None] + jnp.where(arm < 0, ends[:, ::-1], ends),
        np.array([[-np.inf, np.inf]]),
    )
    return Drive(
        jnp.eye(len(lift), dtype=lift.dtype)[limits.dofs],
        rest + moment @ jnp.where(is_alone, force, 0.0),
        lumped @ each.stiffness,
        lumped @ each.damping,
        clamp(ends, limits.range[:, :1], limits.range[:, 1:]),
    )
