"""Poses and velocities of bodies from joint coordinates.

Positions and twists are taken about an origin that travels with each tree of bodies, so float32
is as exact far from the world's origin as near it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.state import Motion, Transform
from forcetrack.sim.model.topology import Joint, Joints, Placements, Table, Topology
from forcetrack.sim.spatial import apply, cross


class Poses(NamedTuple):
    origin: Float[Array, "body 3"]  # [m], world frame: the origin of the body's tree
    pos: Float[Array, "body 3"]  # [m] from that origin
    quat: Float[Array, "body 4"]
    rotation: Float[Array, "body 3 3"]
    axes: Float[Array, "dof 6"]  # the twist of each dof at unit speed


def rotary_places(joints: Joints) -> tuple[Table, Table, Table]:
    """The joints that hold a quaternion, its place in q, and the place of its spin in qd."""
    (rotary,) = np.nonzero(joints.kind <= Joint.BALL)
    skip = 3 * (joints.kind[rotary] == Joint.FREE)
    q, dof = joints.q_start[rotary] + skip, joints.dof_start[rotary] + skip
    return rotary, q[:, None] + np.arange(4), dof[:, None] + np.arange(3)


def linear_places(joints: Joints) -> tuple[Table, Table]:
    """The places in q and qd of the coordinates that simply add up."""
    _, q, dof = rotary_places(joints)
    return np.delete(np.arange(len(joints.reference)), q), np.delete(np.arange(len(joints.dof_joint)), dof)


def _merge(first: Array, second: Array, places: tuple[Table, Table]) -> Array:
    order = np.argsort(np.concatenate([place.ravel() for place in places]))
    return select(jnp.concatenate([first, second.ravel()]), order)


def integrate(joints: Joints, q: Array, change: Array) -> Array:
    """Move by a velocity times a time."""
    (q_linear, dof_linear), (_, q_rotary, dof_rotary) = linear_places(joints), rotary_places(joints)
    turned = spatial.multiply(select(q, q_rotary), spatial.exp(select(change, dof_rotary)))
    moved = select(q, q_linear) + select(change, dof_linear)
    return _merge(moved, spatial.direction(turned)[0], (q_linear, q_rotary))


def drift(joints: Joints, q: Array, change: Array, remainder: Array) -> tuple[Array, Array]:
    """As `integrate`, carrying along the part of each move that was too small for q to hold.

    Without it, a slow body far from the origin would stand still in float32, and a stiff spring
    would push in steps of one rounding unit.
    """
    q_linear, dof_linear = linear_places(joints)
    moved = integrate(joints, q, change + remainder)
    lost = select(change + remainder, dof_linear) - select(moved - q, q_linear)
    dof_rotary = rotary_places(joints)[2]
    return moved, stop_gradient(_merge(lost, jnp.zeros(dof_rotary.shape, q.dtype), (dof_linear, dof_rotary)))


def displacement(joints: Joints, q: Array, start: Table) -> Array:
    """The change that `integrate` would need to go from a fixed pose to q."""
    (q_linear, dof_linear), (_, q_rotary, dof_rotary) = linear_places(joints), rotary_places(joints)
    turn = spatial.log(spatial.multiply(spatial.conjugate(start[q_rotary]), select(q, q_rotary)))
    return _merge(select(q, q_linear) - start[q_linear], turn, (dof_linear, dof_rotary))


def _joint_frames(joints: Joints, placements: Placements, q: Array) -> tuple[Array, Array]:
    """The shift and the turn of each joint."""
    kind, count = joints.kind[:, None], len(joints.kind)
    travel = (select(q, joints.q_start) - joints.reference[joints.q_start])[:, None]
    half = jnp.where(kind == Joint.HINGE, travel / 2, 0.0)
    quat = jnp.concatenate([jnp.cos(half), jnp.sin(half) * placements.joint_axis], -1)
    rotary, q_rotary, _ = rotary_places(joints)
    rows = np.arange(count)
    rows[rotary] = count + np.arange(len(rotary))
    quat = select(jnp.concatenate([quat, select(q, q_rotary)]), rows)
    free = select(q, np.where(kind == Joint.FREE, joints.q_start[:, None] + np.arange(3), 0))
    swing = placements.joint_pos - apply(spatial.matrix(quat), placements.joint_pos)
    slide = travel * placements.joint_axis
    return jnp.where(kind == Joint.FREE, free, jnp.where(kind == Joint.SLIDE, slide, swing)), quat


def _ancestry(parent: Table) -> Table:
    """(frame, frame) 1 where the second is the first or carries it."""
    mask = np.eye(len(parent))
    for _ in range(len(parent).bit_length()):
        mask, parent = np.maximum(mask, mask[parent]), parent[parent]
    return mask


def placements_of(topology: Topology, parameters: Parameters) -> Placements:
    if parameters.placements is not None:
        return parameters.placements
    fixed, posed = (
        jax.tree.map(lambda x: np.array(x, parameters.timestep.dtype), topology.placements),
        topology.tree.posed,
    )
    if parameters.body_pose is None:
        return fixed
    return fixed._replace(
        body_pos=jnp.asarray(fixed.body_pos).at[posed].set(parameters.body_pose[:, :3], unique_indices=True),
        body_quat=jnp.asarray(fixed.body_quat)
        .at[posed]
        .set(parameters.body_pose[:, 3:], unique_indices=True),
    )


def forward(topology: Topology, placements: Placements, q: Array, mocap: Array) -> Poses:
    """Poses at q, whose quaternions must be of unit length."""
    tree, joints = topology.tree, topology.joints
    body_pos = jnp.asarray(placements.body_pos, q.dtype)
    body_quat = jnp.asarray(placements.body_quat, q.dtype)
    if len(tree.mocap_body):
        body_pos = body_pos.at[tree.mocap_body].set(mocap[:, :3], unique_indices=True)
        body_quat = body_quat.at[tree.mocap_body].set(mocap[:, 3:], unique_indices=True)
    joint_pos, joint_quat = _joint_frames(joints, placements, q)
    shift, turn = jnp.concatenate([body_pos, joint_pos]), jnp.concatenate([body_quat, joint_quat])

    ancestry = _ancestry(tree.frame_parent)
    depth, place = ancestry.sum(1), np.zeros(len(ancestry), int)
    levels = [turn[:1]]
    for level in range(2, int(depth.max()) + 1):
        (frames,) = np.nonzero(depth == level)
        parents = select(levels[-1], place[tree.frame_parent[frames]])
        levels.append(spatial.multiply(parents, select(turn, frames)))
        place[frames] = np.arange(len(frames))
    quat = select(jnp.concatenate(levels), np.argsort(np.argsort(depth, kind="stable")))
    rotation = spatial.matrix(quat)

    steps = apply(select(rotation, tree.frame_parent), shift)
    origins = ancestry[tree.origin_frame]
    joint_frame = len(tree.body_frame) + np.arange(len(joints.kind))
    before = tree.frame_parent[joint_frame]
    anchors = (ancestry[before] - origins[joints.body]) @ steps
    anchors += apply(select(rotation, before), placements.joint_pos)
    pos = (ancestry[tree.body_frame] - origins) @ steps
    anchors = jnp.where(joints.kind[:, None] == Joint.FREE, select(pos, joints.body), anchors)
    axes = _axes(joints, placements, rotation, (before, joint_frame), anchors)
    return Poses(origins @ steps, pos, select(quat, tree.body_frame), select(rotation, tree.body_frame), axes)


def _axes(
    joints: Joints, placements: Placements, rotation: Array, frames: tuple[Table, Table], anchors: Array
) -> Array:
    joint = joints.dof_joint
    kind, index = joints.kind[joint], np.arange(len(joint)) - joints.dof_start[joint]
    slides = (kind == Joint.SLIDE) | ((kind == Joint.FREE) & (index < 3))
    scalar = kind >= Joint.SLIDE
    local = jnp.where(scalar[:, None], select(placements.joint_axis, joint), np.eye(3)[index % 3])
    frame = np.where(scalar | slides, frames[0][joint], frames[1][joint])
    axis = apply(select(rotation, frame), local)
    turning = spatial.join(axis, cross(select(anchors, joint), axis))
    return jnp.where(slides[:, None], spatial.join(jnp.zeros_like(axis), axis), turning)


def twists(topology: Topology, axes: Array, qd: Array) -> Float[Array, "body 6"]:
    return topology.tree.body_dofs @ (axes * qd[:, None])


def by_dof(topology: Topology, values: Array) -> Array:
    """For each dof, the sum over the bodies that it moves."""
    return select(jnp.tensordot(topology.tree.subtree, values, 1), topology.dof_body)


def joint_forces(topology: Topology, axes: Array, wrenches: Array) -> Float[Array, " dof"]:
    return spatial.dot(axes, by_dof(topology, wrenches))


def mocap_velocity(before: Array, after: Array, time: Array) -> Float[Array, "mocap 6"]:
    turn = spatial.log(spatial.multiply(after[:, 3:], spatial.conjugate(before[:, 3:])))
    return spatial.join(turn, after[:, :3] - before[:, :3]) / time


def mocap_twists(topology: Topology, poses: Poses, velocity: Array) -> Float[Array, "body 6"]:
    """The twists of the bodies that are fixed to mocap bodies."""
    tree = topology.tree
    spin = spatial.halves(velocity)[0]
    linear = spatial.point_velocity(velocity, -select(poses.pos, tree.mocap_body))
    return tree.body_mocap @ spatial.join(spin, linear)


def body_states(poses: Poses, body_twists: Array) -> tuple[Transform, Motion]:
    velocity = spatial.point_velocity(body_twists, poses.pos)
    pose = Transform((poses.origin + poses.pos)[1:], poses.quat[1:])
    return pose, Motion(body_twists[1:, :3], velocity[1:])
