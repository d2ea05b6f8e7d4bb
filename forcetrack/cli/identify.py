"""`forcetrack identify`"""

from pathlib import Path
from typing import Annotated

import typer

from forcetrack import files
from forcetrack.cli import shared
from forcetrack.cli.shared import Json, Overrides


def identify(
    config: Annotated[
        Path, typer.Argument(description="A YAML file that names the scene, the trials and what to fit.")
    ],
    overrides: Overrides = None,
    *,
    out: Annotated[
        Path, typer.Option(description="The folder to make, for values.yaml, report.json and fit.png.")
    ],
    json: Json = False,
) -> None:
    """Fit physical values to recorded poses and forces."""
    from forcetrack.training.config import loader as configs
    from forcetrack.training.runs import directory

    loaded = configs.load_experiment(config, overrides or ())
    directory.require_free(out, False)
    shared.start_jax()
    from forcetrack import training, viz

    fit = training.identify(loaded)
    fit.save(out / "values.yaml")
    files.write_atomically(out / "report.json", shared.as_json(fit.report).encode())
    files.write_atomically(out / "fit.png", viz.plot_fit(fit).encoded("png"))
    if json:
        typer.echo(shared.as_json(fit.report))
    else:
        shared.print_tables(fit.tables())
        typer.echo(f"See {out / 'fit.png'}. A task takes these values with `values: {out / 'values.yaml'}`.")
    shared.warn(fit.report["problems"])
