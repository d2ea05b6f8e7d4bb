"""Make a `System` of whatever a user has."""

import os
from typing import Any

from forcetrack import menagerie
from forcetrack.sim.errors import InputError
from forcetrack.sim.loading import from_brax, mjcf
from forcetrack.sim.loading.mjcf.library import mujoco
from forcetrack.sim.system import System


def load(scene: Any) -> System:
    """From the path of an MJCF or URDF file, a `mujoco.MjModel`, or a Brax `System`."""
    if menagerie.is_named(scene):
        scene = menagerie.path(scene)
    if isinstance(scene, str | os.PathLike):
        return mjcf.from_file(scene)
    if isinstance(scene, mujoco.MjModel):
        return mjcf.from_model(scene)
    return as_system(scene)


def loads(text: str) -> System:
    """From MJCF or URDF text."""
    return mjcf.from_text(text)


def as_system(system: Any) -> System:
    if isinstance(system, System):
        return system
    if from_brax.is_brax(system):
        return from_brax.adopt(system)
    raise InputError(f"expected a System from sim.load or from Brax, not a {type(system).__name__}")
