"""Write files so that a failure loses nothing, and read arrays with no pickle."""

import os
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from forcetrack.errors import UserError

# The endings of what can be written. They stand here so that a command can check one with no wait for JAX.
RECORDS, PICTURES, CONTROLLERS = ("npz", "csv"), ("png", "pdf", "html", "gif", "mp4"), ("onnx", "stablehlo")
MOST_ARRAY_BYTES = 4 * 2**30  # in one NumPy file, unpacked


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, whenever the writer is killed or the disk fills."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def ending(path: str | os.PathLike[str], allowed: Collection[str]) -> str:
    """The form that a file's name asks for."""
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in allowed:
        raise UserError(f"{path}: the name must end in one of {', '.join('.' + x for x in allowed)}")
    return form


def read_arrays(path: Path) -> dict[str, Any]:
    """The arrays of an NPZ file by name, or that of an NPY file under an empty name."""
    import numpy as np

    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MOST_ARRAY_BYTES:
                raise ValueError(f"it unpacks to over {MOST_ARRAY_BYTES >> 30} GB")
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is not a NumPy file of plain arrays" if "pickle" in str(error) else error
        raise UserError(f"{path}: cannot read it: {cause}") from None
