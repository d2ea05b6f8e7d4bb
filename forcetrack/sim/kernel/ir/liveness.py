"""Which nodes of a graph are read, and where."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from forcetrack.sim.kernel.ir.graph import Block, Graph


def operands(graph: Graph, node: int) -> Sequence[int]:
    """The values that a node reads."""
    entry = graph.nodes[node]
    return () if entry[0] == "constant" else entry[2:]


def _tests(block: Block | None) -> list[int]:
    return [] if block is None else [*block.tests, *_tests(block.parent)]


def live_nodes(graph: Graph, outputs: list[int]) -> set[int]:
    feeds: dict[int, list[int]] = defaultdict(list)
    for block in set(graph.blocks):
        for each in block.sums:
            # Any cell may be the one that a lane names, so those of a waterfall live or die together.
            feeds[each.cells[0]] += each.cells if block.index >= 0 else ()
            sources = [*each.reads, *_tests(block), *each.cells[: block.index >= 0]]
            for cell in set(each.cells):
                feeds[cell] += sources
        for cell, value in (*block.before.items(), *block.after.items()):
            feeds[cell] += [value, *block.tests]
    live, stack = set(), list(outputs)
    while stack:
        node = stack.pop() >> 1
        if node not in live:
            live.add(node)
            stack += feeds[2 * node] if graph.nodes[node][0] == "cell" else operands(graph, node)
    return live


def sink(graph: Graph, live: set[int], outputs: list[int]) -> None:
    """Move into a branch what only that branch reads."""
    blocks, wanted = graph.blocks, {}

    def read(values: Iterable[int], reader: Block | None) -> None:
        for value in values:
            home, place = blocks[value >> 1], reader
            while place is not None and place is not home and place.parent is not home:
                place = place.parent
            if place is None or place.kind != "branch" or wanted.get(value >> 1, place) is not place:
                place = home
            wanted[value >> 1] = place

    read(outputs, graph.root)
    for block in set(blocks) - {graph.root}:
        read(block.tests, block.parent)
        read(block.before.values(), block.parent)
        read((x for cell, x in block.after.items() if cell >> 1 in live), block)
        read((x for each in block.sums for x in each.reads), block)
    for node in sorted(live, reverse=True):
        if graph.nodes[node][0] not in ("cell", "constant", "input"):
            blocks[node] = wanted.get(node, blocks[node])
            read(operands(graph, node), blocks[node])
