"""A jaxpr as a flat list of equations, which can be cut up and run in parts."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

from jax.extend.core import JaxprEqn, Literal, Var

# Primitives that only wrap a jaxpr, with no derivative of their own, and the parameter that holds it.
WRAPPERS = {"closed_call": "call_jaxpr", "eval_jaxpr": "call_jaxpr", "jit": "jaxpr"}


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    """The results of one equation."""
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]


class Body(NamedTuple):
    """Literals have variables too, and no variable is shared with any other jaxpr."""

    invars: list[Any]
    eqns: list[JaxprEqn]
    outvars: list[Any]
    known: dict[Any, Any]  # the values of literals and constants

    @classmethod
    def of(cls, traced: Any, invars: Sequence[Any] | None = None) -> Self:
        eqns, known = [], {}

        def constant(aval: Any, value: Any) -> Var:
            known[var := Var(aval)] = value
            return var

        def inline(traced: Any, operands: Sequence[Var]) -> list[Var]:
            jaxpr, consts = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
            names = {v: constant(v.aval, value) for v, value in zip(jaxpr.constvars, consts, strict=True)}
            names.update(zip(jaxpr.invars, operands, strict=True))

            def read(atoms: Iterable[Any]) -> list[Var]:
                return [constant(x.aval, x.val) if isinstance(x, Literal) else names[x] for x in atoms]

            for eqn in jaxpr.eqns:
                if eqn.primitive.name in WRAPPERS:
                    results = inline(eqn.params[WRAPPERS[eqn.primitive.name]], read(eqn.invars))
                else:
                    results = [Var(var.aval) for var in eqn.outvars]
                    eqns.append(eqn.replace(invars=read(eqn.invars), outvars=results))
                names.update(zip(eqn.outvars, results, strict=True))
            return read(jaxpr.outvars)

        invars = [Var(aval) for aval in traced.in_avals] if invars is None else list(invars)
        return cls(invars, eqns, inline(traced, invars), known)

    @property
    def constvars(self) -> list[Any]:
        return list(self.known)

    @property
    def consts(self) -> list[Any]:
        return list(self.known.values())

    def __call__(self, *inputs: Any, rule: Callable[..., Sequence[Any]] = bind) -> list[Any]:
        values = self.known | dict(zip(self.invars, inputs, strict=True))
        for eqn in self.eqns:
            values.update(zip(eqn.outvars, rule(eqn, [values[var] for var in eqn.invars]), strict=True))
        return [values[var] for var in self.outvars]

    def downstream(self, sources: Iterable[Any]) -> set[Any]:
        """Some variables, and all that depend on them."""
        reached = set(sources)
        for eqn in self.eqns:
            if not reached.isdisjoint(eqn.invars):
                reached.update(eqn.outvars)
        return reached

    def cut(
        self,
        outvars: Sequence[Any],
        given: Collection[Any] = (),
        narrow: Callable[[list[bool], JaxprEqn], JaxprEqn] = lambda _, eqn: eqn,
    ) -> Self:
        """What it takes to compute some variables from the inputs and from others that are given.

        `narrow(used results, equation)` may leave work out of an equation.
        """
        wanted, eqns = dict.fromkeys(outvars), []
        for eqn in reversed(self.eqns):
            if any(used := [var in wanted and var not in given for var in eqn.outvars]):
                eqns.append(narrow(used, eqn))
                for var in eqn.outvars:
                    wanted.pop(var, None)
                wanted.update(dict.fromkeys(eqns[-1].invars))
        known = {var: self.known[var] for var in wanted if var in self.known}
        return type(self)([var for var in wanted if var not in known], eqns[::-1], list(outvars), known)
