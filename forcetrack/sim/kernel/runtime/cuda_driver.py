"""The driver around a kernel on an NVIDIA GPU: each thread is a world.

The workspace is a buffer of XLA's, in which the slots of a warp's threads lie side by side.
"""

import ctypes
import functools
from typing import Any

from forcetrack.sim.kernel.codegen.llvm import Target
from forcetrack.sim.kernel.codegen.lower import Lowered
from forcetrack.sim.kernel.ir.graph import KernelError
from forcetrack.sim.kernel.runtime import xla_ffi
from forcetrack.sim.kernel.tracing.program import Program

WARP = 32
MOST_WARPS = 2048  # More threads than fill a GPU would only need more workspace.
TARGET = Target(vector_bytes=0, interleave=WARP, pointer="ptr addrspace(1)")


def device_module(lowered: Lowered, program: Program) -> str:
    """`@worlds` takes the data and the rows of every operand and result, then of the workspace."""
    if any(port.itemsize == 1 for port in (*lowered.inputs, *lowered.outputs)):
        raise KernelError("Booleans cannot enter or leave a kernel on a GPU; pass integers")
    pointer, first_result = TARGET.pointer, len(program.inputs)
    space = first_result + len(program.outputs)
    parameters = ", ".join(f"{pointer} %data{k}, i64 %rows{k}" for k in range(space + 1))
    counts, loads, stores = ["%worlds0 = add i64 0, 0"], [], []
    for port in lowered.inputs:
        k = port.index
        loads.append(
            f"%each{k} = icmp ugt i64 %rows{k}, 1 %row{k} = select i1 %each{k}, i64 %world, i64 0 "
            f"%from{k} = getelementptr [{port.size * port.itemsize} x i8], {pointer} %data{k}, i64 %row{k} "
            f"%to{k} = getelementptr i8, {pointer} %space, i64 {port.slot * lowered.stride} "
            f"call void @copy{port.itemsize}({pointer} %from{k}, i64 {port.itemsize}, "
            f"{pointer} %to{k}, i64 {lowered.stride}, i64 {port.size})"
        )
    for count, port in enumerate(lowered.outputs):
        k = first_result + port.index
        counts.append(f"%worlds{count + 1} = call i64 @llvm.umax.i64(i64 %worlds{count}, i64 %rows{k})")
        stores.append(
            f"%kept{k} = icmp ugt i64 %rows{k}, 0 %size{k} = select i1 %kept{k}, i64 {port.size}, i64 0 "
            f"%to{k} = getelementptr [{port.size * port.itemsize} x i8], {pointer} %data{k}, i64 %world "
            f"%from{k} = getelementptr i8, {pointer} %space, i64 {port.slot * lowered.stride} "
            f"call void @copy{port.itemsize}({pointer} %from{k}, i64 {lowered.stride}, "
            f"{pointer} %to{k}, i64 {port.itemsize}, i64 %size{k})"
        )
    counting, loading, storing = ("\n  ".join(lines) for lines in (counts, loads, stores))
    return f"""{lowered.text}
{_copy(4)}
{_copy(8)}
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i64 @llvm.umax.i64(i64, i64)
define ptx_kernel void @worlds({parameters}) #0 {{
entry:
  %lane.short = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %warp.short = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %lane = zext i32 %lane.short to i64
  %warp = zext i32 %warp.short to i64
  %block = getelementptr [{lowered.slots * lowered.stride} x i8], {pointer} %data{space}, i64 %warp
  %space = getelementptr [{lowered.stride // WARP} x i8], {pointer} %block, i64 %lane
  %base = mul i64 %warp, {WARP}
  %first = add i64 %base, %lane
  %threads = mul i64 %rows{space}, {WARP}
  {counting}
  call void @prepare({pointer} %space)
  br label %test
test:
  %world = phi i64 [%first, %entry], [%next, %run]
  %more = icmp ult i64 %world, %worlds{len(lowered.outputs)}
  br i1 %more, label %run, label %done
run:
  {loading}
  call void @body({pointer} %space)
  {storing}
  %next = add i64 %world, %threads
  br label %test
done:
  ret void
}}
attributes #0 = {{ nounwind }}
"""


def _copy(itemsize: int) -> str:
    pointer, kind = TARGET.pointer, f"i{8 * itemsize}"
    return f"""
define internal void @copy{itemsize}(
    {pointer} noalias %from, i64 %from.step, {pointer} noalias %to, i64 %to.step, i64 %count) #0 {{
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %move]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %move, label %done
move:
  %from.offset = mul i64 %index, %from.step
  %to.offset = mul i64 %index, %to.step
  %source = getelementptr i8, {pointer} %from, i64 %from.offset
  %target = getelementptr i8, {pointer} %to, i64 %to.offset
  %value = load {kind}, {pointer} %source
  store {kind} %value, {pointer} %target
  %next = add i64 %index, 1
  br label %test
done:
  ret void
}}"""


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _load(ptx: bytes) -> int:
    """The kernel's handle, which is good on every device."""
    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    status = _driver().cuLibraryLoadData(ctypes.byref(library), ptx, None, None, 0, None, None, 0)
    status = status or _driver().cuLibraryGetKernel(ctypes.byref(kernel), library, b"worlds")
    if status:
        raise KernelError(f"CUDA refused the kernel with error {status}; the xla engine needs no kernel")
    return kernel.value or 0


def host_module(ptx: bytes, program: Program) -> str:
    """Load a kernel, and write the handler that launches it on XLA's stream."""
    buffers = [(False, k) for k in range(len(program.inputs))] + [
        (True, k) for k in range(len(program.outputs) + 1)
    ]
    lines = []
    for k, buffer in enumerate(buffers):
        lines.append(xla_ffi.buffer(f"data{k}", *buffer))
        for place, value in enumerate((f"ptr %data{k}", f"i64 %data{k}.rows"), 2 * k):
            lines.append(
                f"%value{place} = alloca i64 store {value}, ptr %value{place} "
                f"%entry{place} = getelementptr ptr, ptr %values, i64 {place} store ptr %value{place}, ptr %entry{place}"
            )
    gathering, launch = "\n  ".join(lines), ctypes.cast(_driver().cuLaunchKernel, ctypes.c_void_p).value
    return f"""{xla_ffi.handler(capturable=True)}
{xla_ffi.failure("forcetrack: CUDA could not launch the kernel")}
define internal ptr @execute(ptr %frame) #0 {{
  %arguments = alloca [5 x ptr]
  %values = alloca [{2 * len(buffers)} x ptr]
  {gathering}
  {xla_ffi.field("context", "frame", "CallFrame.ctx")}
  {xla_ffi.api("no.stream", "Stream_Get", "%context", "null")}
  {xla_ffi.field("stream", "arguments", "Stream_Get_Args.stream")}
  %warps = trunc i64 %data{len(buffers) - 1}.rows to i32
  %status = call i32 inttoptr (i64 {launch} to ptr)(
      ptr inttoptr (i64 {_load(ptx)} to ptr), i32 %warps, i32 1, i32 1, i32 {WARP}, i32 1, i32 1,
      i32 0, ptr %stream, ptr %values, ptr null)
  %launched = icmp eq i32 %status, 0
  br i1 %launched, label %return, label %fail
fail:
  %error = call ptr @fail(ptr %frame)
  ret ptr %error
return:
  ret ptr null
}}
attributes #0 = {{ nounwind }}
"""
