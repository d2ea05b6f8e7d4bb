"""Make a `System` of whatever a user has."""

import copy
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forcetrack import menagerie
from forcetrack.errors import choices
from forcetrack.sim.errors import InputError
from forcetrack.sim.loading import composing, from_brax, mjcf, reading
from forcetrack.sim.loading.mjcf.library import mujoco
from forcetrack.sim.system import System

_PARTS = ("robot", "attach", "world")


def load(scene: Any) -> System:
    """From an MJCF or URDF file, `menagerie:NAME/ENTRY`, a `mujoco.MjSpec` or `MjModel`, or a Brax `System`.

    A dict composes a scene of such files, names or specs: `{"robot": ..., "attach": {site: ...}, "world": ...}`.
    """
    if isinstance(scene, str | os.PathLike | mujoco.MjSpec | Mapping):
        return _compiled(*_spec(scene))
    if isinstance(scene, mujoco.MjModel):
        return mjcf.system_of(copy.copy(scene), None, "model")
    return as_system(scene)


def loads(text: str) -> System:
    """From MJCF or URDF text."""
    return _compiled(reading.from_text(text), "scene")


def _spec(scene: Any) -> tuple[Any, str]:
    """An uncompiled model that nothing else holds, and its label."""
    if isinstance(scene, mujoco.MjSpec):
        return scene.copy(), scene.modelname
    if isinstance(scene, str | os.PathLike):
        return reading.from_file(
            menagerie.path(str(scene)) if menagerie.is_named(scene) else Path(scene)
        ), str(scene)
    if not isinstance(scene, Mapping):
        raise InputError(
            f"a part of a scene is a file, a name or a mujoco.MjSpec, not a {type(scene).__name__}"
        )
    for key in (x for x in scene if x not in _PARTS):
        raise InputError(f"a scene has no part {key!r}; {choices(str(key), _PARTS)}")
    if "robot" not in scene:
        raise InputError("a composed scene needs a robot")
    (robot, label), world = _spec(scene["robot"]), scene.get("world")
    parts = (
        {place: _spec(x)[0] for place, x in (scene.get("attach") or {}).items()},
        world and _spec(world)[0],
    )
    return reading.guarded(label, lambda: composing.compose(robot, *parts, label)), label


def _compiled(spec: Any, label: str) -> System:
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Attaching a spec with an empty prefix"
        )  # It matters only to saving as XML.
        return reading.guarded(label, lambda: mjcf.system_of(spec.compile(), spec, label))


def as_system(system: Any) -> System:
    if isinstance(system, System):
        return system
    if from_brax.is_brax(system):
        return from_brax.adopt(system)
    raise InputError(f"expected a System from sim.load or from Brax, not a {type(system).__name__}")
