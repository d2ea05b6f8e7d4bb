"""Robots by name, from MuJoCo Menagerie. Imports no JAX."""

from pathlib import Path

from forcetrack.errors import UserError, choices

PREFIX = "menagerie:"


def is_named(scene: object) -> bool:
    return isinstance(scene, str) and scene.lower().startswith(PREFIX)


def path(scene: str) -> Path:
    """The file of `menagerie:NAME` or `menagerie:NAME/ENTRY`, which is downloaded on first use."""
    import mujoco_menagerie as menagerie

    name, _, entry = scene[len(PREFIX) :].strip().partition("/")
    if name not in menagerie.names():
        raise UserError(f"{scene}: no robot {name!r}; {choices(name, menagerie.names())}")
    robot, entry = menagerie.get(name), entry.removesuffix(".xml")
    if entry and entry not in robot.entry_names:
        raise UserError(f"{scene}: {name} has no entry {entry!r}; {choices(entry, robot.entry_names)}")
    try:
        return robot.xml(entry or None)
    except (menagerie.MenagerieError, OSError) as error:
        raise UserError(
            f"{scene}: cannot fetch it: {error}; with no network, set MENAGERIE_ROOT to a copy of mujoco_menagerie"
        ) from None
