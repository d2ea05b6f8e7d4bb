"""Compiles a JAX function of one world into a kernel in which each SIMD lane is a world."""

from forcetrack.sim.kernel.buffers import put_row
from forcetrack.sim.kernel.build import Loop, Pass, compiled
from forcetrack.sim.kernel.cache import source_digest
from forcetrack.sim.kernel.call import vary_alike, varying_axes
from forcetrack.sim.kernel.fusion import fuse
from forcetrack.sim.kernel.graph import KernelError
from forcetrack.sim.kernel.sweep import Bins, pick, sweep

__all__ = [
    "Bins",
    "KernelError",
    "Loop",
    "Pass",
    "compiled",
    "fuse",
    "pick",
    "put_row",
    "source_digest",
    "sweep",
    "vary_alike",
    "varying_axes",
]
