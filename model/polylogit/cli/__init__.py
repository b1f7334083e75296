"""The `polylogit` command. Each subcommand imports what it needs when it runs, so `serve` starts quickly."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from polylogit.cli.data_commands import evaluate, predict
from polylogit.cli.install_cuda import install_cuda
from polylogit.cli.model_commands import decide, export, inspect
from polylogit.cli.train import train
from polylogit.errors import DeviceError, PolylogitError, PolylogitWarning

# New objects between two garbage collections. With Python's default, every import or batch triggers some.
GC_THRESHOLD = 20_000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"polylogit {version('polylogit')}")
        raise typer.Exit


@app.callback()
def _polylogit(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Train a softmax-regression classifier to one ONNX file, and serve it over HTTP."""


def _unwrapped(docstring: str) -> str:
    """Put each paragraph on one line, since Typer keeps line breaks and then wraps the lines again."""
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in docstring.split("\n\n"))


for _command in (train, predict, evaluate, decide, inspect, export, install_cuda):
    app.command(help=_unwrapped(_command.__doc__ or ""))(_command)


def run(commands: typer.Typer) -> None:
    """Run the command line, printing a user's mistake or a warning as its message alone."""
    warnings.formatwarning = _format_warning
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # or Python searches every module for garbage on its way out
    try:
        commands(prog_name="polylogit")
    except (PolylogitError, DeviceError) as error:
        sys.exit(f"error: {error.with_flags()}")


def _format_warning(message: Warning | str, *_: object, **__: object) -> str:
    text = message.with_flags() if isinstance(message, PolylogitWarning) else message
    return f"warning: {text}\n"
