"""The `forcetrack` command. A verb imports JAX only once its input has been checked."""

import logging
import sys

import typer

from forcetrack.cli import gradcheck, inspect, train
from forcetrack.errors import UserError

app = typer.Typer(
    help="Differentiable rigid-body contact, and controllers trained to track contact forces.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for verb in (train.train, inspect.inspect, gradcheck.gradcheck):
    app.command()(verb)


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("forcetrack").addHandler(handler)
    try:
        app(prog_name="forcetrack")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
