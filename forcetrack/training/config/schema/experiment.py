"""What a file for `identify` may say."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from forcetrack.training.config.schema.base import (
    ANY_CASE,
    Kinded,
    MistakeError,
    Names,
    Pair,
    Positive,
    Section,
    Several,
    Spread,
    Varied,
    Whole,
    find,
    key,
)
from forcetrack.training.config.schema.learning import AxisLetters
from forcetrack.training.config.schema.physics import Physics
from forcetrack.training.config.schema.signals import Column
from forcetrack.training.config.schema.task import Job, named

MEASUREMENTS = {
    **dict.fromkeys(("joint_position", "joint_velocity"), "of"),
    **dict.fromkeys(("position", "velocity", "spin"), "of axes?"),
    "rotation": "of",
    "force": "between axes?",
    "normal_force": "between",
}


class Measurement(Kinded):
    """measured = scale x simulated + offset"""

    KINDS = MEASUREMENTS

    kind: Annotated[Literal[*MEASUREMENTS], ANY_CASE] = key(..., "By default the measurement's name")  # ty: ignore
    of: Names | None = key(None, "Hinges and slides, or one body")
    between: Pair[str] | None = key(None, "Two geoms or bodies. A force is that on the first")
    axes: AxisLetters = key("xyz", "In the world's frame, but a spin is in the body's")
    columns: Several[Column] | None = key(
        None, "One for each number, or one array of an NPZ. By default the name"
    )
    unit: str | None = key(
        None, "By default the header's, or else SI. A rotation is a quaternion (w, x, y, z)"
    )
    noise: Positive | None = key(None, "The standard deviation, in SI units. By default what the fit leaves")
    offset: Several[Varied] = key([0.0], "In SI units: one for all numbers, or one for each")
    scale: Varied = key(1.0, "")
    delay: Varied = key(0.0, "[s] by which the measurement lags")
    start_only: bool = key(False, "Whether it serves only to find each trial's start")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_keys()
        if self.of and len(self.of) > 1 and not self.kind.startswith("joint"):
            raise MistakeError(("of",), "name one body; another needs a measurement of its own")
        if self.kind == "rotation" and (self.offset != [0] or self.scale != 1):
            raise MistakeError((), "a rotation has no offset or scale")
        return self


class Search(Section):
    starts: Whole = key(
        4, "Searches: from the first guess, and from the best of many random ones", gt=0, le=256
    )
    iterations: Whole = key(30, "The most steps of one search", gt=0, le=10**4)
    holdout: float = key(0.25, "The share of the trials that is kept out of the fit", ge=0, le=0.9)
    refine: bool = key(True, "Whether each trial's start is fitted too, in what the measurements show of it")
    seed: Whole = key(0, "Of the random guesses and the held-out trials", ge=0)


class Experiment(Physics, Job):
    trials: Names | None = key(
        None, "Recordings, by name or pattern. An NPZ may hold arrays of (trial, sample, number)"
    )
    time: Column | None = key(None, "The column of times, if it is not called time or t")
    rate: Positive | None = key(None, "[Hz] for trials that have no times")
    measured: Annotated[dict[str, Measurement], Field(min_length=1), BeforeValidator(named)] = key(
        ..., "By name"
    )
    actions: dict[str, Column] = key({}, "By actuator: its column. A sample's action holds until the next")
    search: Search = key(Search(), "")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        spreads: Any = list(find(self, Spread))
        for keys, _ in (x for x in spreads if not x[1].fit or x[1].fit[0] == x[1].fit[1]):
            raise MistakeError(keys, "write {fit: [least, most]}, with room between the two")
        if not spreads:
            raise ValueError("there is nothing to fit; write {fit: [least, most]} in place of a value")
        for name in (name for name, actuator in self.actuators.items() if actuator.delay is not None):
            raise MistakeError(("actuators", name, "delay"), "give the delay to the measurements instead")
        if all(measurement.start_only for measurement in self.measured.values()):
            raise MistakeError(("measured",), "at least one must serve for more than the start")
        return self
