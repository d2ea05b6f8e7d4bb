"""Compiles a JAX function of one world into a kernel in which each SIMD lane is a world."""

from forcetrack.sim.kernel.ir.graph import KernelError
from forcetrack.sim.kernel.runtime.cache import source_digest
from forcetrack.sim.kernel.tracing.sweep import Bins, pick, sweep
from forcetrack.sim.kernel.tracing.tables import first, lookup, nonzero
from forcetrack.sim.kernel.transforms.fusion import fuse
from forcetrack.sim.kernel.transforms.loop import Loop, Pass, compiled
from forcetrack.sim.kernel.transforms.primitive import vary_alike, varying_axes
from forcetrack.sim.kernel.transforms.put_row import put_row

__all__ = [
    "Bins",
    "KernelError",
    "Loop",
    "Pass",
    "compiled",
    "first",
    "fuse",
    "lookup",
    "nonzero",
    "pick",
    "put_row",
    "source_digest",
    "sweep",
    "vary_alike",
    "varying_axes",
]
