"""Walk a jaxpr and build its scalar graph, with control flow that is decided lane by lane."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from forcetrack.sim.kernel.ir.graph import BOOL, Block, Graph, KernelError, Values, type_of
from forcetrack.sim.kernel.scalarize import dynamic_rows
from forcetrack.sim.kernel.scalarize.arithmetic import RULES, equals
from forcetrack.sim.kernel.scalarize.dynamic_rows import Rows
from forcetrack.sim.kernel.scalarize.shape_ops import MOVES
from forcetrack.sim.kernel.scalarize.sweep_lowering import Items, update_active_rows, update_if_needed
from forcetrack.sim.kernel.scalarize.transcendental import DEFINITIONS
from forcetrack.sim.kernel.tracing.flat_jaxpr import WRAPPERS
from forcetrack.sim.kernel.tracing.indexing import gathering, scattering
from forcetrack.sim.kernel.tracing.sweep import Indirect

# Once derivatives have been taken, these too only wrap a jaxpr.
_CALLS = {
    **WRAPPERS,
    "checkpoint": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}


@functools.lru_cache(maxsize=512)
def _definition(name: str, avals: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
    specs = [jax.ShapeDtypeStruct(*aval) for aval in avals]
    return jax.make_jaxpr(functools.partial(DEFINITIONS[name], **dict(params)))(*specs)


def scan_counts(eqn: Any) -> tuple[int, int]:
    """The numbers of a scan's constants and of its carried arrays, which each JAX version keeps elsewhere."""
    whole, carried = (
        sum(var.aval.ndim == aval.ndim for var, aval in zip(*sides, strict=True))
        for sides in (
            (eqn.invars, eqn.params["jaxpr"].in_avals),
            (eqn.outvars, eqn.params["jaxpr"].out_avals),
        )
    )
    return whole - carried, carried


class Expander:
    """Expands jaxprs into one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.running = graph.one[BOOL]  # True in the lanes that take the current block.
        self.in_place: set[int] = set()  # the ids of the scatters that write the carry of an open loop
        self.readers: dict[Block, Rows] = {}

    def program(self, program: Any) -> tuple[list[Values], list[Values]]:
        """The inputs and the outputs of a program."""
        inputs = [
            self.graph.fresh("input", type_of(s.dtype), s.shape, self.graph.root) for s in program.inputs
        ]
        return inputs, self.expand(program.jaxpr, inputs)

    def expand(self, traced: Any, operands: Sequence[Values]) -> list[Values]:
        """The results of a jaxpr, closed or not."""
        jaxpr, known = getattr(traced, "jaxpr", traced), {}
        for var, array in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True):
            known[var] = self._constant(array, var.aval)
        known.update(zip(jaxpr.invars, operands, strict=True))

        def read(var: Any) -> Values:
            if isinstance(var, Literal):
                return self._constant(var.val, var.aval)
            return known[var]

        for eqn in jaxpr.eqns:
            results = self._equation(eqn, [read(var) for var in eqn.invars])
            results = results if eqn.primitive.multiple_results else [results]
            known.update(zip(eqn.outvars, map(np.asarray, results), strict=True))
        return [read(var) for var in jaxpr.outvars]

    def _constant(self, array: Any, aval: Any) -> Values:
        if aval.dtype == jax.dtypes.float0:  # the tangent of an integer, which nothing reads
            return np.full(aval.shape, self.graph.zero[BOOL])
        return self.graph.constants(array, aval.dtype)

    def _equation(self, eqn: JaxprEqn, operands: list[Values]) -> Any:
        name, params = eqn.primitive.name, eqn.params
        if name in MOVES:
            return MOVES[name](*operands, **params)
        if name in ("gather", "scatter", "scatter-add") and self._moves_rows(eqn, operands[1]):
            return self._gather(eqn, *operands) if name == "gather" else self._scatter(eqn, *operands)
        if name == "lookup":
            return dynamic_rows.lookup(self.graph, params["table"].array, operands[0], params["dtype"])
        if name == "nonzero":
            return dynamic_rows.nonzero(self.graph, self.running, operands[0], params["capacity"])
        if name in RULES:
            return RULES[name](self.graph, eqn, *operands)
        if name in _CALLS:
            return self.expand(params[_CALLS[name]], operands)
        if name in DEFINITIONS:
            avals = tuple((var.aval.shape, var.aval.dtype) for var in eqn.invars)  # ty: ignore
            return self.expand(_definition(name, avals, tuple(params.items())), operands)[0]
        if name in ("cond", "scan", "subroutine", "sweep", "while"):
            return getattr(self, f"_{name}")(eqn, operands)
        raise KernelError(
            f"the kernel cannot lower the operation {name!r}; write it with others, or run the "
            "function under XLA"
        )

    def _moves_rows(self, eqn: JaxprEqn, indices: Values) -> bool:
        """Whether it reads or writes whole rows at run-time indices, and skips those that are out of range."""
        table: Any = eqn.invars[0].aval
        is_gather, extra = eqn.primitive.name == "gather", indices.shape[:-1]
        rows: Any = eqn.outvars[0].aval if is_gather else eqn.invars[2].aval
        numbers = (gathering if is_gather else scattering)(table.ndim, len(extra))
        return (
            (eqn.params["dimension_numbers"], eqn.params["mode"])
            == (numbers, jax.lax.GatherScatterMode.FILL_OR_DROP)
            and rows.shape == (*extra, *table.shape[1:])
            and table.size > 0
            and (is_gather or table.dtype != np.bool_)
            and (id(eqn) in self.in_place or None in map(self.graph.number, indices.ravel().tolist()))
        )

    def _gather(self, eqn: JaxprEqn, rows: Values, indices: Values) -> Values:
        result: Any = eqn.outvars[0].aval
        fill = self.graph.constant(eqn.params["fill_value"] or 0, type_of(result.dtype))
        reader = self.readers.setdefault(self.graph.block, Rows(self.graph, self.running))
        found = [reader.read(rows, index, fill) for index in indices.ravel().tolist()]
        return np.array(found, np.int64).reshape(result.shape)

    def _scatter(self, eqn: JaxprEqn, old: Values, indices: Values, rows: Values) -> Values:
        places, rows = indices.ravel(), rows.reshape(indices.size, *old.shape[1:])
        overwrites = eqn.primitive.name == "scatter"
        if id(eqn) not in self.in_place:
            return dynamic_rows.scatter(self.graph, self.running, old, places, rows, overwrites)
        for place, row in zip(places.tolist(), rows, strict=True):
            Rows(self.graph, self.running).write(old, place, row, overwrites)
        return old

    def _within(self, block: Block, traced: Any, operands: Sequence[Values]) -> list[Values]:
        outer, self.running = self.running, block.guard
        results = self.expand(traced, operands)
        self.running = outer
        return results

    def _cond(self, eqn: JaxprEqn, operands: list[Values]) -> list[Values]:
        """A branch is skipped when no lane takes it."""
        graph, (index, *operands) = self.graph, operands
        kinds = [type_of(var.aval.dtype) for var in eqn.outvars]  # ty: ignore
        merged: list[Values] = []
        branches = eqn.params["branches"]
        tests = [equals(graph, index, np.dtype("int32"), number) for number in range(len(branches))]
        for branch, taken in zip(branches, tests, strict=True):
            if taken == graph.one[BOOL]:
                return self.expand(branch, operands)
            if taken == graph.zero[BOOL]:
                continue
            block = Block("branch", graph.block, graph.scalar("and", BOOL, self.running, int(taken)))
            with graph.inside(block):
                known = {int(test): test is taken for test in tests}
                results = self._within(block, branch, [graph.assuming(known, x) for x in operands])
            results = [self._hand_over(block, values) for values in results]
            merged = [
                graph.apply("select", kind, taken, new, old)
                for kind, new, old in zip(kinds, results, merged or results, strict=True)
            ]
        return merged

    def _hand_over(self, block: Block, values: Values) -> Values:
        graph, handed = self.graph, values.flatten()
        for place, value in enumerate(handed.tolist()):
            owner = graph.blocks[value >> 1]
            if block is owner or (graph.nodes[value >> 1][0] == "cell" and block is owner.parent):
                handed[place] = cell = graph.append(("cell", graph.nodes[value >> 1][1]), block)
                block.after[cell] = value
        return handed.reshape(values.shape)

    def _while(self, eqn: JaxprEqn, operands: list[Values]) -> list[Values]:
        """A loop runs until every lane is done; a lane that is done keeps its values."""
        graph, params = self.graph, eqn.params
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        test_consts, body_consts, start = (operands[:first], operands[first:second], operands[second:])

        def test(running: int, carry: list[Values]) -> Values:
            (more,) = self.expand(params["cond_jaxpr"], test_consts + carry)
            return graph.apply("and", BOOL, np.array(running), more)

        block = Block("loop", graph.block, first=2 * len(graph.nodes))
        cells = [
            graph.fresh("cell", type_of(var.aval.dtype), var.aval.shape, block)  # ty: ignore
            for var in eqn.outvars
        ]
        guard = graph.fresh("cell", BOOL, (), block)
        block.guard = int(guard)
        block.before = _pairs([*cells, guard], [*start, test(self.running, start)])
        writes = _sole_writes(params["body_jaxpr"].jaxpr, len(body_consts))
        self.in_place |= writes
        with graph.inside(block):
            carry = self._within(block, params["body_jaxpr"], body_consts + cells)
            self.in_place -= writes
            block.after = _pairs([*cells, guard], [*carry, test(block.guard, carry)])
            for arrays in sorted(zip(cells, start, carry, strict=True), key=lambda x: -x[0].size)[:1]:
                update_active_rows(graph, block, *arrays)
            for own, after in zip(cells, carry, strict=True):
                update_if_needed(graph, block, own, after)
        return cells

    def _subroutine(self, eqn: JaxprEqn, operands: list[Values]) -> list[Values]:
        """An argument is written to the callee's slots: one value, or a whole run of this program's inputs."""
        graph, program, callee = self.graph, eqn.params["program"], self.graph.callee
        if callee is None:
            return self.expand(program.jaxpr, operands)
        arguments = []
        for place, slot in callee.inputs.items():
            values, kind = operands[place].ravel(), type_of(program.inputs[place].dtype)
            length = len(values) if graph.are_inputs(values) else 1
            for k, value in enumerate(values[::length].tolist()):
                where = (graph.constant(x, "i32") for x in (slot + k, length))
                arguments.append(graph.append(("argument", kind, value, *where)))
        call, outputs = graph.append(("invoke", BOOL, *arguments)), callee.outputs

        def result(place: int, spec: Any) -> Values:
            slots = (graph.constant(outputs[place] + k, "i32") for k in range(spec.size))
            return np.array(
                [graph.append(("result", type_of(spec.dtype), call, x)) for x in slots], np.int64
            ).reshape(spec.shape)

        return [result(*output) for output in enumerate(program.outputs)]

    def _scan(self, eqn: JaxprEqn, operands: list[Values]) -> list[Values]:
        """A scan is unrolled, so its counter is a constant. A sweep is the loop that stays one."""
        body, length, (fixed, carried) = eqn.params["jaxpr"], eqn.params["length"], scan_counts(eqn)
        avals: list[Any] = [var.aval for var in eqn.outvars]
        consts, carry, rows = operands[:fixed], operands[fixed : fixed + carried], operands[fixed + carried :]
        stacks = [np.zeros(aval.shape, np.int64) for aval in avals[carried:]]
        for index in range(length)[:: -1 if eqn.params["reverse"] else 1]:
            results = self.expand(body, consts + carry + [x[index, ...] for x in rows])
            carry = results[:carried]
            for stack, row in zip(stacks, results[carried:], strict=True):
                stack[index] = row
        return carry + stacks

    def _sweep(self, eqn: JaxprEqn, operands: list[Values]) -> list[Values]:
        """One copy of the body finds its operands through tables, and skips idle items."""
        graph, items = self.graph, Items(self.graph, operands[0])
        avals: list[Any] = [var.aval for var in eqn.outvars]
        if not items.active:
            return [np.full(aval.shape, graph.zero[type_of(aval.dtype)]) for aval in avals]
        picks, bins, block = eqn.params["picks"], eqn.params["bins"], items.block
        with graph.inside(block):
            rows: list[Any] = [
                None if isinstance(of, Indirect) else items.operand(x, of)
                for x, of in zip(operands, picks, strict=True)
            ]
            block.guard = graph.scalar("and", BOOL, self.running, int(rows[0]))
            indirect = Rows(graph, block.guard)
            for place, (of, var) in enumerate(zip(picks, eqn.invars, strict=True)):
                if isinstance(of, Indirect):
                    zero = graph.zero[type_of(var.aval.dtype)]  # ty: ignore
                    rows[place] = indirect.read(operands[place], int(rows[of.operand]), zero)
            results = self._within(block, eqn.params["program"].jaxpr, rows)

        def collect(aval: Any, values: Values, into: Any) -> Values:
            kind = type_of(aval.dtype)
            if not isinstance(into, Indirect):
                return items.result(values, into, aval.shape[0], kind)
            totals = np.full((into.length, values.size), graph.zero[kind])
            distinct, where = np.unique(values.ravel(), return_inverse=True)
            cells = dynamic_rows.cells_like(graph, block, totals[:, : len(distinct)], kind)
            with graph.inside(block):
                indirect.write(cells, int(rows[into.operand]), distinct, overwrites=False)
            return np.where(values.ravel() == graph.zero[kind], totals, cells[:, where]).reshape(aval.shape)

        return list(map(collect, avals, results, bins))


def _sole_writes(body: Any, consts: int) -> set[int]:
    """The ids of the scatters that alone touch a part of a loop's carry, and so need no copy of it."""
    uses = Counter(map(id, [*body.outvars, *(var for eqn in body.eqns for var in eqn.invars)]))
    ends = {id(before): after for before, after in zip(body.invars[consts:], body.outvars, strict=True)}
    return {
        id(eqn)
        for eqn in body.eqns
        if eqn.primitive.name in ("scatter", "scatter-add") and ends.get(id(eqn.invars[0])) is eqn.outvars[0]
        if uses[id(eqn.invars[0])] == uses[id(eqn.outvars[0])] == 1
    }


def _pairs(cells: Sequence[Values], values: Sequence[Values]) -> dict[int, int]:
    flat = [np.concatenate([x.ravel() for x in arrays]).tolist() for arrays in (cells, values)]
    return dict(zip(*flat, strict=True))
