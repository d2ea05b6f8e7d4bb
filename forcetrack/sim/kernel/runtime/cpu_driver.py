"""The driver on the CPU: it moves a group of worlds into the lanes, and runs a plan's bodies on them.

Bodies and movers are compiled by themselves, so a new loop around a known step needs little new code.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from forcetrack.sim.kernel.codegen.llvm import Target
from forcetrack.sim.kernel.codegen.lower import Lowered, Port
from forcetrack.sim.kernel.runtime import thread_pool, transpose, xla_ffi
from forcetrack.sim.kernel.runtime.buffer_plan import Copy, Plan, Repeat, Run

_ENTRIES = ("prepare", "body")
_ENDING = "attributes #0 = { nounwind }"


def body_module(name: str, lowered: Lowered) -> str:
    entries = [
        f"define void @{name}.{entry}(ptr %space) #0 {{ call void @{entry}(ptr %space) ret void }}"
        for entry in _ENTRIES
    ]
    return "\n".join([lowered.text, *entries, _ENDING])


def body_symbols(name: str) -> list[str]:
    return [f"{name}.{entry}" for entry in _ENTRIES]


def mover_module(target: Target, itemsize: int) -> tuple[str, list[str]]:
    """LLVM IR, and the symbols that it exports."""
    parts = [transpose.definition(target, itemsize, verb) for verb in transpose.VERBS]
    text = "\n".join([*parts, "declare ptr @memcpy(ptr, ptr, i64)", _ENDING])
    return text, [transpose.name(itemsize, verb) for verb in transpose.VERBS]


def itemsizes(plan: Plan) -> list[int]:
    return sorted({port.itemsize for port in (*plan.inputs, *plan.outputs, *plan.rows_in, *plan.rows_out)})


def driver_module(plan: Plan, target: Target) -> tuple[str, list[str]]:
    """As `mover_module`."""
    symbols = dict.fromkeys(symbol for run in plan.runs for symbol in body_symbols(run.body.name))
    parts = [
        *(f"declare void @{symbol}(ptr)" for symbol in symbols),
        *(transpose.declaration(size, verb) for size in itemsizes(plan) for verb in transpose.VERBS),
        "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
        *_Driver(plan, target).functions(),
        thread_pool.execute(plan, target),
        xla_ffi.handler(),
        xla_ffi.failure("forcetrack: out of memory for the kernel's workspace"),
    ]
    return "\n".join([*parts, _ENDING]), ["handler"]


class _Driver:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.stride, self.numbers = plan, target.stride, itertools.count()

    def functions(self) -> Iterator[str]:
        """`@share` fills a new workspace with what all worlds share; `@group` runs one group of worlds."""
        plan = self.plan
        yield _MOVE
        yield "define internal void @share(ptr %frame, ptr %space) #0 {"
        yield from (self._call(run, "prepare") for run in plan.runs)
        yield from self._moves(plan.inputs, False, (1, 1), "i64 0, i64 0")
        yield "ret void } define internal void @group(ptr %frame, ptr %space, i64 %first, i64 %last) #0 {"
        yield from self._moves(plan.inputs, False, (2, -1))
        yield from self._steps(plan.steps, None)
        yield from self._moves(plan.outputs, True, (1, -1))
        yield "ret void }"

    def _moves(
        self,
        ports: Sequence[Port],
        is_result: bool,
        worlds: tuple[int, int],
        group: str = "i64 %first, i64 %last",
        rows: str = "i64 1, i64 0, i64 1",
    ) -> Iterator[str]:
        for port in ports:
            n = next(self.numbers)
            mover = transpose.name(port.itemsize, "pack" if port.packed else "store" if is_result else "load")
            yield (
                f"%slots{n} = getelementptr i8, ptr %space, i64 {port.slot * self.stride} "
                f"call void @move(ptr %frame, i64 {xla_ffi.buffers(is_result)}, i64 {port.index}, "
                f"i64 {worlds[0]}, i64 {worlds[1]}, {group}, {rows}, i64 {port.size}, i64 {port.itemsize}, "
                f"ptr @{mover}, ptr %slots{n})"
            )

    def _call(self, run: Run, entry: str) -> str:
        n = next(self.numbers)
        return (
            f"%space{n} = getelementptr i8, ptr %space, i64 {run.slot * self.stride} "
            f"call void @{run.body.name}.{entry}(ptr %space{n})"
        )

    def _steps(self, steps: Sequence[Any], row: str | None) -> Iterator[str]:
        """`row` is the place in the block of the loop around them, if there is one."""
        for step in steps:
            if isinstance(step, Run):
                yield self._call(step, "body")
            elif isinstance(step, Repeat):
                yield from self._repeat(step, is_outermost=row is None)
            elif step.size:
                yield from self._copy(step, row)

    def _copy(self, copy: Copy, row: str | None) -> Iterator[str]:
        n, size = next(self.numbers), copy.size * self.stride
        for end, slot in (("to", copy.to), ("source", copy.source)):
            place = f"i64 {row if copy.rows == end else 0}, i64 {slot * self.stride}"
            yield f"%{end}{n} = getelementptr [{size} x i8], ptr %space, {place}"
        yield f"call void @llvm.memcpy.p0.p0.i64(ptr %to{n}, ptr %source{n}, i64 {size}, i1 false)"

    def _repeat(self, loop: Repeat, is_outermost: bool) -> Iterator[str]:
        """A loop over blocks of rows, around one over the rows of a block."""
        n, plan = next(self.numbers), self.plan
        rows = f"i64 {loop.count}, i64 %start{n}, i64 %rows{n}"
        start = f"sub i64 %left{n}, %rows{n}" if loop.reverse else f"sub i64 {loop.count}, %left{n}"
        yield f"""br label %enter{n}
enter{n}: br label %block{n}
block{n}:
  %left{n} = phi i64 [{loop.count}, %enter{n}], [%rest{n}, %moved{n}]
  %rows{n} = call i64 @llvm.umin.i64(i64 %left{n}, i64 {loop.block})
  %start{n} = {start}"""
        yield from self._moves(plan.rows_in * is_outermost, False, (1, -1), rows=rows)
        yield f"""br label %turn{n}
turn{n}:
  %due{n} = phi i64 [%rows{n}, %block{n}], [%later{n}, %turned{n}]
  %later{n} = sub i64 %due{n}, 1
  %earlier{n} = sub i64 %rows{n}, %due{n}"""
        yield from self._steps(loop.steps, f"%later{n}" if loop.reverse else f"%earlier{n}")
        yield f"""br label %turned{n}
turned{n}:
  %again{n} = icmp ne i64 %later{n}, 0
  br i1 %again{n}, label %turn{n}, label %moved{n}
moved{n}:"""
        yield from self._moves(plan.rows_out * is_outermost, True, (1, -1), rows=rows)
        yield f"""%rest{n} = sub i64 %left{n}, %rows{n}
  %more{n} = icmp ne i64 %rest{n}, 0
  br i1 %more{n}, label %block{n}, label %done{n}
done{n}:"""


# Move `%rows` of a buffer's `%count` rows for each world of a group, if it has `%fewest` to `%most` worlds.
# `%last` counts from `%first`. A buffer of one world serves all.
_MOVE = """
define internal void @move(
    ptr %frame, i64 %list, i64 %index, i64 %fewest, i64 %most, i64 %first, i64 %last,
    i64 %count, i64 %start, i64 %rows, i64 %size, i64 %itemsize, ptr %mover, ptr %slots) noinline #0 {
  %both = call {ptr, i64} @buffer(ptr %frame, i64 %list, i64 %index)
  %buffer = extractvalue {ptr, i64} %both, 0
  %worlds = extractvalue {ptr, i64} %both, 1
  %enough = icmp uge i64 %worlds, %fewest
  %within = icmp ule i64 %worlds, %most
  %wanted = and i1 %enough, %within
  br i1 %wanted, label %move, label %return
move:
  %shared = icmp eq i64 %worlds, 1
  %world = select i1 %shared, i64 0, i64 %first
  %last.row = select i1 %shared, i64 0, i64 %last
  %before = mul i64 %world, %count
  %row = add i64 %before, %start
  %row.bytes = mul i64 %size, %itemsize
  %offset = mul i64 %row, %row.bytes
  %data = getelementptr i8, ptr %buffer, i64 %offset
  %pitch = mul i64 %count, %size
  %columns = mul i64 %rows, %size
  call void %mover(ptr %data, i64 %pitch, i64 %last.row, i64 %columns, ptr %slots)
  br label %return
return:
  ret void
}
"""
