"""Primitives that only move elements about, as NumPy functions on arrays of graph values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forcetrack.sim.kernel.ir.graph import Values


def _broadcast(operand: Values, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Values:
    aligned = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, operand.shape, strict=True):
        aligned[axis] = size
    return np.broadcast_to(operand.reshape(aligned), shape)


def _slice(operand: Values, *, start_indices: Any, limit_indices: Any, strides: Any) -> Values:
    steps = strides or [1] * operand.ndim
    return operand[tuple(map(slice, start_indices, limit_indices, steps))]


def _pad(operand: Values, fill: Values, *, padding_config: Any) -> Values:
    for axis, (low, high, between) in enumerate(padding_config):
        size = operand.shape[axis]
        length = low + high + size + between * max(size - 1, 0)
        places = low + np.arange(size) * (between + 1)
        kept = (places >= 0) & (places < length)
        moved = np.moveaxis(operand, axis, 0)
        padded = np.full((length, *moved.shape[1:]), fill)
        padded[places[kept]] = moved[kept]
        operand = np.moveaxis(padded, 0, axis)
    return operand


def _same(operand: Values, **_: Any) -> Values:
    return operand


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "copy": _same,
    "pad": _pad,
    "pvary": _same,
    "reshape": lambda x, *, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "reshard": _same,
    "rev": lambda x, *, dimensions: np.flip(x, tuple(dimensions)),
    "slice": _slice,
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, *, dimensions: x.squeeze(tuple(dimensions)),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "stop_gradient": _same,
    "tile": lambda x, *, reps: np.tile(x, reps),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
}


def window(shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    """The part of an array that a dynamic slice names, moved inside the array as XLA moves it."""
    begins = np.clip(starts, 0, np.subtract(shape, sizes)).astype(int)
    return tuple(map(slice, begins, begins + sizes))


def addresses(
    shape: Sequence[int], indices: np.ndarray, pieces: Sequence[int], numbers: Any, clip: bool
) -> np.ndarray:
    """For each element gathered or scattered, its flat place in the operand, or -1 if outside.

    `pieces` is the shape of the gathered result or of the scattered updates. `numbers` is either
    kind of XLA dimension numbers, whose fields correspond one to one.
    """
    window_axes, collapsed, indexed, operand_batch, index_batch = numbers
    grid = np.indices(pieces)
    outer = [grid[axis] for axis in range(len(pieces)) if axis not in window_axes]
    starts = indices[tuple(outer)]
    inner = [axis for axis in range(len(shape)) if axis not in (*collapsed, *operand_batch)]
    place = np.zeros((len(shape), *pieces), np.int64)
    sizes = np.ones(len(shape), np.int64)
    for axis, piece_axis in zip(inner, window_axes, strict=True):
        place[axis], sizes[axis] = grid[piece_axis], pieces[piece_axis]
    for axis, index_axis in zip(operand_batch, index_batch, strict=True):
        place[axis] = outer[index_axis]
    inside = np.ones(pieces, bool)
    for column, axis in enumerate(indexed):
        start = np.clip(starts[..., column], 0, shape[axis] - sizes[axis])
        place[axis] += start
        inside &= clip | (start == starts[..., column])
    return np.where(inside, np.ravel_multi_index(tuple(place), tuple(shape)), -1)
