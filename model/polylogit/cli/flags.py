"""Arguments and options that several commands share."""

import functools
import inspect
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from polylogit.errors import Option, PolylogitError, quoted


def option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar or " ", rich_help_panel=panel or None, show_default=False
    )


ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="The .onnx file.", show_default=False)]
Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="Files, folders, globs or URLs; - is standard input.",
        show_default=False,
    ),
]
Labels = Annotated[str | None, option("", "FILE", "The labels, where they are in a second file.")]
On = Annotated[
    str | None, option("", "COL", "Join the labels to the rows by this column, and not by their order.")
]
LoggedModel = Annotated[
    str | None, option("", "NAME", "Whose rows to read, from a prediction log of several models.", "--model")
]
Json = Annotated[bool, option("", "", "Print the result as JSON.", "--json")]
Threshold = Annotated[
    float | None, option("", "T", "Of two classes, the second wins at or above this probability.")
]
Cost = Annotated[
    list[str] | None,
    option(
        "", "CLASS=NUMBER", "What it costs to miss a row of that class, where any other costs 1. Repeatable."
    ),
]
By = Annotated[
    list[str] | None, option("", "COL", "Give the figures for each value of this column too. Repeatable.")
]
Report = Annotated[str | None, option("", "FILE.html", "Also write a report, as one HTML file.")]
Reference = Annotated[str | None, option("", "CLASS", "Show the weights against this class.")]
Device = Annotated[Literal["cpu", "cuda", "auto"], typer.Option(help="Where onnxruntime runs the model.")]

_SCALE = "Large data"
MemoryLimit = Annotated[
    str | None, option(_SCALE, "SIZE", "Such as 4GB. By default, three quarters of the machine's memory.")
]
Scheduler = Annotated[
    str | None, option(_SCALE, "ADDRESS", "Work on this Dask cluster; local starts one on this machine.")
]

_FILES = "Reading files (worked out from the file unless given)"
_READING: dict[str, Any] = {
    "encoding": Annotated[str | None, option(_FILES, "NAME", "The text encoding, if it is not UTF-8.")],
    "sheet": Annotated[str | None, option(_FILES, "NAME", "A workbook's sheet, by name or position.")],
    "delimiter": Annotated[str | None, option(_FILES, "CHAR", "One character, tab or space.")],
    "header": Annotated[
        bool | None, option(_FILES, "", "Whether the first row holds names.", "--header/--no-header")
    ],
    "skip_rows": Annotated[int | None, option(_FILES, "N", "How many lines stand above the table.")],
    "decimal": Annotated[str | None, option(_FILES, ".|,", "The decimal mark.")],
    "date_order": Annotated[str | None, option(_FILES, "dmy|mdy", "Whether 03/04/2025 has the day first.")],
    "date_format": Annotated[str | None, option(_FILES, "FMT", "A strptime pattern, such as %Y%m%d.")],
    "missing": Annotated[
        list[str] | None,
        option(_FILES, "TEXT", "The only spellings of a missing cell, besides an empty one. Repeatable."),
    ],
    "quotes": Annotated[
        bool | None, option(_FILES, "", "Whether quotation marks enclose cells.", "--quotes/--no-quotes")
    ],
}


def costs_by_class(given: list[str] | None) -> dict[str, float]:
    costs: dict[str, float] = {}
    for text in given or ():
        label, _, number = text.rpartition("=")
        try:
            cost = float(number if label else "")
        except ValueError:
            raise PolylogitError(
                Option("cost"), f" is CLASS=NUMBER, such as bad=10, not {quoted(text)}."
            ) from None
        if costs.setdefault(label, cost) != cost:
            raise PolylogitError(Option("cost"), f" has two numbers for {quoted(label)}. Give one.")
    return costs


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading files. It gets those that were given, as `reading`."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        reading = {name: value for name in _READING if (value := given.pop(name)) is not None}
        # As on Ctrl-C, so that half-written files and local workers are cleared away.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        command(reading=reading, **given)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _READING.items()
    ]
    wrapper.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    wrapper.__annotations__ = command.__annotations__ | _READING
    return wrapper
