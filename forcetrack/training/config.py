"""Read a task file and its overrides, and say where any mistake is. Imports no JAX."""

import contextlib
import io
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from forcetrack.errors import UserError, choices
from forcetrack.training.schema import Config

MOST_BYTES = 100_000
MOST_VALUES = 20_000  # with every alias written out
MOST_DEPTH = 20

Keys = tuple[Any, ...]


class ConfigError(UserError):
    """A mistake in a task file or an override."""


@dataclass(frozen=True)
class Origin:
    """Where each value came from."""

    path: Path
    lines: dict[Keys, int]
    overrides: dict[Keys, str]

    def error(self, keys: Keys, problem: str) -> ConfigError:
        name, starts = ".".join(map(str, keys)), [keys[:n] for n in range(len(keys), 0, -1)]
        changed = [
            text
            for at, text in self.overrides.items()
            if at in starts or (at[: len(keys)] == keys and keys not in self.lines)
        ]
        line = next((f":{self.lines[start]}" for start in starts if start in self.lines), "")
        place = f"override {changed[-1]!r}" if changed else f"{self.path}{line}"
        return ConfigError(f"{place}: {name}: {problem}" if name else f"{place}: {problem}")

    @contextlib.contextmanager
    def at(self, *keys: Any) -> Generator[None]:
        """Blame any mistake that is found inside on this value."""
        try:
            yield
        except UserError as error:
            raise self.error(keys, str(error)) from None


@dataclass(frozen=True)
class Loaded:
    config: Config
    origin: Origin

    @property
    def scene(self) -> Path:
        """Relative to the task file, or to the working directory if it was an override."""
        folder = Path() if ("scene",) in self.origin.overrides else self.origin.path.parent
        return folder / Path(self.config.scene).expanduser()


def shipped() -> dict[str, Path]:
    """The tasks that come with the package: inside it once installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(name: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Loaded:
    """From a path or the name of a shipped task, with overrides such as `train.updates=100`."""
    path = Path(name) if Path(name).is_file() else shipped().get(str(name))
    if path is None:
        raise ConfigError(f"{name}: no such file or shipped task; {choices(str(name), shipped())}")
    if path.stat().st_size > MOST_BYTES:
        raise ConfigError(f"{path}: a task file may have at most {MOST_BYTES} bytes")
    origin = Origin(path, {}, {})
    values = _parse(path.read_bytes(), str(path), origin.lines)
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: a task is a mapping with at least the keys scene and targets")
    for override in overrides:
        origin.overrides[_override(values, override)] = override
    try:
        loaded = Loaded(Config.model_validate(values), origin)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise origin.error(first["loc"], _explain(first)) from None
    if not loaded.scene.is_file():
        raise origin.error(("scene",), f"no such file: {loaded.scene}")
    return loaded


def dump(config: Config) -> str:
    """As YAML, with every default written out."""
    text = io.StringIO()
    YAML().dump(config.model_dump(exclude_none=True), text)
    return text.getvalue()


def _parse(data: bytes, label: str, lines: dict[Keys, int]) -> Any:
    """Plain values, with the line of each noted in `lines`."""
    count = 0

    def plain(node: Any, keys: Keys) -> Any:
        nonlocal count
        count += 1
        if count > MOST_VALUES or len(keys) > MOST_DEPTH:
            raise RecursionError
        if not isinstance(node, dict | list):
            return node
        items = list(node.items() if isinstance(node, dict) else enumerate(node))
        places = getattr(getattr(node, "lc", None), "data", None) or {}
        lines.update({(*keys, key): places[key][0] + 1 for key, _ in items if key in places})
        values = {key: plain(value, (*keys, key)) for key, value in items}
        return values if isinstance(node, dict) else list(values.values())

    try:
        return plain(YAML().load(data), ())
    except RecursionError:
        limits = f"{MOST_VALUES} values, nested {MOST_DEPTH} deep"
        raise ConfigError(f"{label}: a task may have at most {limits}, aliases included") from None
    except YAMLError as error:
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
        keys.append(key)
        if depth == len(parts):
            values[key] = _parse(os.fsencode(text), f"override {override!r}", {})
        else:
            values = values.setdefault(key, {}) if isinstance(values, dict) else values[key]
    return tuple(keys)


def _explain(error: Any) -> str:
    if error["type"] == "extra_forbidden":
        section: Any = Config
        for key in error["loc"][:-1]:
            is_model = isinstance(section, type) and issubclass(section, BaseModel)
            section = section.model_fields[key].annotation if is_model else get_args(section)[-1]
        return f"unknown key; {choices(str(error['loc'][-1]), section.model_fields)}"
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    problem = "should be a mapping of keys to values" if error["type"] == "model_type" else error["msg"]
    return f"{problem.removeprefix('Input ')}, but is {str(error['input'])[:60]!r}"
