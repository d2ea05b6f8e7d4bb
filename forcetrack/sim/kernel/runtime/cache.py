"""Compiled kernels on disk: private to the user, bounded, and checked before they are trusted."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

LIMIT = 512 * 2**20  # [bytes] Past this, the kernels that were used longest ago are deleted.


def directory() -> Path:
    """The root of everything that Forcetrack caches."""
    return Path(os.environ.get("FORCETRACK_CACHE") or platformdirs.user_cache_dir("forcetrack"))


@functools.cache
def source_digest(folder: Path) -> str:
    """A digest of the Python files under a folder, for keys that must change when they do."""
    contents = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def private(name: str) -> Path | None:
    """A folder of the cache, or None if it cannot be made or others could plant code in it."""
    folder = directory() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for a key, built and stored if it is missing or damaged."""
    folder = private("kernels")
    if folder is None:
        return build()
    path = folder / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == _seal(key, stored[32:]):
            os.utime(path)
            return stored[32:]
    code = build()
    with contextlib.suppress(OSError):  # A full disk costs the next run a compilation, no more.
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(_seal(key, code) + code)
        Path(file.name).replace(path)
        _trim(folder)
    return code


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _trim(folder: Path) -> None:
    total = 0
    for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > LIMIT:
            path.unlink(missing_ok=True)
