"""The tree of bodies and joints."""

from typing import Any

import numpy as np

from forcetrack.sim.loading.mjcf.library import switched_on, tidy
from forcetrack.sim.model.topology import Joint, Joints, Placements, Tree


def joints(model: Any) -> Joints:
    joint = model.dof_jntid
    plain = (
        (model.jnt_type[joint] == Joint.FREE)
        & (model.jnt_stiffness[joint] == 0)
        & (model.dof_frictionloss == 0)
    )
    return Joints(
        kind=np.array(model.jnt_type),
        body=np.array(model.jnt_bodyid),
        q_start=np.array(model.jnt_qposadr),
        dof_start=np.array(model.jnt_dofadr),
        dof_joint=np.array(model.dof_jntid),
        limited=np.flatnonzero(model.jnt_limited * switched_on(model, "CONSTRAINT", "LIMIT")),
        passive=np.flatnonzero(~plain),
        margin=np.array(model.jnt_margin),
        reference=_pose(model, model.qpos0, np.ones(model.njnt, bool)),
        spring_rest=_pose(model, model.qpos_spring, model.jnt_stiffness == 0),
    )


def _pose(model: Any, q: np.ndarray, unneeded: np.ndarray) -> np.ndarray:
    """Free bodies are moved to the origin, so that where they start does not change the kernel."""
    q = np.array(q)
    for start in model.jnt_qposadr[unneeded & (model.jnt_type == Joint.FREE)]:
        q[start : start + 7] = 0, 0, 0, 1, 0, 0, 0
    return q


def placed_by_state(model: Any) -> np.ndarray:
    """Whether each body takes its whole pose from the state."""
    free = np.isin(np.arange(model.nbody), model.jnt_bodyid[model.jnt_type == Joint.FREE])
    return free | (model.body_mocapid >= 0)


def _is_fixture(model: Any) -> np.ndarray:
    """Fixed straight to the world. Scenes that differ only in where such bodies are share a kernel, and can be batched."""
    return (
        (model.body_parentid == 0)
        & (model.body_jntnum == 0)
        & (model.body_mocapid < 0)
        & (np.arange(model.nbody) > 0)
    )


def poses(model: Any, bodies: np.ndarray) -> np.ndarray:
    return np.concatenate([model.body_pos, model.body_quat], 1)[bodies]


def placements(model: Any) -> Placements:
    loose = (placed_by_state(model) | _is_fixture(model))[:, None]
    values = (
        np.where(loose, 0.0, model.body_pos),
        np.where(loose, [1.0, 0, 0, 0], model.body_quat),
        np.where(model.jnt_type[:, None] == Joint.FREE, 0.0, model.jnt_pos),
        model.jnt_axis,
        model.geom_pos,
        model.geom_quat,
    )
    return Placements(*map(tidy, values))


def tree(model: Any) -> Tree:
    count, dof_joint = model.nbody, model.dof_jntid
    frame_parent = np.zeros(count + model.njnt, int)
    body_frame, origin_frame = np.zeros(count, int), np.zeros(count, int)
    carries = np.eye(count)  # [body, other]: the other is the body or carries it
    for body in range(1, count):
        parent, first = model.body_parentid[body], count + model.body_jntadr[body]
        frames = [body_frame[parent], body, *range(first, first + model.body_jntnum[body])]
        frame_parent[frames[1:]], body_frame[body] = frames[:-1], frames[-1]
        origin_frame[body] = origin_frame[parent] or (frames[-1] if len(frames) > 2 else 0)
        carries[body] += carries[parent]
    body_dofs = carries[:, model.dof_bodyid]

    # The three spins of a ball or free joint turn together; a free joint's slides come before them.
    index = np.arange(model.nv) - model.jnt_dofadr[dof_joint]
    stage = 2 * dof_joint + ((model.jnt_type[dof_joint] == Joint.FREE) & (index >= 3))
    (mocap_body,) = np.nonzero(model.body_mocapid >= 0)
    return Tree(
        frame_parent=frame_parent,
        body_frame=body_frame,
        origin_frame=origin_frame,
        body_dofs=body_dofs,
        subtree=carries.T.copy(),
        dof_before=body_dofs[model.dof_bodyid] * (stage[None] < stage[:, None]),
        mocap_body=mocap_body,
        body_mocap=carries[:, mocap_body] * ~body_dofs.any(1, keepdims=True),
        posed=np.flatnonzero(_is_fixture(model)),
        gravity_scale=1 - model.body_gravcomp,
    )
