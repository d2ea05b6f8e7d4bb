"""The whole task file."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from forcetrack.errors import choices
from forcetrack.training.config.schema.base import (
    ANY_CASE,
    NO,
    YES,
    MistakeError,
    Names,
    NotNegative,
    Positive,
    Range,
    Section,
    Several,
    Spread,
    Varied,
    Whole,
    either,
    find,
    key,
)
from forcetrack.training.config.schema.learning import Controller, Observation, Term, Train
from forcetrack.training.config.schema.physics import Physics
from forcetrack.training.config.schema.signals import AnySignal, Signal, SixAxes, Target

DEFAULT_WEIGHTS = {"force": 1.0, "gap": 0.5, "approach": 0.05, "peak": 0.03, "impulse": 1.0}


class Start(Section):
    keyframe: str | None = key(None, "Of the scene, in place of its start pose at rest")
    position: dict[str, Several[Varied]] = key(
        {}, "By joint: a move from that pose, with a number for each dof"
    )
    velocity: dict[str, Several[Varied]] = key({}, "By joint: what is added to its velocity")


class Episode(Section):
    seconds: Positive = key(2.0, "[s]")
    control_rate: Positive | None = key(
        None, "[Hz] Near 250 by default. A control step is a whole number of time steps"
    )
    start_gap: Range[NotNegative] | None = key(
        None,
        "`[least, most]` [m] of the targets' smallest gap. With no `start`, half to 1.5 times the scene's",
    )
    start: Start | None = key(None, "")


def named(sections: Any, blank: Any = MappingProxyType({})) -> Any:
    """A section's kind is its name unless it says otherwise, a bare number is a weight, and nothing is `blank`."""

    def complete(name: Any, section: Any) -> Any:
        section = (
            {"weight": section} if isinstance(section, int | float) else blank if section is None else section
        )
        lacks = isinstance(section, Mapping) and "kind" not in map(str.lower, map(str, section))
        return {"kind": name, **section} if lacks else section

    if isinstance(sections, list) and all(isinstance(name, str) for name in sections):
        sections = {name: {} for name in sections}
    return (
        {name: complete(name, x) for name, x in sections.items()} if isinstance(sections, dict) else sections
    )


class Composed(Section):
    """In place of one file. A part is a file or `menagerie:NAME/ENTRY`, and keeps its names unless one is taken."""

    robot: str = key(..., "Its keyframes and options hold for the whole scene")
    attach: dict[str, str] = key(
        {}, "By site or body of the robot, or of an earlier tool: the tool that is fixed there"
    )
    world: str | None = key(None, "What is around the robot")


class Job(Section):
    scene: Annotated[
        Annotated[Composed, YES] | Annotated[str, NO],
        either(lambda value: isinstance(value, dict | Composed)),
    ] = key(
        ...,
        "An MJCF or URDF file, relative to this file (in an override, to the working directory), "
        "`menagerie:NAME/ENTRY`, or its parts",
    )
    pairs: list[Annotated[Names, Field(max_length=2)]] | None = key(
        None, "The only contacts to keep: two geoms or bodies each, or one with all that it can touch"
    )
    engine: Annotated[Literal["forcetrack", "xla", "brax", "mjx", "mujoco"], ANY_CASE] = key("forcetrack", "")
    values: str | None = key(
        None, "A file of `contacts`, `bodies` and so on, as `identify` writes. This file's own win"
    )


class Config(Physics, Job):
    signals: dict[str, AnySignal] = key({}, "Named signals, which several others can share through a `mix`")
    targets: dict[str, Target] = key(..., "The forces that are asked for, by name", min_length=1)
    motions: dict[str, SixAxes] = key({}, "By mocap body: its scripted motion")
    pushes: dict[str, SixAxes] = key({}, "By body: an outside force and torque")
    observations: Annotated[dict[str, Observation], Field(min_length=1), BeforeValidator(named)] | None = key(
        None, "What the controller sees, by name and in order. By default exact gaps, errors and joints"
    )
    loss: Annotated[dict[str, Term], BeforeValidator(lambda terms: named(terms, None))] = key(
        {},
        "Terms by name. Those of "
        + ", ".join(f"{k} {x:g}" for k, x in DEFAULT_WEIGHTS.items())
        + " that fit are added",
    )
    episode: Episode = key(Episode(), "")
    controller: Controller = key(Controller(), "")
    train: Train = key(Train(), "")
    seed: Whole = key(0, "Of the first weights and the training episodes", ge=0, lt=2**31)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for keys, spread in find(self, Spread):
            if spread.fit:
                raise MistakeError(
                    (*keys, "fit"), "only forcetrack identify fits values; a task draws them with uniform"
                )
        for keys, signal in find(self, Signal):
            if signal.of and keys[0] == "signals":
                raise MistakeError((*keys, "kind"), "a named signal cannot itself be a mix")
            for name in (name for name in signal.of or () if name not in self.signals):
                raise MistakeError(
                    (*keys, "of", name), f"not among the task's signals; {choices(name, self.signals)}"
                )
        mixed = {name for _, signal in find(self, Signal) for name in signal.of or ()}
        for name in (name for name in self.signals if name not in mixed):
            raise MistakeError(
                ("signals", name), f"nothing uses this signal; write {{kind: mix, of: {{{name}: 1}}}}"
            )
        if (self.train.seconds or 0) > self.episode.seconds:
            raise MistakeError(
                ("train", "seconds"), f"cannot be more than the episode's {self.episode.seconds:g}"
            )
        return self

    def with_defaults(self) -> Self:
        """With the observations and the loss terms that follow from the targets written out."""
        measures = {target.measure for target in self.targets.values()}
        follows, hits = bool(measures & {"normal", "vector"}), "impulse" in measures
        fits = {
            "force": measures != {"impulse"},
            "gap": follows,
            "approach": "normal" in measures,
            "peak": bool(measures & {"normal", "ceiling"}),
            "impulse": hits,
        }
        terms = {
            kind: Term(kind=kind, weight=weight)
            for kind, weight in DEFAULT_WEIGHTS.items()
            if fits[kind] and all(term.kind != kind for term in self.loss.values())
        }
        signals = [signal for target in self.targets.values() for signal in target.axes.values() or [target]]
        seen = {
            "gap": True,
            "force_error": follows,
            "force": "ceiling" in measures,
            "impulse": hits,
            "joint_position": True,
            "joint_velocity": True,
            "target": any(not isinstance(signal.value, float) for signal in signals),
            "goal_error": any(term.kind == "pose" and term.goal for term in self.loss.values()),
        }
        observations = self.observations or {kind: Observation(kind=kind) for kind in seen if seen[kind]}
        return self.model_copy(update={"observations": observations, "loss": terms | self.loss})
