"""Choose a form by the ending of a file's name. viser and PyAV load only for their forms."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forcetrack import files
from forcetrack.errors import UserError
from forcetrack.viz import plots
from forcetrack.viz.traces import Trace, gather


@dataclass(frozen=True, repr=False)
class Replay:
    """Plays in a notebook."""

    html: str

    def _repr_html_(self) -> str:
        return f'<div><iframe srcdoc="{html.escape(self.html)}" style="width: 100%; height: 460px; border: 0"></iframe></div>'


def replay(subject: Any, seed: int = 0, baseline: bool | None = None) -> Replay:
    """The scene in 3D with its forces, a scrubber and the force plot."""
    from forcetrack.viz import pages

    return Replay(pages.page(gather(subject, seed, baseline)))


def save(
    subject: Any,
    path: str | os.PathLike[str],
    seed: int = 0,
    baseline: bool | None = None,
    speed: float | None = None,
) -> None:
    """As png, pdf, html, gif or mp4. `speed` is that of a film, in simulated seconds for each second."""
    files.ending(path, files.PICTURES)
    write(gather(subject, seed, baseline), Path(path), speed)


def write(traces: Sequence[Trace], path: Path, speed: float | None) -> None:
    form = files.ending(path, files.PICTURES)
    if form in ("gif", "mp4"):
        from forcetrack.viz import films

        data = (films.as_gif if form == "gif" else films.as_mp4)(films.frames(traces, speed))
    elif speed is not None:
        raise UserError(f"{path}: only a gif or an mp4 takes a speed")
    elif form == "html":
        from forcetrack.viz import pages

        data = pages.page(traces).encode()
    else:
        data = plots.overview(traces).encoded(form)
    files.write_atomically(path, data)
