"""The operands and results of a sweep in the graph, arranged so that an idle item is never touched.

An item's result is a cell that is written only if the item runs, behind a selection that gives zero if
it did not. The next sweep reads the cell and not the selection, which then is dead.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from forcetrack.sim.kernel.ir.graph import BOOL, CHUNK, Block, Graph, Sum, Values
from forcetrack.sim.kernel.tracing.sweep import Bins, is_shared

_DEEPEST = 6  # [additions] that are searched for such selections, and moved into the sweep with them

Term = tuple[int, int]  # a test, and the value that counts where it holds


class Items:
    """Those that are known never to be active are left out, unless the items are `numbered`."""

    def __init__(self, graph: Graph, active: Values, numbered: bool = False) -> None:
        self.graph, self.true, self.false = graph, graph.one[BOOL], graph.zero[BOOL]
        self.kept = np.flatnonzero((active != self.false) | numbered)
        self.active = active[self.kept].tolist()
        self.block = Block("sweep", graph.block, items=len(self.kept))
        self.implied = [self._conjuncts(test) for test in self.active]
        self.tested: dict[tuple[int, ...], int] = {}
        self.touches: dict[Bins | None, tuple[int, Values]] = {}
        if len(self.kept) > 1 and (prefix := self._prefix()):
            with graph.inside(self.block):
                self.block.busy, self.block.is_prefix = self._test(prefix), True
        elif len(self.kept) > CHUNK and set(self.active) != {self.true}:
            coarse = [self._halves(test)[0] for test in self.active]
            chunks = np.pad(coarse, (0, -len(self.kept) % CHUNK), constant_values=self.false)
            busy, *rest = chunks.reshape(-1, CHUNK).T
            for column in rest:
                busy = graph.apply("or", BOOL, busy, column)
            self.block.busy = self._item(busy.repeat(CHUNK)[: len(self.kept)].tolist())

    def _bound(self, test: int) -> tuple[int, int] | None:
        """For a test that a number is below a count: that count's value, and the number."""
        operation, _, *parts = self.graph.nodes[test >> 1]
        if operation != "lt" or self.graph.nodes[parts[0] >> 1][:2] != ("constant", "i32"):
            return None
        return parts[1], self.graph.number(parts[0])

    def _prefix(self) -> list[int] | None:
        """If only the first so many items can be active, the test of that for each."""
        for count, _ in filter(None, map(self._bound, self.implied[0])):
            tests = [
                {self._bound(x): x for x in known}.get((count, k)) for k, known in enumerate(self.implied)
            ]
            if None not in tests:
                return tests  # ty: ignore
        return None

    def _halves(self, test: int) -> tuple[int, int]:
        operation, _, *parts = self.graph.nodes[test >> 1]
        return (parts[0], parts[1]) if operation == "and" else (test, self.true)

    def _test(self, column: Sequence[int], is_guarded: bool = False) -> int:
        """Inside the sweep, where its logic is formed too. Of `a & b`, only a decides which chunks are skipped."""
        if (key := (is_guarded, *column)) not in self.tested:
            tests = [
                self.true if is_guarded and x in known else x
                for x, known in zip(column, self.implied, strict=True)
            ]
            graph, bounds = self.graph, list(map(self._bound, tests))
            operations = {graph.nodes[x >> 1][0] for x in tests}
            if len(set(tests)) == 1:
                test = tests[0]
            elif bounds[0] and bounds == [(bounds[0][0], k) for k in range(len(tests))]:
                test = graph.scalar("lt", BOOL, graph.append(("counter", "i32"), self.block), bounds[0][0])
            elif operations == {"xor"} or "and" in operations:
                operation = "and" if "and" in operations else "xor"
                parts = (self._halves(x) if operation == "and" else graph.nodes[x >> 1][2:] for x in tests)
                test = graph.scalar(
                    operation, BOOL, *(self._test(x, is_guarded) for x in zip(*parts, strict=True))
                )
            else:
                test = self._item(tests)
            self.tested[key] = test
        return self.tested[key]

    def _conjuncts(self, test: int) -> set[int]:
        operation, _, *parts = self.graph.nodes[test >> 1]
        return {self.true, test}.union(*map(self._conjuncts, parts if operation == "and" else ()))

    def _item(self, column: list[int]) -> int:
        if column.count(column[0]) == len(column):
            return column[0]
        return self.graph.append(("item", self.graph.nodes[column[0] >> 1][1], *column), self.block)

    def operand(self, rows: Values, pick: Bins | None, depth: int = _DEEPEST) -> Values:
        """The value of an operand inside the sweep."""
        if is_shared(pick):
            return rows[0, ...]
        index = self.kept if pick is None else np.take(pick.index, self.kept)
        columns = rows.reshape(len(rows), -1)[index].T.tolist()
        if columns and self.graph.nodes[columns[0][0] >> 1][1] == BOOL:
            values = list(map(self._test, columns))
        else:
            values = [self._unmasked(column, 0 if pick else depth) for column in columns]
        return np.array(values, np.int64).reshape(rows.shape[1:])

    def _terms(self, value: int, depth: int) -> list[Term] | None:
        """A value as a sum, if some part of it is a cell behind a selection."""
        nodes, sign = self.graph.nodes, value & 1
        node = nodes[value >> 1]
        if node[0] == "select" and node[4] == self.graph.zero[node[1]]:
            return [(node[2], node[3] ^ sign)] if nodes[node[3] >> 1][0] == "cell" else None
        if node[0] != "add" or not depth:
            return None
        parts = [(part ^ sign, self._terms(part ^ sign, depth - 1)) for part in node[2:]]
        if not any(terms for _, terms in parts):
            return None
        return [term for part, terms in parts for term in terms or [(self.true, part)]]

    def _unmasked(self, column: list[int], depth: int) -> int:
        found = {value: self._terms(value, depth) for value in set(column)}
        if not any(found.values()):
            return self._item(column)
        graph, kind = self.graph, self.graph.nodes[column[0] >> 1][1]
        total = zero = graph.zero[kind]
        for terms in itertools.zip_longest(
            *(found[x] or [(self.true, x)] for x in column), fillvalue=(self.true, zero)
        ):
            tests, cells = zip(*terms, strict=True)
            term = graph.scalar(
                "select", kind, self._test(tests, is_guarded=True), self._item(list(cells)), zero
            )
            total = term if total == zero else int(graph.apply("add", kind, np.array(total), np.array(term)))
        return total

    def _touched(self, place: Values, count: int) -> tuple[int, Values]:
        """Whether an earlier item has written to an item's bin, and whether any has to each bin."""
        graph, block = self.graph, self.block
        if count == len(place):
            return self.false, np.array(self.active)[np.argsort(place)]
        flags = graph.fresh("cell", BOOL, (count,), block)
        block.before.update(dict.fromkeys(flags.tolist(), self.false))
        with graph.inside(block):
            begun = graph.append(("item", BOOL, *flags[place].tolist()))
            block.sums.append(
                Sum(graph.scalar("or", BOOL, begun, block.guard), self.false, flags[place].tolist())
            )
        return begun, flags

    def result(self, values: Values, bins: Bins | None, rows: int, kind: str) -> Values:
        """From the value of a result inside the sweep."""
        graph, block, zero = self.graph, self.block, self.graph.zero[kind]
        index = self.kept if bins is None else np.take(bins.index, self.kept)
        filled, place = np.unique(index, return_inverse=True)
        if (is_sparse := bins is None or bins.sparse) and bins not in self.touches:
            self.touches[bins] = self._touched(place, len(filled))
        totals, seen = np.full((rows, values.size), zero), {zero: np.array(zero)}
        for column, value in enumerate(values.ravel().tolist()):
            if value not in seen:
                seen[value] = cells = graph.fresh("cell", kind, (len(filled),), block)
                if is_sparse:
                    begun, touched = self.touches[bins]
                    seen[value] = graph.apply("select", kind, touched, cells, np.array(zero))
                else:
                    begun = self.true
                    block.before.update(dict.fromkeys(cells.tolist(), zero))
                block.sums.append(Sum(value, begun, cells[place].tolist()))
            totals[filled, column] = seen[value]
        return totals.reshape(rows, *values.shape)


def update_active_rows(graph: Graph, loop: Block, cells: Values, before: Values, after: Values) -> None:
    """If rows of a loop's carry start and stay zero where a test fails, update them by a sweep that skips those."""
    if cells.ndim != 2 or len(cells) <= CHUNK or not cells.size:
        return
    kind, tests = graph.nodes[cells[0, 0] >> 1][1], []
    for row in np.hstack([before, after]).tolist():
        nodes = [graph.nodes[value >> 1] for value in row]
        found = {node[2] if node[0] == "select" and node[4] == graph.zero[kind] else None for node in nodes}
        if None in found or len(found) > 1:
            return
        tests += found
    items = Items(graph, np.array(tests))
    with graph.inside(items.block):
        guard = items.block.guard = graph.scalar(
            "and", BOOL, loop.guard, int(items.operand(np.array(tests), None))
        )
        new = graph.apply(
            "select", kind, np.array(guard), items.operand(after, None), items.operand(cells, None)
        )
    items.block.sums = [
        Sum(value, items.false, own) for value, own in zip(new.tolist(), cells.T.tolist(), strict=True)
    ]
    loop.writers.append(items.block)
    for cell in cells.ravel().tolist():
        del loop.after[cell]


def update_if_needed(graph: Graph, loop: Block, cells: Values, after: Values) -> None:
    """If a large part of a loop's carry stays as it is unless one test holds, update it in a branch."""
    nodes = [graph.nodes[value >> 1] for value in after.ravel().tolist()] if cells.size > 4 * CHUNK else []
    own, signs = cells.ravel().tolist(), (after & 1).any()
    if (
        not nodes
        or signs
        or any(
            x[0] != "select" or (x[2], x[4]) != (nodes[0][2], cell)
            for x, cell in zip(nodes, own, strict=True)
        )
    ):
        return
    block = Block("branch", loop, graph.scalar("and", BOOL, loop.guard, nodes[0][2]))
    graph.append(("counter", "i32"), block)  # A block is found through its nodes.
    block.sums = [
        Sum(x[3], graph.one[BOOL], [cell], overwrites=True) for x, cell in zip(nodes, own, strict=True)
    ]
    loop.writers.append(block)
    for cell in own:
        del loop.after[cell]
