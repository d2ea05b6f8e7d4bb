"""Pytrees of arrays in safetensors files, keyed by their paths in the tree."""

import os
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy

from forcetrack.errors import UserError

FORMAT = 1  # of a run folder


class RunError(UserError):
    """A run folder cannot be read or written, or training cannot go on."""


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, whenever the writer is killed."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def save(path: Path, tree: Any, updates: int) -> None:
    leaves = jax.tree.leaves_with_path(eqx.filter(tree, eqx.is_array))
    arrays = {_name(place): np.array(leaf, order="C") for place, leaf in leaves}
    metadata = {"format": str(FORMAT), "updates": str(updates)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load(path: Path, like: Any) -> tuple[Any, int]:
    """A tree of the same form as `like`, and the number of updates that it has had."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"{path}: cannot read this checkpoint: {error}") from None
    if metadata.get("format") != str(FORMAT):
        raise RunError(
            f"{path}: its format is {metadata.get('format')}, and this version of Forcetrack reads {FORMAT}"
        )

    def restore(place: Any, leaf: Any) -> Any:
        if not eqx.is_array(leaf):
            return leaf
        stored = arrays.get(_name(place))
        if stored is None or stored.shape != leaf.shape:
            raise RunError(
                f"{path}: no array {_name(place)} of shape {leaf.shape}; was config.yaml or the scene edited?"
            )
        return jax.device_put(stored.astype(leaf.dtype))

    return jax.tree.map_with_path(restore, like), int(metadata["updates"])
