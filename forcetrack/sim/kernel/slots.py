"""Give a workspace slot to each value that outlives its piece of code."""

from collections import defaultdict
from dataclasses import dataclass, field

from forcetrack.sim.kernel.graph import Block, Graph
from forcetrack.sim.kernel.uses import operands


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


def allocate(graph: Graph, pieces: list[Piece], homes: dict[int, int], fixed: list[int]) -> Schedule:
    """Reuse a slot as soon as its value is dead, to keep the workspace in cache."""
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
    size, free, freed = len(slots), [], defaultdict(list)
    for index, piece in enumerate(pieces):
        for node in (*piece.cells, *piece.nodes):
            home = homes.get(node, node)
            if home in dies and home not in slots:
                slots[home] = free.pop() if free else size
                size = max(size, slots[home] + 1)
                freed[dies[home]].append(slots[home])
            if node in homes:
                slots[node] = slots[home]
        free += freed.pop(index, ())
    return Schedule(pieces, slots, fixed, list(pool), size)
