"""Fixed tendons and equalities."""

from typing import Any

import numpy as np

from forcetrack.sim.loading.mjcf.library import mujoco, switched_on, tidy
from forcetrack.sim.model.topology import Attachment, Coupling, Tendons


def tendon_moments(model: Any) -> np.ndarray:
    moment = np.zeros((model.ntendon, model.nv))
    tendon = np.repeat(np.arange(model.ntendon), model.tendon_num)
    np.add.at(moment, (tendon, model.jnt_dofadr[model.wrap_objid]), model.wrap_prm)
    return moment


def tendons(model: Any) -> Tendons:
    return Tendons(
        moment=tendon_moments(model),
        stiffness=model.tendon_stiffness * switched_on(model, "SPRING"),
        damping=model.tendon_damping * switched_on(model, "DAMPER"),
        friction=model.tendon_frictionloss * switched_on(model, "CONSTRAINT", "FRICTIONLOSS"),
        rest=np.array(model.tendon_lengthspring),
        limited=np.flatnonzero(model.tendon_limited * switched_on(model, "CONSTRAINT", "LIMIT")),
        range=model.tendon_range + model.tendon_margin[:, None] * [1, -1],
    )


def equalities(model: Any) -> tuple[tuple[Coupling, ...], tuple[Attachment, ...]]:
    couplings, attachments, kinds = [], [], mujoco.mjtEq
    for index in np.flatnonzero(model.eq_active0 * switched_on(model, "CONSTRAINT", "EQUALITY")):
        kind, data = model.eq_type[index], model.eq_data[index]
        ends = [model.eq_obj1id[index], model.eq_obj2id[index]]
        if kind in (int(kinds.mjEQ_JOINT), int(kinds.mjEQ_TENDON)):
            on_joints = kind == int(kinds.mjEQ_JOINT)
            moments = np.eye(model.nv)[model.jnt_dofadr] if on_joints else tendon_moments(model)
            couplings.append(Coupling(moments[ends[0]], moments[ends[1]] * (ends[1] >= 0), data[:5].copy()))
            continue
        welds = kind == int(kinds.mjEQ_WELD)
        if model.eq_objtype[index] == int(mujoco.mjtObj.mjOBJ_SITE):
            anchors, quats, ends = (model.site_pos[ends], model.site_quat[ends], model.site_bodyid[ends])
        else:
            anchors, quats = (data[:6].reshape(2, 3)[:: -1 if welds else 1], [data[6:10], [1, 0, 0, 0]])
        turns = welds and data[10] != 0
        attachments.append(
            Attachment((int(ends[0]), int(ends[1])), tidy(anchors), tidy(quats) if turns else None)
        )
    return tuple(couplings), tuple(attachments)
