"""Tasks in YAML, and controllers trained on them.

Names load on first use, so that a mistake in a config is reported with no wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forcetrack.training.config import load_config
    from forcetrack.training.runs import Run, load_run
    from forcetrack.training.session import train
    from forcetrack.training.task import Task, load_task

__all__ = ["Run", "Task", "load_config", "load_run", "load_task", "train"]
_HOMES = dict(zip(__all__, ["runs", "task", "config", "runs", "task", "session"], strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
