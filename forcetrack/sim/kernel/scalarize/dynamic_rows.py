"""Rows of arrays at indices that each lane computes for itself.

Arrays of the graph lie anywhere in the workspace, so they are reached by a waterfall loop, as in GPU compilers:
each pass serves all the lanes that share one index, with whole vectors. Constant tables and long inputs lie in
one piece, and are read by the processor's gather.
"""

import numpy as np

from forcetrack.sim.kernel.ir.graph import BOOL, Block, Graph, Sum, Values, type_of
from forcetrack.sim.kernel.scalarize.sweep_lowering import Items

_LONG = 64  # [rows] An input this long is gathered, which needs no table of its rows.


def _integer(graph: Graph, index: int) -> int:
    return index if graph.nodes[index >> 1][1] == "i32" else graph.scalar("convert", "i32", index)


def _within(graph: Graph, index: int, length: int) -> int:
    below = graph.scalar("lt", BOOL, index, graph.constant(length, "i32"))
    return graph.scalar("and", BOOL, below, graph.scalar("le", BOOL, graph.zero["i32"], index))


def _start(graph: Graph, index: int, rows: np.ndarray) -> int:
    """The flat place of a row, which is clipped to those that there are."""
    index = graph.scalar("max", "i32", index, graph.zero["i32"])
    index = graph.scalar("min", "i32", index, graph.constant(len(rows) - 1, "i32"))
    return (
        graph.scalar("mul", "i32", index, graph.constant(rows[0].size, "i32")) if rows[0].size > 1 else index
    )


def _waterfall(graph: Graph, running: int, index: int, length: int) -> tuple[Items, int]:
    """The loop, and the test for the lanes that a pass serves."""
    items = Items(graph, np.full(length, graph.one[BOOL]))
    block, waiting = items.block, graph.scalar("and", BOOL, running, _within(graph, index, length))
    block.kind, block.index, block.first = "loop", index, 2 * len(graph.nodes)
    block.guard = int(graph.fresh("cell", BOOL, (), block))
    with graph.inside(block):
        same = graph.scalar("eq", BOOL, index, graph.append(("counter", "i32")))
        served = graph.scalar("and", BOOL, block.guard, same)
        block.before[block.guard] = waiting
        block.after[block.guard] = graph.scalar("xor", BOOL, block.guard, served)
    return items, served


class Rows:
    """Reads and writes rows within one block. All columns that one index reads share a loop."""

    def __init__(self, graph: Graph, running: int) -> None:
        self.graph, self.running = graph, running
        self.loops: dict[tuple[int, int, bool], tuple[Items, int]] = {}
        self.cells: dict[tuple[int, ...], int] = {}

    def _loop(self, index: int, length: int, writes: bool) -> tuple[Items, int]:
        if (key := (index, length, writes)) not in self.loops:
            self.loops[key] = _waterfall(self.graph, self.running, index, length)
        return self.loops[key]

    def read(self, rows: Values, index: int, fill: int) -> Values:
        graph, index = self.graph, _integer(self.graph, index)
        kind = graph.nodes[fill >> 1][1]
        if not rows.size or graph.number(index) is not None:
            known = rows.size and 0 <= graph.number(index) < len(rows)
            return rows[graph.number(index), ...] if known else np.full(rows.shape[1:], fill)
        if len(rows) >= _LONG and kind != BOOL and graph.are_inputs(rows):
            found = graph.apply("load", kind, np.array(_start(graph, index, rows)), rows[0, ...])
            return graph.apply(
                "select", kind, np.array(_within(graph, index, len(rows))), found, np.array(fill)
            )
        if rows.max() >= self._loop(index, len(rows), writes=False)[0].block.first:
            del self.loops[index, len(rows), False]  # These rows might follow from what that loop reads.
        items, values = self._loop(index, len(rows), writes=False)[0], []
        for column in rows.reshape(len(rows), -1).T:
            if (key := (index, fill, *column.tolist())) not in self.cells:
                self.cells[key] = fill if (column == fill).all() else self._cell(items, column, fill)
            values.append(self.cells[key])
        return np.array(values, np.int64).reshape(rows.shape[1:])

    def _cell(self, items: Items, column: Values, fill: int) -> int:
        """A lane's cell is overwritten in every pass up to its own."""
        graph, block = self.graph, items.block
        with graph.inside(block):
            cell = graph.append(("cell", graph.nodes[fill >> 1][1]))
            block.before[cell] = fill
            block.after[cell] = int(items.operand(column, None, depth=0))
        return cell

    def write(self, cells: Values, index: int, row: Values, overwrites: bool) -> None:
        """`cells` belong to the present block or to one around it."""
        graph, index = self.graph, _integer(self.graph, index)
        if graph.number(index) is not None:  # The loop needs it in a slot.
            index = graph.append(("copy", "i32", index))
        items, served = self._loop(index, len(cells), writes=True)
        for value, own in zip(row.ravel().tolist(), cells.reshape(len(cells), -1).T.tolist(), strict=True):
            items.block.sums.append(Sum(value, items.true, own, served, overwrites))
        if items.block not in graph.block.writers:
            graph.block.writers.append(items.block)


def cells_like(graph: Graph, block: Block, start: Values, kind: str) -> Values:
    """New cells of a block, which hold some values ahead of it."""
    cells = graph.fresh("cell", kind, start.shape, block)
    block.before.update(zip(cells.ravel().tolist(), start.ravel().tolist(), strict=True))
    return cells


def scatter(
    graph: Graph, running: int, old: Values, places: Values, rows: Values, overwrites: bool
) -> Values:
    """A copy with rows written at run-time places. One that is out of range costs only a test."""
    places = np.array([_integer(graph, place) for place in places.tolist()])
    valid = np.array([_within(graph, place, len(old)) for place in places.tolist()])
    items = Items(graph, valid)
    if not items.active:
        return old
    cells = cells_like(graph, items.block, old, graph.nodes[old.flat[0] >> 1][1])
    with graph.inside(items.block):
        guard = items.block.guard = graph.scalar("and", BOOL, running, int(items.operand(valid, None)))
        Rows(graph, guard).write(
            cells, int(items.operand(places, None)), items.operand(rows, None), overwrites
        )
    return cells


def nonzero(graph: Graph, running: int, flags: Values, capacity: int) -> list[Values]:
    """Stream compaction: each lane appends the numbers of its true flags to its own list."""
    items, blank = Items(graph, flags, numbered=True), np.full(capacity, graph.constant(-1, "i32"))
    if set(items.active) <= {items.false}:
        return [blank, np.array(graph.zero["i32"])]
    block = items.block
    places, count = (cells_like(graph, block, x, "i32") for x in (blank, np.array(graph.zero["i32"])))
    with graph.inside(block):
        block.guard = graph.scalar("and", BOOL, running, int(items.operand(flags, None)))
        Rows(graph, block.guard).write(places, int(count), np.array(graph.append(("counter", "i32"))), True)
    block.sums.append(Sum(graph.one["i32"], items.true, [int(count)] * len(flags)))
    return [places, count]


def lookup(graph: Graph, table: np.ndarray, indices: Values, dtype: np.dtype) -> Values:
    def row(index: int) -> Values:
        if graph.number(index) is not None:
            return graph.constants(np.take(table, graph.number(index), 0, mode="clip"), dtype)
        place = np.array(_start(graph, index, table)), np.array(graph.table(table))
        columns = graph.constants(np.arange(table[0].size).reshape(table.shape[1:]), np.dtype("int32"))
        return graph.apply("lookup", type_of(dtype), *place, columns)

    rows = [row(index) for index in indices.ravel().tolist()]
    return np.array(rows, np.int64).reshape((*indices.shape, *table.shape[1:]))
