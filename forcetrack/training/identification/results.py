"""What a fit found."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from forcetrack import files, sim, tables
from forcetrack.training.config import yaml_source


class Shown(NamedTuple):
    """One trial, with (sample, number) arrays by measurement."""

    name: str
    held_out: bool
    time: np.ndarray
    measured: dict[str, np.ndarray]
    predicted: dict[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class Fit:
    system: sim.System  # with the fitted values
    sections: dict[str, Any]  # the same, as a task file has them
    report: dict[str, Any]
    trials: list[Shown]
    units: dict[str, str]  # by measurement

    def __repr__(self) -> str:
        return "\n".join([*map(tables.as_text, self.tables()), *self.report["problems"]])

    def _repr_html_(self) -> str:
        problems = tables.Table("Problems", ["problem"], [[problem] for problem in self.report["problems"]])
        return tables.as_html(f"Fit to {len(self.trials)} trials", [*self.tables(), problems])

    @property
    def values(self) -> dict[str, float]:
        """By names such as `bodies.cube.mass`."""
        return {name: x["value"] for name, x in self.report["values"].items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a file for the `values` key of a task."""
        files.write_atomically(Path(path), yaml_source.dump(self.sections).encode())

    def tables(self) -> list[tables.Table]:
        values = [[name, *x.values()] for name, x in self.report["values"].items()]
        errors = [[name, *x.values()] for name, x in self.report["errors"].items()]
        counts = "{fitted_trials} fitted and {held_out_trials} held-out trials".format(**self.report)
        return [
            tables.Table("Fitted values", ["name", "value", "standard error", "first guess"], values),
            tables.Table(
                f"RMS errors over {counts}",
                ["name", "unit", "fitted", "held out", "held out, start as measured"],
                errors,
            ),
        ]
