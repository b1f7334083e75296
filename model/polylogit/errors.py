"""The errors that a user can cause. Each message names the cause and, where there is one, the remedy.

PolylogitError            a wrong option or an impossible request
├── DataError             a file or batch that cannot be used as it is
│   └── RowError          ... because of one row
└── ModelFileError        a model file that cannot be read or written
"""

import difflib
import reprlib
from collections.abc import Iterable

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def quoted(value: object) -> str:
    """A user's value for a message: short, on one line, with control characters escaped."""
    return _SHORT.repr(value)


def listed(values: Iterable[object], most: int = 12) -> str:
    """The first few values, quoted, for a message."""
    items = list(values)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + more


def first_line(error: BaseException) -> str:
    """Of another library's message, which may go on for many."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def alternatives(wanted: str, available: Iterable[str]) -> str:
    """A sentence that shows the nearest spelling to `wanted`, or else what there is."""
    names = list(available)
    near = difflib.get_close_matches(wanted[:100], [name[:100] for name in names[:2000]], n=1, cutoff=0.7)
    return f"The nearest is {quoted(near[0])}." if near else f"There are: {listed(names) or 'none'}."


class PolylogitWarning(UserWarning):
    """Something the user should know of a result. The command line prints these as their message alone."""


class PolylogitError(ValueError):
    """Something the user can put right. The command line prints these without a traceback."""


class DataError(PolylogitError):
    """A file or batch that cannot be used as it is."""


class RowError(DataError):
    """A fault in one row of a batch. Rows count from 0."""

    def __init__(self, row: int, column: str | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row = row
        self.column = column
        self.problem = problem

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {quoted(self.column)}"
        return f"row {self.row}{column}: {self.problem}"

    def at(self, row: int) -> "RowError":
        """The same fault, where rows are counted from another start."""
        return RowError(row, self.column, self.problem)


class ModelFileError(PolylogitError):
    """A model file that cannot be read or written."""
