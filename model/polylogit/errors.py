"""The errors that a user can cause. Each message names the cause and, where there is one, the remedy.

PolylogitError            a wrong option or an impossible request
├── DataError             a file or batch that cannot be used as it is
│   └── RowError          ... because of one row
└── ModelFileError        a model file that cannot be read or written
"""

import reprlib

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def quoted(value: object) -> str:
    """A user's value for a message: short, on one line, with control characters escaped."""
    return _SHORT.repr(value)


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
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {quoted(self.column)}"
        return f"row {self.row}{column}: {self.problem}"


class ModelFileError(PolylogitError):
    """A model file that cannot be read or written."""
