"""Compile a program to machine code, load it, and register it with XLA."""

import ctypes
import functools
import hashlib
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import llvmlite
from llvmlite import binding as llvm

from forcetrack.sim.kernel import cache, cpu, gpu
from forcetrack.sim.kernel.emit import Target
from forcetrack.sim.kernel.lower import Lowered, lower
from forcetrack.sim.kernel.program import Program

_log = logging.getLogger("forcetrack.kernel")
_loaded: dict[str, Any] = {}  # Machine code must outlive every executable that calls it.
_lock = threading.RLock()


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    def machine(self) -> Any:
        _initialize()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.name, self.features, opt=1, reloc="pic", codemodel="small"
        )


NVIDIA = Processor("nvptx64-nvidia-cuda", "sm_75", "")  # The driver compiles this for any later GPU.


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def host() -> Processor:
    """This processor. `FORCETRACK_CPU=avx2` limits an x86 one to AVX2."""
    choice = os.environ.get("FORCETRACK_CPU", "")
    if choice == "avx2":
        return Processor(llvm.get_process_triple(), "x86-64-v3", "+avx2,+fma")
    if choice:
        raise ValueError(f"FORCETRACK_CPU is {choice!r}; leave it unset, or set it to avx2")
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def assemble(text: str, processor: Processor) -> bytes:
    """The object file of a module, or for a GPU its PTX."""
    machine = processor.machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    return machine.emit_assembly(module).encode() if processor == NVIDIA else machine.emit_object(module)


@functools.cache
def _linker() -> Any:
    _initialize()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _compile(
    program: Program, target: Target, processor: Processor, build: Callable[[Lowered], bytes]
) -> tuple[str, bytes]:
    """A name for the kernel, and what `build` made of it now or in an earlier process."""
    lowered = functools.cache(lambda: lower(program, target))
    versions = cache.source_digest(Path(__file__).parent), llvmlite.__version__, jax.__version__
    identity = program.key or lowered(), program.inputs, program.outputs, target, processor, versions
    name = "forcetrack_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:32]

    def built() -> bytes:
        _log.info("compiling %s", name)
        return build(lowered())

    return name, cache.fetch(name, built)


def _register(name: str, platform: str, code: Callable[[], bytes]) -> None:
    with _lock:
        if name not in _loaded:
            builder = llvm.JITLibraryBuilder().add_object_img(code())
            library = builder.add_current_process().export_symbol("handler").link(_linker(), name)
            handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library["handler"])
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform=platform)
            _loaded[name] = library


def on_cpu(program: Program, worlds: int) -> tuple[str, list[jax.ShapeDtypeStruct]]:
    """The name under which XLA calls a program, and the scratch buffers that it needs: none."""
    processor = host()
    target = Target(0 if worlds == 1 else processor.vector_bytes)
    name, code = _compile(
        program, target, processor, lambda lowered: assemble(cpu.module(lowered), processor)
    )
    _register(name, "cpu", lambda: code)
    return name, []


def on_cuda(program: Program, worlds: int) -> tuple[str, list[jax.ShapeDtypeStruct]]:
    """As `on_cpu`. The scratch buffer is the workspace, with a row for each warp."""

    def build(lowered: Lowered) -> bytes:
        return b"%d " % (lowered.slots * lowered.stride) + assemble(
            gpu.device_module(lowered, program), NVIDIA
        )

    name, code = _compile(program, gpu.TARGET, NVIDIA, build)
    size, ptx = code.split(b" ", 1)
    _register(name, "CUDA", lambda: assemble(gpu.host_module(ptx, program), host()))
    warps = min(max(-(-worlds // gpu.WARP), 1), gpu.MOST_WARPS)
    return name, [jax.ShapeDtypeStruct((warps, int(size)), "uint8")]
