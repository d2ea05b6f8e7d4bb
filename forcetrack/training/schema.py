"""What a task file may say."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _whole(value: Any) -> Any:
    """Accept 1e5 for an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Between = Annotated[list[str], Field(min_length=2, max_length=2, description="Two geoms or bodies")]
_ANY_CASE = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)


class Contact(Section):
    between: Between
    friction: NotNegative | None = None
    torsional_friction: NotNegative | None = None
    rolling_friction: NotNegative | None = None
    restitution: Annotated[float, Field(ge=0, le=1)] | None = None
    stiffness: Positive | None = None
    damping: NotNegative | None = None


class Target(Section):
    between: Between
    kind: Annotated[Literal["constant"], _ANY_CASE] = "constant"
    value: Positive


class Episode(Section):
    seconds: Positive = 2.0
    control_rate: Positive | None = None
    start_gap: Annotated[list[NotNegative], Field(min_length=2, max_length=2)] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.start_gap and self.start_gap[0] > self.start_gap[1]:
            raise ValueError("start_gap must be [least, most]")
        return self


class Controller(Section):
    kind: Annotated[Literal["mlp"], _ANY_CASE] = "mlp"
    width: Annotated[Whole, Field(gt=0, le=4096)] = 32
    depth: Annotated[Whole, Field(gt=0, le=32)] = 2


class Train(Section):
    updates: Annotated[Whole, Field(gt=0, le=10**8)] = 150
    worlds: Annotated[Whole, Field(gt=0, le=2**20)] = 16
    learning_rate: Positive = 0.05


class Config(Section):
    scene: str
    engine: Annotated[Literal["forcetrack", "xla", "brax", "mjx"], _ANY_CASE] = "forcetrack"
    contacts: list[Contact] = []
    targets: Annotated[dict[str, Target], Field(min_length=1)]
    episode: Episode = Episode()
    controller: Controller = Controller()
    train: Train = Train()
    seed: Annotated[Whole, Field(ge=0, lt=2**31)] = 0
