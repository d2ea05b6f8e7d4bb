"""`forcetrack gradcheck`"""

from typing import Annotated

import typer

from forcetrack.cli.shared import Overrides, Scene, load_system, print_tables, warn
from forcetrack.tables import Table


def gradcheck(
    scene: Scene,
    overrides: Overrides = None,
    seconds: Annotated[float, typer.Option(ge=1e-6, le=600, description="The length of the rollout.")] = 0.5,
    seed: Annotated[
        int, typer.Option(ge=0, description="For the start velocity, the action and the directions.")
    ] = 0,
) -> None:
    """Check gradients against finite differences and a halved time step. Fails if they differ."""
    system = load_system(scene, overrides)
    from forcetrack.sim.analysis.gradcheck import check

    report = check(system, seconds, seed)
    header = ["inputs", "autodiff", "finite difference", "halved step", "verdict"]
    print_tables(
        [
            Table("Derivatives along a random direction", header, report.comparisons),
            Table(
                "Gradient size against horizon",
                ["horizon [s]", "norm in the start velocity"],
                report.horizons,
            ),
            Table("Values that get no gradient", ["kind", "name"], report.silent),
        ]
    )
    warn(report.problems)
    if not report.passed:
        typer.echo(
            "error: the gradient fails here; if it grows with the horizon, try fewer --seconds", err=True
        )
        raise typer.Exit(1)
