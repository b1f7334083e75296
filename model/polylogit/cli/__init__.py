"""The `polylogit` command. Each subcommand imports what it needs when it runs, so `serve` starts quickly."""

import sys

import typer

from polylogit.errors import PolylogitError

app = typer.Typer(
    name="polylogit",
    help="Train a softmax-regression classifier to one ONNX file, and serve it over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def run(commands: typer.Typer) -> None:
    """Run the command line, printing a user's mistake as its message alone."""
    try:
        commands(prog_name="polylogit")
    except PolylogitError as error:
        sys.exit(f"error: {error}")
