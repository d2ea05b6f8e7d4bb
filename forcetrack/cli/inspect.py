"""`forcetrack inspect`"""

import typer

from forcetrack.cli.shared import Overrides, Scene, is_scene, load_system, print_tables
from forcetrack.tables import Table


def inspect(scene: Scene, overrides: Overrides = None) -> None:
    """List a scene's bodies, joints, actuators and contacts, and what a task's controller will see."""
    system = load_system(scene, overrides)
    from forcetrack import training
    from forcetrack.sim.model import summary

    parts = system.source, system.topology, system.parameters
    shown = summary.tables(*parts)
    if not is_scene(scene) and system.nu:
        task = training.load_task(scene, overrides or ())
        scales = [x.tolist() for x in task.scales[:4]]
        seen = [[*entry, *numbers] for entry, *numbers in zip(task.observed, *scales[:2], strict=True)]
        shown += [
            Table(
                "Targets",
                ["name", "between", "measure"],
                [[x.name, ", ".join(x.between), x.measure] for x in task.gauges],
            ),
            Table("Observations", ["name", "unit", "scale", "offset"], seen),
            Table(
                "Actions",
                ["name", "centre", "scale"],
                list(zip(system.source.names["actuator"], *scales[2:], strict=True)),
            ),
            Table(
                "Loss terms",
                ["name", "kind", "weight", "scale"],
                [[name, x.kind, float(x.weight), float(x.scale.min())] for name, x in task.terms.items()],
            ),
        ]
    typer.echo(summary.headline(*parts) + "\n")
    print_tables(shown)
