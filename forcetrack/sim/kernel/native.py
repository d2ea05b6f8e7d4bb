"""Compile a program to machine code, load it, and register it with XLA."""

import ctypes
import functools
import hashlib
import logging
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import llvmlite
from llvmlite import binding as llvm

from forcetrack.sim.kernel import cache, cpu
from forcetrack.sim.kernel.lower import lower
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
    """The object file of a module."""
    machine = processor.machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    return machine.emit_object(module)


@functools.cache
def _linker() -> Any:
    _initialize()
    return llvm.create_lljit_compiler(use_jit_link=True)


def target(program: Program, single: bool) -> str:
    """The name under which XLA calls a program: on vectors of worlds, or on a single one."""
    processor = host()
    write = functools.cache(lambda: cpu.module(lower(program, 0 if single else processor.vector_bytes)))
    versions = cache.source_digest(Path(__file__).parent), llvmlite.__version__, jax.__version__
    identity = program.key or write(), program.inputs, single, processor, versions
    name = "forcetrack_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:32]

    def build() -> bytes:
        _log.info("compiling %s", name)
        return assemble(write(), processor)

    with _lock:
        if name not in _loaded:
            builder = llvm.JITLibraryBuilder().add_object_img(cache.fetch(name, build))
            library = builder.add_current_process().export_symbol("handler").link(_linker(), name)
            handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library["handler"])
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _loaded[name] = library
    return name
