"""A call of one program from inside another. On the CPU it runs machine code that has been compiled already."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.core
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from forcetrack.sim.kernel.tracing.program import Program

_subroutine = Primitive("subroutine")
_subroutine.multiple_results = True


def subroutine(program: Program, operands: Sequence[Array]) -> list[Array]:
    return _subroutine.bind(*operands, program=program)


def _inline(*operands: Array, program: Program) -> list[Array]:
    return program(*operands)


def _jvp(primals: Any, tangents: Any, *, program: Program) -> Any:
    return jax.jvp(program, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _batch(operands: Any, axes: Any, *, program: Program) -> Any:
    return jax.vmap(program, tuple(axes))(*operands), [0] * len(program.outputs)


_subroutine.def_impl(_inline)
_subroutine.def_abstract_eval(lambda *_, program: [jax.core.ShapedArray(*spec) for spec in program.outputs])
mlir.register_lowering(_subroutine, mlir.lower_fun(_inline))
ad.primitive_jvps[_subroutine] = _jvp
batching.primitive_batchers[_subroutine] = _batch
