"""Make kernels of functions on pytrees: a plain one, or a loop of passes that reverse mode can cross."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim.kernel.tracing.program import Indices, Program, Spec, substitute
from forcetrack.sim.kernel.tracing.subroutine import subroutine
from forcetrack.sim.kernel.transforms.primitive import call


def _specs(tree: Any) -> tuple[Spec, ...]:
    return tuple(map(Spec.of, jax.tree.leaves(tree)))


def _zeros(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tree)


def compiled(
    function: Callable[..., Any], native: bool = True, key: str | None = None, example: Any = None
) -> Callable[..., Any]:
    """The same function as one kernel. It may not close over tracers.

    With a `key` that stands for the function, and an `example` of its results, a cached kernel needs no tracing.
    """

    @functools.cache
    def build(structure: Any, inputs: tuple[Spec, ...]) -> tuple[Program, Any]:
        def whole(*leaves: Array) -> Any:
            return function(*structure.unflatten(leaves))

        shapes = example or jax.eval_shape(whole, *(jax.ShapeDtypeStruct(*s) for s in inputs))
        program = Program(lambda *leaves: jax.tree.leaves(whole(*leaves)), inputs, _specs(shapes), key)
        return program, jax.tree.structure(shapes)

    def run(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, arguments))
        program, results = build(structure, _specs(leaves))
        return results.unflatten(call(program, leaves, native))

    return run


class Pass(NamedTuple):
    """What one pass of a loop gives."""

    carry: Any  # for the next pass; floats only
    more: Array  # whether there is a next pass
    found: Any  # the outcome of a search, which carries no derivative
    gains: Any  # added to the result of the loop


class Loop:
    """A kernel that runs passes until one says that it was the last, and gives its carry and the summed gains.

    `start(arguments)` gives the first carry. `advance(arguments, carry, index, found)` gives a
    `Pass`, and searches only if `found` is None. The adjoint is handed what the last pass found,
    so the usual loop of one pass never searches twice. Earlier passes are replayed from the start,
    which needs no storage and suits loops that are nearly always short.

    `shapes` holds examples of the arguments, the gains and what is found. What is found is stored as
    `pack(found)`. `unpack` gives it back with whether all of it fitted; if not, the last pass is replayed too.
    The adjoint of a loop that `is_large` replays by calling the loop's own machine code, and has no copy of it.
    """

    def __init__(
        self,
        start: Callable[[Any], Any],
        advance: Callable[[Any, Any, Array, Any], Pass],
        shapes: tuple[Any, Any, Any],
        key: str | None = None,
        pack: Callable[[Any], Any] = lambda found: found,
        unpack: Callable[[Any], tuple[Any, Any]] = lambda found: (found, True),
        is_large: bool = False,
    ) -> None:
        arguments, gains, found = shapes
        self._start, self._advance, self._pack, self._unpack = start, advance, pack, unpack
        results, stored, count = (
            (jax.eval_shape(start, arguments), gains),
            jax.eval_shape(pack, found),
            _specs(np.int32(0)),
        )
        self._arguments, self._results, self._stored = map(jax.tree.structure, (arguments, results, stored))
        self._totals = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (gains, found))
        inputs, saved = (*_specs(arguments), *count * is_large), (*_specs(stored), *count)
        outputs = (*_specs(results), *_specs(found) * is_large, *saved)
        self.program = Program(self._run, inputs, outputs, key, len(saved), self._pull, is_called=is_large)
        self._search = jax.jit(lambda arguments, carry, index: advance(arguments, carry, index, None))

    def __call__(self, arguments: Any, native: bool = True) -> Any:
        endless = [jnp.int32(np.iinfo(np.int32).max)] * self.program.is_called
        results = call(self.program, [*jax.tree.leaves(arguments), *endless], native)
        return self._results.unflatten(results[: self._results.num_leaves])

    def _passes(self, arguments: Any, limit: Array | None) -> tuple[Any, ...]:
        """The carry, the gains, what the last pass found whole and packed, and the number of passes.

        What is found is whole only if the limit ends the passes. The carry then is the one that the last began with.
        """

        def body(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            _, carry, gains, whole, _, index = loop
            new, is_cut = (
                self._search(arguments, carry, index),
                False if limit is None else index + 1 == limit,
            )
            found, cut = lax.stop_gradient(new.found), functools.partial(jnp.where, is_cut)
            carry, whole = jax.tree.map(cut, (carry, found), (new.carry, whole))
            gains = jax.tree.map(jnp.add, gains, new.gains)
            return new.more & ~jnp.asarray(is_cut), carry, gains, whole, self._pack(found), index + 1

        gains, found = _zeros(self._totals)
        goes = jnp.array(True) if limit is None else limit > 0
        first = goes, self._start(arguments), gains, found, self._pack(found), jnp.int32(0)
        return lax.while_loop(lambda loop: loop[0], body, first)[1:]

    def _run(self, *leaves: Array) -> list[Array]:
        own, is_called = self._arguments.num_leaves, self.program.is_called
        carry, gains, whole, *saved = self._passes(
            self._arguments.unflatten(leaves[:own]), leaves[own] if is_called else None
        )
        return jax.tree.leaves((carry, gains, whole if is_called else (), saved))

    def _replay(self, leaves: Sequence[Array], limit: Array) -> tuple[Any, Any]:
        """The carry that the last of some passes began with, and what it found."""
        if not self.program.is_called:
            carry, _, whole, *_ = self._passes(self._arguments.unflatten(leaves), limit)
            return carry, whole
        results, own = subroutine(self.program, [*leaves, limit]), self._results.num_leaves
        found = jax.tree.structure(self._totals[1])
        return self._results.unflatten(results[:own])[0], found.unflatten(
            results[own : own + found.num_leaves]
        )

    def _pull(
        self, leaves: Sequence[Array], saved: Sequence[Array], seeds: dict[int, Array], wanted: Indices
    ) -> list[Array]:
        leaves, count = leaves[: self._arguments.num_leaves], saved[-1]
        free = [leaves[i] for i in wanted]

        def rebuilt(free: list[Array]) -> Any:
            return self._arguments.unflatten(substitute(leaves, wanted, free))

        first, pull_start = jax.vjp(lambda free: self._start(rebuilt(free)), free)

        carried, structure = jax.tree.flatten(_zeros(first))
        last = structure.unflatten([seeds.get(i, zero) for i, zero in enumerate(carried)])
        gained = {
            i - len(carried): seed
            for i, seed in seeds.items()
            if len(carried) <= i < self._results.num_leaves
        }

        def replay(index: Array) -> tuple[Any, Any]:
            found, is_whole = self._unpack(self._stored.unflatten(saved[:-1]))
            is_known = (count == 1) & is_whole
            limit = jnp.where(is_known, 0, index + 1)
            return lax.cond(is_known, lambda: (first, found), lambda: self._replay(leaves, limit))

        def back(done: Array, loop: tuple[list[Array], Any]) -> tuple[list[Array], Any]:
            (total, later), index = loop, count - 1 - done
            carry, found = replay(index)

            def redo(free: list[Array], carry: Any) -> tuple[Any, list[Array]]:
                new = self._advance(rebuilt(free), carry, index, found)
                return new.carry, [jax.tree.leaves(new.gains)[i] for i in gained]

            part, earlier = jax.vjp(redo, free, carry)[1]((later, list(gained.values())))
            return jax.tree.map(jnp.add, total, part), earlier

        total, earliest = lax.fori_loop(jnp.int32(0), count, back, (_zeros(free), last))
        return jax.tree.map(jnp.add, total, pull_start(earliest)[0])
