"""The `forcetrack` command. A verb imports JAX only once its input has been checked."""

import logging
import signal
import sys

import typer

from forcetrack.cli import evaluate, export, gradcheck, identify, init, inspect, rollout, sweep, train, viz
from forcetrack.errors import UserError

app = typer.Typer(
    description="Differentiable rigid-body contact, and controllers trained to track contact forces.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (init, inspect, train, evaluate, viz, rollout, sweep, export, identify, gradcheck):
    verb = module.__name__.rpartition(".")[2]
    app.command("eval" if module is evaluate else verb)(getattr(module, verb))


class _Once(logging.Filter):
    """A sweep builds the same task many times."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        count = len(self.seen)
        self.seen.add(record.getMessage())
        return len(self.seen) > count


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    handler.addFilter(_Once())
    logging.getLogger("forcetrack").addHandler(handler)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Every write is atomic, and training saves first.
    try:
        app(prog_name="forcetrack")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
