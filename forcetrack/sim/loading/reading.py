"""From a scene's file or text to MuJoCo's uncompiled model."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer

from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading import urdf
from forcetrack.sim.loading.mjcf.library import mujoco

MOST_BYTES = 256 * 2**20


def guarded(label: str, action: Callable[[], Any]) -> Any:
    """With MuJoCo's own errors as ours."""
    try:
        return action()
    except SceneError:
        raise
    except UnicodeDecodeError:
        raise SceneError(f"{label}: a file that it includes is not in UTF-8; save it so") from None
    except ValueError as error:
        raise SceneError(f"{label}: {' '.join(str(error).split())}") from None


def _text(path: Path) -> str | None:
    """None for a file that is not XML, which MuJoCo may still read."""
    if not path.is_file():
        raise SceneError(f"{path}: no such file")
    if path.stat().st_size > MOST_BYTES:
        raise SceneError(f"{path}: a scene's file may have at most {MOST_BYTES >> 20} MB")
    text = str(
        charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        or ""
    )
    return text if text.lstrip().startswith("<") else None


def _is_urdf(text: str) -> bool:
    return bool(re.match(r"\s*<robot\b", re.sub(r"<!--.*?-->|<[?!].*?>", "", text, flags=re.DOTALL)))


def from_text(text: str) -> Any:
    return guarded(
        "scene",
        lambda: urdf.spec_of(text, Path(), "scene") if _is_urdf(text) else mujoco.MjSpec.from_string(text),
    )


def from_file(path: Path) -> Any:
    text, label = _text(path), str(path)
    if text is None:
        return guarded(label, lambda: mujoco.MjSpec.from_file(label))
    if _is_urdf(text):
        return guarded(label, lambda: urdf.spec_of(text, path.parent, label))
    name = f"{path.absolute()}.xml"  # MuJoCo picks its reader by the ending, and finds other files from this one.
    return guarded(label, lambda: mujoco.MjSpec.from_file(name, include={name: text.encode()}))


def files(path: Path) -> dict[Path, Path]:
    """A scene's file, then those that it includes or loads, each by its place in a copy that needs no others."""
    text, path, packaged = _text(path), path.absolute(), {}
    if text is not None and _is_urdf(text):
        needed, packaged = urdf.files(text, path.parent, str(path))
    else:
        needed = guarded(str(path), lambda: mujoco.mju_getXMLDependencies(str(path)))
    found = list(dict.fromkeys(Path(os.path.normpath(file)) for file in (path, *needed)))
    root = os.path.commonpath([file.parent for file in found])
    own = {file.relative_to(root): file for file in found}
    return own | {next(iter(own)).parent / place: file for place, file in packaged.items()}
