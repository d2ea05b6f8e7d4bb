"""Recorded trials, as arrays that are padded to one length."""

import glob
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from forcetrack import files, sim
from forcetrack.errors import UserError
from forcetrack.sim.model.topology import Joint
from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema.experiment import Measurement
from forcetrack.training.data import recordings
from forcetrack.training.data.recordings import Table
from forcetrack.training.tasks import memory_budget

MOST_TRIALS = 10**4
_UNITS = {
    "position": "m",
    "velocity": "m/s",
    "spin": "rad/s",
    "rotation": "rad",
    "force": "N",
    "normal_force": "N",
}


class Trials(NamedTuple):
    time: Any  # (trial, sample) [s] from the first sample; the padding repeats the last
    present: Any  # (trial, sample) 1 for a sample, and 0 for padding
    measured: dict[str, Any]  # (trial, sample, number)
    actions: Any  # (trial, time step, actuator)


def layout(system: sim.System, measurement: Measurement) -> list[str]:
    """The SI unit of each number of a measurement."""
    if not measurement.kind.startswith("joint"):
        if measurement.of and system.source.index("body", measurement.of[0]) == 0:
            raise UserError("the world does not move")
        if measurement.between:
            system.source.sides(system.topology.pair_geoms, *measurement.between)
        return [_UNITS[measurement.kind]] * {"rotation": 4, "normal_force": 1}.get(
            measurement.kind, len(measurement.axes)
        )
    kinds = [system.topology.joints.kind[system.source.index("joint", name)] for name in measurement.of or ()]
    if min(kinds) < Joint.SLIDE:
        raise UserError("a joint here must be a hinge or a slide; for any other, measure its body")
    return [
        ("m" if kind == Joint.SLIDE else "rad") + "/s" * (measurement.kind == "joint_velocity")
        for kind in kinds
    ]


def _tables(loaded: Loaded) -> Iterator[Table]:
    if not loaded.config.trials:
        raise UserError("name the recordings here")
    for pattern in loaded.config.trials:
        folder = loaded.origin.folder(("trials",))
        found = [pattern] if (folder / pattern).is_file() else sorted(glob.glob(pattern, root_dir=folder))  # noqa: PTH207
        for path in [folder / name for name in found] or [loaded.origin.file(("trials",), pattern)]:
            arrays = files.read_arrays(path) if path.suffix.lower() == ".npz" else {}
            yield from (
                _unstacked(path, arrays)
                if any(x.ndim == 3 for x in arrays.values())
                else [recordings.read(path)]
            )


def _unstacked(path: Path, arrays: Mapping[str, np.ndarray]) -> Iterator[Table]:
    """Each trial ends where only NaN follows."""
    stacked = {name: x for name, x in arrays.items() if x.ndim > 1 and x.dtype.kind in "iuf"}
    if len({x.shape[:2] for x in stacked.values()}) != 1:
        raise UserError(
            f"{path}: the arrays must agree in trials and samples, but are {[x.shape for x in stacked.values()]}"
        )
    filled = np.any(
        [np.isfinite(x).reshape(*x.shape[:2], -1).any(2) for x in stacked.values() if x.ndim == 3], 0
    )
    for trial, own in enumerate(filled):
        length = len(own) - own[::-1].argmax()
        rows = {name: x[trial, :length] for name, x in stacked.items()} | {
            k: x for k, x in arrays.items() if not x.ndim
        }
        yield recordings.from_arrays(Path(f"{path}[{trial}]"), rows)


def _columns(table: Table, name: str, measurement: Measurement, units: list[str]) -> np.ndarray:
    columns = measurement.columns or [name]
    if len(columns) == 1 and (len(units) > 1 or f"{columns[0]}.1" in table.headings):
        parts = [x for x in table.headings if x.rpartition(".")[0] == columns[0]]
        picks = (
            ["xyz".index(axis) for axis in measurement.axes]
            if len(parts) == 3 > len(units)
            else range(len(parts))
        )
        columns = [parts[i] for i in picks] or columns
    if len(columns) != len(units):
        raise UserError(
            f"this takes {len(units)} columns, and {table.path} has {len(columns)} under {measurement.columns or name!r}"
        )
    wanted = ["1"] * 4 if measurement.kind == "rotation" else units
    values = np.stack(
        [table.column(column, measurement.unit, unit) for column, unit in zip(columns, wanted, strict=True)],
        1,
    )
    if measurement.kind == "rotation":
        sizes = np.linalg.norm(values, axis=1, keepdims=True)
        for row in np.flatnonzero(abs(sizes - 1) > 0.2)[:1]:
            raise UserError(
                f"{table.path}:{table.lines[row]}: this is no unit quaternion, as its length is {sizes[row, 0]:.3g}"
            )
        return values / sizes
    return values


def load(
    loaded: Loaded, system: sim.System, given: Sequence[Mapping[str, Any]] | None
) -> tuple[Trials, list[str]]:
    """With the name of each. `given` holds the columns of each trial by name, in place of files."""
    config, origin, step = loaded.config, loaded.origin, float(system.timestep)
    with origin.at("trials"):
        if given is not None and config.trials:
            raise UserError("the trials are given both here and from Python")
        own = (
            recordings.from_arrays(Path(f"trial {i}"), {k: np.asarray(x) for k, x in x.items()})
            for i, x in enumerate(given or ())
        )
        tables = list(itertools.islice(own if given else _tables(loaded), MOST_TRIALS + 1))
        if len(tables) > MOST_TRIALS:
            raise UserError(f"there may be at most {MOST_TRIALS} trials")
        times = [table.times(config.time, config.rate) for table in tables]
    times, longest = [time - time[0] for time in times], max(map(len, times))
    steps = math.ceil(max(time[-1] for time in times) / step) + 1
    with origin.at("trials"):
        memory_budget.require_room(
            8 * len(times) * (steps * (system.nu + 1) + longest), "use fewer or shorter trials"
        )

    def padded(rows: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([x[np.minimum(np.arange(longest), len(x) - 1)] for x in rows])

    measured, actions = {}, np.zeros((len(tables), steps, system.nu))
    for name, measurement in config.measured.items():
        with origin.at("measured", name):
            units = layout(system, measurement)
            if len(measurement.offset) not in (1, len(units)):
                raise UserError(f"the offset must be one number or {len(units)}")
            measured[name] = padded([_columns(table, name, measurement, units) for table in tables])
    for name, column in config.actions.items():
        with origin.at("actions", name):
            for row, table, time in zip(actions, tables, times, strict=True):
                area = np.concatenate([[0], np.cumsum(table.column(column)[:-1] * np.diff(time))])
                row[:, system.source.index("actuator", name)] = (
                    np.diff(np.interp(step * np.arange(steps + 1), time, area)) / step
                )
    present = np.arange(longest) < np.array(list(map(len, times)))[:, None]
    return Trials(padded(times), present * 1.0, measured, actions), [table.path.name for table in tables]
