"""Find the separator, the decimal mark, the header and the rows of a table in a text file."""

import collections
import csv
import re
from pathlib import Path

import charset_normalizer
import numpy as np

from forcetrack.errors import UserError
from forcetrack.training.data import units

MOST_ROWS = 5 * 10**6
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # Its marks may be thousands separators.
_SPACERS = "'\u2019 \u00a0\u202f"  # These always are.
_NUMBER = re.compile(rf"[-+\u2212]?(\d[\d.,{_SPACERS}]*|[.,]\d+)([eE][-+]?\d+)?")
_TWO_NUMBERS = re.compile(r"\s(?!\d{3}(\D|$))|[.,]\d+\s")
_MISSING = re.compile(r"nan|n/?a|#N/A|#[A-Z/0]+[!?]", re.I)  # as programs and spreadsheets write it
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")
_RATE = re.compile(r"(?:sampl\w*[ _]?(?:rate|freq\w*)|data ?rate)\W*(?:hz\W*)?(\d+(?:[.,]\d+)?)\s*(k?)", re.I)
_SAMPLE = 200  # The last lines, which are past any title, show the layout.


class RecordingError(UserError):
    """A table cannot be read, or does not have what was asked of it."""


def number(cell: str, decimal: str) -> float:
    """NaN if it is none."""
    if decimal != "," and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    whole, *rest = re.sub(f"[{_SPACERS}]", "", cell.strip().replace("\u2212", "-")).split(decimal or ".")
    whole = re.sub("[.,]", "", whole) if decimal and GROUPED.fullmatch(whole) else whole
    try:
        return float(".".join([whole, *rest])) if "." not in whole and "_" not in cell else np.nan
    except ValueError:
        return np.nan


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":  # A unit in brackets belongs to the word before it.
        return re.split(r"\s+(?![\s\[(])", line.strip())
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(separator)


def _numeric(cells: list[str]) -> int:
    """How many cells are numbers, if at least half of those that are filled are."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    count = sum(
        bool((_NUMBER.fullmatch(x) and not _TWO_NUMBERS.search(x)) or _MISSING.fullmatch(x)) for x in filled
    )
    return count if 2 * count >= len(filled) else 0


def _separator(sample: list[str]) -> tuple[str, int]:
    """The first separator that cuts the rows alike into numbers, and the number of cells in a row."""
    for separator in "\t;|, ":
        rows = [row for row in (_cells(line, separator) for line in sample) if _numeric(row)]
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        spaced = separator == "," and any(re.search(r"\d +[-\d]", cell) for row in rows for cell in row)
        if 2 * widths.total() > len(rows) and not spaced:
            return separator, widths.most_common(1)[0][0]
    return "\t", 1


def _decimal(cells: list[str]) -> str:
    """The decimal mark that the numbers show; none if each comma could be either kind."""
    numbers = [cell for cell in map(str.strip, cells) if _NUMBER.fullmatch(cell)]
    marks = [re.findall("[.,]", x) for x in numbers if not GROUPED.fullmatch(x) or ("." in x and "," in x)]
    clear = collections.Counter(found[-1] for found in marks if found and found.count(found[-1]) == 1)
    return clear.most_common(1)[0][0] if clear else "" if any("," in x for x in numbers) else "."


def _first_row(path: Path, rows: list[list[str]], width: int) -> int:
    filled = max(map(_numeric, rows[-_SAMPLE:]), default=0)
    first = next((i for i, row in enumerate(rows) if 2 * _numeric(row) > filled), None)
    if first is None:
        raise RecordingError(f"{path}: found no rows of numbers; save it as CSV, TSV, .mot, NPY or NPZ")
    while first and len(rows[first - 1]) >= width > 1 and _numeric(rows[first - 1]):  # Rows with holes
        first -= 1
    return first


def _headings(above: list[list[str]], used: int, width: int, separator: str) -> list[str]:
    """From the last row above the numbers that fits them, with a row of units under it joined on."""
    above = [row[1:] if separator == " " and row[0] in "#%" else row for row in above]
    fitting = [row for row in above if len(row) >= used and not any(map(str.strip, row[width:]))]
    rows = [([x.strip() for x in row] + [""] * width)[:width] for row in fitting] or [[""] * width]
    under = [cell.strip("[]()") for cell in rows[-1]]
    if len(rows) > 1 and 2 * sum(bool(units.lookup(cell)) for cell in under) > sum(map(bool, under)):
        return [f"{name} [{unit}]" if unit else name for name, unit in zip(rows[-2], under, strict=True)]
    return rows[-1]


def read(path: Path) -> tuple[list[str], list[list[str]], np.ndarray, str, float | None]:
    """The headings, the columns, the line of each row, the decimal mark, and any rate in the title."""
    text = str(charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    if max(text.count("\n"), text.count("\r")) > MOST_ROWS + 1000:
        raise RecordingError(f"{path}: a recording may have at most {MOST_ROWS} rows")
    numbered = {i: x for i, x in enumerate(re.split(r"\r\n?|\n", text), 1) if x.strip(' \t,;|"\x1a')}
    places, lines = list(numbered), list(numbered.values())
    try:
        separator, width = _separator(lines[-_SAMPLE:])
        rows = [_cells(line, separator) for line in lines]
    except csv.Error as error:
        raise RecordingError(f"{path}: {error}") from None
    first = _first_row(path, rows, width)
    if (separator, width) == (",", 2) and all(re.fullmatch(r"\s*-?\d+(,\d+)?\s*", x) for x in lines[first:]):
        if not first:
            problem = "may be two columns, or one with a decimal comma; add a header"
            raise RecordingError(f"{path}: {lines[0]!r} {problem}")
        if len(rows[first - 1]) == 1:
            rows, width = [[line] for line in lines], 1
    kept = [i for i in range(first, len(rows)) if not _COMMENT.match(lines[i])]
    for i in kept:  # Between spaces an empty cell leaves no trace, so a short row cannot be placed.
        if len(rows[i]) != width and (separator == " " or any(map(str.strip, rows[i][width:]))):
            raise RecordingError(
                f"{path}:{places[i]}: this row has {len(rows[i])} cells, and others have {width}"
            )
    columns = [[rows[i][k] if k < len(rows[i]) else "" for i in kept] for k in range(width)]
    filled = [k for k in range(width) if any(map(str.strip, columns[k]))]
    headings = _headings(rows[:first], max(filled, default=0) + 1, width, separator)
    used = [k for k in range(width) if headings[k] or k in filled]
    decimal = _decimal([cell for i in kept[:: len(kept) // 2000 + 1] for cell in rows[i]])
    stated = _RATE.search("\n".join(lines[:first]))
    rate = float(stated[1].replace(",", ".")) * (1000 if stated[2] else 1) if stated else None
    return [headings[k] for k in used], [columns[k] for k in used], np.array(places)[kept], decimal, rate
