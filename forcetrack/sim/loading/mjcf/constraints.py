"""Tendons and equalities."""

from collections import defaultdict
from typing import Any

import numpy as np

from forcetrack.sim.loading.mjcf.library import mujoco, rotation, switched_on, tidy
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.topology import Attachment, Coupling, Spans, Tendons


def tendon_moments(model: Any) -> np.ndarray:
    moment = np.zeros((model.ntendon, model.nv))
    tendon, is_joint = (
        np.repeat(np.arange(model.ntendon), model.tendon_num),
        model.wrap_type == int(mujoco.mjtWrap.mjWRAP_JOINT),
    )
    np.add.at(
        moment, (tendon[is_joint], model.jnt_dofadr[model.wrap_objid[is_joint]]), model.wrap_prm[is_joint]
    )
    return moment


def are_spatial(model: Any) -> np.ndarray:
    return model.wrap_type[model.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)


def spans(model: Any) -> tuple[Spans, ...]:
    kinds, found = mujoco.mjtWrap, defaultdict(list)
    shapes = {int(kinds.mjWRAP_SPHERE): Shape.SPHERE, int(kinds.mjWRAP_CYLINDER): Shape.CYLINDER}
    for tendon in np.flatnonzero(are_spatial(model)):
        weight, last, passed = 1.0, None, None
        for wrap in model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon]):
            kind, target = model.wrap_type[wrap], model.wrap_objid[wrap]
            if kind == int(kinds.mjWRAP_PULLEY):
                weight, last = 1 / model.wrap_prm[wrap], None
            elif kind in shapes:
                passed = shapes[kind], target, round(model.wrap_prm[wrap])
            else:
                if last is not None:
                    shape, geom, side = passed or (None, 0, -1)
                    found[shape].append(
                        (tendon, weight, *_span(model, [last, target, max(side, 0)], geom), geom, side >= 0)
                    )
                last, passed = target, None
    return tuple(Spans(shape, *map(np.array, zip(*rows, strict=True))) for shape, rows in found.items())


def _span(model: Any, sites: list[int], geom: int) -> tuple[Any, ...]:
    bodies, places = model.site_bodyid[sites], model.site_pos[sites]
    if not model.ngeom:
        return bodies[[0, 1, 0, 2]], places[[0, 1, 0, 2]], np.eye(3)
    places = np.insert(places, 2, model.geom_pos[geom], 0)
    return np.insert(bodies, 2, model.geom_bodyid[geom]), tidy(places), tidy(rotation(model.geom_quat[geom]))


def tendons(model: Any) -> Tendons:
    return Tendons(
        moment=tendon_moments(model),
        spans=spans(model),
        is_spatial=are_spatial(model),
        reference=np.array(model.tendon_length0),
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
            unit = np.eye(model.nv + model.ntendon)
            moments = unit[model.jnt_dofadr] if on_joints else unit[model.nv :]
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
