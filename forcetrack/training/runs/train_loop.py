"""Train a task into a run folder, from the start or from its checkpoint."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from tqdm import tqdm

from forcetrack.training import trainers
from forcetrack.training.config.loader import Loaded, load_config
from forcetrack.training.config.schema.learning import CLASSICAL
from forcetrack.training.policies import factory, tuning
from forcetrack.training.runs import checkpoints, directory, episodes, interrupts, run
from forcetrack.training.runs.directory import RunError
from forcetrack.training.tasks import memory_budget
from forcetrack.training.tasks.build import build_task
from forcetrack.training.trainers.shared import VALIDATION, Learner

SAVE_INTERVAL = 5.0  # [s] The most training that a kill can lose.
VALIDATIONS = 20  # in a run, to pick the best checkpoint
_NO_GRADIENT = 1e-6  # The loss has no unit and a size near 1, so a smaller gradient is rounding.

_log = logging.getLogger("forcetrack.training")
Report = Callable[[dict[str, float]], None]


def train(
    config: str | os.PathLike[str] | Loaded,
    out: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    resume: bool = False,
    controller: factory.Design | None = None,
    report: Report = lambda metrics: None,
    progress: bool | None = None,
    tuned: tuning.Tuned | None = None,
) -> run.Run:
    """`controller` makes your own module from `(inputs, outputs, key)`. `report` gets the metrics of each update.
    `tuned` is the task's baseline, if it is known already.

    Ctrl-C or SIGTERM saves what was learned. In a notebook, which also has a progress bar by default, the run is
    then returned; elsewhere the interrupt passes on. Under `jax.distributed` every process calls this, and
    the first writes the folder.
    """
    if isinstance(config, Loaded) and (overrides or controller):
        raise RunError("overrides and a controller need the name of a task, not one that is loaded already")
    overrides = [*overrides, *(["controller={kind: custom}"] if controller else [])]
    loaded, folder = (config if isinstance(config, Loaded) else load_config(config, overrides)), Path(out)
    in_notebook, writes = _in_notebook(), jax.process_index() == 0
    if resume and (folder / directory.CONFIG).exists():
        loaded = directory.resumed(folder, loaded)
    session = _Session(loaded, folder, controller, writes)
    with directory.claim(folder, resume) if writes else contextlib.nullcontext():
        try:
            with _bar(loaded, writes and (in_notebook if progress is None else progress)) as show:
                session.start(resume, tuned)
                session.learn(show, report)
        except KeyboardInterrupt:
            if not (in_notebook and session.now):
                raise
    return session.run()


class _Progress(NamedTuple):
    """Replaced as a whole, so that an interrupt never finds it half done."""

    learner: Learner
    updates: int
    best_loss: Any
    best: tuple[Any, int] | None  # a controller and its updates, if this process found it


class _Session:
    def __init__(self, loaded: Loaded, folder: Path, design: factory.Design | None, writes: bool) -> None:
        self.loaded, self.folder, self.writes = loaded, folder, writes
        self.whole = build_task(loaded)
        self.task = self.whole.first(loaded.config.train.seconds)
        self.plan = trainers.plan_of(loaded.config.train)
        self.first = factory.untrained(self.whole, loaded, design=design)
        steps = min(self.plan.window, self.task.steps) if self.plan.method == "shac" else self.task.steps
        with loaded.origin.at("train", "worlds"):
            size = memory_budget.of_training(self.task, self.first, self.plan.worlds, steps)
            memory_budget.require_room(
                size, "use fewer worlds, a smaller controller, train.seconds or train.method=shac"
            )
        self.now: Any = None
        self.history: list[dict[str, float]] = []
        self.written, self.baseline = 0, None

    def start(self, resume: bool, known: tuning.Tuned | None) -> None:
        last, settings = self.folder / directory.CHECKPOINTS["last"], self.loaded.config.controller
        self.baseline = known
        goes_on, kinds, controller = resume and last.exists(), factory.classical_kinds(settings), self.first
        if kinds and settings.gains is None and not goes_on:
            is_baseline, seconds = kinds == CLASSICAL, self.loaded.config.train.seconds
            tuned = (is_baseline and known) or tuning.tune(self.whole, seconds, kinds)
            controller = factory.untrained(self.whole, self.loaded, tuned)
            self.baseline = tuned if is_baseline else known
        learner = trainers.begin(self.task, controller, self.plan, trainers.numbers_of(self.loaded.config, 0))
        state: dict[str, Any] = learner._asdict() | {"best_loss": np.array(np.inf)}
        done = 0
        if goes_on:
            state, done = checkpoints.load(last, state)
            self.history = directory.read_metrics(self.folder, done)
        best_loss = float(state.pop("best_loss"))
        self.now = _Progress(_on_host(Learner(**state)), done, best_loss, None)

    def learn(self, *reports: Report) -> None:
        """The first update compiles, and may be stopped at once, since there is nothing yet to lose."""
        total, saved, caught = self.loaded.config.train.updates, -np.inf, None
        with contextlib.ExitStack() as signals, self._tensorboard() as log:
            try:
                while self.now.updates < total and not caught:
                    self._update()
                    caught = signals.enter_context(interrupts.deferred()) if caught is None else caught
                    if time.monotonic() - saved > SAVE_INTERVAL:
                        self.save()
                        saved = time.monotonic()
                    for report in (log, *reports):
                        report(self.history[-1])
            finally:
                self.save()
            if caught:
                _log.warning("stopped after %d updates; resume the same task to go on", self.now.updates)

    def _update(self) -> None:
        now, done, failure = self.now, self.now.updates + 1, self.folder / directory.FAILURE
        arguments = self.task, now.learner, self.plan, trainers.numbers_of(self.loaded.config, now.updates)
        learner, found, failed = _on_host(trainers.update(*arguments))
        metrics = {"update": done, **{name: float(x) for name, x in found.items()}}
        if metrics["dropped_worlds"] and self.writes and not failure.exists():
            self._create()
            trainers.replay(*arguments, failed).save(failure)
        self._require_progress(metrics)
        loss = self._validate(learner, done)
        if loss is not None and loss < now.best_loss:
            now = now._replace(best_loss=loss, best=(learner.controller, done))
        self.history.append(
            metrics | {"validation_loss": self.history[-1]["validation_loss"] if loss is None else loss}
        )
        self.now = now._replace(learner=learner, updates=done)

    def _validate(self, learner: Learner, done: int) -> float | None:
        """The loss on the same whole episodes each time, if it is due."""
        total = self.loaded.config.train.updates
        known = self.history and "validation_loss" in self.history[-1]
        if known and done < total and done % max(total // VALIDATIONS, 10):
            return None
        losses = episodes.run(self.whole, learner.controller, range(episodes.BATCH), VALIDATION)[1]["loss"]
        return float(losses.mean())

    def _require_progress(self, metrics: dict[str, float]) -> None:
        if metrics["dropped_worlds"] == self.plan.worlds:
            raise RunError(
                f"at update {metrics['update']} no world had a finite loss and gradient; look at "
                f"{self.folder / directory.FAILURE} with forcetrack viz, or shorten the episode or the time step"
            )
        if metrics["update"] == 1 and metrics["gradient_norm"] < _NO_GRADIENT:
            problem = (
                "no parameter of the controller reaches the loss: no actuator moves these forces or gaps"
            )
            raise self.loaded.origin.error(("targets",), f"{problem}, or they cost nothing as they are")

    @contextlib.contextmanager
    def _tensorboard(self) -> Generator[Report]:
        if not (self.writes and self.loaded.config.train.tensorboard):
            yield lambda metrics: None
            return
        from tensorboardX import SummaryWriter

        def log(metrics: dict[str, float]) -> None:
            for name in metrics.keys() - {"update"}:
                writer.add_scalar(name, metrics[name], int(metrics["update"]))

        self._create()
        with SummaryWriter(str(self.folder / "tensorboard"), purge_step=self.now.updates + 1) as writer:
            yield log

    def _create(self) -> None:
        if not (self.folder / directory.CONFIG).exists():
            directory.create(self.folder, self.loaded)

    def save(self) -> None:
        """The last checkpoint goes last, so nothing else is ever behind it."""
        now = self.now
        if not (self.writes and now and now.updates):
            return
        self._create()
        if self.baseline:
            run.save_baseline(self.folder, self.baseline)
        written, self.written = self.written, 0  # A write that fails leaves the next to start afresh.
        directory.write_metrics(self.folder, self.history[: now.updates], written)
        self.written = now.updates
        if now.best:
            checkpoints.save(
                self.folder / directory.CHECKPOINTS["best"], {"controller": now.best[0]}, now.best[1]
            )
        state = now.learner._asdict() | {"best_loss": np.array(now.best_loss)}
        checkpoints.save(self.folder / directory.CHECKPOINTS["last"], state, now.updates)

    def run(self) -> run.Run:
        now, best, config = self.now, self.folder / directory.CHECKPOINTS["best"], self.loaded.config
        controller = now.learner.controller
        if now.updates == config.train.updates and (now.best or best.exists()):
            controller = (
                now.best[0]
                if now.best
                else checkpoints.load(best, {"controller": controller})[0]["controller"]
            )
        return run.Run(self.folder, config, self.whole, controller, now.updates)


def _in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def _on_host(tree: Any) -> Any:
    """Host arrays fit any set of devices, and a learner that always comes from them is compiled once."""
    return jax.tree.map(lambda x: np.asarray(x) if eqx.is_array(x) else x, tree)


@contextlib.contextmanager
def _bar(loaded: Loaded, shown: bool) -> Generator[Report]:
    lively = sys.stdout.isatty() or _in_notebook()
    form = "{n}/{total} |{bar:24}| {elapsed}<{remaining} {desc}"
    first = "tuning and compiling" if factory.classical_kinds(loaded.config.controller) else "compiling"
    with tqdm(
        None,
        first,
        loaded.config.train.updates,
        file=sys.stdout,
        disable=not shown,
        mininterval=0.2 if lively else 20,
        bar_format=form,
    ) as bar:

        def show(metrics: dict[str, float]) -> None:
            bar.set_description_str(
                "error {force_rms:.3g} N, settled {settled_force_rms:.3g} N".format(**metrics), False
            )
            bar.update(metrics["update"] - bar.n)

        yield show
