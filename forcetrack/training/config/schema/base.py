"""The kinds of value that all sections share."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_serializer,
    model_validator,
)

from forcetrack.errors import choices

TAG = "\0"  # begins the name of a branch of a union, which is no part of a key's path
T = TypeVar("T")
Keys = tuple[Any, ...]


class MistakeError(ValueError):
    """Raised by a section, about the value at `keys` inside it."""

    def __init__(self, keys: Keys, problem: str) -> None:
        super().__init__(problem)
        self.keys = keys


def key(default: Any, description: str, **limits: Any) -> Any:
    """A field. A default of `...` makes it required."""
    return Field(default, description=description, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Keys may be in any letter case."""
        if not isinstance(given, dict):
            return given
        values = {}
        for written, value in given.items():
            name = str(written).lower()
            if name not in cls.model_fields:
                raise MistakeError((written,), f"unknown key; {choices(name, cls.model_fields)}")
            if name in values:
                raise MistakeError((written,), "this key is given twice")
            values[name] = value
        return values


class Kinded(Section):
    """A section whose first key picks a kind, and with it the keys that apply."""

    KINDS: ClassVar[
        Mapping[str, str]
    ]  # The keys of each, with a question mark after those that may be left out.
    SELECTOR: ClassVar[str] = "kind"

    @classmethod
    def kinds_with(cls, name: str) -> list[str]:
        """None at all for a key that every kind has."""
        return [kind for kind, keys in cls.KINDS.items() if name in keys.replace("?", "").split()]

    def _applies(self, name: str) -> bool:
        return getattr(self, self.SELECTOR) in (self.kinds_with(name) or self.KINDS)

    def require_keys(self) -> None:
        kind = getattr(self, self.SELECTOR)
        for name, field in type(self).model_fields.items():
            if getattr(self, name) is None and name in self.KINDS[kind].split():
                raise MistakeError((name,), f"this key is required for the {self.SELECTOR} {kind}")
            if getattr(self, name) != field.default and not self._applies(name):
                users = ", ".join(self.kinds_with(name))
                raise MistakeError(
                    (name,), f"the {self.SELECTOR} {kind} has no use for this key, which is for {users}"
                )

    @model_serializer(mode="wrap")
    def _own_keys(self, serialize: Any) -> Any:
        return {name: value for name, value in serialize(self).items() if self._applies(name)}


def _rising(pair: list[Any]) -> list[Any]:
    if pair[0] > pair[1]:
        raise ValueError("must be [least, most]")
    return pair


Pair = Annotated[list[T], Field(min_length=2, max_length=2)]
Range = Annotated[Pair[T], AfterValidator(_rising)]
Positive = Annotated[float, Field(gt=0, le=1e30)]
NotNegative = Annotated[float, Field(ge=0, le=1e30)]
Real = Annotated[float, Field(ge=-1e30, le=1e30)]
Whole = Annotated[int, BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)]
ANY_CASE = BeforeValidator(lambda x: x.lower() if isinstance(x, str) else x)
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class Spread(Section, Generic[T]):
    """In place of a physical value, or of a number in a signal."""

    uniform: Range[T] | None = key(None, "`[least, most]`: drawn anew for each episode")
    log_uniform: Range[Annotated[T, Field(gt=0)]] | None = key(None, "The same, evenly in the logarithm")
    fit: Range[T] | None = key(None, "For `identify`: the bounds of a value to find")
    start: T | None = key(None, "With `fit`: the first guess. By default the middle")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.uniform, self.log_uniform, self.fit].count(None) != 2:
            raise ValueError("give one of uniform, log_uniform and fit, as [least, most]")
        if self.start is not None and not (self.fit and self.bounds[0] <= self.start <= self.bounds[1]):
            raise MistakeError(("start",), "must lie within the bounds of a fit")
        return self

    @property
    def bounds(self) -> Any:
        return self.uniform or self.log_uniform or self.fit

    @property
    def is_log(self) -> bool:
        return bool(self.log_uniform or (self.fit and self.bounds[0] > 0))

    @property
    def middle(self) -> float:
        return math.sqrt(math.prod(self.bounds)) if self.is_log else sum(self.bounds) / 2


def either(test: Callable[[Any], bool]) -> Discriminator:
    """Picks the branch `YES` or `NO` of a union, so that a mistake is reported for that one alone."""
    return Discriminator(lambda value: f"{TAG}{bool(test(value))}")


YES, NO = Tag(f"{TAG}True"), Tag(f"{TAG}False")
_SPREAD = either(lambda value: isinstance(value, dict | Spread))
Varied = Annotated[Annotated[Spread[Real], YES] | Annotated[Real, NO], _SPREAD]
VariedPositive = Annotated[Annotated[Spread[Positive], YES] | Annotated[Positive, NO], _SPREAD]
VariedNotNegative = Annotated[Annotated[Spread[NotNegative], YES] | Annotated[NotNegative, NO], _SPREAD]
Share = Annotated[float, Field(ge=0, le=1)]
VariedShare = Annotated[Annotated[Spread[Share], YES] | Annotated[Share, NO], _SPREAD]
Several = Annotated[
    list[T], Field(min_length=1), BeforeValidator(lambda x: x if isinstance(x, list) else [x])
]
Triple = Annotated[list[T], Field(min_length=3, max_length=3)]


def bounds(value: Any) -> list[float]:
    return value.bounds if isinstance(value, Spread) else [value, value]


def find(node: Any, kind: type, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Every section of a kind inside a section, with its path."""
    if isinstance(node, kind):
        yield keys, node
    if isinstance(node, BaseModel | dict | list):
        for name, child in enumerate(node) if isinstance(node, list) else dict(node).items():
            yield from find(child, kind, (*keys, name))
