"""Train a task into a run folder, from the start or from its checkpoint."""

import contextlib
import os
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import filelock
import jax
import numpy as np

from forcetrack.training import checkpoints, runs, trainer
from forcetrack.training.checkpoints import RunError
from forcetrack.training.config import Loaded, load_config
from forcetrack.training.task import build_task

SAVE_INTERVAL = 5.0  # [s] The most training that a kill can lose.
_NO_GRADIENT = 1e-6  # The loss has no unit and a size near 1, so a smaller gradient is rounding.
_LOCK = ".lock"


def train(
    config: str | os.PathLike[str] | Loaded,
    out: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    resume: bool = False,
    report: Callable[[dict[str, float]], None] = lambda metrics: None,
) -> runs.Run:
    """`report` gets the metrics of each update. An interrupt saves what was learned before it passes on.

    Under `jax.distributed` every process calls this, and the first writes the folder.
    """
    loaded, folder = (config if isinstance(config, Loaded) else load_config(config, overrides), Path(out))
    settings, task, writes = loaded.config, build_task(loaded), jax.process_index() == 0
    with _claim(folder, resume) if writes else contextlib.nullcontext():
        learner, history = runs.untrained(task, settings), []
        if resume and (folder / runs.CONFIG).exists():
            runs.require_same(folder, loaded)
        if resume and (folder / runs.CHECKPOINT).exists():
            learner, done = checkpoints.load(folder / runs.CHECKPOINT, learner)
            history = runs.read_metrics(folder)[:done]
        # Host arrays fit any set of devices, and a learner that comes back from them unchanged in
        # kind needs no second compilation.
        progress, saved = (_on_host(learner), len(history)), time.monotonic()

        def save() -> None:
            if writes and progress[1]:
                if not (folder / runs.CONFIG).exists():
                    runs.create(folder, loaded)
                runs.save(folder, progress[0], history[: progress[1]])

        try:
            for index in range(len(history), settings.train.updates):
                numbers = tuple(
                    map(np.array, (settings.seed, index, trainer.learning_rate(settings.train, index)))
                )
                learner, metrics = _on_host(trainer.update(task, progress[0], numbers, settings.train.worlds))
                history.append({"update": index + 1, **{name: float(x) for name, x in metrics.items()}})
                _require_progress(loaded, history[-1])
                progress = learner, index + 1
                if index == 0 or time.monotonic() - saved > SAVE_INTERVAL:
                    save()
                    saved = time.monotonic()
                report(history[-1])
        finally:
            save()
    return runs.Run(folder, runs.resolved(loaded), task, progress[0].controller, progress[1])


def _on_host(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x) if eqx.is_array(x) else x, tree)


@contextlib.contextmanager
def _claim(folder: Path, resume: bool) -> Generator[None]:
    """Hold the folder against other processes, and never write over what is in it."""
    folder.mkdir(parents=True, exist_ok=True)
    contents = {path.name for path in folder.iterdir()} - {_LOCK}
    if runs.CONFIG in contents and not resume:
        raise RunError(f"{folder} already holds a run; choose another folder, or go on with --resume")
    unfinished = resume and (folder / _LOCK).exists()
    if contents and runs.CONFIG not in contents and not unfinished:
        raise RunError(f"{folder} is not empty; choose a new folder")
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise RunError(f"{folder} is being trained by another process") from None
    with lock:
        yield


def _require_progress(loaded: Loaded, metrics: dict[str, float]) -> None:
    if metrics["dropped_worlds"] == loaded.config.train.worlds:
        raise RunError(
            f"at update {metrics['update']} no world had a finite loss and gradient; run "
            "forcetrack gradcheck on the task, or shorten the episode or the time step"
        )
    if metrics["update"] == 1 and metrics["gradient_norm"] < _NO_GRADIENT:
        raise loaded.origin.error(
            ("targets",),
            "no parameter of the controller reaches the loss: no actuator moves these forces or gaps",
        )
