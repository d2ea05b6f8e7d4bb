"""The GPU's kernel and launcher, run on the CPU with a stand-in for CUDA, one thread after another."""

import ctypes
import itertools
import types

import jax
import pytest

from forcetrack.sim.kernel.runtime import cuda_driver, jit
from tests.sim.kernel.test_programs import STEPS, assert_same

WORD, COUNT = ctypes.c_void_p, ctypes.c_uint32


def for_the_host(text):
    """The same IR, with the numbers of the thread and the warp in variables."""
    text = text.replace("ptx_kernel", "")
    for name in ("tid", "ctaid"):
        register = f"i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"
        text = text.replace(f"declare {register}", f"@{name} = global i32 0")
        text = text.replace(f"call {register}", f"load i32, ptr @{name}")
    return text


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the other tests run on the real GPU")
def test_every_step_in_the_gpus_layout(monkeypatch, tmp_path):
    assemble, register, kernels, launches = jit.assemble, jax.ffi.register_ffi_target, [], []

    def load(code):
        name = jit._module(jit.host(), for_the_host(code.decode()), ["worlds", "tid", "ctaid"])
        kernels.append((jit._loaded[name], code.count(b"i64 %rows", 0, code.index(b"%lane.short")) * 2))
        return len(kernels)

    @ctypes.CFUNCTYPE(ctypes.c_int, WORD, *[COUNT] * 7, WORD, ctypes.POINTER(ctypes.POINTER(WORD)), WORD)
    def launch(handle, warps, _y, _z, threads, _ty, _tz, _shared, _stream, values, _extra):
        library, count = kernels[handle - 1]
        for warp, thread in itertools.product(range(warps), range(threads)):
            COUNT.from_address(library["ctaid"]).value, COUNT.from_address(library["tid"]).value = (
                warp,
                thread,
            )
            ctypes.CFUNCTYPE(None, *[WORD] * count)(library["worlds"])(*(values[k][0] for k in range(count)))
        launches.append(warps)
        return 0

    monkeypatch.setenv("FORCETRACK_CACHE", str(tmp_path))
    monkeypatch.setattr(
        jit, "assemble", lambda text, on: text.encode() if on == jit.NVIDIA else assemble(text, on)
    )
    monkeypatch.setattr(jit, "on_cpu", lambda program, worlds, _: jit.on_cuda(program, worlds))
    monkeypatch.setattr(
        jax.ffi, "register_ffi_target", lambda *target, platform: register(*target, platform="cpu")
    )
    monkeypatch.setattr(cuda_driver, "_driver", lambda: types.SimpleNamespace(cuLaunchKernel=launch))
    monkeypatch.setattr(cuda_driver, "_load", load)
    assert_same(lambda a, b: sum(step(a, b) for step in STEPS), 37)
    assert set(launches) == {2}
