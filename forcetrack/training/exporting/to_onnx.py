"""A jaxpr with no loops as an ONNX graph. What depends on no input is worked out here."""

import json
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from forcetrack.errors import UserError

_OPSET, _IR = 17, 8  # Old enough for the runtimes that robots have.
_ALIKE = "abs add and asinh atan cos div erf exp floor log max min mul neg not or pow sign sin sqrt sub tanh"
_SAME = {
    **{name: name.title() for name in _ALIKE.split()},
    **{"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
    **{"logistic": "Sigmoid", "copy": "Identity", "stop_gradient": "Identity"},
}
_CALLS = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "closed_call": "call_jaxpr",
}
# These only move elements, so applying one to indices gives a gather.
_MOVES = [
    "broadcast_in_dim",
    "concatenate",
    "rev",
    "reshape",
    "slice",
    "split",
    "squeeze",
    "stack",
    "transpose",
    "unstack",
]
_PICKS = ("gather", "dynamic_slice")


class _Graph:
    """A value is the name of a tensor, or an array that is known."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    numpy_helper.from_array(np.array(value, order="C"), f"constant{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [name or f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def run(self, closed: Any, inputs: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, closed.consts), *inputs], strict=True)
        )

        def read(var: Any) -> Any:
            return np.asarray(var.val, var.aval.dtype) if isinstance(var, Literal) else values[var]

        for eqn in jaxpr.eqns:
            values.update(zip(eqn.outvars, self._equation(eqn, list(map(read, eqn.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, eqn: Any, inputs: list[Any]) -> list[Any]:
        name, known = eqn.primitive.name, [not isinstance(x, str) for x in inputs]
        if name in _CALLS:
            return self.run(eqn.params[_CALLS[name]], inputs)
        if not any(var.aval.size for var in eqn.outvars):
            return [np.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        if all(known):
            return _applied(eqn, inputs)
        if name in _MOVES or (name in _PICKS and all(known[1:])):
            moved = len(inputs) if name in _MOVES else 1
            sizes = np.cumsum([0, *(var.aval.size for var in eqn.invars[:moved])])
            places = [
                np.arange(*sizes[i : i + 2], dtype=np.int32).reshape(eqn.invars[i].aval.shape)
                for i in range(moved)
            ]
            flat = self.node(
                "Concat",
                *(self.node("Reshape", x, [-1]) for x, own in zip(inputs, places, strict=False) if own.size),
                axis=0,
            )
            return [
                self.node("Gather", flat, x) if x.size else x.astype(eqn.outvars[0].aval.dtype)
                for x in _applied(eqn, places + inputs[moved:])
            ]
        return [self._arithmetic(eqn, *inputs)]

    def _arithmetic(self, eqn: Any, x: Any, *rest: Any) -> str:
        name, params, dtype = eqn.primitive.name, eqn.params, eqn.outvars[0].aval.dtype
        one = np.ones((), dtype)
        match name:
            case _ if name in _SAME:
                return self.node(_SAME[name], x, *rest)
            case "ne":
                return self.node("Not", self.node("Equal", x, *rest))
            case "select_n" if eqn.invars[0].aval.dtype == bool:
                return self.node("Where", x, *rest[::-1])
            case "integer_pow" | "square":
                return self.node("Pow", x, one * params.get("y", 2))
            case "rsqrt":
                return self.node("Reciprocal", self.node("Sqrt", x))
            case "log1p":
                return self.node("Log", self.node("Add", x, one))
            case "expm1":
                return self.node("Sub", self.node("Exp", x), one)
            case "convert_element_type":
                return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
            case "reduce_sum":
                return self.node(
                    "ReduceSum", x, np.array(params["axes"], np.int64), keepdims=0, noop_with_empty_axes=1
                )
            case "reduce_max" | "reduce_min":
                return self.node(f"Reduce{name[-3:].title()}", x, axes=params["axes"], keepdims=0)
            case "dot_general":
                return self.node("Einsum", x, *rest, equation=_einsum(eqn))
        raise UserError(f"the controller uses {name}, which has no ONNX form here; export it as .stablehlo")


def _applied(eqn: Any, inputs: list[Any]) -> list[np.ndarray]:
    results = eqn.primitive.bind(*inputs, **eqn.params)
    return list(map(np.asarray, results if eqn.primitive.multiple_results else [results]))


def _einsum(eqn: Any) -> str:
    (first, second), (first_batch, second_batch) = eqn.params["dimension_numbers"]
    left, right = (
        list(letters[: var.aval.ndim])
        for letters, var in zip((string.ascii_lowercase, "nopqrstuvwxyz"), eqn.invars, strict=True)
    )
    for ours, theirs in zip((*first, *first_batch), (*second, *second_batch), strict=True):
        right[theirs] = left[ours]
    result = (
        [left[i] for i in first_batch]
        + [x for x in left if x not in right]
        + [x for x in right if x not in left]
    )
    return f"{''.join(left)},{''.join(right)}->{''.join(result)}"


def convert(closed: Any, inputs: list[str], outputs: list[str], metadata: dict[str, Any]) -> bytes:
    graph = _Graph()
    for value, name in zip(graph.run(closed, inputs), outputs, strict=True):
        graph.node("Identity", value, name=name)
    given, results = [
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(*own, strict=True)
        ]
        for own in ((inputs, closed.in_avals), (outputs, closed.out_avals))
    ]
    whole = helper.make_graph(graph.nodes, "controller", given, results, graph.constants)
    model = helper.make_model(
        whole, producer_name="forcetrack", ir_version=_IR, opset_imports=[helper.make_opsetid("", _OPSET)]
    )
    helper.set_model_props(
        model, {key: x if isinstance(x, str) else json.dumps(x) for key, x in metadata.items()}
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
