"""Functions of time, and what they drive: targets, moving surfaces and pushes."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from forcetrack.training.config.schema.base import (
    ANY_CASE,
    NO,
    YES,
    Kinded,
    MistakeError,
    NotNegative,
    Pair,
    Positive,
    Range,
    Real,
    Section,
    Several,
    Spread,
    Varied,
    VariedNotNegative,
    VariedPositive,
    Whole,
    bounds,
    either,
    key,
)

SIGNALS = {
    "constant": "value",
    "steps": "values times",
    "ramp": "values times",
    "sine": "amplitude frequency mean? phase?",
    "chirp": "amplitude frequencies mean?",
    "gait": "peak period duty? phase?",
    "random": "range every blend?",
    "recording": "file column? time? rate? unit? scale? start? end? repeat?",
    "mix": "of mean?",
}
Column = Annotated[Annotated[str, YES] | Annotated[Whole, NO], either(lambda value: isinstance(value, str))]


class Signal(Kinded):
    """Wherever a signal is expected, a number or a spread is a constant."""

    KINDS = SIGNALS

    kind: Annotated[Literal[*SIGNALS], ANY_CASE] = key("constant", "")  # ty: ignore
    fade: Positive | None = key(
        None, "[s] over which a signal of any kind rises smoothly from zero at the start"
    )
    value: Varied | None = key(None, "The constant")
    values: Several[Varied] | None = key(
        None, "Each is reached at its time, by a jump or along a straight line"
    )
    times: Several[VariedNotNegative] | None = key(None, "[s] One for each value, rising")
    mean: Varied | None = key(None, "What is added; 0 by default")
    amplitude: Varied | None = key(None, "Half of the swing")
    frequency: VariedPositive | None = key(None, "[Hz]")
    frequencies: Pair[VariedNotNegative] | None = key(None, "[Hz] At the start and at the end of the episode")
    phase: Varied | None = key(None, "[cycles] at time zero; 0 by default")
    peak: Varied | None = key(
        None, "Of the half sine that fills each stance; between stances the signal is zero"
    )
    period: VariedPositive | None = key(None, "[s]")
    duty: Positive | None = key(None, "The stance's share of the period; 0.5 by default", le=1)
    range: Range[Real] | None = key(None, "`[least, most]` of the levels, which are drawn for each episode")
    every: Positive | None = key(None, "[s] between levels")
    blend: NotNegative | None = key(None, "[s] of a smooth change between levels; 0 by default")
    file: str | None = key(None, "CSV, TSV, OpenSim .mot, NPY or NPZ, relative to the task file")
    column: Column | None = key(None, "A name, or a number counted from 1. Needed if there is a choice")
    time: Column | None = key(None, "The column of times, if it is not called time or t")
    rate: Positive | None = key(None, "[Hz] for a file that has no times")
    unit: str | None = key(None, "Such as kN, lbf, mm or deg. By default the header's, or else SI")
    scale: Varied | None = key(None, "A factor, after the unit")
    start: NotNegative | None = key(None, "[s] after the first sample at which the episode starts")
    end: Positive | None = key(None, "[s] after the first sample at which the recording is cut")
    repeat: bool | None = key(None, "Whether to go round. Otherwise the last value is held")
    of: dict[str, Varied] | None = key(None, "A weight for each of the task's `signals` that is summed")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_keys()
        if self.times and self.values and len(self.times) != len(self.values):
            raise MistakeError(("times",), f"there are {len(self.values)} values and {len(self.times)} times")
        if any(bounds(a)[1] >= bounds(b)[0] for a, b in itertools.pairwise(self.times or ())):
            raise MistakeError(("times",), "each time must come after the one before")
        if self.every and (self.blend or 0) > self.every:
            raise MistakeError(("blend",), f"cannot be longer than the {self.every:g} s between levels")
        return self


def _constant(value: Any) -> Any:
    is_spread = isinstance(value, dict) and any(
        name in Spread.model_fields and name != "start" for name in value
    )
    return value if isinstance(value, dict | Signal) and not is_spread else {"value": value}


AnySignal = Annotated[Signal, BeforeValidator(_constant)]


class Axes(Section):
    x: AnySignal | None = key(None, "Along the world's x")
    y: AnySignal | None = key(None, "Along y")
    z: AnySignal | None = key(None, "Along z")

    @property
    def axes(self) -> dict[str, Signal]:
        return {
            axis: getattr(self, axis)
            for axis in ("x", "y", "z", "rx", "ry", "rz")
            if getattr(self, axis, None)
        }


class SixAxes(Axes):
    """A motion is in metres and radians from the start pose, and a push in N and N m on the centre of mass."""

    rx: AnySignal | None = key(None, "About the world's x")
    ry: AnySignal | None = key(None, "About y")
    rz: AnySignal | None = key(None, "About z")


class Target(Signal, Axes):
    """A target also has the keys of a signal, in N, or in N s for an impulse."""

    between: Pair[str] | None = key(None, "Two geoms or bodies. A vector is the force on the first")
    body: str | None = key(None, "Or one geom or body, against all that it touches")
    measure: Annotated[Literal["normal", "vector", "impulse", "ceiling"], ANY_CASE] = key(
        "normal",
        "The normal force; a force with a signal under each of `x`, `y` and `z` that matters; "
        "the normal impulse of each contact; or a normal force to stay under",
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.between is None) == (self.body is None):
            raise MistakeError(("between",), "give either between, with two names, or body, with one")
        if (self.measure == "vector") != bool(self.axes):
            raise MistakeError(
                ("measure",), "a vector, and only a vector, takes its signals under x, y and z"
            )
        if self.axes:
            for name in (
                name for name, field in Signal.model_fields.items() if getattr(self, name) != field.default
            ):
                raise MistakeError((name,), "a vector takes its signals under x, y and z")
            return self
        if self.value is not None and bounds(self.value)[0] <= 0:
            raise MistakeError(("value",), f"should be greater than 0, but is {bounds(self.value)[0]:g}")
        return Signal._complete(self)  # ty: ignore

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.between or [self.body or ""])
