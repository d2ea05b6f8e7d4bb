"""What several verbs have in common."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from forcetrack import menagerie, tables
from forcetrack.errors import UserError

if TYPE_CHECKING:
    from forcetrack.sim import Record, System
    from forcetrack.training import Run

Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...", description="Such as targets.floor.value=5.", show_default=False
    ),
]
Scene = Annotated[
    str, typer.Argument(description="An MJCF or URDF file, menagerie:NAME, a task file, or a shipped task.")
]
TaskName = Annotated[str, typer.Argument(description="A task file, or a shipped task such as ball_hold.")]
Folder = Annotated[Path, typer.Argument(description="A run folder.")]
Seed = Annotated[int, typer.Option(ge=0, le=2**30, description="Of the first episode.")]
Episodes = Annotated[int, typer.Option(ge=1, le=10**6, description="How many fresh episodes.")]
Checkpoint = Annotated[
    Literal["best", "last"] | None, typer.Option(description="By default the best of a finished run.")
]
Trust = Annotated[
    bool, typer.Option("--trust", description="Run the Python code of a custom controller in a run folder.")
]
Engine = Annotated[
    Literal["forcetrack", "xla", "mujoco", "mjx", "brax"] | None,
    typer.Option(description="Another engine to run in."),
]
Json = Annotated[bool, typer.Option("--json", description="Print JSON in place of tables.")]


def is_scene(name: str) -> bool:
    return menagerie.is_named(name) or Path(name).suffix.lower() in (".xml", ".mjcf", ".urdf")


def start_jax() -> None:
    """Keep XLA's compiled programs beside the kernels, so that a second run starts sooner."""
    import jax

    from forcetrack.sim.kernel.runtime import cache

    folder = cache.private("xla")
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", cache.LIMIT)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _no_overrides(name: str, overrides: Sequence[str] | None) -> None:
    if overrides:
        raise UserError(f"{name} is not a task file, which an override such as {overrides[0]!r} needs")


def load_system(name: str, overrides: Sequence[str] | None) -> "System":
    """The system of a scene file, or of a task with its values set."""
    if is_scene(name):
        _no_overrides(name, overrides)
        start_jax()
        from forcetrack import sim

        return sim.load(name)
    from forcetrack.training.config.loader import load_config

    loaded = load_config(name, overrides or ())
    start_jax()
    from forcetrack.training.tasks.overrides import build_system

    return build_system(loaded)


def load_run(folder: Path, checkpoint: str | None, trust: bool) -> "Run":
    from forcetrack.training.runs import directory

    directory.stored_config(folder)
    start_jax()
    from forcetrack import training

    return training.load_run(folder, checkpoint, trust=trust)


def load_subject(
    name: str, overrides: Sequence[str] | None, checkpoint: str | None, trust: bool
) -> "Run | Record":
    """A run folder, a saved record, or a task with an untrained controller."""
    from forcetrack.training.config import loader
    from forcetrack.training.runs import directory

    path = Path(name)
    if path.is_dir() and ((path / directory.CONFIG).exists() or name not in loader.shipped()):
        _no_overrides(name, overrides)
        return load_run(path, checkpoint, trust)
    if checkpoint:
        raise UserError(f"{name} is not a run folder, so it has no checkpoint")
    if path.suffix.lower() == ".npz":
        _no_overrides(name, overrides)
        start_jax()
        from forcetrack import sim

        return sim.load_record(path)
    if is_scene(name):
        raise UserError(f"{name} is a scene; make a task of it with forcetrack init FOLDER --scene {name}")
    loaded = loader.load_config(name, overrides or ())
    if loaded.config.controller.module and not trust:
        raise UserError(f"{name}: its controller is Python code; read it, then allow it with --trust")
    start_jax()
    from forcetrack.training.runs import run

    return run.untrained(loaded)


def print_tables(shown: Iterable[tables.Table]) -> None:
    typer.echo("\n".join(map(tables.as_text, shown)))


def as_json(value: Any) -> str:
    """A number that is not finite becomes null, which any reader takes."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)


def warn(problems: Iterable[str]) -> None:
    for problem in problems:
        typer.echo(f"warning: {problem}", err=True)
