"""What a controller sees, what it is, what it pays for, and how it learns."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from forcetrack.training.config.schema.base import (
    ANY_CASE,
    Kinded,
    MistakeError,
    Names,
    NotNegative,
    Positive,
    Real,
    Several,
    Varied,
    VariedNotNegative,
    Whole,
    key,
)
from forcetrack.training.config.schema.signals import AnySignal

OBSERVATIONS = {
    **dict.fromkeys(("force", "force_error", "gap", "impulse", "phase", "goal_error"), "of?"),
    "target": "of? ahead?",
    **dict.fromkeys(("joint_position", "joint_velocity", "action"), "of?"),
    **dict.fromkeys(("position", "velocity", "orientation", "spin"), "of axes?"),
    "time": "",
}
TERMS = {
    **dict.fromkeys(
        ("force", "gap", "approach", "impulse", "force_rate", "slip", "effort", "smoothness"), "of?"
    ),
    "peak": "of? ratio?",
    **dict.fromkeys(("pose", "velocity"), "joint? body? axes? goal?"),
}
CLASSICAL = ("pi", "impedance", "admittance")
CONTROLLERS = {
    "mlp": "width? depth?",
    "gru": "width?",
    "sequence": "knots?",
    **dict.fromkeys(CLASSICAL, "gains?"),
    "residual": "base? gains? width? depth?",
    "custom": "module?",
}
METHODS = {"bptt": "", "shac": "window? discount?", "es": "noise?"}
AxisLetters = Annotated[str, Field(pattern="^x?y?z?$", min_length=1), ANY_CASE]


class Observation(Kinded):
    KINDS = OBSERVATIONS

    kind: Annotated[Literal[*OBSERVATIONS], ANY_CASE] = key(..., "By default the observation's name")  # ty: ignore
    of: Names | None = key(
        None, "Targets, pose terms, joints, actuators or bodies, as fits the kind. By default all"
    )
    axes: AxisLetters = key("xyz", "Such as `z` or `xy`")
    ahead: Several[NotNegative] = key([0.0], "[s] The times, from now, at which the target is shown")
    noise: VariedNotNegative = key(0.0, "The standard deviation of white noise at each control step")
    bias: Varied = key(0.0, "Added to each entry. A spread is drawn for each entry apart")
    filter: Positive | None = key(None, "[Hz] The corner of a first-order low-pass filter")
    delay: VariedNotNegative = key(0.0, "[s] Between control steps it is interpolated")
    history: Whole = key(1, "How many readings are shown, newest first", gt=0, le=256)
    stride: Whole = key(1, "[control steps] between those readings", gt=0, le=256)
    scale: Positive | None = key(None, "The size of a change that matters. By default from the scene")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_keys()
        return self


class Term(Kinded):
    """A bare number is a weight."""

    KINDS = TERMS

    kind: Annotated[Literal[*TERMS], ANY_CASE] = key(..., "By default the term's name")  # ty: ignore
    weight: NotNegative = key(1.0, "0 switches a term off")
    of: Names | None = key(None, "Targets, or actuators for effort and smoothness. By default all that fit")
    joint: Names | None = key(None, "Hinges or slides")
    body: str | None = key(None, "Or a body, whose origin counts")
    axes: Annotated[str, Field(pattern="^(x?y?z?|tilt)$", min_length=1), ANY_CASE] = key(
        "xyz", "Of a body: such as `z` or `xy`, or `tilt`"
    )
    goal: AnySignal | None = key(None, "A pose's distance from the start pose, or a velocity; 0 by default")
    ratio: Positive = key(1.2, "The multiple of a target's largest value above which a peak costs")
    scale: Positive | None = key(
        None, "The error that costs about 1. By default from the scene and the targets"
    )
    shape: Annotated[Literal["log", "abs", "square"], ANY_CASE] = key(
        "log", "How the cost grows. A logarithm is precise and forgives accidents; a square lowers the RMS"
    )
    weighting: Annotated[Literal["rising", "even"], ANY_CASE] = key(
        "rising", "Whether later steps count more"
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_keys()
        if self.kind in ("pose", "velocity") and (self.joint is None) == (self.body is None):
            raise MistakeError(("joint",), "give either joint or body")
        if self.joint and self.axes != "xyz":
            raise MistakeError(("axes",), "a joint has only its own axis")
        return self


class Controller(Kinded):
    KINDS = CONTROLLERS

    kind: Annotated[Literal[*CONTROLLERS], ANY_CASE] = key("mlp", "")  # ty: ignore
    width: Whole = key(32, "Units in a layer", gt=0, le=4096)
    depth: Whole = key(2, "Hidden layers", gt=0, le=32)
    knots: Whole = key(
        50, "Actions, evenly spread over the episode and joined by straight lines", gt=1, le=10**4
    )
    base: Annotated[Literal["best", *CLASSICAL], ANY_CASE] = key("best", "The classical part")  # ty: ignore
    gains: dict[str, Real] | None = key(
        None, "Classical gains to start from. By default they are tuned first"
    )
    module: str | None = key(None, "`file.py:Class`, which is called with `(inputs, outputs, key)`")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_keys()
        if self.gains is not None and self.kind == "residual" and self.base == "best":
            raise MistakeError(("base",), f"with gains, say which they are for: {', '.join(CLASSICAL)}")
        if self.module is not None and ".py:" not in self.module:
            raise MistakeError(("module",), "write file.py:Class")
        return self


class Train(Kinded):
    KINDS = METHODS
    SELECTOR = "method"

    method: Annotated[Literal[*METHODS], ANY_CASE] = key(  # ty: ignore
        "bptt",
        "Gradients through whole episodes; through short windows and a learned value; or evolution strategies",
    )
    updates: Whole = key(150, "Steps of the optimiser", gt=0, le=10**8)
    worlds: Whole = key(16, "Episodes in each update", gt=0, le=2**20)
    seconds: Positive | None = key(None, "[s] of each episode that training uses. By default all")
    optimiser: Annotated[Literal["soap", "adam"], ANY_CASE] = key(
        "soap", "SOAP is Adam in the gradients' own axes"
    )
    learning_rate: Positive = key(0.05, "At its highest")
    schedule: Annotated[Literal["linear", "cosine", "constant"], ANY_CASE] = key(
        "linear", "How it falls to a hundredth"
    )
    warmup: Whole = key(0, "Updates over which it first rises", ge=0)
    clip: Positive = key(3.0, "The largest gradient norm of one world, in medians of the update before")
    window: Whole = key(32, "[control steps] that a gradient crosses", gt=1)
    discount: Positive = key(0.99, "For each control step", lt=1)
    noise: Positive = key(0.02, "The standard deviation of the trial changes to the weights")
    tensorboard: bool = key(False, "Whether to write TensorBoard's events into the run folder too")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_keys()
        return self
