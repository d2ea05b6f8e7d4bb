"""`forcetrack sweep`"""

from pathlib import Path
from typing import Annotated

import typer

from forcetrack.cli import shared
from forcetrack.cli.shared import Episodes, TaskName
from forcetrack.errors import UserError


def sweep(
    config: TaskName,
    values: Annotated[list[str], typer.Argument(metavar="KEY=A,B,...", description="Such as seed=0,1,2.")],
    out: Annotated[Path, typer.Option(description="The folder for all runs and results.csv.")],
    episodes: Episodes = 64,
) -> None:
    """Train and judge every combination of some values. Run it again to go on after a stop."""
    from forcetrack.training.runs import sweeps

    planned = sweeps.plan(config, values, out, episodes)
    shared.start_jax()
    table = sweeps.run(planned)
    shared.print_tables([table])
    typer.echo(f"Wrote {out / sweeps.RESULTS}")
    if failed := [row[0] for row in table.rows if row[-1].startswith(sweeps.FAILED)]:
        raise UserError(f"these runs failed: {', '.join(failed)}")
