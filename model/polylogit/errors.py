"""The errors that a user can cause, and warnings. Each names the cause and, where there is one, the remedy.

PolylogitError            a wrong option or an impossible request
├── DataError             a file or batch that cannot be used as it is
│   └── RowError          ... because of one row
└── ModelFileError        a model file that cannot be read or written
DeviceError               a fault of the GPU, which is neither the rows' nor the model file's
PolylogitWarning          something unusual in a result that is still right

A message is given in parts, so that each caller sees the options as it would write them:

    DataError("Name the decimal separator with ", Option("decimal"), ".", code="ambiguous_number")
"""

import difflib
import reprlib
import shlex
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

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


@dataclass(frozen=True)
class Option:
    """An option in a message: `Option("header", False)` is `--no-header`, and in Python `header=False`."""

    keyword: str
    value: bool | float | str | None = None

    def as_flag(self) -> str:
        name = self.keyword.replace("_", "-")
        if self.value is False:
            return f"--no-{name}"
        if self.value is None or self.value is True:
            return f"--{name}"
        text = str(self.value)
        is_one_word = shlex.quote(text) == text
        return f"--{name} {text if is_one_word else quoted(text)}"

    def as_keyword(self) -> str:
        return f"{self.keyword}=" if self.value is None else f"{self.keyword}={quoted(self.value)}"


class Excerpt(str):
    """A part of a warning that quotes single rows. It is shown, but left out of the model file."""


MessagePart: TypeAlias = str | Option


def any_of(*keywords: str) -> list[MessagePart]:
    """The parts of "a, b or c", for these options."""
    *others, last = map(Option, keywords)
    parts: list[MessagePart] = []
    for option in others:
        parts += [option, ", "]
    return [*parts[:-1], " or ", last]


def with_flags(parts: Iterable[MessagePart]) -> str:
    """A message as the commands and the service give it."""
    return "".join(part if isinstance(part, str) else part.as_flag() for part in parts)


def with_keywords(parts: Iterable[MessagePart]) -> str:
    """A message for a Python program. An option that opens it is the sentence's subject, and has no `=`."""
    texts = [part if isinstance(part, str) else part.as_keyword() for part in parts]
    if texts:
        texts[0] = texts[0].removesuffix("=")
    return "".join(texts)


class Problem(Exception):
    """What errors and warnings share. `code` is stable, and `row` counts from 0."""

    code: str

    def __init__(
        self, *parts: MessagePart, code: str | None = None, row: int | None = None, column: str | None = None
    ) -> None:
        super().__init__(with_keywords(parts))
        self.parts = parts
        self.code = code or self.code
        self.row = row
        self.column = column

    def with_flags(self) -> str:
        return with_flags(self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses take other arguments, so a copy is made without calling them."""
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[Problem], args: tuple[Any, ...]) -> Problem:
    return kind.__new__(kind, *args)


class PolylogitWarning(Problem, UserWarning):
    """Something the user should know of a result. The command line prints these as their message alone."""

    code = "warning"


def warn(warning: PolylogitWarning, stacklevel: int = 2) -> None:
    warnings.warn(warning, stacklevel=stacklevel + 1)


class PolylogitError(Problem, ValueError):
    """Something the user can put right. The command line prints these without a traceback."""

    code = "invalid_option"


class DataError(PolylogitError):
    """A file or batch that cannot be used as it is."""

    code = "invalid_data"


class RowError(DataError):
    """A fault in one row of a batch. `problem` is the message without the row and the column."""

    code = "invalid_value"
    row: int

    def __init__(self, row: int, column: str | None, problem: str, code: str | None = None) -> None:
        cell = "" if column is None else f", column {quoted(column)}"
        super().__init__(f"row {row}{cell}: {problem}", code=code, row=row, column=column)
        self.problem = problem

    def at(self, row: int) -> "RowError":
        """The same fault, where rows are counted from another start."""
        return RowError(row, self.column, self.problem, self.code)


class ModelFileError(PolylogitError):
    """A model file that cannot be read or written."""

    code = "invalid_model"


class DeviceError(Problem, RuntimeError):
    """The GPU is full or has failed. It is no `PolylogitError`, so that nothing blames a row or a file."""

    code = "device_unavailable"
