"""What a model asks for that would change the motion and is refused, and what is merely unused."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading.mjcf import pairs
from forcetrack.sim.loading.mjcf.library import mujoco
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.source import Source

MOST_DOFS = 256
MOST_GEOMS = 5000
MOST_PAIRS = 20_000
MOST_HEIGHTS = 1024**2

# kind of element -> the arrays of the model that must be zero, and what each would mean
_MUST_BE_ZERO = {
    "joint": {"jnt_stiffnesspoly": "a nonlinear spring", "jnt_springyield": "a spring that yields"},
    "geom": {"geom_adhesion": "adhesion"},
    "tendon": {
        "tendon_armature": "tendon armature",
        "tendon_dampingpoly": "nonlinear damping",
        "tendon_stiffnesspoly": "a nonlinear spring",
        "tendon_springyield": "a spring that yields",
    },
    "actuator": {
        "actuator_armature": "armature of its own (put it on the joint)",
        "actuator_damping": "damping of its own (put it on the joint)",
        "actuator_dampingpoly": "nonlinear damping",
        "actuator_delay": "a delay",
    },
}
_ALLOWED = {
    "actuator_dyntype": ("mjtDyn", "NONE INTEGRATOR FILTER FILTEREXACT", "dynamics"),
    "actuator_gaintype": ("mjtGain", "FIXED AFFINE", "gain"),
    "actuator_biastype": ("mjtBias", "NONE AFFINE", "bias"),
    "actuator_trntype": ("mjtTrn", "JOINT JOINTINPARENT TENDON SITE", "transmission"),
}
_SOLVER_OPTIONS = (
    "integrator solver cone jacobian impratio iterations tolerance ls_iterations ls_tolerance "
    "noslip_iterations noslip_tolerance ccd_iterations ccd_tolerance solmix"
)
_SOLVER_FLAGS = "WARMSTART REFSAFE SENSOR MIDPHASE EULERDAMP AUTORESET NATIVECCD ISLAND MULTICCD"


def require(source: Source) -> None:
    problems = list(dict.fromkeys(_problems(source)))
    if problems:
        raise SceneError(f"{source.label}: {'; '.join(problems)}")


def _problems(source: Source) -> Iterator[str]:
    model, option = source.model, source.model.opt
    if model.nv == 0:
        yield "the scene has no body that can move; add a body with a joint"
    if not option.timestep > 0:
        yield f"the timestep must be positive, not {option.timestep}"
    for count, most, what in (
        (model.nv, MOST_DOFS, "degrees of freedom"),
        (model.ngeom, MOST_GEOMS, "geoms"),
        (model.nhfielddata, MOST_HEIGHTS, "heights in its height fields"),
    ):
        if count > most:
            yield f"the scene has {count} {what}, and the limit is {most}"
    if (
        model.ngeom <= MOST_GEOMS
        and (count := len(pairs.candidates(model, model.body_weldid > 0))) > MOST_PAIRS
    ):
        yield f"{count} pairs of geoms could touch, and the limit is {MOST_PAIRS}; rule some out with contype and conaffinity"
    for name in np.array(source.names["body"])[model.body_mass < 0]:
        yield f"body {str(name)!r} has a negative mass"
    for feature in _unsupported(source):
        yield f"{feature} is not supported"


def _unsupported(source: Source) -> Iterator[str]:
    model, option = source.model, source.model.opt

    def named(kind: str, mask: Any, what: str) -> Iterator[str]:
        return (f"{what} in {kind} {source.names[kind][i]!r}" for i in np.flatnonzero(mask))

    features = {
        "a flex": model.nflex,
        "a plugin": model.nplugin,
        "an actuator with several inputs or outputs": not model.nu == model.nactuator == model.nout,
        "the override flag": option.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE),
        "adhesion in a <pair>": model.pair_adhesion.any(),
        "friction that depends on direction in a <pair>": np.any(
            (model.pair_friction[:, [0, 3]] != model.pair_friction[:, [1, 4]])
            & (model.pair_dim[:, None] >= [3, 6])
        ),
    }
    yield from (feature for feature, present in features.items() if present)
    if model.nu != model.nactuator:
        return
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[model.pair_geom1] = solid[model.pair_geom2] = True
    yield from named("geom", solid & (model.geom_type == Shape.SDF), "a signed distance field")
    in_fluid = bool(option.density or option.viscosity)
    yield from named("geom", in_fluid & (model.geom_fluid[:, 0] != 0), "the ellipsoid model of a fluid")
    tendon = np.repeat(np.arange(model.ntendon), model.tendon_num)
    for what, mask in (
        ("a spool", model.wrap_type == int(mujoco.mjtWrap.mjWRAP_SPOOL)),
        ("capstan friction", model.wrap_capstan != 0),
        ("a sidesite inside its geom", _wraps_inside(model)),
    ):
        yield from named("tendon", np.bincount(tendon, mask), what)
    yield from named("equality", model.eq_type > int(mujoco.mjtEq.mjEQ_TENDON), "a flex or distance equality")
    yield from named("joint", np.bincount(model.dof_jntid, model.dof_dampingpoly.any(1)), "nonlinear damping")
    for kind, arrays in _MUST_BE_ZERO.items():
        for array, what in arrays.items():
            values = getattr(model, array)
            yield from named(kind, values.any(1) if values.ndim > 1 else values, what)
    for array, (enum, allowed, what) in _ALLOWED.items():
        for name, code in zip(source.names["actuator"], getattr(model, array), strict=True):
            kind = getattr(mujoco, enum)(code).name.partition("_")[2]
            if kind not in allowed.split():
                yield f"the {what} {kind.lower()!r} of actuator {name!r}"
    on_site = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_SITE)
    yield from named("actuator", on_site & (model.actuator_trnid[:, 1] >= 0), "a refsite")


def _wraps_inside(model: Any) -> np.ndarray:
    kinds, inside = mujoco.mjtWrap, np.zeros(model.nwrap, bool)
    sided = np.isin(model.wrap_type, [int(kinds.mjWRAP_SPHERE), int(kinds.mjWRAP_CYLINDER)]) & (
        model.wrap_prm >= 0
    )
    if sided.any():
        data, geoms = mujoco.MjData(model), model.wrap_objid[sided]
        mujoco.mj_kinematics(model, data)
        offsets = data.site_xpos[model.wrap_prm[sided].round().astype(int)] - data.geom_xpos[geoms]
        inside[sided] = np.linalg.norm(offsets, axis=1) < model.geom_size[geoms, 0]
    return inside


def unused(model: Any) -> list[str]:
    """Settings that differ from their defaults, and only tune MuJoCo's solver or its outputs."""
    plain = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
    )
    found = [f"option {n}" for n in _SOLVER_OPTIONS.split() if getattr(model.opt, n) != getattr(plain.opt, n)]
    for flag in _SOLVER_FLAGS.split():
        if (model.opt.disableflags ^ plain.opt.disableflags) & int(
            getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}")
        ):
            found.append(f"flag {flag.lower()}")
    for name, bit in mujoco.mjtEnableBit.__members__.items():
        if name.startswith("mjENBL_") and model.opt.enableflags & int(bit):
            found.append(f"flag {name.removeprefix('mjENBL_').lower()}")
    owners = {
        "geom": "geom",
        "pair": "pair",
        "jnt": "joint limit",
        "dof": "joint friction",
        "eq": "equality",
        "tendon": "tendon",
    }
    for prefix, owner in owners.items():
        for setting in ("solref", "solimp"):
            arrays = (
                [f"tendon_{setting}_{x}" for x in ("lim", "fri")]
                if prefix == "tendon"
                else [f"{prefix}_{setting}"]
            )
            if any((getattr(model, array) != getattr(plain, f"geom_{setting}")).any() for array in arrays):
                found.append(f"{owner} {setting}")
    others = {"geom gap": model.geom_gap.any(), "sensors": model.nsensor}
    return found + [name for name, present in others.items() if present]
