"""Scalar constraints: joint friction, limits, tendons, equalities and servos, all in one form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.constraints import stabilization
from forcetrack.sim.constraints.stabilization import Clock
from forcetrack.sim.dynamics import actuation, kinematics
from forcetrack.sim.dynamics.actuation import Drive
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.dynamics.tendons import Lengths
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Attachment, Joint, Table, Topology
from forcetrack.sim.spatial import clamp

_TURN_SPEED = 2.0  # [rad/s] The fastest that a joint comes back from beyond its limit.
_MEND = 0.5  # The share of an equality's error that one step removes; more passes on more rounding.
# The speed at which an equality gives way, over the speed that its impulse cancels. The rows of a closed linkage are
# redundant, and rounding makes them contradict each other; stiffer ones would fight without bound.
_YIELD = 1e-4
_MEND_SPEED = 2.0  # [m/s or rad/s] The fastest that it does so.


class Rows(NamedTuple):
    """impulse = clip(offset - slope * (jacobian @ change of qd), low, high)"""

    jacobian: Float[Array, "row dof"]
    offset: Float[Array, " row"]
    slope: Float[Array, " row"]
    low: Float[Array, " row"]
    high: Float[Array, " row"]
    inertia: Float[Array, " row"]  # roughly what the row moves; it only scales the solver


class Motion(NamedTuple):
    """What rows are built from."""

    q: Array
    qd: Array
    diagonal: Array  # of the mass matrix
    clock: Clock

    def inertia(self, jacobian: Any) -> Array:
        mobility = (jacobian * jacobian) @ (1 / self.diagonal)
        return stop_gradient(1 / (mobility + 1e-6 / self.diagonal.max()))

    def rows(self, jacobian: Any, *rest: Any) -> Rows:
        filled = (jnp.broadcast_to(jnp.asarray(x, self.q.dtype), len(jacobian)) for x in rest)
        return Rows(jnp.asarray(jacobian, self.q.dtype), *filled, self.inertia(jacobian))

    def rigid(self, jacobian: Any, speed: Any, low: Any, high: Any) -> Rows:
        """Rows that reach a speed, if the impulse for that is within bounds."""
        slope = self.inertia(jacobian) / stabilization.softness(self.q.dtype)
        return self.rows(jacobian, slope * (speed - jacobian @ self.qd), slope, low, high)

    def stops(self, jacobian: Any, gap: Array, position: Array, fastest: Any) -> Rows:
        noise, impact = spatial.rounding(abs(position)), self.clock.impact
        lowest = jnp.where(impact, 0.0, stabilization.lowest_speed(gap, noise, self.clock, fastest))
        return self.rigid(
            jacobian, lowest, 0.0, jnp.where(impact & (gap > stabilization.SETTLE_GAP + noise), 0.0, jnp.inf)
        )

    def equal(self, jacobian: Any, error: Array, drift: Any = 0.0, by_threes: bool = False) -> Rows:
        """The three rows of a vector share one inertia, since a planar linkage cannot move along one of them."""
        mend = clamp(-_MEND * error / self.clock.horizon, -_MEND_SPEED, _MEND_SPEED)
        speed = jnp.where(self.clock.impact, jacobian @ self.qd, mend - drift)
        inertia = self.inertia(jacobian)
        if by_threes:
            inertia = jnp.repeat(3 / (1 / inertia).reshape(-1, 3).sum(1), 3)
        slope = inertia / _YIELD
        return self.rows(jacobian, slope * (speed - jacobian @ self.qd), slope, -jnp.inf, jnp.inf)._replace(
            inertia=inertia
        )

    def springs(self, jacobian: Any, force: Array, stiffness: Any, damping: Any, bounds: Any) -> Rows:
        law = stabilization.spring(
            force, stiffness, damping, jacobian @ self.qd, self.inertia(jacobian), self.clock
        )
        finite = jnp.isfinite(bounds)
        impulses = jnp.where(finite, self.clock.length * jnp.where(finite, bounds, 0.0), bounds)
        return self.rows(jacobian, *law, *impulses.T)


def count(topology: Topology) -> tuple[int, int]:
    """The number of rows, and how many of the first are constraints rather than applied forces."""
    joints, tendons, actuators = topology.joints, topology.tendons, topology.actuators
    limits = 2 * len(joints.limited) - np.sum(joints.kind[joints.limited] == Joint.BALL)
    tendon_rows = 2 * len(tendons.limited) + np.count_nonzero(tendons.friction)
    equalities = len(topology.couplings) + sum(3 if a.quats is None else 6 for a in topology.attachments)
    constraints = int(len(joints.passive) + limits + tendon_rows + equalities)
    return constraints + len(_sprung(topology)) + len(actuators.own_rows) + len(
        actuators.shared.dofs
    ), constraints


def are_single(topology: Topology) -> bool:
    """Whether each row acts on one dof, and so adds only to the diagonal of Newton's matrix."""
    joints, tendons, actuators = topology.joints, topology.tendons, topology.actuators
    used = [*tendons.limited, *np.flatnonzero(tendons.friction), *_sprung(topology)]
    moments = np.concatenate([tendons.moment[used], actuators.moment[actuators.own_rows]])
    wide = [
        tendons.is_spatial[used],
        actuators.tendon[actuators.own_rows],
        np.count_nonzero(moments, 1) > 1,
        actuators.wrench[actuators.own_rows],
        actuators.in_parent[actuators.own_rows],
        joints.kind[joints.limited] == Joint.BALL,
    ]
    return not (topology.couplings or topology.attachments or any(x.any() for x in wide))


def build(
    topology: Topology,
    parameters: Parameters,
    poses: Poses,
    scripted: Array,
    drive: Drive,
    lengths: Lengths,
    motion: Motion,
) -> Rows:
    """`scripted` holds the twists of mocap bodies."""
    angles = actuation.coordinates(topology, motion.q)
    passive = topology.joints.passive
    friction = motion.clock.length * select(parameters.dof_friction, passive)
    parts = [
        motion.rigid(np.eye(topology.nv)[passive], 0.0, -friction, friction),
        *_joint_limits(topology, parameters, angles, motion),
        *_couplings(topology, angles, lengths, motion),
        *(_attachment(topology, poses, scripted, a, motion) for a in topology.attachments),
        *_tendons(topology, lengths, motion),
    ]
    if len(drive.force):
        parts.append(motion.springs(*drive))
    return jax.tree.map(lambda *x: jnp.concatenate(x), *parts)


def _between(motion: Motion, jacobian: Any, position: Array, bounds: Any, fastest: Any) -> list[Rows]:
    return [
        motion.stops(jacobian, position - bounds[:, 0], position, fastest),
        motion.stops(-jacobian, bounds[:, 1] - position, position, fastest),
    ]


def _joint_limits(topology: Topology, parameters: Parameters, angles: Array, motion: Motion) -> list[Rows]:
    joints, unit, parts = topology.joints, np.eye(topology.nv), []
    kind, dof = joints.kind[joints.limited], joints.dof_start[joints.limited]
    bounds = parameters.joint_range + joints.margin[joints.limited, None] * np.array([[1, -1]])
    if len(scalar := np.flatnonzero(kind != Joint.BALL)):
        fastest = np.where(kind[scalar] == Joint.HINGE, _TURN_SPEED, stabilization.RECOVERY_SPEED)
        parts += _between(
            motion, unit[dof[scalar]], select(angles, dof[scalar]), select(bounds, scalar), fastest
        )
    if len(balls := np.flatnonzero(kind == Joint.BALL)):
        dofs = dof[balls, None] + np.arange(3)
        axis, angle = spatial.direction(select(angles, dofs))
        jacobian = -jnp.einsum("ra,rad->rd", axis, unit[dofs])
        parts.append(motion.stops(jacobian, select(bounds, balls)[:, 1] - angle, angle, _TURN_SPEED))
    return parts


def _sprung(topology: Topology) -> Table:
    return np.flatnonzero((topology.tendons.stiffness != 0) | (topology.tendons.damping != 0))


def _tendons(topology: Topology, lengths: Lengths, motion: Motion) -> list[Rows]:
    tendons, parts = topology.tendons, []
    if len(limited := tendons.limited):
        fastest = np.where(tendons.is_spatial[limited], stabilization.RECOVERY_SPEED, _TURN_SPEED)
        moment, length = select(lengths.moment, limited), select(lengths.length, limited)
        parts += _between(motion, moment, length, tendons.range[limited], fastest)
    if len(rough := np.flatnonzero(tendons.friction)):
        friction = motion.clock.length * tendons.friction[rough]
        parts.append(motion.rigid(select(lengths.moment, rough), 0.0, -friction, friction))
    if len(sprung := _sprung(topology)):
        moment, (shortest, longest) = select(lengths.moment, sprung), tendons.rest[sprung].T
        length, damping = select(lengths.length, sprung), tendons.damping[sprung]
        slack = (length > shortest) & (length < longest)
        stiffness = jnp.where(slack, 0.0, tendons.stiffness[sprung])
        stretch = length - jnp.where(length < longest, shortest, longest)
        force = -stiffness * stretch - damping * (moment @ motion.qd)
        parts.append(motion.springs(moment, force, stiffness, damping, np.array([[-np.inf, np.inf]])))
    return parts


def _couplings(topology: Topology, angles: Array, lengths: Lengths, motion: Motion) -> list[Rows]:
    if not topology.couplings:
        return []
    first, second, polynomial = map(np.stack, zip(*topology.couplings, strict=True))
    q_linear, dof_linear = kinematics.linear_places(topology.joints)
    reference = np.zeros(topology.nv)
    reference[dof_linear] = topology.joints.reference[q_linear]
    travel = jnp.concatenate([angles - reference, lengths.length - topology.tendons.reference])
    moments = jnp.concatenate([np.eye(topology.nv, dtype=angles.dtype), lengths.moment])
    driver, value, slope = second @ travel, 0.0, 0.0
    for coefficient in polynomial.T[::-1]:
        value, slope = value * driver + coefficient, slope * driver + value
    return [motion.equal((first - jnp.asarray(slope)[:, None] * second) @ moments, first @ travel - value)]


def _attachment(topology: Topology, poses: Poses, scripted: Array, tie: Attachment, motion: Motion) -> Rows:
    bodies = np.array(tie.bodies)
    origin, pos, quat, rotation = (select(x, bodies) for x in poses[:4])
    arm = pos + spatial.apply(rotation, tie.anchors)
    moved = topology.tree.body_dofs[bodies][:, :, None] * poses.axes[None]
    twists = jnp.concatenate([moved, select(scripted, bodies)[:, None]], 1)
    speeds = spatial.point_velocity(twists, arm[:, None])
    error = (origin[0] - origin[1]) + (arm[0] - arm[1])
    if tie.quats is not None:
        one, other = spatial.multiply(quat, tie.quats)
        error = spatial.join(spatial.log(spatial.multiply(one, spatial.conjugate(other))), error)
        speeds = spatial.join(twists[..., :3], speeds)
    relative = (speeds[0] - speeds[1]).T
    return motion.equal(relative[:, :-1], error, relative[:, -1], by_threes=True)
