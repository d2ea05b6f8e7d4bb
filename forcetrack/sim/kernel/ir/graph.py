"""A program as a graph of scalar operations, simplified while it is built.

A value is an integer: twice the index of its node, plus one if it is negated. An array is a NumPy
array of values. Zeros, ones, signs and repeats fold away here, which is how the sparsity of a model
(planar joints, aligned axes, tree-shaped matrices) reaches the machine code.
"""

import math
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Values = np.ndarray
Node = tuple[Any, ...]  # (operation, type, *operands); a constant holds its number instead

BOOL = "i1"
DTYPES: dict[str, Any] = {
    BOOL: np.bool_,
    "i32": np.int32,
    "i64": np.int64,
    "float": np.float32,
    "double": np.float64,
}
CHUNK = 16  # [items] of a sweep that are skipped at once if all are idle
ADDRESSED = (
    "argument",
    "counter",
    "invoke",
    "item",
    "load",
    "lookup",
    "result",
)  # operations that find their operands in ways of their own
FLOATS = ("float", "double")
_TYPES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}

_EVALUATE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "roundeven": np.rint,
    "convert": lambda number: number,
}


class KernelError(NotImplementedError):
    """The function uses something that the kernel compiler cannot lower."""


def type_of(dtype: Any) -> str:
    """The LLVM name of a NumPy dtype."""
    if dtype not in _TYPES:
        raise KernelError(f"the kernel has no {dtype} type; use {', '.join(map(str, _TYPES))}")
    return _TYPES[dtype]


class Compiled(NamedTuple):
    """What a caller must know of a body."""

    name: str
    inputs: dict[int, int]  # the slot of each that it reads
    outputs: dict[int, int]
    slots: int
    operations: int


class Sum(NamedTuple):
    """A value that each item of a sweep adds to a cell."""

    value: int
    begun: int  # Whether the cell holds anything yet.
    cells: list[int]  # of each item
    mask: int = -1  # The lanes that take part, if not all of those that run the block.
    overwrites: bool = False

    @property
    def reads(self) -> list[int]:
        return [value for value in (self.value, self.begun, self.mask) if value >= 0]


@dataclass(eq=False)
class Block:
    """Nodes that run together: the program itself, or the body of a loop, branch or sweep.

    A block hands its results over in cells, which are the only nodes that are written twice.
    """

    kind: str
    parent: "Block | None" = None
    guard: int = -1  # The block runs if (a loop: while) this is true in any lane.
    before: dict[int, int] = field(default_factory=dict)  # cell -> its value ahead of the block
    after: dict[int, int] = field(default_factory=dict)  # cell -> its value after each pass
    sums: list[Sum] = field(default_factory=list)
    busy: int = -1  # Whether any item in the chunk of a sweep's item is active.
    is_prefix: bool = False  # Whether no item is active after the first that is not `busy`.
    writers: "list[Block]" = field(default_factory=list)  # inner blocks whose sums go to outer cells
    index: int = -1  # Each pass of a waterfall loop takes its item from a lane of this value.
    first: int = 0  # the first value that a loop makes
    items: int = 0  # the number of passes of a sweep

    @property
    def tests(self) -> list[int]:
        return [test for test in (self.guard, self.busy, self.index) if test >= 0]


class Graph:
    """The nodes of one program, each stored once."""

    def __init__(self, most: float = math.inf, callee: Compiled | None = None) -> None:
        self.callee = callee  # Its workspace follows this program's own.
        self.most = most  # [nodes]
        self.nodes: list[Node] = []
        self.blocks: list[Block] = []  # of each node
        self.batches: list[int] = []  # Nodes of a batch that do the same thing are independent.
        self.root = self.block = Block("program")
        self.tables: list[np.ndarray] = []  # read-only memory that all lanes share
        self._batch = 0
        self._known: dict[Node, int] = {}
        self._constants: dict[Node, int] = {}
        self.zero = {kind: self.constant(0, kind) for kind in DTYPES}
        self.one = {kind: self.constant(1, kind) for kind in DTYPES}

    def append(self, node: Node, block: Block | None = None) -> int:
        """Add a node that is never merged with an equal one."""
        if len(self.nodes) >= self.most:
            raise KernelError(f"the program has more than {self.most} values")
        self.nodes.append(node)
        self.blocks.append(block or self.block)
        self.batches.append(self._batch)
        return 2 * len(self.nodes) - 2

    def start_batch(self) -> None:
        self._batch += 1

    def fresh(self, operation: str, kind: str, shape: tuple[int, ...], block: Block) -> Values:
        """An array of new inputs or cells."""
        values = [self.append((operation, kind), block) for _ in range(int(np.prod(shape)))]
        return np.array(values, np.int64).reshape(shape)

    @contextmanager
    def inside(self, block: Block) -> Generator[None]:
        """Build in a nested block, whose nodes are out of sight once it ends."""
        outer, count = self.block, len(self._known)
        self.block = block
        yield
        self.block = outer
        while len(self._known) > count:
            self._known.popitem()

    def constant(self, number: Any, kind: str) -> int:
        number = DTYPES[kind](number).item()
        negative = kind in FLOATS and number < 0
        node = ("constant", kind, abs(number) if kind in FLOATS else number)
        if node not in self._constants:
            self._constants[node] = self.append(node, self.root)
        return self._constants[node] + negative

    def constants(self, array: Any, dtype: Any) -> Values:
        numbers, where = np.unique(np.asarray(array), return_inverse=True)
        values = [self.constant(number, type_of(dtype)) for number in numbers]
        return np.array(values, np.int64)[where].reshape(np.shape(array))

    def table(self, array: np.ndarray) -> int:
        """A constant that stands for an array in read-only memory."""
        if not any(array is known for known in self.tables):
            self.tables.append(array)
        return self.constant([array is known for known in self.tables].index(True), "i32")

    def are_inputs(self, values: Values) -> bool:
        """Whether these are a run of the program's inputs, which lie side by side in the workspace."""
        if not values.size or (ends := values.flat[[0, -1]]).item(0) & 1:
            return False
        return (
            all(self.nodes[end >> 1][0] == "input" for end in ends) and (np.diff(values.ravel()) == 2).all()
        )

    def number(self, value: int) -> Any:
        """The number that a value is known to hold, or None."""
        node = self.nodes[value >> 1]
        if node[0] != "constant":
            return None
        return -node[2] if value & 1 else node[2]

    def apply(self, operation: str, kind: str, *operands: Values) -> Values:
        """Apply an operation to each element. `kind` is the type of the result."""
        self.start_batch()
        if len({operand.shape for operand in operands}) > 1:
            operands = tuple(np.broadcast_arrays(*operands))
        if operation not in ("add", "mul") or operands[0].size < 32:
            return self._map(operation, kind, operands)
        first, second = operands  # Large arrays are mostly zeros, which NumPy skips faster.
        zero = self.zero[kind]
        result = np.where(first == zero, second, first) if operation == "add" else np.full(first.shape, zero)
        rest = (first != zero) & (second != zero)
        result[rest] = self._map(operation, kind, (first[rest], second[rest]))
        return result

    def negate(self, kind: str, operand: Values) -> Values:
        if kind in FLOATS:
            return np.asarray(operand ^ (operand != self.zero[kind]))
        return self.apply("sub", kind, np.array(self.zero[kind]), operand)

    def assuming(self, tests: dict[int, bool], values: Values) -> Values:
        """See through selections whose tests are known, as the adjoint of a branch must."""

        def resolve(value: int) -> int:
            node = self.nodes[value >> 1]
            if node[0] != "select" or node[2] not in tests or value & 1:
                return value
            return resolve(node[3 if tests[node[2]] else 4])

        if self.are_inputs(values):
            return values
        return np.array([resolve(value) for value in values.ravel().tolist()], np.int64).reshape(values.shape)

    def _map(self, operation: str, kind: str, operands: tuple[Values, ...]) -> Values:
        rows = zip(*(operand.ravel().tolist() for operand in operands), strict=True)
        if kind in FLOATS and operation in ("add", "mul"):
            build = self._add if operation == "add" else self._multiply
            values = [build(kind, *row) for row in rows]
        else:
            values = [self._scalar(operation, kind, *row) for row in rows]
        return np.array(values, np.int64).reshape(operands[0].shape)

    def scalar(self, operation: str, kind: str, *operands: int) -> int:
        """The value of one operation on scalars, which is a batch of its own."""
        self.start_batch()
        return self._scalar(operation, kind, *operands)

    def _scalar(self, operation: str, kind: str, *operands: int) -> int:
        if operation == "select":
            return self._select(kind, *operands)
        numbers = [self.number(operand) for operand in operands]
        if None not in numbers and operation in _EVALUATE:
            with np.errstate(all="ignore"):
                return self.constant(_EVALUATE[operation](*numbers), kind)
        first, last = operands[0], operands[-1]
        if operation == "div" and (numbers[0] == 0 or numbers[1] == 1):
            return first
        if operation == "abs":
            operands = (first & ~1,)
        if kind == BOOL and operation in ("and", "or") and numbers != [None, None]:
            known, other = (first, last) if numbers[1] is None else (last, first)
            return other if self.number(known) == (operation == "and") else known
        if operation in ("and", "or", "max", "min") and first == last:
            return first
        return self._intern((operation, kind, *operands))

    def _intern(self, node: Node) -> int:
        value = self._known.get(node)
        if value is None:
            value = self._known[node] = self.append(node, self._home(node))
        return value

    def _home(self, node: Node) -> Block:
        """A test that no pass of a loop changes is made before the loop."""
        block = self.block
        if node[1] != BOOL or block.kind != "loop" or block.parent is None:
            return block
        outside = (x < block.first or self.blocks[x >> 1] in (block.parent, self.root) for x in node[2:])
        return block.parent if all(outside) else block

    def _select(self, kind: str, test: int, yes: int, no: int) -> int:
        if yes == no or test == self.one[BOOL]:
            return yes
        if test == self.zero[BOOL]:
            return no
        if kind == BOOL and no == self.zero[BOOL]:
            return self._scalar("and", BOOL, test, yes)
        return self._intern(("select", kind, test, yes, no))

    def _multiply(self, kind: str, first: int, second: int) -> int:
        zero, one = self.zero[kind], self.one[kind]
        if first == zero or second == zero:
            return zero
        sign = (first ^ second) & 1
        low, high = (first & ~1, second & ~1) if first < second else (second & ~1, first & ~1)
        if low == one:
            return high | sign
        if self.nodes[high >> 1][0] == "constant" == self.nodes[low >> 1][0]:
            return self._scalar("mul", kind, first, second)
        return self._intern(("mul", kind, low, high)) | sign

    def _add(self, kind: str, first: int, second: int) -> int:
        """Products fuse here and not in LLVM, so a sum rounds alike in every kernel that has it."""
        zero = self.zero[kind]
        if first == zero:
            return second
        if second == zero:
            return first
        if first == second ^ 1:
            return zero
        left, right = self.nodes[first >> 1], self.nodes[second >> 1]
        if right[0] == "mul":
            return self._intern(("fma", kind, *right[2:], first ^ (second & 1))) | (second & 1)
        if left[0] == "mul":
            return self._intern(("fma", kind, *left[2:], second ^ (first & 1))) | (first & 1)
        if left[0] == "constant" == right[0]:
            return self._scalar("add", kind, first, second)
        low, high = (first, second) if first < second else (second, first)
        return self._intern(("add", kind, low & ~1, high ^ (low & 1))) | (low & 1)
