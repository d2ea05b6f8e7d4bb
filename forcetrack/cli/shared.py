"""What several verbs have in common."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forcetrack.errors import UserError

if TYPE_CHECKING:
    from forcetrack.sim import System

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as targets.floor.value=5.", show_default=False),
]
Scene = Annotated[str, typer.Argument(help="An MJCF or URDF file, a task file, or a shipped task.")]


def start_jax() -> None:
    """Keep XLA's compiled programs beside the kernels, so that a second run starts sooner."""
    import jax

    from forcetrack.sim.kernel import cache

    folder = cache.private("xla")
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", cache.LIMIT)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def load_system(name: str, overrides: Sequence[str] | None) -> "System":
    """The system of a scene file, or of a task with its contacts set."""
    if Path(name).suffix.lower() in (".xml", ".mjcf", ".urdf"):
        if overrides:
            raise UserError(f"{name} is a scene; overrides such as {overrides[0]!r} need a task file")
        start_jax()
        from forcetrack import sim

        return sim.load(name)
    from forcetrack.training.config import load_config

    loaded = load_config(name, overrides or ())
    start_jax()
    from forcetrack.training.task import build_system

    return build_system(loaded)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain text that is never wrapped or cut, so that it can be searched."""
    cells = [[f"{x:.5g}" if isinstance(x, float) else str(x) for x in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    typer.echo("\n".join([title, *(lines if len(lines) > 1 else ["  none"]), ""]))
