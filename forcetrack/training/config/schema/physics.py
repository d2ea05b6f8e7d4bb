"""Values that replace those of the scene."""

from typing import Annotated

from pydantic import Field

from forcetrack.training.config.schema.base import (
    Pair,
    Positive,
    Range,
    Real,
    Section,
    Several,
    Triple,
    Varied,
    VariedNotNegative,
    VariedPositive,
    VariedShare,
    Whole,
    key,
)


class Contact(Section):
    between: Pair[str] = key(..., "Two geoms or bodies")
    friction: VariedNotNegative | None = key(None, "Coulomb's coefficient")
    torsional_friction: VariedNotNegative | None = key(None, "[m]")
    rolling_friction: VariedNotNegative | None = key(None, "[m]")
    restitution: VariedShare | None = key(None, "0 to 1; makes the pair rigid")
    stiffness: VariedPositive | None = key(None, "[N/m] for each point; makes the pair compliant")
    damping: VariedNotNegative | None = key(None, "[N s/m] for each point")


class Body(Section):
    mass: VariedPositive | None = key(None, "[kg] The inertia follows")
    inertia: Several[VariedPositive] | None = key(
        None, "[kg m²] about the body's axes: three moments, or one for all"
    )
    com: Triple[Varied] | None = key(None, "[m] The centre of mass, in the body's frame")
    pos: Triple[Varied] | None = key(
        None, "[m] Its place in its parent, as in MJCF. A free body's is under `episode.start`"
    )
    quat: Annotated[list[Varied], Field(min_length=4, max_length=4)] | None = key(
        None, "Its rotation there, as (w, x, y, z)"
    )


class Geom(Section):
    size: Several[VariedPositive] = key(..., "[m] As in MJCF, or one number for all of its sizes")


class Joint(Section):
    damping: VariedNotNegative | None = key(None, "[N s/m] or [N m s/rad]")
    friction: VariedNotNegative | None = key(None, "[N] or [N m]")
    stiffness: VariedNotNegative | None = key(None, "[N/m] or [N m/rad]")
    armature: VariedNotNegative | None = key(None, "[kg] or [kg m²]")


class Actuator(Section):
    gain: Varied | None = key(None, "The force for a unit of action")
    kp: VariedNotNegative | None = key(None, "Of a servo")
    kv: VariedNotNegative | None = key(None, "Of a servo")
    limit: Range[Real] | None = key(None, "`[least, most]` action, within the scene's `ctrlrange`")
    delay: VariedNotNegative | None = key(None, "[s] from the controller to the actuator")


class Options(Section):
    timestep: Positive | None = key(None, "[s]")
    gravity: Triple[Varied] | None = key(None, "[m/s²]")
    max_contacts: Whole | None = key(
        None, "Room for contact points in each world. By default it follows from the geoms", gt=0
    )


class Physics(Section):
    contacts: list[Contact] = key([], "Laws of contact. A pair with none is rigid and does not bounce")
    bodies: dict[str, Body] = key({}, "By name")
    geoms: dict[str, Geom] = key({}, "By name")
    joints: dict[str, Joint] = key({}, "By name")
    actuators: dict[str, Actuator] = key({}, "By name")
    options: Options = key(Options(), "Of the whole scene")
