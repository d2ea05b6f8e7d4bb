"""Put the live nodes of a graph in order.

The order is cut into pieces that LLVM compiles one by one, so compile time grows in step with the
program. Within a piece values stay in registers; between pieces they sit in the workspace.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from forcetrack.sim.kernel.codegen.allocate import Piece, Schedule, allocate
from forcetrack.sim.kernel.ir.graph import ADDRESSED, Block, Graph
from forcetrack.sim.kernel.ir.liveness import live_nodes, operands, sink

PIECE = 400  # [operations] Longer pieces store fewer values, and compile slower per operation.
STRAIGHT_LIMIT = 70_000  # [operations] Past this, batches become loops: slower, but free to compile.
SHORTEST_ROLL = 40  # [operations] A loop over fewer compiles no faster than straight code.
ALWAYS_ROLL = 512  # [operations] A batch this large would only thrash the instruction cache.


def schedule(graph: Graph, inputs: list[int], outputs: list[int], packed: Collection[int]) -> Schedule:
    """Inputs take the first slots, and outputs the next. `packed` nodes are read in a way of their own."""
    order = _Order(graph, outputs, packed)
    results = order.deliver(outputs)
    fixed = [value >> 1 for value in inputs] + results
    return allocate(graph, order.pieces(graph.root), order.homes, fixed, order.records)


class _Order:
    """Orders nodes depth first, which keeps few values waiting."""

    def __init__(self, graph: Graph, outputs: list[int], packed: Collection[int]) -> None:
        self.graph, self.live, self.packed = graph, live_nodes(graph, outputs), packed
        self.homes: dict[int, int] = {}  # node -> the cell that it overwrites
        self.placed = {n for n in self.live if graph.nodes[n][0] in ("constant", "input")}
        self.steps: dict[Block, list[int | Piece | Block]] = defaultdict(list)
        self.opened: set[Block] = set()
        self.reserved: dict[Block, list[int]] = defaultdict(list)  # cells that start with no value
        self.records: list[list[int]] = []  # the cells of a sweep, item by item
        sink(graph, self.live, outputs)
        batches = defaultdict(list)
        for node in sorted(self.live - self.placed):
            if graph.nodes[node][0] not in ("cell", *ADDRESSED):
                batches[graph.batches[node], self._signature(node)].append(node)
        is_rare = {key: _in_branch(graph.blocks[batch[0]]) for key, batch in batches.items()}
        self.shortest = _shortest_roll([len(batch) for batch in batches.values()])
        usual = _shortest_roll([len(batch) for key, batch in batches.items() if not is_rare[key]])
        self.rolls = {
            n: b
            for key, b in batches.items()
            if len(b) >= (self.shortest if is_rare[key] else usual)
            for n in b
        }

    def _signature(self, node: int) -> tuple[object, ...]:
        operation, kind, *values = self.graph.nodes[node]
        packed = (value >> 1 in self.packed for value in values) if self.packed else ()
        return operation, kind, self.graph.nodes[values[0] >> 1][1], self.graph.blocks[node], *packed

    def demand(self, value: int) -> None:
        """Place a node after all that it reads."""
        graph, placed, stack = self.graph, self.placed, [value >> 1]
        while stack:
            node = stack.pop()
            if node < 0:
                roll = self.rolls.get(~node)
                self.steps[graph.blocks[~node]].append(Piece("roll", roll) if roll else ~node)
                placed.update(roll or (~node,))
            elif node in placed:
                continue
            elif graph.nodes[node][0] == "cell":
                self._open(graph.blocks[node])
                placed.add(node)
            else:
                stack.append(~node)
                members = self.rolls.get(node, (node,))
                read = (v >> 1 for member in members for v in reversed(operands(graph, member)))
                stack += [other for other in read if other not in placed]

    def _copy(self, value: int, block: Block) -> int:
        return self.graph.append(("copy", self.graph.nodes[value >> 1][1], value), block) >> 1

    def assign(self, block: Block, values: dict[int, int]) -> None:
        """Copy values into cells, each as soon as it is known."""
        copies = [self._copy(value, block) for value in values.values()]
        self.homes.update((copy, cell >> 1) for copy, cell in zip(copies, values, strict=True))
        self._place(copies)

    def deliver(self, outputs: list[int]) -> list[int]:
        """A node for the slot of each output: the one that computes it, or a copy if that has another slot."""
        nodes, taken = [], set(self.placed)
        for value in outputs:
            is_free = not value & 1 and value >> 1 not in taken
            nodes.append(value >> 1 if is_free else self._copy(value, self.graph.root))
            taken.add(nodes[-1])
        self._place(nodes)
        return nodes

    def _place(self, nodes: list[int]) -> None:
        """New nodes are independent of each other, so many of them make a batch."""
        new = [node for node in nodes if node not in self.live]
        if len(new) >= max(self.shortest, 128):
            batches = defaultdict(list)
            for node in new:
                batches[self._signature(node)].append(node)
            self.rolls.update((node, batch) for batch in batches.values() for node in batch)
        for node in nodes:
            self.demand(2 * node)

    def _open(self, block: Block) -> None:
        if block in self.opened or block.parent is None:
            return
        self.opened.add(block)
        graph = self.graph
        before, after = (
            {cell: value for cell, value in values.items() if cell >> 1 in self.live}
            for values in (block.before, block.after)
        )
        for test in block.tests:
            self.demand(test)
        self.steps[block].append(Piece("test", block=block))
        new = self._prepare(block, after) if block.kind == "loop" else {}
        for writer in filter(self._writes, block.writers):
            self._open(writer)
        if block.kind != "loop":
            self.assign(block, after)
        columns = defaultdict(list)
        for each in block.sums:
            cells = each.cells
            if any(cell >> 1 in self.live for cell in cells):
                rows = list(dict.fromkeys(cells))
                columns[len(rows)] += [rows] * (len(rows) > 1)
                if cells[0] in block.before:
                    before.update((cell, block.before[cell]) for cell in cells)
                elif graph.blocks[cells[0] >> 1] is block:
                    self.reserved[block] += [cell >> 1 for cell in cells]
                operation = "overwrite" if each.overwrites else "accumulate"
                mask = block.guard if each.mask < 0 else each.mask
                node = (operation, graph.nodes[each.value >> 1][1], each.value, each.begun, mask, *cells)
                self.demand(graph.append(node, block))
        self._update(block, new)
        self.records += [
            [cell >> 1 for row in zip(*x, strict=True) for cell in row] for x in columns.values()
        ]
        self.assign(block.parent, before)
        self.steps[block.parent].append(block)

    def _writes(self, block: Block) -> bool:
        own = any(cell >> 1 in self.live for each in block.sums for cell in each.cells)
        return own or any(map(self._writes, block.writers))

    def _prepare(self, block: Block, values: dict[int, int]) -> dict[int, int]:
        """Place the next value of each cell of a loop that changes."""
        new = {}
        for cell, value in values.items():
            if value != cell:
                new[cell] = 2 * self._copy(value, block) if value & ~1 in values else value
                self.demand(new[cell])
        return new

    def _update(self, block: Block, values: dict[int, int]) -> None:
        """Overwrite the cells of a loop, after the last read of any of them."""
        graph, writes = self.graph, []
        for cell, value in values.items():
            writes.append(
                graph.append(("select", graph.nodes[cell >> 1][1], block.guard, value, cell), block) >> 1
            )
            self.homes[writes[-1]] = cell >> 1
        last = [node for node in writes if self.homes[node] == block.guard >> 1]
        self._place([node for node in writes if node not in last])
        self._place(last)

    def pieces(self, block: Block) -> list[Piece]:
        pieces = [Piece("straight")]
        for step in self.steps[block]:
            if isinstance(step, Block):
                pieces += [
                    Piece("open", block=step, cells=self.reserved[step]),
                    *self.pieces(step),
                    Piece("close", block=step),
                ]
            elif isinstance(step, Piece):
                pieces.append(step)
            elif pieces[-1].kind == "straight" and len(pieces[-1].nodes) < PIECE:
                pieces[-1].nodes.append(step)
            else:
                pieces.append(Piece("straight", [step]))
        return [piece for piece in pieces if piece.nodes or piece.block]


def _in_branch(block: Block | None) -> bool:
    return block is not None and (block.kind == "branch" or _in_branch(block.parent))


def _shortest_roll(sizes: list[int]) -> int:
    """The batch size from which rolling brings the straight code under its limit."""
    straight = 0
    for size, count in sorted(Counter(sizes).items()):
        straight += size * count
        if size >= ALWAYS_ROLL or (straight > STRAIGHT_LIMIT and size >= SHORTEST_ROLL):
            return size
    return ALWAYS_ROLL
