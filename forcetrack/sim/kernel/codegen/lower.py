"""From a program to the LLVM IR of its body, with the places of its inputs and outputs."""

import contextlib
import gc
import itertools
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from forcetrack.sim.kernel.codegen.allocate import Schedule
from forcetrack.sim.kernel.codegen.llvm import Emitter, Target
from forcetrack.sim.kernel.codegen.schedule import schedule
from forcetrack.sim.kernel.ir.graph import Compiled, Graph, Values
from forcetrack.sim.kernel.ir.liveness import operands
from forcetrack.sim.kernel.scalarize.interpreter import Expander
from forcetrack.sim.kernel.tracing.program import Program, Spec


@dataclass(frozen=True)
class Port:
    """Where an operand or result lies in the workspace."""

    index: int  # among the operands or the results
    slot: int
    size: int  # [elements] of one world
    itemsize: int  # [bytes]
    packed: bool = False  # one number for all lanes, and not a slot, for each element


@dataclass(frozen=True)
class Lowered:
    text: str
    inputs: list[Port]  # only those that the program reads
    outputs: list[Port]
    stride: int  # [bytes] of a slot
    slots: int
    operations: int


@contextlib.contextmanager
def _no_collection() -> Generator[None]:
    """A graph is millions of tuples with no cycles, which Python's collector would walk again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_no_collection()
def lower(program: Program, target: Target, callee: Compiled | None = None) -> Lowered:
    graph = Graph(callee=callee)
    inputs, outputs = Expander(graph).program(program)
    first, last = _flat(inputs), _flat(outputs)
    ports = _ports(program.inputs, 0), _ports(program.outputs, len(first))
    packed = {
        value >> 1: (ports[0][i].slot, place)
        for i in program.packed
        for place, value in enumerate(_flat([inputs[i]]))
    }
    plan = schedule(graph, first, last, packed)
    nodes = [node for piece in plan.pieces for node in piece.nodes]
    read = {value & ~1 for node in nodes for value in operands(graph, node)}
    read.update(test for piece in plan.pieces if piece.block for test in piece.block.tests)
    if program.updates:
        _update_in_place(graph, plan, program.updates, *ports, [*first, *last])
    emitter = Emitter(graph, plan, target, packed)
    return Lowered(
        text=emitter.module(),
        inputs=[p for p in ports[0] if not read.isdisjoint(inputs[p.index].flat)],
        outputs=[p for p in ports[1] if p.size],
        stride=emitter.stride,
        slots=plan.size + (callee.slots if callee else 0),
        operations=len(nodes),
    )


def _flat(arrays: Sequence[Values]) -> list[int]:
    return [value for array in arrays for value in array.ravel().tolist()]


def _ports(specs: Sequence[Spec], first: int) -> list[Port]:
    slots = itertools.accumulate((spec.size for spec in specs), initial=first)
    return [
        Port(i, slot, spec.size, spec.dtype.itemsize)
        for (i, spec), slot in zip(enumerate(specs), slots, strict=False)
    ]


def _update_in_place(
    graph: Graph, plan: Schedule, updates: Any, inputs: list[Port], outputs: list[Port], values: list[int]
) -> None:
    """Put an output in the slots of an input, if each of those is read only to make its own successor."""
    readers, nodes = defaultdict(set), plan.fixed
    for node in (node for piece in plan.pieces for node in piece.nodes):
        for value in operands(graph, node):
            readers[value >> 1].add(node)
    for source, result in updates:
        old, new = inputs[source], outputs[result]
        places = [(old.slot + k, new.slot + k) for k in range(old.size)]
        if all(readers[nodes[i]] in ({values[k] >> 1}, {nodes[k]}) for i, k in places):
            plan.slots.update((nodes[k], i) for i, k in places)
            outputs[result] = replace(new, slot=old.slot)
