"""`forcetrack train`"""

import signal
from pathlib import Path
from typing import Annotated

import typer

from forcetrack.cli.shared import Overrides, start_jax


def train(
    config: Annotated[str, typer.Argument(help="A task file, or a shipped task such as ball_hold.")],
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(help="The run folder to make.")],
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint in the run folder.")
    ] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Train over several processes; the first listens here."),
    ] = None,
    processes: Annotated[int | None, typer.Option(ge=1, help="How many; SLURM and Open MPI tell.")] = None,
    process: Annotated[int | None, typer.Option(ge=0, help="Which one this is, from 0; likewise.")] = None,
) -> None:
    """Train a controller on a task, and plot the result."""
    from forcetrack.training.config import load_config

    loaded = load_config(config, overrides or ())
    if coordinator is None and (processes, process) != (None, None):
        raise typer.BadParameter("--processes and --process need --coordinator")
    start_jax()
    import jax
    from rich import progress

    from forcetrack import training, viz

    if coordinator is not None:
        try:
            jax.distributed.initialize(coordinator, processes, process, coordinator_bind_address=coordinator)
        except ValueError as error:
            raise typer.BadParameter(f"{error} Give --processes and --process.") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    leads = jax.process_index() == 0
    counted = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*counted, "{task.description}", disable=not leads) as bar:
        line = bar.add_task("compiling", total=loaded.config.train.updates)

        def report(metrics: dict[str, float]) -> None:
            errors = "error {force_rms:.3g} N, settled {settled_force_rms:.3g} N".format(**metrics)
            bar.update(line, completed=metrics["update"], description=errors)

        try:
            run = training.train(loaded, out, resume=resume, report=report)
        except KeyboardInterrupt:
            typer.echo("Stopped. Add --resume to the same command to go on.", err=True)
            raise
    if not leads:
        return
    records, errors = run.evaluate()
    viz.plot_run(run, records).savefig(out / "force.png", dpi=110)
    for name in ("flagged", "dropped"):
        if count := run.metrics[f"{name}_worlds"].sum():
            typer.echo(f"warning: {count:.0f} training episodes were {name}; see metrics.csv", err=True)
    for problem in records.problems():
        typer.echo(f"warning: {problem}", err=True)
    summary = "settled error {settled_force_rms:.3g} N, peak force {peak_force:.3g} N".format(**errors)
    typer.echo(f"Worst of {len(records.time)} fresh episodes: {summary}. See {out / 'force.png'}")
