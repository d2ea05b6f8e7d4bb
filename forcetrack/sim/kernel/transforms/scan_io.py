"""Find the arrays that a loop reads or writes a row at a time, so that they need not pass through it whole."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim.kernel.tracing.flat_jaxpr import Body
from forcetrack.sim.kernel.tracing.fused_scan import Scan
from forcetrack.sim.kernel.tracing.program import substitute

Finish = Callable[[Sequence[Array]], list[Array]]


def streamed(scan: Scan, operands: Sequence[Array]) -> tuple[Scan, list[Array], Finish]:
    """A loop that does the same, its operands, and what turns its results into the first one's."""
    counters = _counters(scan) if not scan.reverse else []
    scan, operands = _reading(scan, operands, counters)
    return _writing(scan, operands, counters)


def _sources(body: Body) -> Callable[[Any], Any]:
    """From an integer to the one that it is another type of, such as one that differs by device."""
    found: dict[Any, Any] = {}
    for eqn in body.eqns:
        if eqn.primitive.name in ("convert_element_type", "pvary") and _is_integer(eqn.invars[0]):
            found[eqn.outvars[0]] = found.get(eqn.invars[0], eqn.invars[0])
    return lambda var: found.get(var, var) if _is_integer(var) else None


def _is_integer(var: Any) -> bool:
    return var.aval.shape == () and var.aval.dtype in (jnp.int32, jnp.int64)


def _counters(scan: Scan) -> list[Any]:
    """The integers in the carry that go up by one."""
    body, source = scan.body, _sources(scan.body)
    sums = {eqn.outvars[0]: [*map(source, eqn.invars)] for eqn in body.eqns if eqn.primitive.name == "add"}
    return [
        var
        for var, after in zip(scan.split(body.invars)[1], body.outvars, strict=False)
        if (terms := sums.get(source(after))) and terms[0] is var and body.known.get(terms[1]) == 1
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
    source = _sources(body)
    puts = {eqn.outvars[0]: eqn for eqn in body.eqns if eqn.primitive.name == "put_row"}
    found = {
        place: (*put.invars[:2], source(put.invars[2]))
        for place, (var, after) in enumerate(zip(carry, body.outvars, strict=False))
        if (put := puts.get(after)) and put.invars[0] is var and source(put.invars[2]) in counters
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
