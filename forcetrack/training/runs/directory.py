"""The files of a run folder, but for its checkpoints. Imports no JAX."""

import contextlib
import csv
import functools
import operator
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import filelock

from forcetrack import files, tables
from forcetrack.errors import UserError
from forcetrack.training.config import loader, yaml_source
from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema.base import Keys
from forcetrack.training.runs import migration

CONFIG, METRICS, BASELINE, FAILURE = "config.yaml", "metrics.csv", "baseline.yaml", "failure.npz"
CHECKPOINTS = {"last": "checkpoint.safetensors", "best": "best.safetensors"}
_LOCK = ".lock"


class RunError(UserError):
    """A run folder cannot be read or written, or training cannot go on."""


def stored_config(folder: Path) -> Loaded:
    if not (folder / CONFIG).is_file():
        raise RunError(f"{folder}: not a run folder, since it has no {CONFIG}")
    loaded = loader.load_config(folder / CONFIG)
    overrides = migration.MIGRATIONS[migration.config_format(loaded)].overrides
    return loader.load_config(folder / CONFIG, overrides) if overrides else loaded


def _packed(loaded: Loaded) -> tuple[dict[str, Any], dict[Path, Path]]:
    """The config as a run folder has it, and every file that it needs, by its place there."""
    from forcetrack.sim.loading import reading

    values, copies = loader.written(loaded.config), {}
    parts = [keys for keys in loaded.files if keys[0] == "scene"]
    others = list(dict.fromkeys(file.resolve() for keys, file in loaded.files.items() if keys not in parts))
    for keys, file in loaded.files.items():
        if keys in parts:
            folder = Path("scene", str(parts.index(keys)) if len(keys) > 1 else "")
            own = {folder / place: x for place, x in reading.files(file).items()}
        else:
            own = {Path("data", str(others.index(file.resolve())), file.name): file}
        section, last = functools.reduce(operator.getitem, keys[:-1], values), keys[-1]
        function = f":{section[last].rpartition(':')[2]}" if keys == ("controller", "module") else ""
        section[last], copies = next(iter(own)).as_posix() + function, copies | own
    return values, copies


def create(folder: Path, loaded: Loaded) -> None:
    """The config goes last, since it marks the folder as a run."""
    values, copies = _packed(loaded)
    for place, file in copies.items():
        files.write_atomically(folder / place, file.read_bytes())
    files.write_atomically(folder / CONFIG, yaml_source.dump(values).encode())


def _differences(before: Any, now: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if (
        isinstance(before, dict)
        and isinstance(now, dict)
        and (keys != ("observations",) or list(before) == list(now))
    ):
        for key in now | before:
            yield from _differences(before.get(key), now.get(key), (*keys, key))
    elif before != now or (isinstance(now, dict) and list(before) != list(now)):
        yield keys, before


def resumed(folder: Path, loaded: Loaded) -> Loaded:
    """The stored task, since a run goes on only with the one that it began with."""
    stored = stored_config(folder)
    before, (now, copies) = loader.written(stored.config), _packed(loaded)
    is_current = migration.config_format(stored) == migration.FORMAT
    is_shipped = loaded.origin.path in loader.shipped().values()
    for keys, value in _differences(before, now):
        said = keys in loaded.origin.overrides or (keys in loaded.origin.lines and not is_shipped)
        if said or is_current:  # Defaults and shipped tasks change between formats.
            began = f"which began with {'no such key' if value is None else value}"
            raise loaded.origin.error(keys, f"cannot resume {folder}, {began}; its task is {folder / CONFIG}")
    for place, file in copies.items():
        if not (folder / place).is_file() or (folder / place).read_bytes() != file.read_bytes():
            raise RunError(f"{file}: cannot resume, since it differs from {folder / place}")
    return stored


def require_free(folder: Path, resume: bool) -> None:
    """What a folder holds is never written over."""
    if folder.exists() and not folder.is_dir():
        raise RunError(f"{folder} is a file; choose a new folder")
    contents = {path.name for path in folder.glob("*")}
    if CONFIG in contents and not resume:
        raise RunError(f"{folder} already holds a run; choose another folder, or go on with --resume")
    unfinished = resume and _LOCK in contents and contents <= {_LOCK, "scene", "data", f".{CONFIG}.partial"}
    if contents - {_LOCK} and CONFIG not in contents and not unfinished:
        raise RunError(f"{folder} is not empty; choose a new folder")


@contextlib.contextmanager
def claim(folder: Path, resume: bool) -> Generator[None]:
    """Hold the folder against other processes."""
    require_free(folder, resume)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise RunError(f"{folder} is being trained by another process") from None
    with lock:
        require_free(folder, resume)
        yield


def read_metrics(folder: Path, updates: int) -> list[dict[str, float]]:
    """Rows past the checkpoint's updates may be cut off, and are never read."""
    path, rows = folder / METRICS, []
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        try:
            rows = [
                {name: float(x) for name, x in row.items()}
                for _, row in zip(range(updates), reader, strict=False)
            ]
        except (TypeError, ValueError, csv.Error):
            raise RunError(
                f"{path}:{reader.line_num}: expected a number under each heading; was it edited?"
            ) from None
    if len(rows) < updates:
        raise RunError(f"{path}: it has {len(rows)} rows, but the checkpoint has had {updates} updates")
    return rows


def write_metrics(folder: Path, rows: list[dict[str, float]], written: int) -> None:
    """Append all but the first `written` rows, or with none written replace the file."""
    names = list(rows[-1])
    text = "".join(
        ",".join(f"{row.get(name, float('nan')):.9g}" for name in names) + "\n" for row in rows[written:]
    )
    if not written:
        return files.write_atomically(folder / METRICS, tables.as_csv([names]) + text.encode())
    with (folder / METRICS).open("ab") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
