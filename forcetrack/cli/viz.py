"""`forcetrack viz`"""

import threading
from pathlib import Path
from typing import Annotated

import typer

from forcetrack import files
from forcetrack.cli import shared
from forcetrack.cli.shared import Checkpoint, Engine, Seed, Trust


def viz(
    subjects: Annotated[
        list[str],
        typer.Argument(
            description="Run folders, NPZ records or tasks to overlay, then any KEY=VALUE for the tasks."
        ),
    ],
    out: Annotated[Path | None, typer.Option(description="Ends in png, pdf, html, gif or mp4.")] = None,
    live: Annotated[
        bool, typer.Option("--live", description="Follow a run's newest checkpoint in a browser.")
    ] = False,
    port: Annotated[int, typer.Option(ge=0, le=65535, description="Of the live view, on 127.0.0.1.")] = 8080,
    seed: Seed = 0,
    worlds: Annotated[
        int, typer.Option(ge=1, le=64, description="How many episodes of each run to overlay.")
    ] = 1,
    engine: Engine = None,
    baseline: Annotated[
        bool | None,
        typer.Option(
            "--baseline/--no-baseline",
            description="Show the classical controller too. By default a figure of one run does.",
        ),
    ] = None,
    speed: Annotated[
        float | None, typer.Option(ge=1e-3, description="Of a film; 0.1 is slow motion.")
    ] = None,
    checkpoint: Checkpoint = None,
    trust: Trust = False,
) -> None:
    """Draw a run, a saved record or an untrained task, as a figure, a 3D page or a film."""
    overrides = [x for x in subjects[1:] if "=" in x and not Path(x).exists()]
    names = [x for x in subjects if x not in overrides]
    if live == (out is not None):
        raise typer.BadParameter("give either --out FILE or --live")
    if live and (len(subjects) > 1 or worlds > 1 or engine or speed or checkpoint or baseline is not None):
        raise typer.BadParameter("--live takes one run folder, with --port, --seed and --trust")
    if out is None:
        run = shared.load_run(Path(names[0]), "last", trust)
        from forcetrack.viz.live import follow

        return follow(run, port, seed, typer.echo, threading.Event())
    is_figure = files.ending(out, files.PICTURES) in ("png", "pdf")
    loaded = {name: shared.load_subject(name, overrides, checkpoint, trust) for name in names}
    from forcetrack import sim
    from forcetrack.viz import saving, traces

    shown, alone = [], len(loaded) == 1
    for name, one in loaded.items():
        beside = bool(baseline)
        if isinstance(one, sim.Record):
            if engine or baseline or seed or worlds > 1:
                raise typer.BadParameter(f"{name} is a record, so it has no other seed, engine or baseline")
        elif baseline is None and alone and not engine:
            beside = one.has_baseline or (is_figure and one.updates > 0)
        shown += traces.of(one, "" if alone else name, range(seed, seed + worlds), beside, engine)
    saving.write(traces.coloured(shown), out, speed)
    shared.warn(problem for trace in shown[:1] for problem in trace.record.problems())
    typer.echo(f"Wrote {out}")
