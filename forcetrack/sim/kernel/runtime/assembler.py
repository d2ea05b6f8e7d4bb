"""From LLVM IR to machine code. As a script it does so in a process of its own, and imports no JAX."""

import functools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from typing import Any

from llvmlite import binding as llvm

_SHARE = 1_500_000  # [characters] The least IR that is worth starting a process for.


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
        initialize()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.name, self.features, opt=1, reloc="pic", codemodel="small"
        )


NVIDIA = Processor("nvptx64-nvidia-cuda", "sm_75", "")  # The driver compiles this for any later GPU.


@functools.cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def assemble(text: str, processor: Processor) -> bytes:
    """The object file of a module, or for a GPU its PTX."""
    machine = processor.machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    return machine.emit_assembly(module).encode() if processor == NVIDIA else machine.emit_object(module)


def assemble_body(text: str, processor: Processor) -> list[bytes]:
    """The pieces of a large body are shared among the cores. LLVM takes only one thread of a process at a time."""
    count = min(len(os.sched_getaffinity(0)), len(text) // _SHARE, 8)
    if count < 2 or not sys.executable:
        return [assemble(text, processor)]
    head, *functions = text.replace("define internal void @piece", "define hidden void @piece").split(
        "\ndefine "
    )
    pieces, rest = (
        [x for x in functions if x.startswith("hidden") == is_piece] for is_piece in (True, False)
    )
    tables = dict(re.findall(r"^(@table\d+)( = .*)$", head, re.MULTILINE))
    declared = [line for line in head.splitlines() if line.startswith("declare")]

    def module(own: list[str], others: list[str], ending: str) -> str:
        code = "\ndefine ".join(["", *own])
        used = (name + tables[name] for name in dict.fromkeys(re.findall(r"@table\d+", code)))
        return "\n".join(
            [*declared, *(f"declare {x.partition(' noinline')[0]}" for x in others), *used, code, ending]
        )

    def elsewhere(text: str) -> bytes:
        command = [sys.executable, "-P", __file__, *astuple(processor)]
        return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout

    parts = [module(pieces[k::count], [], text.rpartition("\n")[2]) for k in range(count)]
    with ThreadPoolExecutor(count) as pool:
        jobs = pool.map(elsewhere, parts[1:])
        return [assemble(module(rest, pieces, ""), processor), assemble(parts[0], processor), *jobs]


if __name__ == "__main__":
    sys.stdout.buffer.write(assemble(sys.stdin.read(), Processor(*sys.argv[1:])))
