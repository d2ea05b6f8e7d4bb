"""`forcetrack inspect`"""

import typer

from forcetrack.cli.shared import Overrides, Scene, load_system, print_table


def inspect(scene: Scene, overrides: Overrides = None) -> None:
    """List a scene's bodies, joints, actuators and contacts as they will be simulated."""
    system = load_system(scene, overrides)
    from forcetrack.sim import summary

    typer.echo(summary.headline(system) + "\n")
    for table in summary.tables(system):
        print_table(*table)
