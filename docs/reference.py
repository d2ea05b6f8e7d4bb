"""Write the reference of keys from the schema: python -m docs.reference > docs/reference.md"""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from forcetrack.training.config import schema
from forcetrack.training.config.schema import base, experiment, physics, signals, task

SECTIONS: list[
    tuple[str, Any, Any]
] = [  # a heading, its section, and the one whose keys are listed elsewhere
    ("A task", schema.Config, BaseModel),
    ("`scene`", task.Composed, BaseModel),
    ("`contacts`", physics.Contact, BaseModel),
    ("`bodies.NAME`", physics.Body, BaseModel),
    ("`geoms.NAME`", physics.Geom, BaseModel),
    ("`joints.NAME`", physics.Joint, BaseModel),
    ("`actuators.NAME`", physics.Actuator, BaseModel),
    ("`options`", physics.Options, BaseModel),
    ("A spread", schema.Spread, BaseModel),
    ("A signal", schema.Signal, BaseModel),
    ("`targets.NAME`", schema.Target, schema.Signal),
    ("`motions.NAME`, `pushes.NAME`", signals.SixAxes, BaseModel),
    ("`observations.NAME`", schema.Observation, BaseModel),
    ("`loss.NAME`", schema.Term, BaseModel),
    ("`episode`", task.Episode, BaseModel),
    ("`episode.start`", task.Start, BaseModel),
    ("`controller`", schema.Controller, BaseModel),
    ("`train`", schema.Train, BaseModel),
    ("A file for `identify`", experiment.Experiment, schema.Config),
    ("`measured.NAME`", experiment.Measurement, BaseModel),
    ("`search`", experiment.Search, BaseModel),
]


def rows(section: Any, known: Any) -> Iterator[str]:
    for name, field in section.model_fields.items():
        if known is BaseModel or name not in known.model_fields:
            options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            kinds = section.kinds_with(name) if issubclass(section, base.Kinded) else []
            parts = (
                field.description,
                ", ".join(f"`{x}`" for x in options),
                "For " * bool(kinds) + ", ".join(kinds),
            )
            shown = isinstance(field.default, int | float | str) or (
                isinstance(field.default, list) and field.default
            )
            default = (
                f"`{str(field.default).lower()}`"
                if shown
                else "required" * (field.is_required() and name != "kind")
            )
            yield f"| `{name}` | {default} | {'. '.join(filter(None, parts)) or 'See below'} |"


def page() -> str:
    lines = [
        "# Reference of keys",
        "",
        "Made from the schema by `python -m docs.reference`. [Tasks](tasks.md) explains them.",
    ]
    for heading, section, known in SECTIONS:
        intro = [section.__doc__, ""] if section.__doc__ else []
        lines += [
            "",
            f"## {heading}",
            "",
            *intro,
            "| Key | Default | |",
            "|---|---|---|",
            *rows(section, known),
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
