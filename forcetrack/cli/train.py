"""`forcetrack train`"""

from pathlib import Path
from typing import Annotated

import typer

from forcetrack import files
from forcetrack.cli.shared import Overrides, TaskName, start_jax, warn


def train(
    config: TaskName,
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(description="The run folder to make.")],
    resume: Annotated[
        bool, typer.Option("--resume", description="Go on from the checkpoint in the run folder.")
    ] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", description="Train over several processes; the first listens here."
        ),
    ] = None,
    processes: Annotated[
        int | None, typer.Option(ge=1, description="How many; SLURM and Open MPI tell.")
    ] = None,
    process: Annotated[
        int | None, typer.Option(ge=0, description="Which one this is, from 0; likewise.")
    ] = None,
) -> None:
    """Train a controller on a task, and plot the result."""
    from forcetrack.training.config.loader import load_config
    from forcetrack.training.runs import directory

    loaded = load_config(config, overrides or ())
    if coordinator is None and (processes, process) != (None, None):
        raise typer.BadParameter("--processes and --process need --coordinator")
    if coordinator is None:
        directory.require_free(out, resume)
    start_jax()
    import jax

    from forcetrack import training, viz

    if coordinator is not None:
        try:
            jax.distributed.initialize(coordinator, processes, process, coordinator_bind_address=coordinator)
        except ValueError as error:
            raise typer.BadParameter(f"{error} Give --processes and --process.") from None
    run = training.train(loaded, out, resume=resume, progress=True)
    if jax.process_index():
        return
    records, errors = run.evaluate()
    files.write_atomically(out / "force.png", viz.plot_run(run, records).encoded("png"))
    flagged = f"{directory.METRICS}. If contacts outnumber their buffer, raise options.max_contacts"
    for name, where in (("flagged", flagged), ("dropped", f"the first in {directory.FAILURE}")):
        if count := run.metrics[f"{name}_worlds"].sum():
            warn([f"{count:.0f} training episodes were {name}; see {where}"])
    warn(records.problems())
    summary = "settled error {settled_force_rms:.3g} N, peak force {peak_force:.3g} N".format(**errors)
    typer.echo(f"Worst of {len(records.time)} fresh episodes: {summary}. See {out / 'force.png'}")
