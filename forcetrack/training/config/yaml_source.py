"""Read a YAML file and its overrides into a schema, and say where any mistake is. Imports no JAX."""

import contextlib
import io
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from forcetrack.errors import UserError, choices
from forcetrack.training.config.schema.base import TAG, Keys

MOST_BYTES = 100_000
MOST_VALUES = 20_000  # with every alias written out
MOST_DEPTH = 20

Schema = TypeVar("Schema", bound=BaseModel)


class ConfigError(UserError):
    """A mistake in a task file or an override."""


def _folded(keys: Keys) -> Keys:
    return tuple(key.lower() if isinstance(key, str) else key for key in keys)


@dataclass(frozen=True)
class Origin:
    """Where each value came from."""

    path: Path
    lines: dict[Keys, int] = field(default_factory=dict)
    overrides: dict[Keys, str] = field(default_factory=dict)

    def place(self, keys: Keys) -> str:
        name, keys = ".".join(map(str, keys)), _folded(keys)
        starts = [keys[:n] for n in range(len(keys), 0, -1)]
        changed = [
            text
            for at, text in self.overrides.items()
            if at in starts or (at[: len(keys)] == keys and keys not in self.lines)
        ]
        line = next((f":{self.lines[start]}" for start in starts if start in self.lines), "")
        place = f"override {changed[-1]!r}" if changed else f"{self.path}{line}"
        return f"{place}: {name}" if name else place

    def error(self, keys: Keys, problem: str) -> ConfigError:
        return ConfigError(f"{self.place(keys)}: {problem}")

    @contextlib.contextmanager
    def at(self, *keys: Any) -> Generator[None]:
        """Blame any mistake that is found inside on this value."""
        try:
            yield
        except ConfigError:
            raise
        except UserError as error:
            raise self.error(keys, str(error)) from None

    def folder(self, keys: Keys) -> Path:
        """What a path is relative to: the document, or the working directory if an override gave it."""
        return Path() if any(_folded(keys)[: len(at)] == at for at in self.overrides) else self.path.parent

    def file(self, keys: Keys, name: str) -> Path:
        path = self.folder(keys) / os.path.expanduser(name)  # noqa: PTH111
        if not path.is_file():
            near = choices(path.name, sorted(x.name for x in path.parent.glob(f"*{path.suffix}")))
            raise self.error(keys, f"no such file: {path}; {near}")
        return path


def read(path: Path, overrides: Sequence[str] = ()) -> tuple[dict[str, Any], Origin]:
    """Plain values, with overrides such as `train.updates=100` applied."""
    if path.stat().st_size > MOST_BYTES:
        raise ConfigError(f"{path}: this kind of file may have at most {MOST_BYTES} bytes")
    origin = Origin(path)
    values = parse(path.read_bytes(), str(path), origin.lines)
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: expected YAML with keys such as scene")
    return overridden(values, origin, overrides)


def overridden(
    values: dict[str, Any], origin: Origin, overrides: Sequence[str]
) -> tuple[dict[str, Any], Origin]:
    for override in overrides:
        origin.overrides[_folded(_override(values, override))] = override
    return values, origin


def validate(schema: type[Schema], values: Any, origin: Origin) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first: Any = error.errors()[0]
        keys = tuple(key for key in first["loc"] if not str(key).startswith(TAG))
        raise origin.error(
            keys + getattr(first.get("ctx", {}).get("error"), "keys", ()), _explain(first)
        ) from None


def dump(values: Any) -> str:
    text, yaml = io.StringIO(), YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.representer.sort_base_mapping_type_on_output = None, False
    yaml.dump(values, text)
    return text.getvalue()


def parse(data: bytes, label: str, lines: dict[Keys, int]) -> Any:
    """Plain values, with the line of each noted in `lines`."""
    count = 0

    def plain(node: Any, keys: Keys) -> Any:
        nonlocal count
        count += 1
        if count > MOST_VALUES or len(keys) > MOST_DEPTH:
            raise RecursionError
        if not isinstance(node, dict | list):
            return next((kind(node) for kind in (bool, int, float, str) if isinstance(node, kind)), node)
        items = list(node.items() if isinstance(node, dict) else enumerate(node))
        places = getattr(getattr(node, "lc", None), "data", None) or {}
        lines.update({_folded((*keys, key)): places[key][0] + 1 for key, _ in items if key in places})
        values = {key: plain(value, (*keys, key)) for key, value in items}
        return values if isinstance(node, dict) else list(values.values())

    try:
        return plain(YAML().load(data), ())
    except RecursionError:
        limits = f"{MOST_VALUES} values, nested {MOST_DEPTH} deep"
        raise ConfigError(f"{label}: a task may have at most {limits}, aliases included") from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise ConfigError(f"{label}{f':{mark.line + 1}' if mark else ''}: {problem}") from None


def _override(values: Any, override: str) -> Keys:
    dotted, equals, text = override.partition("=")
    if not (dotted and equals):
        raise ConfigError(f"override {override!r}: write key=value, such as train.updates=100")
    keys: list[Any] = []
    parts = dotted.strip().split(".")
    for depth, key in enumerate(parts, 1):
        if isinstance(values, list) and key.isdecimal() and int(key) < len(values):
            key = int(key)
        elif not isinstance(values, dict):
            holds = (
                f"a list of {len(values)}, counted from 0" if isinstance(values, list) else "a single value"
            )
            raise ConfigError(f"override {override!r}: {'.'.join(parts[: depth - 1])} is {holds}")
        elif key not in values:
            key = next((other for other in values if str(other).lower() == key.lower()), key)
        keys.append(key)
        if depth == len(parts):
            values[key] = parse(os.fsencode(text), f"override {override!r}", {})
        else:
            if isinstance(values, dict) and values.get(key) is None:
                values[key] = {}
            values = values[key]
    return tuple(keys)


def _explain(error: Any) -> str:
    given = str(error["input"])[:60]
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "literal_error":
        return f"cannot be {given!r}; {choices(given, error['ctx']['expected'].split(chr(39))[1::2])}"
    if error["type"] == "string_pattern_mismatch":
        return f"should be some of the letters x, y and z in that order, but is {given!r}"
    problem = (
        "should be a mapping of keys to values"
        if error["type"] in ("model_type", "dict_type")
        else error["msg"]
    )
    return f"{problem.removeprefix('Input ')}, but is {given!r}"
