"""What the commands print: results on standard output, progress on standard error."""

import json
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

MAX_COLUMN_WIDTH = 48  # a longer cell pushes the rest of its own row along
LOG_SECONDS = 2.0  # between two lines of progress, where they cannot overwrite each other


def printable(text: str) -> str:
    """Spell out the control characters in a user's text, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_lines(lines: Iterable[str]) -> None:
    """Print the lines. A character that the output's encoding lacks is spelled out."""
    text = "\n".join(printable(line).rstrip() for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Lay rows of cells out in columns. Those whose indices are in `right` are set flush right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(MAX_COLUMN_WIDTH, max(map(cell_len, column))) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return gap + cell if index in right else cell + gap

    lines = []
    for row in cells:
        lines.append("  ".join(padded(index, cell) for index, cell in enumerate(row)))
    return lines


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows the stage: on one live line in a terminal, or now and then in a log."""
    console = Console(stderr=True)
    if console.is_terminal:
        spinner = Spinner("dots")
        line = Live(spinner, console=console, transient=True, redirect_stdout=False)

        def show(stage: str) -> None:
            spinner.update(text=Text(stage))
            line.start()  # only now, since some inputs have no progress to show

        try:
            yield show
        finally:
            line.stop()
        return
    due = 0.0

    def log(stage: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + LOG_SECONDS
            print(stage, file=sys.stderr, flush=True)

    yield log
