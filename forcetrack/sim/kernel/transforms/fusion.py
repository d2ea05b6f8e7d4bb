"""Run a whole loop as machine code, with whatever lies between its kernels.

Each thread then takes a group of worlds through all the steps, and XLA is called on only once.
JAX still derives the loop, but for one world, and the loops that come of that are fused in turn.
"""

import logging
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

from forcetrack.sim.kernel.ir.graph import Graph, KernelError, type_of
from forcetrack.sim.kernel.scalarize.interpreter import Expander, scan_counts
from forcetrack.sim.kernel.tracing.flat_jaxpr import Body, bind
from forcetrack.sim.kernel.tracing.fused_scan import Glue, Scan, calls_kernel, narrowed
from forcetrack.sim.kernel.tracing.program import substitute
from forcetrack.sim.kernel.transforms import primitive
from forcetrack.sim.kernel.transforms.scan_io import streamed

MOST_GLUE = 20_000  # [values] About 6,000 weights; XLA's matrix products are faster on a larger network,
_PER_EQUATION = 50  # [values] but each operation also costs XLA as much to start as this many take here.
_DERIVED = 8  # A derivative may be this many times as large.

_log = logging.getLogger("forcetrack.kernel")
_scan = primitive.over_worlds("kernel_scan")


def fuse(function: Callable[[], Any]) -> Any:
    """The result of a function, with each loop around kernels fused if the kernel can express it."""
    if jax.default_backend() != "cpu" or jax.config.values["jax_disable_jit"]:
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    body = Body.of(traced)
    return jax.tree.structure(shapes).unflatten(body(rule=partial(_fused, body, False)))


def _derived(body: Body, operands: Sequence[Array]) -> list[Array]:
    return body(*operands, rule=partial(_fused, body, True))


def _is_data(value: Any) -> bool:
    """Whether a constant is handed to the machine code, so that a new value needs no new code."""
    if isinstance(value, jax.core.Tracer):
        return True
    return jnp.ndim(value) > 0 and jnp.issubdtype(value.dtype, jnp.floating)


def _fused(outer: Body, is_derived: bool, eqn: JaxprEqn, operands: Sequence[Array]) -> Sequence[Array]:
    """A derived loop stays one of single worlds even if XLA must run it, as JAX could not transpose a batch."""
    if eqn.primitive.name != "scan" or eqn.effects or not eqn.params["length"]:
        return bind(eqn, operands)
    scan, passed = _as_scan(outer, eqn)
    if not is_derived and not any(map(calls_kernel, scan.body.eqns)):
        return bind(eqn, operands)
    scan, given, finish = streamed(scan, list(compress(operands, passed)))
    scan, taken, _ = scan.pruned([True] * len(scan.outputs))
    native = _fits(scan, (MOST_GLUE + _PER_EQUATION * len(scan.body.eqns)) * (_DERIVED if is_derived else 1))
    if not (native or is_derived):
        return bind(eqn, operands)
    return finish(_scan.bind(*compress(given, taken), program=scan, native=native))


def _as_scan(outer: Body, eqn: JaxprEqn) -> tuple[Scan, list[bool]]:
    """The loop, and which operands it still takes: it works out constants itself, since they may be indices."""
    (fixed, carried), inner = scan_counts(eqn), eqn.params["jaxpr"]
    varying = outer.downstream([*outer.invars, *(var for var, x in outer.known.items() if _is_data(x))])
    passed = [place >= fixed or var in varying for place, var in enumerate(eqn.invars)]
    invars = [
        Var(aval) if own else v for own, aval, v in zip(passed, inner.in_avals, eqn.invars, strict=True)
    ]
    first, rest = outer.cut([var for var in eqn.invars if var in invars]), Body.of(inner, invars)
    body = Body(
        list(compress(invars, passed)), first.eqns + rest.eqns, rest.outvars, first.known | rest.known
    )
    return Scan(body, sum(passed[:fixed]), carried, eqn.params["length"], eqn.params["reverse"]), passed


def _fits(scan: Scan, most: int) -> bool:
    graph = Graph(most)
    try:
        for var in (*scan.body.invars, *scan.body.outvars):
            type_of(var.aval.dtype)
        for stage in scan.stages:
            if isinstance(stage.program, Glue):
                Expander(graph).program(stage.program)
    except KernelError as error:
        _log.info("XLA runs a loop of %d steps, since %s", scan.length, error)
        return False
    return True


def _jvp(primals: Any, tangents: Any, *, program: Scan, **_: Any) -> Any:
    moved = [i for i, t in enumerate(tangents) if not isinstance(t, ad.Zero) and program.inputs[i].is_smooth]
    smooth, count = [i for i, spec in enumerate(program.outputs) if spec.is_smooth], len(primals)

    def both(*operands: Array) -> list[Array]:
        def part(*free: Array) -> tuple[list[Array], list[Array]]:
            results = program(*substitute(operands[:count], moved, free))
            return [results[i] for i in smooth], results

        _, linear, results = jax.linearize(part, *(operands[i] for i in moved), has_aux=True)
        return [*results, *linear(*operands[count:])]

    def world(*operands: Array) -> tuple[list[Array], dict[int, Array]]:
        """The results, and those of their tangents that are not zero."""
        body, first = Body.of(jax.make_jaxpr(both)(*operands)), len(program.outputs)
        found, reached = _derived(body, operands), body.downstream(body.invars[count:])
        return found[:first], {i: found[k] for k, i in enumerate(smooth, first) if body.outvars[k] in reached}

    specs = [*program.inputs, *(program.inputs[i] for i in moved)]
    results, found = primitive.each_world(world, specs, [*primals, *(tangents[i] for i in moved)])
    return results, [found.get(i, ad.Zero(jax.typeof(x).to_tangent_aval())) for i, x in enumerate(results)]


def _transpose(cotangents: Any, *operands: Any, program: Scan, **_: Any) -> Any:
    seeded = [not isinstance(seed, ad.Zero) for seed in cotangents]
    scan, taken, kept = program.pruned(seeded)
    inputs = list(compress(operands, taken))
    linear = [i for i, x in enumerate(inputs) if ad.is_undefined_primal(x)]
    if not linear:
        return [None] * len(operands)

    def pulled(*given: Array) -> Sequence[Array]:
        def part(*free: Array) -> list[Array]:
            results = scan(*substitute(given[: len(inputs)], linear, free))
            return list(compress(results, compress(seeded, kept)))

        return jax.linear_transpose(part, *(given[i] for i in linear))(list(given[len(inputs) :]))

    def world(*given: Array) -> list[Array]:
        return _derived(Body.of(jax.make_jaxpr(pulled)(*given)), given)

    examples = substitute(inputs, linear, [ad.zeros_like_aval(inputs[i].aval) for i in linear])
    specs = [*scan.inputs, *compress(program.outputs, seeded)]
    results = primitive.each_world(world, specs, [*examples, *compress(cotangents, seeded)])
    places = [i for i, x in enumerate(operands) if taken[i] and ad.is_undefined_primal(x)]
    return primitive.sum_shared(substitute([None] * len(operands), places, results), operands)


@_scan.def_abstract_eval
def _abstract(*avals: Any, program: Scan, **_: Any) -> list[Any]:
    """Inside a `shard_map`, each result differs by device if it does so in the body."""
    results = zip(primitive.result_types(*avals, program=program), program.body.outvars, strict=True)
    return [
        var.aval.update(shape=aval.shape, weak_type=False, sharding=var.aval.sharding.update(spec=jax.P()))
        for aval, var in results
    ]


def _drop_unused(used: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn]:
    return eqn.params["program"].pruned(used)[1], narrowed(used, eqn)


def _native(*operands: Array, program: Scan, native: bool) -> list[Array]:
    return primitive.run_native(
        "cpu", *operands, program=program, native=native, kept=(True,) * len(program.outputs)
    )


mlir.register_lowering(_scan, mlir.lower_fun(_native), platform="cpu")
ad.primitive_jvps[_scan] = _jvp
ad.primitive_transposes[_scan] = _transpose
pe.dce_rules[_scan] = primitive.dce_rule(_drop_unused)
