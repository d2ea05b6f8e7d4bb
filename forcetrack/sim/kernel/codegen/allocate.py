"""Give a workspace slot to each value that outlives its piece of code."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from forcetrack.sim.kernel.ir.graph import Block, Graph
from forcetrack.sim.kernel.ir.liveness import operands


@dataclass
class Piece:
    """Straight code, a batch rolled into a loop, or the opening, test or closing of a block."""

    kind: str
    nodes: list[int] = field(default_factory=list)
    block: Block | None = None
    cells: list[int] = field(default_factory=list)  # that need slots from here on


@dataclass
class Schedule:
    pieces: list[Piece]
    slots: dict[int, int]  # node -> slot
    fixed: list[int]  # the nodes of the inputs, then of the outputs
    pool: list[int]  # Constants that tables point to, in the slots after the inputs and outputs.
    size: int  # [slots]


class _Space:
    """Single slots and runs of them. What was freed last is reused first, while it is still in the cache."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free: dict[int, list[int]] = defaultdict(list)  # length -> first slots

    def take(self, length: int) -> int:
        if self.free[length]:
            return self.free[length].pop()
        longer = [other for other, runs in self.free.items() if runs and other > length > 1]
        if not longer:
            self.size += length
            return self.size - length
        first = self.free[min(longer)].pop()
        self.free[min(longer) - length].append(first + length)
        return first


def allocate(
    graph: Graph, pieces: list[Piece], homes: dict[int, int], fixed: list[int], records: list[list[int]]
) -> Schedule:
    """Reuse a slot as soon as its value is dead. The nodes of a record lie side by side."""
    closes = {piece.block: index for index, piece in enumerate(pieces) if piece.kind == "close"}
    born: dict[int, float] = {}
    dies: dict[int, int] = {}
    pool: dict[int, None] = {}
    loops: list[tuple[int, int]] = []

    def use(node: int, index: int) -> None:
        """A value from before a loop must last through all of it."""
        birth = born.get(node, index)
        for start, close in loops:
            if start > birth:
                index = close
                break
        if birth < index > dies.get(node, 0):
            dies[node] = index

    for index, piece in enumerate(pieces):
        if piece.block and piece.kind == "test":
            for test in piece.block.tests:
                use(test >> 1, index)
        elif piece.block and piece.block.kind != "branch":
            loops = [*loops, (index, closes[piece.block])] if piece.kind == "open" else loops[:-1]
        born.update(dict.fromkeys(piece.cells, index - 0.5))
        for node in piece.nodes:
            tabled = piece.kind == "roll" or graph.nodes[node][0] == "item"
            for value in set(operands(graph, node)):
                if value >> 1 in born:
                    use(value >> 1, index)
                elif tabled and graph.nodes[value >> 1][0] == "constant":
                    pool[value >> 1] = None
            born.setdefault(homes.get(node, node), index)
            if node in homes:
                dies.setdefault(homes[node], index)
                use(homes[node], index)

    slots = {node: slot for slot, node in enumerate([*fixed, *pool])}
    space, freed = _Space(len(slots)), defaultdict(list)
    together = {node: record for record in records if slots.keys().isdisjoint(record) for node in record}
    for index, piece in enumerate(pieces):
        for node in (*piece.cells, *piece.nodes):
            home = homes.get(node, node)
            if home in dies and home not in slots:
                record = together.get(home, (home,))
                first = space.take(len(record))
                slots.update(zip(record, itertools.count(first)))
                freed[max(dies[each] for each in record)].append((len(record), first))
            if node in homes:
                slots[node] = slots[home]
        for length, first in freed.pop(index, ()):
            space.free[length].append(first)
    return Schedule(pieces, slots, fixed, list(pool), space.size)
