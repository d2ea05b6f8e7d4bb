"""A run folder: the resolved task, its scene, the metrics and the checkpoint."""

import csv
import io
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from forcetrack import sim
from forcetrack.controllers import Scaled
from forcetrack.sim import mjcf
from forcetrack.training import checkpoints, config, trainer
from forcetrack.training.checkpoints import RunError
from forcetrack.training.config import Loaded
from forcetrack.training.schema import Config, Controller
from forcetrack.training.task import Task, build_task

CONFIG, METRICS, CHECKPOINT = "config.yaml", "metrics.csv", "checkpoint.safetensors"


@eqx.filter_jit
def _episodes(task: Task, controller: Scaled, seeds: Any) -> tuple[sim.Record, dict[str, jax.Array]]:
    """Training draws from another stream of keys, so these episodes are fresh."""
    records = jax.vmap(lambda seed: task.rollout(controller, jax.random.fold_in(jax.random.key(seed), 2)))(
        seeds
    )
    return records, jax.vmap(task.errors)(records)


@dataclass(frozen=True, repr=False)
class Run:
    folder: Path
    config: Config
    task: Task
    controller: Scaled
    updates: int  # that the controller has had

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self.updates} of {self.config.train.updates} updates)"

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """A column for each metric, with a row for each update."""
        rows = read_metrics(self.folder)[: self.updates]
        return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}

    def rollout(self, seed: int = 0) -> sim.Record:
        """One fresh episode under the controller."""
        return jax.tree.map(lambda x: x[0], _episodes(self.task, self.controller, np.array([seed]))[0])

    def evaluate(self, episodes: int = 16) -> tuple[sim.Record, dict[str, float]]:
        """The episodes of seeds 0, 1, ..., and the worst of each of their errors [N]."""
        records, errors = _episodes(self.task, self.controller, np.arange(episodes))
        return records, {name: float(np.max(np.asarray(values))) for name, values in errors.items()}


def untrained(task: Task, settings: Config) -> trainer.Learner:
    return _untrained(task, settings.controller, np.array(settings.seed))


@eqx.filter_jit
def _untrained(task: Task, settings: Controller, seed: Any) -> trainer.Learner:
    return trainer.begin(task.controller(settings, jax.random.key(seed)))


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Open a run. It holds data only, and none of it is executed."""
    folder = Path(folder)
    if not (folder / CONFIG).is_file():
        raise RunError(f"{folder}: not a run folder, since it has no {CONFIG}")
    loaded = config.load_config(folder / CONFIG)
    task = build_task(loaded)
    learner, updates = checkpoints.load(folder / CHECKPOINT, untrained(task, loaded.config))
    return Run(folder, loaded.config, task, learner.controller, updates)


def _scene_files(loaded: Loaded) -> dict[Path, Path]:
    """The scene, and all that it includes or loads, by their places in a run folder."""
    files = mjcf.files(loaded.scene)
    root = os.path.commonpath([file.parent for file in files])
    return {"scene" / file.relative_to(root): file for file in files}


def resolved(loaded: Loaded) -> Config:
    return loaded.config.model_copy(update={"scene": next(iter(_scene_files(loaded))).as_posix()})


def create(folder: Path, loaded: Loaded) -> None:
    for place, file in _scene_files(loaded).items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        if not ((folder / place).exists() and file.samefile(folder / place)):
            shutil.copyfile(file, folder / place)
    checkpoints.write_atomically(folder / CONFIG, config.dump(resolved(loaded)).encode())


def require_same(folder: Path, loaded: Loaded) -> None:
    """A run goes on only with the task that it began with."""
    before, now = (config.load_config(folder / CONFIG).config.model_dump(), resolved(loaded).model_dump())
    for key, value in now.items():
        if before[key] != value:
            raise loaded.origin.error((key,), f"cannot resume {folder}, which began with {before[key]}")
    for place, file in _scene_files(loaded).items():
        if (folder / place).read_bytes() != file.read_bytes():
            raise RunError(f"{file}: cannot resume, since it differs from {folder / place}")


def read_metrics(folder: Path) -> list[dict[str, float]]:
    rows = csv.DictReader((folder / METRICS).read_text().splitlines())
    return [{name: float(value) for name, value in row.items()} for row in rows]


def save(folder: Path, learner: trainer.Learner, metrics: list[dict[str, float]]) -> None:
    """The metrics go first, so they are never behind the checkpoint."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([*map(list, metrics[:1]), *([f"{x:.9g}" for x in row.values()] for row in metrics)])
    checkpoints.write_atomically(folder / METRICS, text.getvalue().encode())
    checkpoints.save(folder / CHECKPOINT, learner, len(metrics))
