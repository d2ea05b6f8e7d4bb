"""What the kernel assumes about XLA, the processor and the disk."""

import ctypes
import mmap
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forcetrack.sim import kernel
from forcetrack.sim.kernel.codegen.llvm import Target
from forcetrack.sim.kernel.codegen.lower import lower
from forcetrack.sim.kernel.runtime import buffer_plan, cache, cpu_driver, cuda_driver, jit, xla_ffi
from forcetrack.sim.kernel.tracing.program import Program, Spec
from forcetrack.sim.kernel.transforms.primitive import call


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler to read the header")
def test_offsets_match_the_header_that_jaxlib_ships(tmp_path):
    lines = ["#include <stddef.h>", '#include "xla/ffi/api/c_api.h"']
    for name, offset in xla_ffi.OFFSETS.items():
        struct, member = name.split(".", 1)
        lines.append(f'_Static_assert(offsetof(XLA_FFI_{struct}, {member}) == {offset}, "{name}");')
    lines.append('_Static_assert(XLA_FFI_Extension_Metadata == 1 && XLA_FFI_API_MAJOR == 0, "version");')
    (tmp_path / "check.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", tmp_path / "check.c"], check=True)


def test_it_compiles_for_arm_and_for_nvidia():
    spec = Spec((5,), np.dtype("float32"))

    def grow(x):
        return abs(jnp.sin(x)) + x.at[x.astype(int)].set(x, mode="drop")

    program = Program(lambda x: [jax.lax.while_loop(lambda y: y.sum() < 9, grow, x)], (spec,), (spec,))
    assert b".entry worlds" in jit.assemble(
        cuda_driver.device_module(lower(program, cuda_driver.TARGET), program), jit.NVIDIA
    )
    arm = jit.Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    target = Target(arm.vector_bytes)
    plan = buffer_plan.plan(program, (), lambda _: buffer_plan.Compiled("name", {0: 0}, {0: 5}, 99, 99))
    movers = (cpu_driver.mover_module(target, itemsize)[0] for itemsize in (1, 4))
    for text in (
        cpu_driver.body_module("name", lower(program, target)),
        cpu_driver.driver_module(plan, target)[0],
        *movers,
    ):
        code = jit.assemble(text, arm)
        assert (code[:4], code[18]) == (b"\x7fELF", 183)  # the machine number of AArch64


ROW = Spec((3,), np.dtype("float32"))
SUM = Program(lambda x, y: [x + 2 * y], (ROW, ROW), (ROW,))
SHAPES = st.sampled_from(
    [(3,), (3,), (17, 3), (17, 3), (1, 3), (0, 3), (), (2,), (4,), (17, 2), (17, 3, 1), (3, 17)]
)


def fenced(values):
    """A copy of an array that ends where readable memory ends."""
    pages = values.nbytes // mmap.PAGESIZE + 1
    memory = mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE)
    end = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + pages * mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0) == 0
    copy = np.frombuffer(memory, values.dtype, values.size, pages * mmap.PAGESIZE - values.nbytes)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)


@pytest.mark.parametrize("size", [1, 3, 16, 17])
def test_no_read_or_write_leaves_its_buffer(size):
    """The handler is called as XLA calls it, on buffers that end at a page which faults."""
    spec = Spec((size,), np.dtype("float32"))
    name, _ = jit.on_cpu(Program(lambda x, y: [x + 2 * y], (spec, spec), (spec,)), worlds=2)
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(jit._loaded[name]["handler"])
    for worlds in (1, 2, 7, 16, 33):
        arrays = [
            fenced(np.random.default_rng(i).normal(size=(n, size)).astype("f4"))
            for i, n in enumerate((worlds, 1, worlds))
        ]
        rows, buffers, frame = (
            np.array([len(x) for x in arrays]),
            np.zeros((3, 6), np.int64),
            np.zeros(24, np.int64),
        )
        buffers[:, xla_ffi.OFFSETS["Buffer.data"] // 8] = [x.ctypes.data for x in arrays]
        buffers[:, xla_ffi.OFFSETS["Buffer.dims"] // 8] = rows.ctypes.data + 8 * np.arange(3)
        pointers = buffers.ctypes.data + 48 * np.arange(3)
        frame[xla_ffi.OFFSETS["CallFrame.args.args"] // 8] = pointers.ctypes.data
        frame[xla_ffi.OFFSETS["CallFrame.rets.rets"] // 8] = pointers[2:].ctypes.data
        assert handler(frame.ctypes.data) is None
        np.testing.assert_array_equal(arrays[2], arrays[0] + 2 * arrays[1])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(SHAPES, st.sampled_from(["float32"] * 4 + ["int32", "float16"])), min_size=2, max_size=2
    )
)
def test_operands_of_any_shape_and_type_give_the_right_result_or_never_reach_the_kernel(operands):
    x, y = (np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype) for shape, dtype in operands)
    shapes = {array.shape for array in (x, y)} - {(3,)}
    if x.dtype == y.dtype == "float32" and len(shapes) < 2 and all(shape[1:] == (3,) for shape in shapes):
        np.testing.assert_array_equal(call(SUM, [x, y])[0], x + 2 * y)
    else:
        with pytest.raises(TypeError, match="a kernel takes"):
            call(SUM, [x, y])


def test_an_empty_batch():
    assert jax.vmap(kernel.compiled(jnp.sin))(jnp.zeros((0, 3))).shape == (0, 3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCETRACK_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def test_the_cache_is_private_and_mends_a_damaged_entry(folder):
    assert cache.fetch("key", lambda: b"first") == cache.fetch("key", lambda: b"second") == b"first"
    assert folder.stat().st_mode & 0o077 == 0
    (folder / "key").write_bytes((folder / "key").read_bytes()[:-1])
    assert cache.fetch("key", lambda: b"third") == cache.fetch("key", lambda: b"fourth") == b"third"
    folder.chmod(0o777)
    assert cache.fetch("key", lambda: b"fifth") == b"fifth"


def test_the_cache_is_bounded_and_takes_writers_at_once(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 50_000)
    with ThreadPoolExecutor(8) as pool:
        found = list(
            pool.map(lambda i: cache.fetch(f"key{i % 20}", lambda: bytes([i % 20]) * 9000), range(400))
        )
    assert found == [bytes([i % 20]) * 9000 for i in range(400)]
    cache.fetch("last", lambda: b"")
    assert 0 < sum(path.stat().st_size for path in Path(folder).iterdir()) <= 50_000
