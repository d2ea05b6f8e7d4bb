"""`forcetrack init`"""

from pathlib import Path
from typing import Annotated

import typer


def init(
    folder: Annotated[
        Path, typer.Argument(description="Where to put task.yaml, its scene and its schema.")
    ] = Path(),
    like: Annotated[str | None, typer.Option(description="Copy this shipped task.")] = None,
    scene: Annotated[
        str | None,
        typer.Option(description="Write the task for your own MJCF or URDF file, or menagerie:NAME."),
    ] = None,
) -> None:
    """Write a commented task to start from, with a JSON schema for your editor."""
    if like and scene:
        raise typer.BadParameter("give either --like or --scene")
    from forcetrack.training.config import templates

    task = templates.write(folder, like, scene)
    typer.echo(f"Wrote {task}. Next: forcetrack train {task} --out runs/first")
