"""Make kernels of functions on pytrees: a plain one, or a loop of passes that reverse mode can cross."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim.kernel.tracing.program import Indices, Program, Spec, substitute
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
    """

    def __init__(
        self,
        start: Callable[[Any], Any],
        advance: Callable[[Any, Any, Array, Any], Pass],
        shapes: tuple[Any, Any, Any],
        key: str | None = None,
        pack: Callable[[Any], Any] = lambda found: found,
        unpack: Callable[[Any], tuple[Any, Any]] = lambda found: (found, True),
    ) -> None:
        arguments, gains, found = *shapes[:2], jax.eval_shape(pack, shapes[2])
        self._start, self._advance, self._pack, self._unpack = start, advance, pack, unpack
        results = jax.eval_shape(start, arguments), gains
        self._arguments, self._results, self._found = map(jax.tree.structure, (arguments, results, found))
        self._totals = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (gains, found))
        saved = (*_specs(found), Spec.of(jax.ShapeDtypeStruct((), jnp.int32)))
        outputs = (*_specs(results), *saved)
        self.program = Program(self._run, _specs(arguments), outputs, key, len(saved), self._pull)
        self._search = jax.jit(lambda arguments, carry, index: advance(arguments, carry, index, None))

    def __call__(self, arguments: Any, native: bool = True) -> Any:
        results = call(self.program, jax.tree.leaves(arguments), native)
        return self._results.unflatten(results[: self._results.num_leaves])

    def _run(self, *leaves: Array) -> list[Array]:
        arguments = self._arguments.unflatten(leaves)

        def body(loop: tuple[Pass, Array]) -> tuple[Pass, Array]:
            last, index = loop
            new = self._search(arguments, last.carry, index)
            gains = jax.tree.map(jnp.add, last.gains, new.gains)
            return Pass(new.carry, new.more, self._pack(lax.stop_gradient(new.found)), gains), index + 1

        gains, found = _zeros(self._totals)
        first = Pass(self._start(arguments), jnp.array(True), found, gains)
        last, count = lax.while_loop(lambda loop: loop[0].more, body, (first, jnp.int32(0)))
        return jax.tree.leaves((last.carry, last.gains, last.found, count))

    def _pull(
        self, leaves: Sequence[Array], saved: Sequence[Array], seeds: dict[int, Array], wanted: Indices
    ) -> list[Array]:
        arguments, count = self._arguments.unflatten(leaves), saved[-1]
        free = [leaves[i] for i in wanted]

        def rebuilt(free: list[Array]) -> Any:
            return self._arguments.unflatten(substitute(leaves, wanted, free))

        first, pull_start = jax.vjp(lambda free: self._start(rebuilt(free)), free)

        carried, structure = jax.tree.flatten(_zeros(first))
        last = structure.unflatten([seeds.get(i, zero) for i, zero in enumerate(carried)])
        gained = {i - len(carried): seed for i, seed in seeds.items() if i >= len(carried)}

        def replay(index: Array) -> tuple[Any, Any]:
            """The carry that a pass began with, and what it found."""

            def body(earlier: Array, loop: tuple[Any, Any]) -> tuple[Any, Any]:
                new = self._search(arguments, loop[0], earlier)
                carry = jax.tree.map(functools.partial(jnp.where, earlier < index), new.carry, loop[0])
                return carry, new.found

            found, is_whole = self._unpack(self._found.unflatten(saved[:-1]))
            passes = jnp.where((count == 1) & is_whole, 0, index + 1)
            return lax.fori_loop(jnp.int32(0), passes, body, (first, found))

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
