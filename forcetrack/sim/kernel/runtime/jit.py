"""Compile a program to machine code, load it, and register it with XLA."""

import ctypes
import functools
import hashlib
import itertools
import json
import logging
import os
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import llvmlite
from llvmlite import binding as llvm

from forcetrack.sim.kernel.codegen.llvm import Target
from forcetrack.sim.kernel.codegen.lower import Lowered, lower
from forcetrack.sim.kernel.ir.graph import Compiled, KernelError
from forcetrack.sim.kernel.runtime import buffer_plan, cache, cpu_driver, cuda_driver
from forcetrack.sim.kernel.runtime.assembler import NVIDIA, Processor, assemble, assemble_body, initialize
from forcetrack.sim.kernel.tracing.fused_scan import Scan
from forcetrack.sim.kernel.tracing.program import Program

_log = logging.getLogger("forcetrack.kernel")
_loaded: dict[str, Any] = {}  # Machine code must outlive every executable that calls it.
_lock = threading.RLock()


def host() -> Processor:
    """This processor. `FORCETRACK_CPU=avx2` limits an x86 one to AVX2."""
    choice = os.environ.get("FORCETRACK_CPU", "")
    if choice == "avx2":
        return Processor(llvm.get_process_triple(), "x86-64-v3", "+avx2,+fma")
    if choice:
        raise ValueError(f"FORCETRACK_CPU is {choice!r}; leave it unset, or set it to avx2")
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _linker() -> Any:
    initialize()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _name(*identity: Any) -> str:
    versions = cache.source_digest(Path(__file__).parents[1]), llvmlite.__version__, jax.__version__
    return "forcetrack_" + hashlib.sha256(repr((identity, versions)).encode()).hexdigest()[:32]


def _compile(
    program: Program,
    target: Target,
    processor: Processor,
    build: Callable[[str, Lowered], tuple[Any, bytes]],
    callee: Compiled | None = None,
) -> tuple[str, Any, bytes]:
    """A name for the kernel, and the facts and code that `build` made of it now or in an earlier process."""
    lowered = functools.cache(lambda: lower(program, target, callee))
    name = _name(program.key or lowered(), program.inputs, program.outputs, target, processor)

    def built() -> bytes:
        _log.info("compiling %s", name)
        facts, code = build(name, lowered())
        return json.dumps(facts).encode() + b"\n" + code

    facts, code = cache.fetch(name, built).split(b"\n", 1)
    return name, json.loads(facts), code


def _link(
    name: str, code: Callable[[], list[bytes]], symbols: Sequence[str], needs: Sequence[str] = ()
) -> None:
    """Load the object files of a library once. It may call the libraries that it `needs`."""
    with _lock:
        if name not in _loaded:
            builder = llvm.JITLibraryBuilder().add_current_process()
            for part in code():
                builder.add_object_img(part)
            for other in dict.fromkeys(needs):
                builder.add_jit_library(other)
            for symbol in symbols:
                builder.export_symbol(symbol)
            _loaded[name] = builder.link(_linker(), name)


@functools.cache
def _register(name: str, platform: str) -> None:
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(_loaded[name]["handler"])
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform=platform)


def _module(processor: Processor, text: str, symbols: Sequence[str], needs: Sequence[str] = ()) -> str:
    name = _name(text, processor)
    _link(name, lambda: [cache.fetch(name, lambda: assemble(text, processor))], symbols, needs)
    return name


def _body(target: Target, processor: Processor, program: Program) -> Compiled:
    def build(name: str, lowered: Lowered) -> tuple[Any, bytes]:
        if lowered.stride != target.stride:
            raise KernelError(
                "a function that was traced with 64-bit types must be compiled with them enabled"
            )
        ports = ([(port.index, port.slot) for port in side] for side in (lowered.inputs, lowered.outputs))
        parts = assemble_body(cpu_driver.body_module(name, lowered), processor)
        ends = list(itertools.accumulate(map(len, parts), initial=0))
        return (*ports, lowered.slots, lowered.operations, ends), b"".join(parts)

    callee = None if program.callee is None else _body(target, processor, program.callee)
    name, facts, code = _compile(program, target, processor, build, callee)
    _link(
        name,
        lambda: [code[start:end] for start, end in itertools.pairwise(facts[4])],
        cpu_driver.body_symbols(name),
        [callee.name] if callee else [],
    )
    return Compiled(name, dict(facts[0]), dict(facts[1]), *facts[2:4])


def on_cpu(
    program: Program | Scan, worlds: int, shared: Collection[int] = ()
) -> tuple[str, list[jax.ShapeDtypeStruct]]:
    """The name under which XLA calls a program, and the scratch buffers that it needs: none.

    `shared` lists operands that will have one row for all worlds.
    """
    processor, sizes = host(), [spec.dtype.itemsize for spec in (*program.inputs, *program.outputs)]
    itemsize = max(jax.dtypes.canonicalize_dtype(float).itemsize, *sizes)
    target = Target(0 if worlds == 1 else processor.vector_bytes, itemsize)
    plan = buffer_plan.plan(program, shared, functools.partial(_body, target, processor))
    movers = [
        _module(processor, *cpu_driver.mover_module(target, size)) for size in cpu_driver.itemsizes(plan)
    ]
    name = _module(
        processor, *cpu_driver.driver_module(plan, target), [*movers, *(run.body.name for run in plan.runs)]
    )
    _register(name, "cpu")
    return name, []


def on_cuda(program: Program, worlds: int) -> tuple[str, list[jax.ShapeDtypeStruct]]:
    """As `on_cpu`. The scratch buffer is the workspace, with a row for each warp."""

    def build(_: str, lowered: Lowered) -> tuple[int, bytes]:
        return lowered.slots * lowered.stride, assemble(cuda_driver.device_module(lowered, program), NVIDIA)

    name, size, ptx = _compile(program, cuda_driver.TARGET, NVIDIA, build)
    _link(name, lambda: [assemble(cuda_driver.host_module(ptx, program), host())], ["handler"])
    _register(name, "CUDA")
    warps = min(max(-(-worlds // cuda_driver.WARP), 1), cuda_driver.MOST_WARPS)
    return name, [jax.ShapeDtypeStruct((warps, size), "uint8")]
