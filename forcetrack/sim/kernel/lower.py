"""From a program to the LLVM IR of its body, with the places of its inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from forcetrack.sim.kernel.emit import Emitter, Target
from forcetrack.sim.kernel.expand import Expander
from forcetrack.sim.kernel.graph import Graph, Values
from forcetrack.sim.kernel.program import Program, Spec
from forcetrack.sim.kernel.schedule import operands, schedule


@dataclass(frozen=True)
class Port:
    """Where an operand or result lies in the workspace."""

    index: int  # among the operands or the results
    slot: int
    size: int  # [elements] of one world
    itemsize: int  # [bytes]


@dataclass(frozen=True)
class Lowered:
    text: str
    inputs: list[Port]  # only those that the program reads
    outputs: list[Port]
    stride: int  # [bytes] of a slot
    slots: int
    operations: int


def lower(program: Program, target: Target) -> Lowered:
    graph = Graph()
    inputs, outputs = Expander(graph).program(program)
    first, last = _flat(inputs), _flat(outputs)
    plan = schedule(graph, first, last)
    nodes = [node for piece in plan.pieces for node in piece.nodes]
    read = {value & ~1 for node in nodes for value in operands(graph, node)}
    read.update(test for piece in plan.pieces if piece.block for test in piece.block.tests)
    emitter = Emitter(graph, plan, target)
    return Lowered(
        text=emitter.module(),
        inputs=[p for p in _ports(program.inputs, 0) if not read.isdisjoint(inputs[p.index].flat)],
        outputs=_ports(program.outputs, len(first)),
        stride=emitter.stride,
        slots=plan.size,
        operations=len(nodes),
    )


def _flat(arrays: Sequence[Values]) -> list[int]:
    return [value for array in arrays for value in array.ravel().tolist()]


def _ports(specs: Sequence[Spec], slot: int) -> list[Port]:
    ports = []
    for index, spec in enumerate(specs):
        if spec.size:
            ports.append(Port(index, slot, spec.size, spec.dtype.itemsize))
        slot += spec.size
    return ports
