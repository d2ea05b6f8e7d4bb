"""`forcetrack rollout`"""

from pathlib import Path
from typing import Annotated

import typer

from forcetrack import files
from forcetrack.cli import shared
from forcetrack.cli.shared import Checkpoint, Engine, Episodes, Overrides, Seed, Trust


def rollout(
    subject: Annotated[
        str, typer.Argument(description="A run folder, a task (untrained), or an NPZ record to convert.")
    ],
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(description="Ends in npz or csv.")],
    seed: Seed = 0,
    episodes: Episodes = 1,
    baseline: Annotated[
        bool, typer.Option("--baseline", description="Under the classical controller.")
    ] = False,
    engine: Engine = None,
    checkpoint: Checkpoint = None,
    trust: Trust = False,
) -> None:
    """Run fresh episodes, and save their record."""
    files.ending(out, files.RECORDS)
    record = shared.load_subject(subject, overrides, checkpoint, trust)
    from forcetrack import sim

    if not isinstance(record, sim.Record):
        record = record.rollout(
            range(seed, seed + episodes) if episodes > 1 else seed, engine=engine, baseline=baseline
        )
    elif seed or episodes > 1 or baseline or engine:
        raise typer.BadParameter(f"{subject} is a record, so it has no other seed, engine or baseline")
    record.save(out)
    shared.warn(record.problems())
    typer.echo(f"Wrote {out}")
