"""Tasks in YAML, and controllers trained on them.

Names load on first use, so that a mistake in a config is reported with no wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forcetrack.training.building import load_task
    from forcetrack.training.config import load_config
    from forcetrack.training.evaluation import evaluate
    from forcetrack.training.exporting import export
    from forcetrack.training.identification import identify
    from forcetrack.training.runs import Run, load_run
    from forcetrack.training.session import train
    from forcetrack.training.task import Task

__all__ = ["Run", "Task", "evaluate", "export", "identify", "load_config", "load_run", "load_task", "train"]
_HOMES = [
    "runs",
    "task",
    "evaluation",
    "exporting",
    "identification",
    "config",
    "runs",
    "building",
    "session",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[__all__.index(name)]}"), name)
