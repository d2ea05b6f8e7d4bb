"""Run a whole loop as machine code, with whatever lies between its kernels.

Each thread then takes a group of worlds through all the steps, and XLA is called on only once.
JAX still derives the loop, but for one world, and the loops that come of that are fused in turn.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Var
from jax.interpreters import ad, mlir
from jax.interpreters import partial_eval as pe

from forcetrack.sim.kernel import call
from forcetrack.sim.kernel.body import Body, bind
from forcetrack.sim.kernel.expand import Expander, scan_counts
from forcetrack.sim.kernel.graph import Graph, KernelError, type_of
from forcetrack.sim.kernel.program import substitute
from forcetrack.sim.kernel.scan import Scan, calls_kernel, narrowed
from forcetrack.sim.kernel.streams import streamed

MOST_GLUE = 12_000  # [values] XLA's matrix products beat the kernel on a larger controller.
_DERIVED = 8  # A derivative may be this many times as large.

_scan = call.over_worlds("kernel_scan")


def fuse(function: Callable[[], Any]) -> Any:
    """The result of a function, with each loop around kernels fused if the kernel can express it."""
    if jax.default_backend() != "cpu" or jax.config.values["jax_disable_jit"]:
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.structure(shapes).unflatten(_run(Body.of(traced), MOST_GLUE))


def _run(outer: Body, most: int, *inputs: Array) -> list[Array]:
    return outer(*inputs, rule=partial(_fused, outer, most))


def _is_data(value: Any) -> bool:
    """Whether a constant is handed to the machine code, so that a new value needs no new code."""
    return isinstance(value, jax.core.Tracer) or (
        jnp.ndim(value) > 0 and not jnp.issubdtype(value.dtype, jnp.integer)
    )


def _fused(outer: Body, most: int, eqn: JaxprEqn, operands: Sequence[Array]) -> Sequence[Array]:
    if eqn.primitive.name != "scan" or eqn.effects or not eqn.params["length"]:
        return bind(eqn, operands)
    (fixed, carried), inner = scan_counts(eqn), eqn.params["jaxpr"]
    # Indices must be known to the compiler, so constants are worked out in the loop.
    varying = outer.downstream([*outer.invars, *(v for v, x in outer.known.items() if _is_data(x))])
    passed = [place >= fixed or var in varying for place, var in enumerate(eqn.invars)]
    invars = [
        Var(aval) if own else v for own, aval, v in zip(passed, inner.in_avals, eqn.invars, strict=True)
    ]
    before, body = (
        outer.cut([v for v, own in zip(invars, passed, strict=True) if not own]),
        Body.of(inner, invars),
    )
    if not any(map(calls_kernel, body.eqns)):
        return bind(eqn, operands)
    body = Body(
        list(compress(invars, passed)), before.eqns + body.eqns, body.outvars, before.known | body.known
    )
    scan = Scan(body, sum(passed[:fixed]), carried, eqn.params["length"], eqn.params["reverse"])
    scan, given, finish = streamed(scan, list(compress(operands, passed)))
    scan, taken, _ = scan.pruned([True] * len(scan.outputs))
    if not _fits(scan, most):
        return bind(eqn, operands)
    return finish(_scan.bind(*compress(given, taken), program=scan, native=True))


def _fits(scan: Scan, most: int) -> bool:
    graph = Graph(most)
    try:
        for var in (*scan.body.invars, *scan.body.outvars):
            type_of(var.aval.dtype)
        for program in (stage.program for stage in scan.stages if stage.is_glue):
            Expander(graph).program(program)
    except KernelError:
        return False
    return True


def _traced(function: Callable[..., Any], specs: Sequence[Any]) -> Body:
    return Body.of(jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(*spec) for spec in specs)))


def _jvp(primals: Any, tangents: Any, *, program: Scan, **_: Any) -> Any:
    moved = [i for i, t in enumerate(tangents) if not isinstance(t, ad.Zero) and program.inputs[i].is_smooth]
    smooth, count = [i for i, spec in enumerate(program.outputs) if spec.is_smooth], len(primals)

    def both(*operands: Array) -> list[Array]:
        def part(*free: Array) -> tuple[list[Array], list[Array]]:
            results = program(*substitute(operands[:count], moved, free))
            return [results[i] for i in smooth], results

        _, linear, results = jax.linearize(part, *(operands[i] for i in moved), has_aux=True)
        return [*results, *linear(*operands[count:])]

    specs = [*program.inputs, *(program.inputs[i] for i in moved)]
    body = _traced(both, specs)
    found = call.each_world(
        partial(_run, body, _DERIVED * MOST_GLUE), specs, [*primals, *(tangents[i] for i in moved)]
    )
    results, reached = found[: len(program.outputs)], body.downstream(body.invars[count:])
    live = [var in reached for var in body.outvars[len(results) :]]
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, substitute(
        zeros, list(compress(smooth, live)), list(compress(found[len(results) :], live))
    )


def _transpose(cotangents: Any, *operands: Any, program: Scan, **_: Any) -> Any:
    seeded = [not isinstance(seed, ad.Zero) for seed in cotangents]
    scan, taken, kept = program.pruned(seeded)
    linear = [i for i, x in enumerate(operands) if taken[i] and ad.is_undefined_primal(x)]
    known = [i for i in range(len(operands)) if taken[i] and i not in linear]
    if not linear:
        return [None] * len(operands)

    def pulled(*given: Array) -> Sequence[Array]:
        def part(*free: Array) -> list[Array]:
            inputs = substitute(operands, [*known, *linear], [*given[: len(known)], *free])
            return list(compress(scan(*compress(inputs, taken)), compress(seeded, kept)))

        shapes = (jax.ShapeDtypeStruct(*program.inputs[i]) for i in linear)
        return jax.linear_transpose(part, *shapes)(list(given[len(known) :]))

    specs = [*(program.inputs[i] for i in known), *compress(program.outputs, seeded)]
    given = [*(operands[i] for i in known), *compress(cotangents, seeded)]
    results = call.each_world(partial(_run, _traced(pulled, specs), _DERIVED * MOST_GLUE), specs, given)
    return call.sum_shared(substitute([None] * len(operands), linear, results), operands)


def _drop_unused(used: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn]:
    return eqn.params["program"].pruned(used)[1], narrowed(used, eqn)


def _native(*operands: Array, program: Scan, **_: Any) -> list[Array]:
    return call.run_native(
        "cpu", *operands, program=program, native=True, kept=(True,) * len(program.outputs)
    )


mlir.register_lowering(_scan, mlir.lower_fun(_native), platform="cpu")
ad.primitive_jvps[_scan] = _jvp
ad.primitive_transposes[_scan] = _transpose
pe.dce_rules[_scan] = call.dce_rule(_drop_unused)
