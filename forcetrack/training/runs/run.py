"""A task with its controller, as a run folder holds them. Opening one executes nothing unasked."""

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forcetrack import files, sim, tables
from forcetrack.controllers import Scaled
from forcetrack.errors import choices
from forcetrack.training.config import schema, yaml_source
from forcetrack.training.config.loader import Loaded
from forcetrack.training.policies import factory, tuning
from forcetrack.training.policies.tuning import Tuned
from forcetrack.training.runs import checkpoints, directory, episodes
from forcetrack.training.runs.directory import RunError
from forcetrack.training.tasks.build import build_task
from forcetrack.training.tasks.task import Task


@dataclass(frozen=True, repr=False)
class Run:
    folder: Path | None  # None for a task that has not been trained
    config: schema.Config
    task: Task
    controller: Scaled
    updates: int  # that training has done

    def __repr__(self) -> str:
        return f"Run({self.folder and str(self.folder)!r}, {self.updates} of {self.config.train.updates} updates)"

    def _repr_html_(self) -> str:
        rows = [[name, column[0], column[-1]] for name, column in self.metrics.items() if name != "update"]
        return tables.as_html(
            repr(self), [tables.Table("Training", ["metric", "first update", "last update"], rows)]
        )

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """A column for each metric, with a row for each update."""
        rows = directory.read_metrics(self.folder, self.updates) if self.folder else []
        return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}

    def rollout(
        self, seed: int | range = 0, *, engine: str | None = None, baseline: bool = False
    ) -> sim.Record:
        """One fresh episode under the controller, or under the baseline; or a batch, for a range of seeds."""
        task = self.task.with_engine(engine) if engine else self.task
        seeds = seed if isinstance(seed, range) else [seed]
        records = episodes.run(task, self.baseline if baseline else self.controller, seeds)[0]
        return records if isinstance(seed, range) else records.world(0)

    def evaluate(self, episodes: int = 16) -> tuple[sim.Record, dict[str, float]]:
        """The episodes of seeds 0, 1, ..., and the worst of each of their errors [N] and losses."""
        records, errors = _episodes(self.task, self.controller, range(episodes))
        return records, {name: float(values.max()) for name, values in errors.items()}

    @property
    def has_baseline(self) -> bool:
        """Whether it is at hand, with no tuning."""
        return "tuned" in vars(self) or bool(self.folder and (self.folder / directory.BASELINE).is_file())

    @functools.cached_property
    def tuned(self) -> Tuned:
        """The best classical controller for the task. It is tuned on first use, and kept in the folder."""
        if self.folder and self.has_baseline:
            values, origin = yaml_source.read(self.folder / directory.BASELINE)
            with origin.at():
                return factory.given_gains(yaml_source.validate(schema.Controller, values, origin))
        tuned = tuning.tune(self.task, self.config.train.seconds)
        if self.folder:
            with contextlib.suppress(OSError):  # Someone else's folder can still be judged.
                save_baseline(self.folder, tuned)
        return tuned

    @property
    def baseline(self) -> Scaled:
        return Scaled(tuning.network(self.task, self.tuned), self.task.scales)


_episodes = episodes.run  # `Run.evaluate` has an argument of the module's name.


def save_baseline(folder: Path, tuned: Tuned) -> None:
    files.write_atomically(folder / directory.BASELINE, yaml_source.dump(tuned._asdict()).encode())


def untrained(loaded: Loaded) -> Run:
    task = build_task(loaded)
    return Run(None, loaded.config, task, factory.untrained(task, loaded), 0)


def load_run(
    folder: str | os.PathLike[str],
    checkpoint: str | None = None,
    *,
    trust: bool = False,
    controller: factory.Design | None = None,
) -> Run:
    """With its `best` or `last` checkpoint: by default the best of a finished run, and else the last.

    A custom controller needs its class as `controller`, or `trust`, which runs the folder's copy of its code.
    """
    folder = Path(folder)
    if checkpoint is not None and checkpoint not in directory.CHECKPOINTS:
        raise RunError(f"no checkpoint {checkpoint!r}; {choices(checkpoint, directory.CHECKPOINTS)}")
    loaded = directory.stored_config(folder)
    if loaded.config.controller.module and not (trust or controller):
        code = loaded.files["controller", "module"]
        raise RunError(
            f"{folder}: its controller is Python code; read {code}, then allow it with --trust or trust=True"
        )
    task = build_task(loaded)
    like = {"controller": factory.untrained(task, loaded, design=controller)}
    last, best = (folder / name for name in directory.CHECKPOINTS.values())
    stored, updates = checkpoints.load(last, like)
    if checkpoint == "best" or (
        checkpoint is None and updates == loaded.config.train.updates and best.exists()
    ):
        stored = checkpoints.load(best, like)[0]
    return Run(folder, loaded.config, task, stored["controller"], updates)
