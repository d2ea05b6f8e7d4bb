"""Find the arrays that a loop reads or writes a row at a time, so that they need not pass through it whole."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim.kernel.program import substitute
from forcetrack.sim.kernel.scan import Scan

Finish = Callable[[Sequence[Array]], list[Array]]


def streamed(scan: Scan, operands: Sequence[Array]) -> tuple[Scan, list[Array], Finish]:
    """A loop that does the same, its operands, and what turns its results into the first one's."""
    counters = _counters(scan) if not scan.reverse else []
    scan, operands = _reading(scan, operands, counters)
    return _writing(scan, operands, counters)


def _counters(scan: Scan) -> list[Any]:
    """The integers in the carry that go up by one."""
    body, carry = scan.body, scan.split(scan.body.invars)[1]
    sums = {eqn.outvars[0]: eqn.invars for eqn in body.eqns if eqn.primitive.name == "add"}
    return [
        var
        for var, after in zip(carry, body.outvars, strict=False)
        if var.aval.shape == () and jnp.issubdtype(var.aval.dtype, jnp.integer) and after in sums
        if sums[after][0] is var and sums[after][1] in body.known and body.known[sums[after][1]] == 1
    ]


def _reading(scan: Scan, operands: Sequence[Array], counters: list[Any]) -> tuple[Scan, list[Array]]:
    """Lookups that follow from counters and constants alone are made for all steps beforehand."""
    body, values = scan.body, dict(zip(scan.body.invars, operands, strict=True))
    counted = body.downstream(counters)
    counted -= body.downstream(var for var in body.invars[scan.fixed :] if var not in counters)
    found = [
        eqn.outvars[0]
        for eqn in body.eqns
        if eqn.primitive.name in ("dynamic_slice", "gather") and eqn.outvars[0] in counted
    ]
    if not found:
        return scan, list(operands)
    lookup = body.cut(found)

    def row(step: Array) -> list[Array]:
        return lookup(
            *(values[v] + step.astype(v.aval.dtype) if v in counters else values[v] for v in lookup.invars)
        )

    rest = body.cut(body.outvars, set(found))._replace(invars=[*body.invars, *found])
    return dataclasses.replace(scan, body=rest), [*operands, *jax.vmap(row)(jnp.arange(scan.length))]


def _writing(scan: Scan, operands: list[Array], counters: list[Any]) -> tuple[Scan, list[Array], Finish]:
    """A carried array that only `put_row` touches becomes a result with a row for each step."""
    body, values = scan.body, dict(zip(scan.body.invars, operands, strict=True))
    carry, uses = scan.split(body.invars)[1], [*body.outvars, *(v for eqn in body.eqns for v in eqn.invars)]
    puts = {eqn.outvars[0]: eqn for eqn in body.eqns if eqn.primitive.name == "put_row"}
    found = {
        place: put.invars
        for place, (var, after) in enumerate(zip(carry, body.outvars, strict=False))
        if (put := puts.get(after)) and put.invars[0] is var and put.invars[2] in counters
        if put.params["axis"] == 0 and uses.count(var) == uses.count(after) == 1
    }
    others = [place for place in range(len(body.outvars)) if place not in found]
    invars = [var for place, var in enumerate(body.invars, -scan.fixed) if place not in found]
    outvars = [*(body.outvars[place] for place in others), *(row for _, row, _ in found.values())]

    def finish(results: Sequence[Array]) -> list[Array]:
        results = substitute(body.outvars, [*others, *found], results)
        for place, (whole, _, index) in found.items():
            if len(values[whole]) > scan.length:
                results[place] = lax.dynamic_update_slice_in_dim(
                    values[whole], results[place], values[index], 0
                )
        return results

    rest = body.cut(outvars, set(invars))._replace(invars=invars)
    shorter = dataclasses.replace(scan, body=rest, carried=scan.carried - len(found))
    return shorter, [values[var] for var in invars], finish
