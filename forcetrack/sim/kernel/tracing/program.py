"""A function of flat arrays for one world or item, and the derivatives that follow from it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.interpreters import ad
from jax.interpreters import partial_eval as pe

Indices = tuple[int, ...]


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, array: Any, skip: int = 0) -> "Spec":
        """The spec of an array, less its first `skip` axes."""
        return cls(tuple(array.shape[skip:]), np.dtype(array.dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_smooth(self) -> bool:
        return self.size > 0 and jnp.issubdtype(self.dtype, jnp.floating)


@dataclass(eq=False, repr=False)
class Program:
    """Nothing is traced until the jaxpr is asked for, so a cached kernel needs no tracing.

    The last `saved` outputs have no derivative. They are kept for `pullback(inputs, saved,
    cotangents, wanted)`, which stands in for `jax.vjp` of the function if it is given.
    """

    function: Callable[..., Sequence[Array]]
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    key: str | None = None  # Equal keys promise equal functions, in any process.
    saved: int = 0
    pullback: Callable[..., Sequence[Array]] | None = None
    origin: "tuple[Program, Indices] | None" = None  # what a tangent program is the tangent of
    packed: Indices = ()  # inputs that all worlds share, and that take one number each and not a slot
    updates: tuple[tuple[int, int], ...] = ()  # (input, output) where the output may overwrite the input
    is_called: bool = False  # whether its derivatives call it as a subroutine
    callee: "Program | None" = None  # the one that it may call so
    _derived: dict[str, "Program"] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Program({len(self.inputs)} inputs, {len(self.outputs)} outputs)"

    def __call__(self, *inputs: Array) -> list[Array]:
        return jax.core.eval_jaxpr(self.jaxpr.jaxpr, self.jaxpr.consts, *inputs)

    @functools.cached_property
    def jaxpr(self) -> Any:
        with jax.default_matmul_precision("highest"):
            traced = jax.make_jaxpr(self.function)(*(jax.ShapeDtypeStruct(*s) for s in self.inputs))
        found = tuple(map(Spec.of, traced.out_avals))
        if found != self.outputs:
            raise TypeError(f"a kernel promised the results {self.outputs} but gave {found}")
        pruned, _ = pe.dce_jaxpr(traced.jaxpr, [True] * len(found), instantiate=True)
        return ClosedJaxpr(pruned, traced.consts)

    @property
    def smooth(self) -> Indices:
        """The outputs that have derivatives."""
        specs = self.outputs[: len(self.outputs) - self.saved]
        return tuple(i for i, spec in enumerate(specs) if spec.is_smooth)

    def tangent(self, moved: Indices) -> "Program":
        """(inputs, saved outputs, tangents of the moved inputs) -> tangents of the smooth outputs."""

        def function(*operands: Array) -> Sequence[Array]:
            inputs, _, tangents = self._split(operands)
            part = self._restricted(inputs, moved, self.smooth)
            return jax.jvp(part, [inputs[i] for i in moved], list(tangents))[1]

        extra, outputs = [self.inputs[i] for i in moved], [self.outputs[i] for i in self.smooth]
        program = self._derive(f"tangent{moved}", function, extra, outputs)
        program.origin = self, moved
        return program

    def adjoint(self, wanted: Indices, seeded: Indices) -> "Program":
        """(inputs, saved outputs, cotangents of the seeded outputs) -> those of the wanted inputs."""

        def function(*operands: Array) -> Sequence[Array]:
            inputs, saved, seeds = self._split(operands)
            if self.pullback is not None:
                return self.pullback(inputs, saved, dict(zip(seeded, seeds, strict=True)), wanted)
            part = self._restricted(inputs, wanted, seeded)
            return jax.vjp(part, *(inputs[i] for i in wanted))[1](list(seeds))

        extra, outputs = [self.outputs[i] for i in seeded], [self.inputs[i] for i in wanted]
        return self._derive(f"adjoint{wanted}{seeded}", function, extra, outputs)

    def _split(self, operands: Sequence[Array]) -> tuple[Sequence[Array], ...]:
        first, second = len(self.inputs), len(self.inputs) + self.saved
        return operands[:first], operands[first:second], operands[second:]

    def _restricted(self, inputs: Sequence[Array], free: Indices, kept: Indices) -> Callable[..., Any]:
        def part(*values: Array) -> list[Array]:
            results = self(*substitute(inputs, free, values))
            return [results[i] for i in kept]

        return part

    def _derive(self, name: str, function: Any, extra: list[Spec], outputs: list[Spec]) -> "Program":
        if name not in self._derived:
            inputs = (*self.inputs, *self.outputs[len(self.outputs) - self.saved :], *extra)
            key = self.key and f"{self.key} {name}"
            self._derived[name] = Program(
                function, inputs, tuple(outputs), key, callee=self if self.is_called else self.callee
            )
        return self._derived[name]


def substitute(items: Sequence[Any], places: Sequence[int], values: Sequence[Any]) -> list[Any]:
    """A copy of a sequence with new values at some places."""
    new = dict(zip(places, values, strict=True))
    return [new.get(place, item) for place, item in enumerate(items)]


def push_forward(
    program: Program, primals: Sequence[Array], tangents: Sequence[Any], results: list[Array], bind: Any
) -> list[Any]:
    """The tangents of a primitive that maps a program; `bind(program, operands)` maps another."""
    moved = tuple(
        i for i, t in enumerate(tangents) if not isinstance(t, ad.Zero) and program.inputs[i].is_smooth
    )
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if not moved or not program.smooth:
        return zeros
    operands = [*primals, *results[len(results) - program.saved :], *(tangents[i] for i in moved)]
    return substitute(zeros, program.smooth, bind(program.tangent(moved), operands))


def pull_back(program: Program, cotangents: Sequence[Any], operands: Sequence[Any], bind: Any) -> list[Any]:
    """Transpose a primitive that maps a program which is linear in its undefined operands.

    `bind(program, known operands, seeds by output)` maps an adjoint.
    """
    linear = tuple(i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    seeds = {i: seed for i, seed in enumerate(cotangents) if not isinstance(seed, ad.Zero)}
    if not seeds:
        return [None] * len(operands)
    if program.origin is None:
        zeros = [ad.zeros_like_aval(operands[i].aval) for i in linear]
        adjoint, known = program.adjoint(linear, tuple(seeds)), substitute(operands, linear, zeros)
    else:
        origin, moved = program.origin
        known = operands[: len(operands) - len(moved)]
        wanted = tuple(moved[i - len(known)] for i in linear)
        adjoint = origin.adjoint(wanted, tuple(origin.smooth[i] for i in seeds))
    return substitute([None] * len(operands), linear, bind(adjoint, known, seeds))
