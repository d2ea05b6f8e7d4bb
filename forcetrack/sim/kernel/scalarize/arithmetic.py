"""How each primitive without control flow becomes scalar operations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from forcetrack.sim.kernel.ir.graph import BOOL, FLOATS, Graph, KernelError, Values, type_of
from forcetrack.sim.kernel.scalarize import shape_ops


def _kind(eqn: JaxprEqn) -> str:
    return type_of(_result(eqn).dtype)


def _result(eqn: JaxprEqn) -> Any:
    return eqn.outvars[0].aval


def _operand(eqn: JaxprEqn, place: int = 0) -> Any:
    return eqn.invars[place].aval


def _elementwise(operation: str, graph: Graph, eqn: JaxprEqn, *operands: Values) -> Values:
    if operation in ("div", "abs") and _kind(eqn) not in FLOATS:
        raise KernelError(f"the kernel has no integer {operation}; convert to a float first")
    if operation in ("add", "le", "lt", "max", "min", "mul") and _operand(eqn).dtype == np.bool_:
        raise KernelError(f"the kernel has no {operation} of Booleans; convert to integers first")
    return graph.apply(operation, _kind(eqn), *operands)


def _subtract(graph: Graph, kind: str, first: Values, second: Values) -> Values:
    return graph.apply("add", kind, first, graph.negate(kind, second))


def _convert(graph: Graph, eqn: JaxprEqn, operand: Values, place: int = 0) -> Values:
    source, target = type_of(_operand(eqn, place).dtype), _kind(eqn)
    if source == target:
        return operand
    if source == BOOL:
        ends = np.array(graph.one[target]), np.array(graph.zero[target])
        return graph.apply("select", target, operand, *ends)
    if target == BOOL:
        return graph.apply("ne", BOOL, operand, np.array(graph.zero[source]))
    return graph.apply("convert", target, operand)


def equals(graph: Graph, index: Values, dtype: Any, number: int) -> Values:
    """Where an index, which may be a Boolean, takes a number."""
    if dtype == np.bool_:
        return index if number else graph.apply("xor", BOOL, index, np.array(graph.one[BOOL]))
    return graph.apply("eq", BOOL, index, graph.constants(number, dtype))


def _select(graph: Graph, eqn: JaxprEqn, index: Values, *cases: Values) -> Values:
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = equals(graph, index, _operand(eqn).dtype, number)
        result = graph.apply("select", _kind(eqn), chosen, case, result)
    return result


def _round(graph: Graph, eqn: JaxprEqn, operand: Values) -> Values:
    if eqn.params["rounding_method"] != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise KernelError("the kernel rounds ties to even only, as jnp.round does")
    return graph.apply("roundeven", _kind(eqn), operand)


def _reduce(operation: str, empty: float, graph: Graph, eqn: JaxprEqn, operand: Values) -> Values:
    axes, result = tuple(eqn.params["axes"]), _result(eqn)
    if operand.size == 0:
        return graph.constants(np.full(result.shape, empty), result.dtype)
    rows = np.moveaxis(operand, axes, range(len(axes))).reshape(-1, *result.shape)
    while len(rows) > 8:  # Long reductions go by halves: few large batches, and a short chain.
        half = len(rows) // 2
        joined = graph.apply(operation, _kind(eqn), rows[:half], rows[half : 2 * half])
        rows = np.concatenate([joined, rows[2 * half :]])
    total = rows[0, ...]
    for index in range(1, len(rows)):
        total = graph.apply(operation, _kind(eqn), total, rows[index, ...])
    return total


def _partial_sums(used: np.ndarray) -> int:
    """The number of different sums that are met in adding, row by row, the terms that each column uses."""
    if used.all():
        return 0
    sums, count = np.zeros(used.shape[1], int), 0
    for row in used:
        found, number = np.unique(sums[row], return_inverse=True)
        sums[row], count = count + 1 + number, count + len(found)
    return count


def _dot(graph: Graph, eqn: JaxprEqn, left: Values, right: Values) -> Values:
    kind, result = _kind(eqn), _result(eqn)
    left, right = _convert(graph, eqn, left), _convert(graph, eqn, right, place=1)

    def arrange(array: Values, summed: Any, batch: Any) -> Values:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        sizes = [int(np.prod([array.shape[a] for a in axes])) for axes in (summed, batch, free)]
        return array.transpose(*summed, *batch, *free).reshape(sizes)

    summed, batch = eqn.params["dimension_numbers"]
    left, right = arrange(left, summed[0], batch[0]), arrange(right, summed[1], batch[1])
    total = np.full((*left.shape[1:], right.shape[2]), graph.zero[kind])
    # Sums that begin alike share that part, so sums along a tree are linear in one of the two orders.
    used = [(x != graph.zero[kind]).any(1) for x in (left, right)]
    order = min((1, -1), key=lambda way: sum(_partial_sums(x[::way]) for x in used))
    for column, row in zip(left[::order], right[::order], strict=True):
        product = graph.apply("mul", kind, column[:, :, None], row[:, None, :])
        total = graph.apply("add", kind, total, product)
    return total.reshape(result.shape)


def _triangular_solve(graph: Graph, eqn: JaxprEqn, matrix: Values, right: Values) -> Values:
    kind, options = _kind(eqn), eqn.params
    flipped = options["transpose_a"] == options["left_side"]
    matrix = matrix.swapaxes(-1, -2) if flipped else matrix
    x = np.array(right if options["left_side"] else right.swapaxes(-1, -2))
    order = np.arange(matrix.shape[-1])[:: 1 if options["lower"] != flipped else -1]
    for done, k in enumerate(order, 1):
        if not options["unit_diagonal"]:
            inverse = graph.apply("div", kind, np.array(graph.one[kind]), matrix[..., k, [k]])
            x[..., k, :] = graph.apply("mul", kind, x[..., k, :], inverse)
        rest = order[done:]
        known = graph.apply("mul", kind, matrix[..., rest, k, None], x[..., [k], :])
        x[..., rest, :] = _subtract(graph, kind, x[..., rest, :], known)
    return x if options["left_side"] else x.swapaxes(-1, -2)


def _static(graph: Graph, eqn: JaxprEqn, indices: Any) -> np.ndarray:
    numbers = [graph.number(value) for value in np.ravel(indices).tolist()]
    if None in numbers:
        raise KernelError(
            f"the kernel cannot lower {eqn.primitive.name} at an index that is computed at run "
            "time; choose with jnp.where instead"
        )
    return np.array(numbers, np.int64).reshape(np.shape(indices))


def _dynamic_slice(graph: Graph, eqn: JaxprEqn, operand: Values, *starts: Values) -> Values:
    begins = _static(graph, eqn, starts).tolist()
    return operand[shape_ops.window(operand.shape, begins, _result(eqn).shape)]


def _update_slice(graph: Graph, eqn: JaxprEqn, operand: Values, *rest: Values) -> Values:
    result, begins = operand.copy(), _static(graph, eqn, rest[1:]).tolist()
    result[shape_ops.window(operand.shape, begins, rest[0].shape)] = rest[0]
    return result


def _addresses(graph: Graph, eqn: JaxprEqn, indices: Values, pieces: Any) -> np.ndarray:
    modes, mode = lax.GatherScatterMode, eqn.params["mode"]
    clip = mode != modes.FILL_OR_DROP if eqn.primitive.name == "gather" else mode == modes.CLIP
    known, numbers = _static(graph, eqn, indices), eqn.params["dimension_numbers"]
    return shape_ops.addresses(_operand(eqn).shape, known, pieces, numbers, clip)


def _gather(graph: Graph, eqn: JaxprEqn, operand: Values, indices: Values) -> Values:
    places = _addresses(graph, eqn, indices, _result(eqn).shape)
    fill = graph.constant(eqn.params["fill_value"] or 0, _kind(eqn))
    return np.concatenate([operand.ravel(), [fill]])[places]


def _scatter(operation: str | None, graph: Graph, eqn: JaxprEqn, *operands: Values) -> Values:
    operand, indices, updates = operands
    places = _addresses(graph, eqn, indices, updates.shape).ravel()
    result, places, updates = operand.flatten(), places[places >= 0], updates.ravel()[places >= 0]
    while places.size:  # Each round takes one update for each place.
        targets, first = np.unique(places, return_index=True)
        new = updates[first]
        if operation is not None:
            new = graph.apply(operation, _kind(eqn), result[targets], new)
        result[targets] = new
        places, updates = np.delete(places, first), np.delete(updates, first)
    return result.reshape(operand.shape)


def _iota(graph: Graph, eqn: JaxprEqn) -> Values:
    result = _result(eqn)
    return graph.constants(np.indices(result.shape)[eqn.params["dimension"]], result.dtype)


def _empty(graph: Graph, eqn: JaxprEqn) -> Values:
    return np.full(_result(eqn).shape, graph.zero[_kind(eqn)])


def _platform(graph: Graph, eqn: JaxprEqn) -> Values:
    """Take the last way of computing something, which is the one for any platform."""
    return graph.constants(len(eqn.params["platforms"]) - 1, _result(eqn).dtype)


def _not(graph: Graph, eqn: JaxprEqn, operand: Values) -> Values:
    return graph.apply("xor", _kind(eqn), operand, graph.constants(-1, _result(eqn).dtype))


_DIRECT = [
    "abs",
    "add",
    "and",
    "div",
    "eq",
    "floor",
    "le",
    "lt",
    "max",
    "min",
    "mul",
    "ne",
    "or",
    "sqrt",
    "xor",
]

RULES: dict[str, Callable[..., Values]] = {
    **{name: partial(_elementwise, name) for name in _DIRECT},
    "add_any": partial(_elementwise, "add"),
    "bitcast_convert_type": partial(_elementwise, "bitcast"),
    "convert_element_type": _convert,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _update_slice,
    "empty": _empty,
    "empty2": _empty,
    "gather": _gather,
    "ge": lambda graph, eqn, a, b: _elementwise("le", graph, eqn, b, a),
    "gt": lambda graph, eqn, a, b: _elementwise("lt", graph, eqn, b, a),
    "iota": _iota,
    "neg": lambda graph, eqn, a: graph.negate(_kind(eqn), a),
    "not": _not,
    "platform_index": _platform,
    "reduce_and": partial(_reduce, "and", 1),
    "reduce_max": partial(_reduce, "max", -np.inf),
    "reduce_min": partial(_reduce, "min", np.inf),
    "reduce_or": partial(_reduce, "or", 0),
    "reduce_prod": partial(_reduce, "mul", 1),
    "reduce_sum": partial(_reduce, "add", 0),
    "round": _round,
    "scatter": partial(_scatter, None),
    "scatter-add": partial(_scatter, "add"),
    "select_n": _select,
    "sub": lambda graph, eqn, a, b: _subtract(graph, _kind(eqn), a, b),
    "triangular_solve": _triangular_solve,
}
