"""`forcetrack export`"""

from pathlib import Path
from typing import Annotated

import typer

from forcetrack import files
from forcetrack.cli import shared
from forcetrack.cli.shared import Checkpoint, Folder, Trust


def export(
    folder: Folder,
    out: Annotated[Path, typer.Option(description="Ends in onnx or stablehlo.")],
    checkpoint: Checkpoint = None,
    trust: Trust = False,
) -> None:
    """Write a run's controller as ONNX or StableHLO."""
    files.ending(out, files.CONTROLLERS)
    run = shared.load_run(folder, checkpoint, trust)
    from forcetrack import training

    training.export(run, out)
    typer.echo(f"Wrote {out}")
