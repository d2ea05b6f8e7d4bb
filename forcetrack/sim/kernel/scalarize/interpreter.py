"""Walk a jaxpr and build its scalar graph, with control flow that is decided lane by lane."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from forcetrack.sim.kernel.ir.graph import BOOL, Block, Graph, KernelError, Values, type_of
from forcetrack.sim.kernel.scalarize.arithmetic import RULES, equals
from forcetrack.sim.kernel.scalarize.shape_ops import MOVES
from forcetrack.sim.kernel.scalarize.sweep_lowering import Items, update_active_rows
from forcetrack.sim.kernel.scalarize.transcendental import DEFINITIONS
from forcetrack.sim.kernel.tracing.flat_jaxpr import WRAPPERS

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
        if name in RULES:
            return RULES[name](self.graph, eqn, *operands)
        if name in _CALLS:
            return self.expand(params[_CALLS[name]], operands)
        if name in DEFINITIONS:
            avals = tuple((var.aval.shape, var.aval.dtype) for var in eqn.invars)  # ty: ignore
            return self.expand(_definition(name, avals, tuple(params.items())), operands)[0]
        if name in ("cond", "scan", "sweep", "while"):
            return getattr(self, f"_{name}")(eqn, operands)
        raise KernelError(
            f"the kernel cannot lower the operation {name!r}; write it with others, or run the "
            "function under XLA"
        )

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
        with graph.inside(block):
            carry = self._within(block, params["body_jaxpr"], body_consts + cells)
            block.after = _pairs([*cells, guard], [*carry, test(block.guard, carry)])
            for arrays in sorted(zip(cells, start, carry, strict=True), key=lambda x: -x[0].size)[:1]:
                update_active_rows(graph, block, *arrays)
        return cells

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
        with graph.inside(items.block):
            rows = list(map(items.operand, operands, eqn.params["picks"]))
            items.block.guard = graph.scalar("and", BOOL, self.running, int(rows[0]))
            results = self._within(items.block, eqn.params["program"].jaxpr, rows)
        return [
            items.result(values, bins, aval.shape[0], type_of(aval.dtype))
            for aval, values, bins in zip(avals, results, eqn.params["bins"], strict=True)
        ]


def _pairs(cells: Sequence[Values], values: Sequence[Values]) -> dict[int, int]:
    flat = [np.concatenate([x.ravel() for x in arrays]).tolist() for arrays in (cells, values)]
    return dict(zip(*flat, strict=True))
