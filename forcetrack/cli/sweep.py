"""`forcetrack sweep`"""

from pathlib import Path
from typing import Annotated

import typer

from forcetrack.cli import shared
from forcetrack.cli.shared import Episodes, TaskName


def sweep(
    config: TaskName,
    values: Annotated[list[str], typer.Argument(metavar="KEY=A,B,...", help="Such as seed=0,1,2.")],
    out: Annotated[Path, typer.Option(help="The folder for all runs and results.csv.")],
    episodes: Episodes = 64,
) -> None:
    """Train and judge every combination of some values. Run it again to go on after a stop."""
    from forcetrack.training import sweeps

    planned = sweeps.plan(config, values, out, episodes)
    shared.start_jax()
    shared.print_tables([sweeps.run(planned)])
    typer.echo(f"Wrote {out / sweeps.RESULTS}")
