"""Pytrees of arrays in safetensors files, keyed by their paths in the tree."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import safetensors
import safetensors.numpy

from forcetrack import files
from forcetrack.sim.records.storage import named_arrays
from forcetrack.training.runs.directory import RunError
from forcetrack.training.runs.migration import FORMAT, MIGRATIONS


def save(path: Path, tree: Any, updates: int) -> None:
    metadata = {"format": str(FORMAT), "updates": str(updates)}
    files.write_atomically(path, safetensors.numpy.save(named_arrays(tree), metadata))


def load(path: Path, like: Any) -> tuple[Any, int]:
    """A tree of the same form as `like`, and the number of updates that it has had."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(
            f"{path}: cannot read this checkpoint, which is missing, cut off or damaged: {error}"
        ) from None
    if metadata.get("format") not in map(str, MIGRATIONS) or not metadata.get("updates", "").isdecimal():
        raise RunError(
            f"{path}: its format is {metadata.get('format')}, and this version of Forcetrack reads 1 to {FORMAT}"
        )

    missing = MIGRATIONS[int(metadata["format"])].missing_arrays

    def restore(place: Any, leaf: Any) -> Any:
        name = jax.tree_util.keystr(place, simple=True, separator=".")
        if not eqx.is_array(leaf) or name in missing:
            return leaf
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise RunError(
                f"{path}: no array {name} of shape {leaf.shape}; was config.yaml or the scene edited?"
            )
        return jax.device_put(arrays[name].astype(leaf.dtype))

    return jax.tree.map_with_path(restore, like), int(metadata["updates"])
