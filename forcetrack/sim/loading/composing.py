"""One scene from a robot, the tools on its sites, and a world."""

import contextlib
import logging
import warnings
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from forcetrack.errors import choices
from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading.mjcf.library import mujoco

_NAMED = "actuators bodies cameras equalities geoms hfields joints lights materials meshes sensors sites tendons textures"
_PHYSICAL = ("timestep", "gravity", "wind", "density", "viscosity", "fricmix", "disableactuator")

_log = logging.getLogger("forcetrack.scene")


def compose(robot: Any, tools: Mapping[str, Any], world: Any | None, label: str) -> Any:
    """Of uncompiled models, which it changes. A part keeps its names unless one is taken."""
    with _quietly():
        for place, tool in tools.items():
            where = (
                {"site": robot.site(place)}
                if robot.site(place)
                else {"frame": _frame_on(robot, place, label)}
            )
            _attach(robot, tool, place, label, where)
        if world is not None:
            _attach(robot, world, "world", label, {"frame": robot.worldbody.add_frame()})
    return robot


@contextlib.contextmanager
def _quietly() -> Generator[None]:
    """MuJoCo would warn of an empty prefix, and of settings that only tune its own solver."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _frame_on(robot: Any, place: str, label: str) -> Any:
    if not robot.body(place):
        names = [x.name for x in (*robot.sites, *robot.bodies) if x.name]
        raise SceneError(f"{label}: no site or body {place!r} to attach to; {choices(place, names)}")
    return robot.body(place).add_frame()


def _names(spec: Any) -> set[tuple[str, str]]:
    return {(kind, x.name) for kind in _NAMED.split() for x in getattr(spec, kind) if x.name} - {
        ("bodies", "world")
    }


def _attach(robot: Any, part: Any, name: str, label: str, where: dict[str, Any]) -> None:
    plain = mujoco.MjSpec().option
    for option in _PHYSICAL:
        ours, theirs, usual = (np.array(getattr(x, option)) for x in (robot.option, part.option, plain))
        if (theirs != usual).any() and (ours == usual).all():
            setattr(robot.option, option, getattr(part.option, option))
        elif option == "timestep" and theirs != usual:
            robot.option.timestep = min(ours, theirs)
        elif (theirs != usual).any() and (theirs != ours).any():
            raise SceneError(
                f"{label}: the part at {name!r} sets {option} to {theirs}, but the robot to {ours}"
            )
    robot.option.disableflags |= part.option.disableflags
    robot.option.enableflags |= part.option.enableflags
    for key in (x for x in part.keys if robot.key(x.name)):
        key.name = f"{name}/{key.name}"
    if taken := sorted(_names(robot) & _names(part)):
        _log.warning(
            "%s: the name %r is taken, so those of the part at %r begin with %r",
            label,
            taken[0][1],
            name,
            f"{name}/",
        )
    robot.attach(part, prefix=f"{name}/" if taken else "", **where)
