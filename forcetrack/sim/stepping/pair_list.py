"""The rows of a state's forces in a scene of many pairs: a pair takes the next free one when it first carries a load.

It keeps that row through all the time steps of a control step, so means and peaks are taken row by row.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim.kernel.tracing.indexing import rows_at, set_rows


def enrol(listed: Array, pair: Array, loaded: Array, count: Array) -> tuple[Array, Array, Array]:
    """`listed` has the pair of each row or -1, and `loaded` names `count` of the slots whose pairs are given.

    Gives the longer list, the row of each slot or -1, and whether a pair found no row.
    """
    numbers = np.arange(len(listed), dtype=np.int32)

    def visit(loop: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        done, listed, rows, is_full = loop
        slot = rows_at(loaded, done)
        own = rows_at(pair, slot)
        row = jnp.where((listed == own) | (listed < 0), numbers, len(listed)).min()
        return (
            done + 1,
            jnp.where(numbers == row, own, listed),
            set_rows(rows, slot, row),
            is_full | (row == len(listed)),
        )

    start = jnp.int32(0), listed, jnp.full(len(pair), -1, np.int32), jnp.array(False)
    return lax.while_loop(lambda loop: loop[0] < count, visit, start)[1:]
