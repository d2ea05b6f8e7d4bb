"""Tables for a terminal, a notebook and a spreadsheet, in each of which a user's text stays text."""

import csv
import html
import io
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


def _cells(table: Table) -> list[list[str]]:
    def cell(value: Any) -> str:
        is_float = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
        return f"{value:.5g}" if is_float else "" if value is None else str(value)

    return [list(map(cell, row)) for row in (table.header, *table.rows)]


def as_text(table: Table) -> str:
    """Never wrapped or cut, so that it can be searched."""
    cells = _cells(table)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([table.title, *(lines if table.rows else ["  none"]), ""])


def as_html(headline: str, tables: Iterable[Table]) -> str:
    parts = [f"<p><b>{html.escape(headline)}</b></p>"]
    for table in (table for table in tables if table.rows):
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th"] + ["td"] * len(table.rows), _cells(table), strict=True)
        )
        parts.append(
            f"<table><caption>{html.escape(table.title)}</caption><tr>{'</tr><tr>'.join(rows)}</tr></table>"
        )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_csv(rows: Sequence[Sequence[Any]]) -> bytes:
    """Text gets an apostrophe if a spreadsheet would take it for a formula, and quotes if it could split it."""
    text, splits = io.StringIO(), any(set(";\t") & set(str(x)) for row in rows for x in row)
    csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    ).writerows(
        ["'" + x if isinstance(x, str) and x.lstrip().startswith(("=", "+", "-", "@")) else x for x in row]
        for row in rows
    )
    return text.getvalue().encode()
