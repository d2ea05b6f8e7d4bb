"""Tasks in YAML, and controllers trained on them.

Names load on first use, so that a mistake in a config is reported with no wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forcetrack.training.config.loader import load_config
    from forcetrack.training.exporting import export
    from forcetrack.training.identification import identify
    from forcetrack.training.runs.evaluation import evaluate
    from forcetrack.training.runs.run import Run, load_run
    from forcetrack.training.runs.train_loop import train
    from forcetrack.training.tasks.build import load_task
    from forcetrack.training.tasks.task import Task

__all__ = ["Run", "Task", "evaluate", "export", "identify", "load_config", "load_run", "load_task", "train"]
_HOMES = {
    "Run": "runs.run",
    "Task": "tasks.task",
    "evaluate": "runs.evaluation",
    "export": "exporting",
    "identify": "identification",
    "load_config": "config.loader",
    "load_run": "runs.run",
    "load_task": "tasks.build",
    "train": "runs.train_loop",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
