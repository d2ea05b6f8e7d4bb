"""Lay compiled stages side by side in one workspace, and plan the copies between them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from forcetrack.sim.kernel.codegen.lower import Port
from forcetrack.sim.kernel.ir.graph import Compiled
from forcetrack.sim.kernel.tracing.fused_scan import Glue, Scan, Stage
from forcetrack.sim.kernel.tracing.program import Program, Spec

BLOCK = 16  # [steps] Rows move in and out this many at a time, which fills the tiles of a transpose,
STAGED = 2048  # [slots] or fewer, if they would take more of the cache than this.


class Run(NamedTuple):
    body: Compiled
    slot: int


class Copy(NamedTuple):
    to: int
    source: int
    size: int
    rows: str = ""  # The end, "to" or "source", that moves on by `size` with each turn of the loop.


class Repeat(NamedTuple):
    count: int
    reverse: bool
    steps: list[Any]
    block: int  # [turns] whose rows the workspace holds


class Unit(NamedTuple):
    """A program or a loop in the workspace."""

    sinks: list[list[int]]  # for each operand, the slots that it goes to. Nothing overwrites them.
    sources: list[int]  # for each result, the slot where it ends up
    steps: list[Run | Copy | Repeat]
    operations: int


class Plan(NamedTuple):
    """Of a whole call. The last step of a loop is its `Repeat`, which moves the rows."""

    steps: list[Run | Copy | Repeat]
    runs: list[Run]
    inputs: list[Port]
    outputs: list[Port]
    rows_in: list[Port]  # Their size is that of one row.
    rows_out: list[Port]
    rows: int  # in each of those
    slots: int
    operations: int


def plan(
    program: Program | Scan, shared: Collection[int], compile_body: Callable[[Program], Compiled]
) -> Plan:
    workspace = _Workspace(compile_body)
    if isinstance(program, Scan):
        whole, kept = program.fixed + program.carried, program.carried
        row = sum(spec.size for spec in (*program.inputs[whole:], *program.outputs[kept:])) // program.length
        unit = workspace.loop(program, min(max(STAGED // max(row, 1), 1), BLOCK), shared)
    else:
        unit, whole, kept = workspace.unit(program), len(program.inputs), len(program.outputs)

    def ports(specs: Sequence[Spec], slots: list[list[int]], first_rows: int, rows: bool) -> list[Port]:
        return [
            Port(index, slot, Spec.of(spec, skip=rows).size, spec.dtype.itemsize, slot in workspace.packed)
            for index, spec in enumerate(specs)
            for slot in slots[index]
            if spec.size and rows == (index >= first_rows)
        ]

    sides = (program.inputs, unit.sinks, whole), (program.outputs, [[x] for x in unit.sources], kept)
    found = [ports(*side, rows) for rows in (False, True) for side in sides]
    return Plan(
        unit.steps, workspace.runs, *found, getattr(program, "length", 0), workspace.slots, unit.operations
    )


def _tuned(scan: Scan, stage: Stage, shared: Collection[int]) -> Program | Scan:
    """Keep a network's weights and their gradients small in the cache. A kernel stays as all its callers have it."""
    if not isinstance(stage.program, Glue):
        return stage.program
    (consts, carry, _), results = scan.split(scan.body.invars), scan.body.outvars
    weights = {var for i, var in enumerate(consts) if i in shared and var not in results}
    packed = [i for i, var in enumerate(stage.invars) if var in weights and stage.program.inputs[i].is_smooth]
    updates = {
        stage.outvars.index(after): stage.invars.index(var)
        for var, after in zip(carry, results, strict=False)
        if var in stage.invars and after in stage.outvars and Spec.of(var.aval).is_smooth
    }
    return dataclasses.replace(
        stage.program, packed=tuple(packed), updates=tuple((i, k) for k, i in updates.items())
    )


def _size(var: Any) -> int:
    return var.aval.size


class _Workspace:
    def __init__(self, compile_body: Callable[[Program], Compiled]) -> None:
        self.compile_body, self.slots = compile_body, 0
        self.runs: list[Run] = []
        self.packed: set[int] = set()

    def take(self, size: int) -> int:
        self.slots += size
        return self.slots - size

    def unit(self, program: Program | Scan) -> Unit:
        if isinstance(program, Scan):
            return self.loop(program, program.length)
        body = self.compile_body(program)
        self.runs.append(run := Run(body, self.take(body.slots)))
        sinks = [[run.slot + body.inputs[i]] if i in body.inputs else [] for i in range(len(program.inputs))]
        self.packed.update(slot for i in program.packed for slot in sinks[i])
        sources = [run.slot + body.outputs.get(i, 0) for i in range(len(program.outputs))]
        return Unit(sinks, sources, [run], body.operations)

    def loop(self, scan: Scan, block: int, shared: Collection[int] = ()) -> Unit:
        consts, carry, rows = scan.split(scan.body.invars)
        results, units = scan.body.outvars, [self.unit(_tuned(scan, stage, shared)) for stage in scan.stages]
        sinks, sources, steps = defaultdict(list), {}, []
        for stage, unit in zip(scan.stages, units, strict=True):
            for var, slots in zip(stage.invars, unit.sinks, strict=True):
                sinks[var] += slots

        def spread(var: Any, source: int, rows: str = "") -> list[Copy]:
            return [Copy(to, source, _size(var), rows) for to in sinks[var] if to != source]

        held = [var for var in scan.body.invars if var in results]
        for var in held:  # It is copied aside, as the next carry may take its place before it is read.
            sinks[var] = sinks[var] or [self.take(_size(var))]
            sources[var] = self.take(_size(var))
        staged = [self.take(block * _size(var)) for var in rows]
        for var, slot in zip(rows, staged, strict=True):
            steps += spread(var, slot, "source")
        steps += [Copy(sources[var], sinks[var][0], _size(var)) for var in held]
        for stage, unit in zip(scan.stages, units, strict=True):
            sources.update(zip(stage.outvars, unit.sources, strict=True))
            steps += [*unit.steps, *(copy for var in stage.outvars for copy in spread(var, sources[var]))]
        ends = [sources[var] for var in results[: scan.carried]]
        for var in results[scan.carried :]:
            ends.append(self.take(block * _size(var)))
            steps.append(Copy(ends[-1], sources[var], _size(var), "to"))
        starts, first = [self.take(_size(var)) for var in carry], []
        for var, start, end in zip(carry, starts, ends, strict=False):
            first, steps = first + spread(var, start), steps + spread(var, end)
        return Unit(
            [*(sinks[var] for var in consts), *([slot] for slot in starts + staged)],
            ends,
            [*first, Repeat(scan.length, scan.reverse, steps, block)],
            scan.length * sum(unit.operations for unit in units),
        )
