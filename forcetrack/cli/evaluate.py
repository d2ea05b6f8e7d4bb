"""`forcetrack eval`"""

import typer

from forcetrack import files
from forcetrack.cli import shared
from forcetrack.cli.shared import Checkpoint, Engine, Episodes, Folder, Json, Seed, Trust


def evaluate(
    folder: Folder,
    json: Json = False,
    episodes: Episodes = 64,
    seed: Seed = 0,
    engine: Engine = None,
    checkpoint: Checkpoint = None,
    trust: Trust = False,
) -> None:
    """Judge a run on fresh episodes, beside the best classical controller."""
    run = shared.load_run(folder, checkpoint, trust)
    from forcetrack.training.runs import evaluation

    report = evaluation.evaluate(run, episodes, seed, engine)
    if engine:
        from forcetrack import viz

        overlay = viz.plot(
            {run.config.engine: run.rollout(seed), f"in {engine}": run.rollout(seed, engine=engine)}
        )
        files.write_atomically(folder / f"{engine}.png", overlay.encoded("png"))
        report["notes"].append(f"The forces of both engines are overlaid in {folder / engine}.png.")
    if json:
        typer.echo(shared.as_json(report))
    else:
        shared.print_tables(evaluation.as_tables(report))
        typer.echo("\n".join(report["notes"]))
    shared.warn(report["problems"])
