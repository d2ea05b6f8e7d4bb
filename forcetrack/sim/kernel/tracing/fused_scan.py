"""A loop of fixed length around calls of kernels, for one world, and the stages of its body."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Self

from jax import Array, lax
from jax.extend.core import JaxprEqn

from forcetrack.sim.kernel.tracing.flat_jaxpr import Body
from forcetrack.sim.kernel.tracing.program import Program, Spec


def calls_kernel(eqn: JaxprEqn) -> bool:
    """Whether an equation is machine code for one world: a kernel, or a loop around kernels."""
    if eqn.primitive.name not in ("kernel", "kernel_scan") or not eqn.params["native"]:
        return False
    return _specs(eqn.invars) == eqn.params["program"].inputs


def _specs(variables: Sequence[Any], rows: tuple[int, ...] = ()) -> tuple[Spec, ...]:
    return tuple(Spec((*rows, *var.aval.shape), var.aval.dtype) for var in variables)


class Glue(Program):
    """What lies between kernels, such as a controller."""

    @functools.cached_property
    def jaxpr(self) -> Any:
        return self.function


class Stage(NamedTuple):
    """A kernel, an inner loop, or glue."""

    program: "Program | Scan"
    invars: Sequence[Any]
    outvars: Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """As `lax.scan`: the body maps constants, a carry and a row of inputs to a carry and a row of results."""

    body: Body
    fixed: int  # the number of constants
    carried: int
    length: int
    reverse: bool

    def __repr__(self) -> str:
        return f"scan(length={self.length}, reverse={self.reverse})"

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Constants, carry and rows."""
        first, second = self.fixed, self.fixed + self.carried
        return list(operands[:first]), list(operands[first:second]), list(operands[second:])

    @functools.cached_property
    def inputs(self) -> tuple[Spec, ...]:
        consts, carry, rows = self.split(self.body.invars)
        return _specs(consts + carry) + _specs(rows, (self.length,))

    @functools.cached_property
    def outputs(self) -> tuple[Spec, ...]:
        results = self.body.outvars
        return _specs(results[: self.carried]) + _specs(results[self.carried :], (self.length,))

    def __call__(self, *operands: Array) -> list[Array]:
        """What no step changes is worked out first, or a derivative would store it for every step."""
        body, (consts, carry, rows) = self.body, self.split(operands)
        changing = body.downstream(body.invars[self.fixed :])
        steady = [var for eqn in body.eqns for var in eqn.outvars if var not in changing]
        rest = body.cut(body.outvars, set(steady))
        before = body.cut([var for var in rest.invars if var not in changing])
        consts = before._replace(invars=body.invars[: self.fixed])(*consts)
        rest = rest._replace(invars=[*before.outvars, *body.invars[self.fixed :]])

        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            results = rest(*consts, *carry, *row)
            return results[: self.carried], results[self.carried :]

        carry, rows = lax.scan(step, carry, rows, self.length, self.reverse)
        return [*carry, *rows]

    def pruned(self, used: Sequence[bool]) -> tuple[Self, list[bool], list[bool]]:
        """Without the work that no used result needs, and which operands and results are left."""
        kept, carry = list(used), self.split(self.body.invars)[1]
        while True:
            body = self.body.cut(list(compress(self.body.outvars, kept)), narrow=narrowed)
            read = set(body.invars) | set(compress(carry, kept))
            if (needed := [var in read for var in carry]) == kept[: self.carried]:
                break
            kept[: self.carried] = needed
        taken = [var in read for var in self.body.invars]
        body = body._replace(invars=list(compress(self.body.invars, taken)))
        return type(self)(body, sum(taken[: self.fixed]), sum(needed), self.length, self.reverse), taken, kept

    @functools.cached_property
    def stages(self) -> list[Stage]:
        """Each piece of glue works out for itself the constants that it needs, so that they fold."""
        body, stages, read, own = self.body, [], dict.fromkeys(self.body.outvars), set()
        calls = [eqn for eqn in body.eqns if calls_kernel(eqn)]
        varying = body.downstream([*body.invars, *(var for eqn in calls for var in eqn.outvars)])
        for eqn in (*reversed(body.eqns), None):
            if eqn is not None and not calls_kernel(eqn):
                own.update(eqn.outvars)
                continue
            if made := [var for var in read if var in own or var not in varying]:
                glue = body.cut(made, varying - own)
                stages.append(Stage(Glue(glue, _specs(glue.invars), _specs(made)), glue.invars, made))
                read = dict.fromkeys([*(var for var in read if var in varying), *glue.invars])
            if eqn is not None:
                stages.append(Stage(eqn.params["program"], eqn.invars, eqn.outvars))
                read, own = read | dict.fromkeys(eqn.invars), set()
        return stages[::-1]


def narrowed(used: Sequence[bool], eqn: JaxprEqn) -> JaxprEqn:
    """An equation, pruned if it is a loop."""
    if not isinstance(eqn.params.get("program"), Scan):
        return eqn
    scan, taken, kept = eqn.params["program"].pruned(used)
    invars, outvars = list(compress(eqn.invars, taken)), list(compress(eqn.outvars, kept))
    return eqn.replace(invars=invars, outvars=outvars, params={**eqn.params, "program": scan})
