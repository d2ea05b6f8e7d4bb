"""Rows at indices that each world computes, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from forcetrack.sim import kernel
from forcetrack.sim.kernel.codegen.llvm import Target
from forcetrack.sim.kernel.codegen.lower import lower
from forcetrack.sim.kernel.tracing.indexing import rows_at, set_rows
from forcetrack.sim.kernel.tracing.program import Program, Spec

TABLE = np.random.default_rng(0).normal(size=(50, 3))


def places(x, scale=3):
    return jnp.floor(scale * lax.stop_gradient(x)).astype(np.int32)


def gathers(a, b):
    short = rows_at(jnp.sin(a[:7]), places(a[:2]))
    return rows_at(b, places(a[:, 0], 40)).sum(0) + short.sum((0, 1)) + rows_at(short[0], places(a[3, 0]))


def lookups(a, b):
    return kernel.lookup(TABLE, places(a[:, 1], 30), a.dtype) * b[0][None]


def scatters(a, b):
    return set_rows(b[:5] ** 2, places(a[:, 0]), a, add=True)


def sweeps(a, b):
    index, count = kernel.nonzero(a[:, 0] > 0, 9)
    items = kernel.pick(a, index), kernel.pick(b[:6], places(a[:9, 1:]))
    bins = [kernel.Bins.of(places(a[9:18, 2]), 4), None]
    total, each = kernel.sweep(
        lambda _, x, s: [jnp.outer(x[0], x[1][0] * s), x[1][1]], index >= 0, items, b[7], bins
    )
    return count * total.sum(1) + each[:4]


def appends(a, b):
    def body(loop):
        k, length, listed, totals = loop
        row = rows_at(lax.stop_gradient(a), k)
        totals = set_rows(totals, places(row[1:]), jnp.stack([row, -2 * row]), add=True)
        return k + 1, length + (row[0] > 0), set_rows(listed, jnp.where(row[0] > 0, length, -1), row), totals

    start = np.int32(0), np.int32(0), jnp.ones((6, 3)), jnp.zeros((3, 3))
    return (
        jnp.concatenate(lax.while_loop(lambda loop: loop[0] < 9 + places(a[0, 0]), body, start)[2:]) * b[:9]
    )


@pytest.mark.parametrize("worlds", [1, 19])
@pytest.mark.parametrize("function", [gathers, lookups, scatters, sweeps, appends])
def test_values_and_derivatives(precision, function, worlds):
    def everything(function, a, b):
        mapped = jax.vmap(function, (0, None))
        value, pull = jax.vjp(mapped, a, b)
        return value, jax.jvp(mapped, (a, b), (jnp.cos(a), b))[1], pull(jnp.sin(value))

    rng = np.random.default_rng(worlds)
    a, b = jnp.asarray(rng.normal(size=(worlds, 20, 3))), jnp.asarray(rng.normal(size=(70, 3)))
    found = [jax.jit(everything, static_argnums=0)(f, a, b) for f in (kernel.compiled(function), function)]
    for ours, theirs in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=300 * np.finfo(a.dtype).eps * max(1, abs(theirs).max()))


def test_a_loop_appends_in_place():
    """Its first values and its results take an operation for each element, and a pass takes none."""

    def operations(length):
        def fill(x):
            def body(loop):
                return loop[0] + 1, set_rows(loop[1], loop[0], x)

            return [
                lax.while_loop(lambda loop: loop[0] < places(x), body, (np.int32(0), jnp.zeros(length)))[1]
            ]

        real = np.dtype("float32")
        return lower(Program(fill, (Spec((), real),), (Spec((length,), real),)), Target(32)).operations

    assert operations(200) - operations(100) <= 100
