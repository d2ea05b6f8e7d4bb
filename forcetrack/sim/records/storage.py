"""Records as NPZ, which holds all that is needed to draw them, and as CSV."""

import dataclasses
import io
import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import jax
import numpy as np

from forcetrack import files, tables
from forcetrack.sim.errors import InputError
from forcetrack.sim.model.parameters import Fluid, Parameters
from forcetrack.sim.model.source import TABLES, Source
from forcetrack.sim.model.state import Motion, PairForces, State, Transform
from forcetrack.sim.model.topology import Joint
from forcetrack.sim.records.history import History
from forcetrack.sim.sensors.force_channels import Gauge

Stored = TypeVar("Stored", bound=History)

FORMAT = 2
_OPTIONAL = ("listed", "gaps", "state.gap")  # Which of these a record has depends on its scene.
_PARTS = {
    "pairs": PairForces,
    "motions": Motion,
    "xd": Motion,
    "x": Transform,
    "state": State,
    "parameters": Parameters,
    "fluid": Fluid,
}
_ROWS = "time q velocities positions rotations motions actions constraint_forces pairs peaks listed gaps health targets"
_LINEAR, _ANGULAR = [(axis, "m") for axis in "xyz"], [(f"r{axis}", "rad") for axis in "xyz"]
_QUATERNION = [(f"q{axis}", "1") for axis in "wxyz"]
_COORDINATES = {  # the name and unit of each part of q, and of qd without its "/s"
    Joint.FREE: (_LINEAR + _QUATERNION, _LINEAR + _ANGULAR),
    Joint.BALL: (_QUATERNION, _ANGULAR),
    Joint.SLIDE: ([("", "m")], [("", "m")]),
    Joint.HINGE: ([("", "rad")], [("", "rad")]),
}


def coordinates(source: Source) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The name and unit of each entry of q, and of qd."""
    joints = list(zip(source.names["joint"], source.model.jnt_type, strict=True))
    q, qd = (
        [
            (f"{name}.{part}" if part else name, unit + rate)
            for name, kind in joints
            for part, unit in _COORDINATES[kind][i]
        ]
        for i, rate in enumerate(("", "/s"))
    )
    return q, qd


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """The arrays of a pytree by their dotted paths, in C order."""
    return {
        jax.tree_util.keystr(place, simple=True, separator="."): np.array(leaf, order="C")
        for place, leaf in jax.tree.leaves_with_path(tree)
        if isinstance(leaf, np.ndarray | np.generic | jax.Array)
    }


def save(record: History, path: str | os.PathLike[str]) -> None:
    encode = _as_npz if files.ending(path, files.RECORDS) == "npz" else _as_csv
    files.write_atomically(Path(path), encode(record))


def _as_npz(record: History) -> bytes:
    source, data = record.source, io.BytesIO()
    about = {
        "format": FORMAT,
        "label": Path(source.label).name,
        "names": source.names,
        "gauges": record.gauges,
    }
    arrays: Any = named_arrays(
        record.replace(memory=None, parameters=record.parameters.replace(placements=None))
    )
    arrays |= {f"model.{name}": getattr(source.model, name) for name in TABLES}
    np.savez(data, about=json.dumps(about), pair_geoms=np.array(record.pair_geoms, int), **arrays)
    return data.getvalue()


def load(path: str | os.PathLike[str], into: type[Stored]) -> Stored:
    arrays = files.read_arrays(Path(path))

    def build(kind: Any, prefix: str, **given: Any) -> Any:
        for field in dataclasses.fields(kind):
            name = prefix + field.name
            if field.name in _PARTS and (
                field.default is not None or any(x.startswith(name) for x in arrays)
            ):
                given[field.name] = build(_PARTS[field.name], f"{name}.")
            elif field.name not in given:
                given[field.name] = (
                    arrays.get(name) if field.default is None or name in _OPTIONAL else arrays[name]
                )
        return kind(**given)

    try:
        about = json.loads(str(arrays["about"]))
        if about["format"] not in (1, FORMAT):
            raise ValueError(
                f"its format is {about['format']}, and this version of Forcetrack reads 1 to {FORMAT}"
            )
        if about["format"] == 1:
            arrays = _from_format_1(arrays)
        model = SimpleNamespace(**{name: arrays[f"model.{name}"] for name in TABLES})
        source = Source(model, about["label"], {kind: tuple(names) for kind, names in about["names"].items()})
        gauges = tuple(Gauge(name, tuple(between), measure) for name, between, measure in about["gauges"])
        pairs = tuple(map(tuple, arrays["pair_geoms"].tolist()))
        record = build(into, "", source=source, gauges=gauges, pair_geoms=pairs, memory=None)
        for name, rows in named_arrays({name: getattr(record, name) for name in _ROWS.split()}).items():
            if rows.shape[: record.time.ndim] != record.time.shape:
                raise ValueError(f"{name} has shape {rows.shape}, but time has {record.time.shape}")
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: not a record of Forcetrack: {cause}") from None
    return record


def _from_format_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """It has every gap, and no scene of its time had moving surfaces or height fields."""
    empty = {f"model.{name}": np.zeros(0, int) for name in TABLES}
    return empty | {"model.geom_surfacevel": np.zeros((len(arrays["model.geom_type"]), 6))} | arrays


def _as_csv(record: History) -> bytes:
    """A row for each step, world after world. Pairs that never touch are left out."""
    names, shape, whole, record = record.source.names, record.time.shape, record, record.by_pair()
    columns: list[tuple[str, Any]] = []

    def add(labels: Any, values: Any) -> None:
        columns.extend(zip(labels, np.asarray(values).reshape(np.prod(shape), len(labels)).T, strict=True))

    if len(shape) > 1:
        add(["world"], np.arange(np.prod(shape)) // shape[-1])
    add(["time [s]"], record.time)
    if record.gauges:
        add([f"target {gauge.name} [{gauge.unit}]" for gauge in record.gauges], record.targets)
        add([f"measured {gauge.name} [N]" for gauge in record.gauges], record.read(record.gauges))
    for pair in np.flatnonzero(np.any(record.pairs.load, tuple(range(len(shape))))):
        first, second = (names["geom"][geom] for geom in record.pair_geoms[pair])
        add(
            [f"force on {second} from {first} {axis} [N]" for axis in "xyz"], record.pairs.force[..., pair, :]
        )
        add([f"normal force on {second} from {first} [N]"], record.pairs.load[..., pair])
        add(
            [f"gap from {first} to {second} [m]"],
            whole.gap(first, second) if record.gaps is None else record.gaps[..., pair],
        )
    add([f"position {body} {axis} [m]" for body in names["body"][1:] for axis in "xyz"], record.positions)
    for prefix, entries, values in zip(
        ("q", "qd"), coordinates(record.source), (record.q, record.velocities), strict=True
    ):
        add([f"{prefix} {name} [{unit}]" for name, unit in entries], values)
    add([f"action {name} [ctrl]" for name in names["actuator"]], record.actions)
    add(["health"], record.health)
    header, values = zip(*columns, strict=True)
    text = io.BytesIO()
    np.savetxt(text, np.stack(values, 1), "%.9g" if record.time.dtype == np.float32 else "%.17g", ",")
    return tables.as_csv([header]) + text.getvalue()
