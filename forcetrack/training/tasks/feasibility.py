"""Point out targets that the actuators, the friction cone or the weight rule out in the start pose."""

from collections.abc import Iterator

import numpy as np

from forcetrack.sim.model.topology import Joint
from forcetrack.sim.sensors import force_channels
from forcetrack.training.tasks.build_context import Setting


def objections(setting: Setting, targets: np.ndarray) -> Iterator[str]:
    """`targets` are samples, with axes for episodes, times and gauges."""
    for check in (_actuators, _cones, _weight):
        yield from check(setting, targets)


def _friction(setting: Setting, gauge: force_channels.Gauge) -> float:
    return np.asarray(setting.system.parameters.pair_friction)[setting.pairs(gauge), 0].max()


def _unbraced(setting: Setting) -> np.ndarray:
    """All dofs but those of loose objects that contacts with no target could hold still."""
    topology, root = setting.system.topology, setting.system.source.model.body_rootid
    untargeted = ~np.any([setting.pairs(gauge) for gauge in setting.gauges], 0)
    trees = root[topology.dof_body]
    return np.isin(trees, trees[setting.statics.drive.any(1)]) | ~np.isin(
        trees, root[topology.pairs.bodies[untargeted]]
    )


def _actuators(setting: Setting, targets: np.ndarray) -> Iterator[str]:
    statics, sizes, values = setting.statics, setting.sizes, setting.system.parameters
    ends = np.stack([sizes.centre - sizes.room[:, 0], sizes.centre + sizes.room[:, 1]], 1)
    gain, motors = (
        np.asarray(values.actuator_gain)[:, :1],
        ~np.asarray(values.actuator_bias).any(1, keepdims=True),
    )
    strongest = np.sort(np.asarray(values.actuator_force_range) / np.where(gain == 0, 1, gain))
    response = np.linalg.solve(statics.mass, (statics.pushing * _unbraced(setting)).T).T
    forces = (
        -np.linalg.pinv(response @ statics.pushing.T, 1e-9) @ response
    )  # of joint forces, with every gap shut
    swings = (forces @ statics.drive)[..., None] * np.where(
        motors, ends.clip(strongest[:, :1], strongest[:, 1:]), ends
    )
    limits = forces @ statics.rest + np.sort(swings).sum(1).T
    for gauge, wanted, least, most in zip(setting.gauges, np.moveaxis(targets, -1, 0), *limits, strict=True):
        if gauge.measure == "normal":
            least, most, wanted = max(least, 0), max(most, 0), wanted[wanted > 0]
        if gauge.measure in force_channels.FORCES and not least <= wanted.min() <= wanted.max() <= most:
            yield (
                f"target {gauge.name!r} is {wanted.max() if wanted.max() > most else wanted.min():.4g} N, but in the start "
                f"pose the weight and the actuators' limits allow only {least:.4g} to {most:.4g} N"
            )


def _cones(setting: Setting, targets: np.ndarray) -> Iterator[str]:
    parts = [(i, gauge) for i, gauge in enumerate(setting.gauges) if gauge.measure in "xyz"]
    for name in dict.fromkeys(gauge.target for _, gauge in parts):
        own = {"xyz".index(gauge.measure): i for i, gauge in parts if gauge.target == name}
        first, force = next(iter(own.values())), np.zeros((*targets.shape[:2], 3))
        force[..., list(own)] = targets[..., list(own.values())]
        normal, friction = setting.statics.normals[first], _friction(setting, setting.gauges[first])
        load = force @ normal
        excess = np.linalg.norm(force - load[..., None] * normal, axis=-1) - friction * load
        if np.linalg.norm(normal[list(own)]) > 0.99 and excess.max() > 1e-6 * abs(force).max():
            worst = ", ".join(f"{x:.4g}" for x in force.reshape(-1, 3)[excess.argmax()])
            yield f"target {name!r} asks for ({worst}) N, which is outside the cone of a friction of {friction:.3g}"


def _weight(setting: Setting, targets: np.ndarray) -> Iterator[str]:
    """What no actuator holds up, the targets must carry on average."""
    system, statics = setting.system, setting.statics
    topology, follows = system.topology, force_channels.which(setting.gauges, *force_channels.FORCES)
    joints, carried = topology.joints, topology.tree.body_dofs[topology.pairs.bodies]
    for dof in np.flatnonzero(
        ~statics.drive.any(1) & (abs(statics.rest) > 1e-9) & ~statics.jacobians[:, 3:].any((0, 1))
    ):
        joint = joints.dof_joint[dof]
        held = (
            joint in joints.limited
            or np.asarray(system.parameters.dof_stiffness)[dof]
            or topology.attachments
        )
        involved = carried[:, 0, dof] != carried[:, 1, dof]
        own = [
            i
            for i, gauge in enumerate(setting.gauges)
            if follows[i] and (setting.pairs(gauge) & involved).any()
        ]
        if held or not own:
            continue
        body, weight = system.source.names["body"][joints.body[joint]], abs(statics.rest[dof])
        support = -np.sign(statics.rest[dof]) * (targets[..., own] @ statics.pushing[own, dof]).mean()
        covered = np.any([setting.pairs(setting.gauges[i]) for i in own], 0)
        pinched = (
            len(own) > 1 and joints.kind[joint] != Joint.HINGE and abs(statics.pushing[own, dof]).max() < 0.1
        )
        if pinched:
            grip = (targets[..., own] @ [_friction(setting, setting.gauges[i]) for i in own]).max(1).min()
            if grip < weight:
                yield f"friction at the targets holds as little as {grip:.3g} N, and {body!r} weighs {weight:.3g} N"
        elif covered[involved].all() and abs(support / weight - 1) > 0.25:
            yield f"the targets carry {support:.4g} N on average, but nothing else holds up the {weight:.4g} N of {body!r}"
