"""Tables of measurements, as instruments and spreadsheets save them. Imports no JAX."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forcetrack import files
from forcetrack.errors import choices
from forcetrack.training.data import csv_dialect, units
from forcetrack.training.data.csv_dialect import MOST_ROWS, RecordingError

MOST_BYTES = 500 * 10**6
_GAP = 10  # A step in time of this many times the usual is a hole in the recording.
_WITH_UNIT = re.compile(r"(.*?)\s*[\[(]\s*([^\[\]()]*?)\s*[\])]|(.+?)(?:\s+/\s+|\s+in\s+|_)(\w+)")
_TIME_NAMES = ("time", "t", "times", "seconds")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip(" #%")


def _split_unit(heading: str) -> tuple[str, str]:
    """`Force [kN]`, `force (kN)`, `force / kN` and `force_kN` all have a name and a unit."""
    found = _WITH_UNIT.fullmatch(heading.strip())
    if found and found[2] is not None:
        return found[1], found[2]
    if found and units.lookup(found[4]) and found[4].lower() not in ("1", "min", "in"):  # as in force_min
        return found[3], found[4]
    return heading, ""


@dataclass(frozen=True)
class Table:
    path: Path
    headings: list[str]  # as written, units included
    columns: list[Any]  # arrays of numbers, or lists of text
    lines: np.ndarray  # of each row in the file, from 1
    decimal: str = "."  # empty where the file does not tell
    rate: float | None = None  # [Hz] from the title lines

    def __post_init__(self) -> None:
        if not 2 <= len(self.lines) <= MOST_ROWS:
            raise self._error(
                None, f"a recording has from 2 to {MOST_ROWS} rows, and this has {len(self.lines)}"
            )

    def _error(self, row: int | None, problem: str) -> RecordingError:
        return RecordingError(f"{self.path}{'' if row is None else f':{self.lines[row]}'}: {problem}")

    def _matches(self, *names: str) -> list[int]:
        wanted = set(map(_plain, names))
        exact = [i for i, heading in enumerate(self.headings) if heading in names]
        return exact or [
            i for i, x in enumerate(self.headings) if {_plain(x), _plain(_split_unit(x)[0])} & wanted
        ]

    def _index(self, column: str | int) -> int:
        found = self._matches(column) if isinstance(column, str) else [column - 1]
        if len(found) > 1:
            raise self._error(
                None, f"columns {found[0] + 1} and {found[1] + 1} are both {column!r}; give the number"
            )
        if not found or not 0 <= found[0] < len(self.columns):
            named = f"; {choices(str(column), self.headings)}" if any(self.headings) else ""
            raise self._error(
                None, f"no column {column!r} among the {len(self.columns)}, which count from 1{named}"
            )
        return found[0]

    def column(
        self, column: str | int | None, unit: str | None = None, si: str | None = None, other_than: Any = None
    ) -> np.ndarray:
        """In SI units, which must be `si` if that is given. With no name, the only column besides the time."""
        if column is None:
            time = self._matches(*_TIME_NAMES) if other_than is None else [self._index(other_than)]
            others = [i + 1 for i in range(len(self.columns)) if i not in time]
            if len(others) != 1:
                raise self._error(
                    None,
                    f"say which of its {len(self.columns)} columns to use; {choices('', filter(None, self.headings))}",
                )
            column = others[0]
        index = self._index(column)
        return self._numbers(index) * self._factor(index, unit, si)

    def _factor(self, index: int, unit: str | None, si: str | None) -> float:
        heading = self.headings[index]
        written = _split_unit(heading)[1]
        own, found = units.lookup(written), units.lookup(unit or written)
        if not (unit or written):
            return 1.0
        if found is None or (si and found[0] not in (si, "1")):
            valid = units.UNITS[si] if si else [name for known in units.UNITS.values() for name in known]
            raise self._error(
                None,
                f"{unit or written!r} is no unit for column {heading or index + 1!r}; give a unit, and {choices('', valid)}",
            )
        if own not in (None, found):
            raise self._error(None, f"the unit is given as {unit}, but the header says {heading!r}")
        return found[1]

    def _numbers(self, index: int) -> np.ndarray:
        cells, name = self.columns[index], self.headings[index] or index + 1
        values = (
            np.array(cells, float)
            if isinstance(cells, np.ndarray)
            else np.array([csv_dialect.number(x, self.decimal) for x in cells])
        )
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            cell = str(cells[row]).strip()
            if not self.decimal and csv_dialect.GROUPED.fullmatch(cell):
                raise self._error(
                    row, f"{cell!r} may have a decimal comma or a thousands separator; save it with neither"
                )
            raise self._error(
                row,
                f"column {name!r} " + (f"holds {cell[:40]!r}, not a finite number" if cell else "is empty"),
            )
        return values

    def times(self, column: str | int | None = None, rate: float | None = None) -> np.ndarray:
        """[s] From a column of times, or else from the rate. Where there are two sources they must agree."""
        found = self._matches(*_TIME_NAMES)[:1] if column is None else [self._index(column)]
        if found:
            times = self._numbers(found[0]) * self._factor(found[0], None, "s")
            self._require_steady(times)
        elif known := self.rate or rate:
            times = np.arange(len(self.lines)) / known
        else:
            raise self._error(
                None, "no column is called time; give the rate in Hz, or name the column under time"
            )
        own = (len(times) - 1) / (times[-1] - times[0])
        if rate and abs(own / rate - 1) > 0.02:
            raise self._error(None, f"the rate is given as {rate:g} Hz, but the file's is {own:.4g} Hz")
        return times

    def _require_steady(self, times: np.ndarray) -> None:
        steps = np.diff(times)
        for row in np.flatnonzero(steps <= 0)[:1]:
            raise self._error(
                row + 1, f"time does not go forward, from {times[row]:g} to {times[row + 1]:g} s"
            )
        for row in np.flatnonzero(steps > _GAP * np.quantile(steps, 0.95))[:1]:
            raise self._error(row + 1, f"time has a gap, from {times[row]:g} to {times[row + 1]:g} s")


def read(path: Path) -> Table:
    if path.stat().st_size > MOST_BYTES:
        raise RecordingError(f"{path}: a recording may have at most {MOST_BYTES // 10**6} MB")
    if path.suffix.lower() in (".npy", ".npz"):
        return from_arrays(path, files.read_arrays(path))
    return Table(path, *csv_dialect.read(path))


def from_arrays(path: Path, arrays: dict[str, np.ndarray]) -> Table:
    """Each array is a column, or with two axes several. A single number called rate is the rate."""
    if (only := arrays.get("")) is not None and only.dtype.names:
        arrays = {name: only[name] for name in only.dtype.names}
    usable = {name: x for name, x in arrays.items() if x.ndim in (1, 2) and x.dtype.kind in "iuf"}
    if (
        len({len(x) for x in usable.values()}) != 1
        or not 0 < sum(x[:1].size for x in usable.values()) <= 10**4
    ):
        shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
        raise RecordingError(
            f"{path}: expected arrays of numbers, each with a row for each sample, but found {shapes}"
        )
    columns = [
        (f"{name}.{i}" if name and x.ndim == 2 else name, column)
        for name, x in usable.items()
        for i, column in enumerate(x.T if x.ndim == 2 else [x], 1)
    ]
    rate = arrays.get("rate", np.array(0))
    rate = float(rate) if rate.ndim == 0 and rate.dtype.kind in "iuf" and rate > 0 else None
    return Table(
        path, [x[0] for x in columns], [x[1] for x in columns], np.arange(len(columns[0][1])) + 1, rate=rate
    )
