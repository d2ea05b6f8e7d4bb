"""Write a schedule as LLVM IR: a function `@body` that works on one workspace of vectors."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forcetrack.sim.kernel.codegen.allocate import Piece, Schedule
from forcetrack.sim.kernel.ir.graph import BOOL, CHUNK, DTYPES, FLOATS, Graph
from forcetrack.sim.kernel.ir.liveness import operands

_BITS = {kind: 8 * np.dtype(dtype).itemsize for kind, dtype in DTYPES.items()}
_TILE = 4  # [columns] of a table that one load takes
_COMPARISONS = {"lt": ("olt", "slt"), "le": ("ole", "sle"), "eq": ("oeq", "eq"), "ne": ("une", "ne")}
_INTRINSICS = {
    "abs": "fabs",
    "floor": "floor",
    "fma": "fmuladd",
    "max": "maximum",
    "min": "minimum",
    "roundeven": "roundeven",
    "sqrt": "sqrt",
}


class Target(NamedTuple):
    vector_bytes: int  # 0 for one world at a time
    itemsize: int = 4  # [bytes] of a lane, unless the program has a wider type
    interleave: int = 1  # workspaces whose slots lie side by side
    pointer: str = "ptr"  # the type of a pointer into the workspace

    @property
    def lanes(self) -> int:
        return max(self.vector_bytes // self.itemsize, 1)

    @property
    def has_wide_masks(self) -> bool:
        """With no mask registers, a Boolean is quickest as a whole lane of ones or zeros; otherwise it is a bit."""
        return 0 < self.vector_bytes < 64

    @property
    def stride(self) -> int:
        """[bytes] Of a slot."""
        return self.lanes * self.itemsize * self.interleave


def _itemsize(graph: Graph) -> int:
    """The bytes that one lane of a slot takes: those of the widest type in use."""
    kinds = {node[1] for node in graph.nodes if node[0] != "constant"}
    return 8 if kinds & {"double", "i64"} else 4


class Emitter:
    """The text of one module."""

    def __init__(
        self, graph: Graph, plan: Schedule, target: Target, packed: dict[int, tuple[int, int]]
    ) -> None:
        """`packed` has the first slot of the array, and the place in it, of inputs that are one number for all lanes."""
        self.graph, self.plan, self.pointer, self.packed = graph, plan, target.pointer, packed
        target = target._replace(itemsize=max(target.itemsize, _itemsize(graph)))
        self.lanes, self.stride = target.lanes, target.stride
        self.types = {kind: f"<{self.lanes} x {kind}>" for kind in DTYPES}
        self.wide = self.types[f"i{8 * target.itemsize}"] if target.has_wide_masks else None
        self.globals: dict[str, None] = {}
        self.lines: list[str] = []
        self.count = 0
        self.tables: dict[bytes, str] = {}
        self.shared: dict[tuple[int, str], str] = {}  # the names of the graph's tables
        self.looked_up: dict[tuple[str, str], str] = {}  # in the present function

    def module(self) -> str:
        """Defines `@body` and `@prepare`, which fills the constant pool of a new workspace."""
        pieces = self.plan.pieces
        for index, piece in enumerate(pieces):
            if piece.nodes:
                self._begin(f"piece{index}", ", i64 %item")
                (self._straight if piece.kind == "straight" else self._roll)(piece.nodes)
                self.lines.append("ret void }")
        self._begin("prepare")
        for node in self.plan.pool:
            self._store(node, self._literal(2 * node), self._address(self._offset(node)))
        self.lines.append("ret void }")
        self._body(pieces)
        return "\n".join([*self.globals, *self.lines])

    def _begin(self, name: str, more: str = "") -> None:
        self.looked_up = {}
        self.lines.append(
            f"define internal void @{name}({self.pointer} noalias %space{more}) noinline #0 {{ entry:"
        )

    def _let(self, expression: str) -> str:
        self.count += 1
        self.lines.append(f"%v{self.count} = {expression}")
        return f"%v{self.count}"

    def _body(self, pieces: list[Piece]) -> None:
        self._begin("body")
        stack: list[tuple[int, str]] = [(-1, "0")]  # the label and the item of each open block
        for index, piece in enumerate(pieces):
            (label, item), block = stack[-1], piece.block
            if block is None:
                self.lines.append(f"call void @piece{index}({self.pointer} %space, i64 {item})")
            elif piece.kind == "open":
                own = f"%item{index}" if block.kind == "sweep" else item
                stack.append((index, f"%row{index}" if block.index >= 0 else own))
                self.lines.append(
                    f"br label %enter{index} enter{index}: br label %top{index} top{index}: "
                    f"%item{index} = phi i64 [0, %enter{index}], [%next{index}, %again{index}]"
                )
            elif piece.kind == "test":
                skip = "end" if block.kind == "loop" else "idle"
                lanes, some = self._any(block.guard)
                self.lines.append(f"br i1 {some}, label %run{label}, label %{skip}{label} idle{label}:")
                leap = block.items if block.is_prefix else CHUNK
                busy = "true" if block.busy < 0 else self._any(block.busy)[1]
                self.lines.append(
                    f"%leap{label} = select i1 {busy}, i64 1, i64 {leap} br label %again{label} run{label}:"
                )
                if block.index >= 0:
                    self.lines.append(f"%row{label} = zext i32 {self._first(block.index, lanes)} to i64")
            else:
                stack.pop()
                self.lines.append(
                    f"br label %ran{label} ran{label}: br label %again{label} again{label}: "
                    f"%by{label} = phi i64 [1, %ran{label}], [%leap{label}, %idle{label}] "
                    f"%next{label} = add i64 %item{label}, %by{label}"
                )
                more = self._let(f"icmp ult i64 %next{label}, {-1 if block.kind == 'loop' else block.items}")
                self.lines.append(f"br i1 {more}, label %top{label}, label %end{label} end{label}:")
        self.lines.append("ret void }")

    def _any(self, test: int) -> tuple[str, str]:
        """A bit for each lane, and whether any is set."""
        mask = self._let(f"bitcast {self.types[BOOL]} {self._read(test, {})} to i{self.lanes}")
        return mask, self._let(f"icmp ne i{self.lanes} {mask}, 0")

    def _first(self, value: int, lanes: str) -> str:
        """An integer's value in the first of some lanes."""
        self.globals["declare i32 @llvm.cttz.i32(i32, i1)"] = None
        lane = self._let(
            f"call i32 @llvm.cttz.i32(i32 {self._let(f'zext i{self.lanes} {lanes} to i32')}, i1 true)"
        )
        slot = self._address(self._offset(value >> 1))
        address = self._let(f"getelementptr i32, {self.pointer} {slot}, i32 {lane}")
        return self._let(f"load i32, {self.pointer} {address}")

    def _straight(self, nodes: list[int]) -> None:
        graph, slots, known = self.graph, self.plan.slots, {}
        for node in nodes:
            operation, _, *values = graph.nodes[node]
            if operation == "item":
                result = self._read_table(values, "%item")
            elif operation == "counter":
                result = self._splat("i32", self._let("trunc i64 %item to i32"))
            elif operation in ("argument", "invoke", "result"):
                result = self._call(node, known)
            elif operation in ("load", "lookup"):
                result = self._gather(node, known)
            elif operation in ("accumulate", "overwrite"):
                self._accumulate(node, known)
                continue
            else:
                result = self._compute(node, [self._read(value, known) for value in values])
            known[2 * node] = result
            if node in slots:
                self._store(node, result, self._address(self._offset(node)))

    def _accumulate(self, node: int, known: dict[int, str]) -> None:
        operation, kind, value, begun, guard, *cells = self.graph.nodes[node]
        address, vector, new = self._lookup(cells, "%item"), self._type(node), self._read(value, known)
        if begun != self.graph.zero[BOOL]:
            old = self._load(node, address)
            old = self._select(vector, self._read(begun, known), old, "zeroinitializer")
            if operation == "accumulate":
                new = self._let(f"{'f' * (kind in FLOATS)}add {vector} {old}, {new}")
            new = self._select(vector, self._read(guard, known), new, old)
        self._store(node, new, address)

    def _call(self, node: int, known: dict[int, str]) -> str:
        """One of the three steps of calling a subroutine. Only the last has a value."""
        (operation, _, *values), callee = self.graph.nodes[node], self.graph.callee
        slot = 0 if operation == "invoke" else self.graph.number(values[1])
        address = self._address((self.plan.size + slot) * self.stride)
        if operation == "result":
            return self._load(node, address)
        if operation == "invoke" and callee:
            for entry in ("prepare", "body"):
                self.globals[f"declare void @{callee.name}.{entry}(ptr)"] = None
                self.lines.append(f"call void @{callee.name}.{entry}(ptr {address})")
        elif (length := self.graph.number(values[2])) > 1:
            source = self._address(self._offset(values[0] >> 1))
            self.globals["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
            self.lines.append(
                f"call void @llvm.memcpy.p0.p0.i64(ptr {address}, ptr {source}, i64 {length * self.stride}, i1 false)"
            )
        else:
            self._store(node, self._read(values[0], known), address)
        return "zeroinitializer"

    def _gather(self, node: int, known: dict[int, str]) -> str:
        """Each lane reads at its own index: in read-only memory, or in its part of a run of inputs."""
        operation, kind, index, first, *column = self.graph.nodes[node]
        integers, places, size = self.types["i32"], self._read(index, known), _BITS[kind] // 8
        if operation == "lookup":
            table = self.graph.tables[self.graph.number(first)]
            if (first, kind) not in self.shared:
                self.shared[first, kind] = self._table(np.append(table, [0] * _TILE), kind)
            if table[0].size > 1 and self.lanes % _TILE == 0:
                return self._tile(self.shared[first, kind], kind, places, self.graph.number(*column))
            pointer = "ptr"
            base = self._let(
                f"getelementptr {kind}, ptr {self.shared[first, kind]}, i32 {self.graph.number(*column)}"
            )
        else:
            pointer, base = self.pointer, self._address(self._offset(first >> 1))
            if first >> 1 not in self.packed:
                slots = self._let(f"mul {integers} {places}, splat (i32 {self.stride // size})")
                places = self._let(
                    f"add {integers} {slots}, <{', '.join(f'i32 {i}' for i in range(self.lanes))}>"
                )
        pointers, vector, mask = f"<{self.lanes} x {pointer}>", self.types[kind], self.types[BOOL]
        addresses = self._let(f"getelementptr {kind}, {pointer} {base}, {integers} {places}")
        name = f"v{self.lanes}{'f' if kind in FLOATS else 'i'}{_BITS[kind]}.v{self.lanes}p{int(pointer != 'ptr')}"
        self.globals[f"declare {vector} @llvm.masked.gather.{name}({pointers}, i32, {mask}, {vector})"] = None
        return self._let(
            f"call {vector} @llvm.masked.gather.{name}({pointers} {addresses}, i32 {size}, "
            f"{mask} splat (i1 true), {vector} poison)"
        )

    def _tile(self, table: str, kind: str, places: str, column: int) -> str:
        """A column of each lane's row. Loading a few at once and transposing them is much faster than gathering each."""
        start, lanes = column - column % _TILE, self.lanes
        if (f"{table} {column}", places) not in self.looked_up:
            rows = []
            for lane in range(lanes):
                if (key := (f"{table} lane {lane}", places)) not in self.looked_up:
                    place = self._let(f"extractelement {self.types['i32']} {places}, i32 {lane}")
                    place = self._let(f"zext i32 {place} to i64")
                    self.looked_up[key] = self._let(f"getelementptr {kind}, ptr {table}, i64 {place}")
                address = self._let(f"getelementptr {kind}, ptr {self.looked_up[key]}, i32 {start}")
                rows.append(self._let(f"load <{_TILE} x {kind}>, ptr {address}, align 4"))
            rows, width = [rows[k::_TILE] for k in range(_TILE)], _TILE
            while width < lanes:
                rows = [
                    [self._shuffle(kind, width, *x[i : i + 2], range(2 * width)) for i in range(0, len(x), 2)]
                    for x in rows
                ]
                width *= 2
            rows = [x[0] for x in rows]
            for _ in range(2):  # Interleaving twice transposes each tile of four by four.
                picks = (
                    [i - i % _TILE + half + i % _TILE // 2 + i % 2 * lanes for i in range(lanes)]
                    for half in (0, 2)
                )
                low, high = picks
                rows = [
                    self._shuffle(kind, lanes, rows[k], rows[k + 2], x) for k in (0, 1) for x in (low, high)
                ]
            self.looked_up.update(((f"{table} {start + k}", places), row) for k, row in enumerate(rows))
        return self.looked_up[f"{table} {column}", places]

    def _shuffle(self, kind: str, width: int, first: str, second: str, picks: Sequence[int]) -> str:
        vector, listed = f"<{width} x {kind}>", ", ".join(f"i32 {x}" for x in picks)
        return self._let(
            f"shufflevector {vector} {first}, {vector} {second}, <{len(picks)} x i32> <{listed}>"
        )

    def _roll(self, nodes: list[int]) -> None:
        columns = list(zip(*(operands(self.graph, node) for node in nodes), strict=True))
        shared = [self._read(c[0], {}) if len(set(c)) == 1 else None for c in columns]
        self.lines.append("br label %loop loop: %row = phi i64 [0, %entry], [%next, %loop]")
        names = [name or self._read_table(c, "%row") for name, c in zip(shared, columns, strict=True)]
        result = self._compute(nodes[0], names, rolled=True)
        self._store(nodes[0], result, self._lookup([2 * node for node in nodes], "%row"))
        self.lines.append(
            f"%next = add i64 %row, 1 %more = icmp ult i64 %next, {len(nodes)} "
            "br i1 %more, label %loop, label %done done:"
        )

    def _type(self, node: int) -> str:
        return self.types[self.graph.nodes[node][1]]

    def _address(self, offset: int | str) -> str:
        return self._let(f"getelementptr inbounds i8, {self.pointer} %space, i32 {offset}")

    def _store(self, node: int, name: str, address: str) -> None:
        vector = self._type(node)
        if self.wide and vector == self.types[BOOL]:
            vector, name = self.wide, self._let(f"sext {vector} {name} to {self.wide}")
        self.lines.append(f"store {vector} {name}, {self.pointer} {address}")

    def _literal(self, value: int) -> str:
        kind, number = self.graph.nodes[value >> 1][1], self.graph.number(value)
        text = "0x" + struct.pack(">d", number).hex() if kind in FLOATS else int(number)
        return f"splat ({kind} {text})"

    def _read(self, value: int, known: dict[int, str]) -> str:
        if value not in known:
            node = value >> 1
            if self.graph.nodes[node][0] == "constant":
                known[value] = self._literal(value)
            elif value & 1:
                known[value] = self._let(f"fneg {self._type(node)} {self._read(value - 1, known)}")
            else:
                known[value] = self._load(node, self._address(self._offset(node)))
        return known[value]

    def _offset(self, node: int) -> int:
        slot, place = self.packed.get(node) or (self.plan.slots[node], 0)
        return slot * self.stride + place * _BITS[self.graph.nodes[node][1]] // 8

    def _load(self, node: int, address: str) -> str:
        if self.wide and self._type(node) == self.types[BOOL]:
            lanes = self._let(f"load {self.wide}, {self.pointer} {address}")
            return self._let(f"icmp slt {self.wide} {lanes}, zeroinitializer")
        if node not in self.packed:
            return self._let(f"load {self._type(node)}, {self.pointer} {address}")
        kind = self.graph.nodes[node][1]
        return self._splat(kind, self._let(f"load {kind}, {self.pointer} {address}"))

    def _splat(self, kind: str, scalar: str) -> str:
        vector = self.types[kind]
        first = self._let(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self._let(
            f"shufflevector {vector} {first}, {vector} poison, {self.types['i32']} zeroinitializer"
        )

    def _table(self, numbers: np.ndarray, kind: str = "i32") -> str:
        data = numbers.astype(DTYPES[kind]).tobytes()
        if data not in self.tables:
            name = self.tables[data] = f"@table{len(self.tables)}"
            text = "\\" + data.hex("\\")
            self.globals[f'{name} = private constant [{len(data)} x i8] c"{text}", align 32'] = None
        return self.tables[data]

    def _entry(self, numbers: np.ndarray, row: str) -> str:
        if (key := (self._table(numbers), row)) not in self.looked_up:
            address = self._let(f"getelementptr i32, ptr {key[0]}, i64 {row}")
            self.looked_up[key] = self._let(f"load i32, ptr {address}")
        return self.looked_up[key]

    def _offsets(self, values: Sequence[int]) -> tuple[np.ndarray, int]:
        """From the lowest, and the lowest. Values that lie at fixed distances from others share their table."""
        offsets = np.array([self._offset(value >> 1) for value in values])
        return offsets - offsets.min(), int(offsets.min())

    def _lookup(self, values: Sequence[int], row: str) -> str:
        """The address of one of several values."""
        offsets, first = self._offsets(values)
        if not offsets.any():
            return self._address(first)
        base = self._address(self._entry(offsets, row))
        return self._let(f"getelementptr inbounds i8, {self.pointer} {base}, i32 {first}")

    def _read_table(self, values: Sequence[int], row: str) -> str:
        kind = self.graph.nodes[values[0] >> 1][1]
        vector, loaded = self.types[kind], self._load(values[0] >> 1, self._lookup(values, row))
        negated = {value & 1 for value in values}
        if len(negated) == 1:
            return self._let(f"fneg {vector} {loaded}") if 1 in negated else loaded
        integer = f"i{_BITS[kind]}"
        integers, bit = (
            self.types[integer],
            self._entry(np.array([-(value & 1) << 31 for value in values]), row),
        )
        if kind == "double":
            bit = self._let(f"shl i64 {self._let(f'zext i32 {bit} to i64')}, 32")
        bit = self._splat(integer, bit)
        flipped = self._let(f"xor {integers} {self._let(f'bitcast {vector} {loaded} to {integers}')}, {bit}")
        return self._let(f"bitcast {integers} {flipped} to {vector}")

    def _compute(self, node: int, names: list[str], rolled: bool = False) -> str:
        graph = self.graph
        operation, kind, *values = graph.nodes[node]
        source = graph.nodes[values[0] >> 1][1]
        vector, listed, is_float = self.types[kind], ", ".join(names), source in FLOATS
        if operation == "copy":
            return names[0]
        if operation == "select":
            return self._select(vector, *names)
        if operation in _COMPARISONS:
            test = "fcmp " + _COMPARISONS[operation][0] if is_float else "icmp " + _COMPARISONS[operation][1]
            return self._let(f"{test} {self.types[source]} {listed}")
        if operation in ("convert", "bitcast"):
            cast = operation if operation == "bitcast" else _cast(source, kind)
            result = self._let(f"{cast} {self.types[source]} {listed} to {vector}")
            # Out of range, this would be poison, which no later bound on an index could contain.
            return self._let(f"freeze {vector} {result}") if cast == "fptosi" else result
        if operation in ("max", "min"):
            # One instruction passes on a NaN in one operand, which is enough beside a constant.
            constant = [not rolled and graph.number(value) is not None for value in values]
            if any(constant) or not is_float:
                bound, other = names if constant[0] else names[::-1]
                test = ("fcmp o" if is_float else "icmp s") + ("gt" if operation == "max" else "lt")
                return self._select(vector, self._let(f"{test} {vector} {bound}, {other}"), bound, other)
        if operation in _INTRINSICS:
            function = f"{vector} @llvm.{_INTRINSICS[operation]}.v{self.lanes}f{_BITS[kind]}"
            self.globals[f"declare {function}({', '.join([vector] * len(names))})"] = None
            return self._let(f"call {function}({', '.join(f'{vector} {name}' for name in names)})")
        return self._let(f"{'f' * is_float}{operation} {vector} {listed}")

    def _select(self, vector: str, test: str, yes: str, no: str) -> str:
        return self._let(f"select {self.types[BOOL]} {test}, {vector} {yes}, {vector} {no}")


def _cast(source: str, target: str) -> str:
    wider = _BITS[target] > _BITS[source]
    if source in FLOATS:
        return ("fpext" if wider else "fptrunc") if target in FLOATS else "fptosi"
    return "sitofp" if target in FLOATS else "sext" if wider else "trunc"
