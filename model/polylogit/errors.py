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
    """Show a user's value in a message: short, on one line, and with control characters escaped."""
    return _SHORT.repr(value)


def listed(values: Iterable[object], limit: int = 12) -> str:
    """Quote the first few values for a message, and count the rest."""
    items = list(values)
    text = ", ".join(map(quoted, items[:limit]))
    if len(items) > limit:
        text += f" and {len(items) - limit:,} more"
    return text


def first_line(error: BaseException) -> str:
    """Return the first line of another library's message, which may have many."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def refuse_unknown_options(function: str, given: Iterable[str], known: list[str]) -> None:
    """Refuse a keyword that the function does not have, and suggest those that it has."""
    for name in given:
        if name not in known:
            raise PolylogitError(f"{function} has no option {name!r}. {alternatives(name, known)}")


def alternatives(wanted: str, available: Iterable[str]) -> str:
    """Return a sentence that shows the nearest spelling to `wanted`, or else lists what there is."""
    names = list(available)
    candidates = [name[:100] for name in names[:2000]]  # matching is slow, and the names may be a caller's
    nearest = difflib.get_close_matches(wanted[:100], candidates, n=1, cutoff=0.7)
    if nearest:
        return f"The nearest is {quoted(nearest[0])}."
    return f"There are: {listed(names) or 'none'}."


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
        if self.value is None:
            return f"{self.keyword}="
        return f"{self.keyword}={quoted(self.value)}"


class Excerpt(str):
    """A part of a warning that quotes single rows. It is shown, but left out of the model file."""


MessagePart: TypeAlias = str | Option


def any_of(*keywords: str) -> list[MessagePart]:
    """Return the parts of the phrase "a, b or c" for these options."""
    *others, last = map(Option, keywords)
    parts: list[MessagePart] = []
    for option in others:
        parts += [option, ", "]
    return [*parts[:-1], " or ", last]


def with_flags(parts: Iterable[MessagePart]) -> str:
    """Render a message for the commands and the service, which name options as flags."""
    return "".join(part if isinstance(part, str) else part.as_flag() for part in parts)


def with_keywords(parts: Iterable[MessagePart]) -> str:
    """Render a message for Python. An option that starts it is the sentence's subject, and has no `=`."""
    texts = [part if isinstance(part, str) else part.as_keyword() for part in parts]
    if texts:
        texts[0] = texts[0].removesuffix("=")
    return "".join(texts)


class Problem(Exception):
    """The base of errors and warnings. `code` is stable, and `row` counts from 0."""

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
        """Return the message with its options as command-line flags, instead of Python's keywords."""
        return with_flags(self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses take other arguments, so a copy is made without calling them."""
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[Problem], args: tuple[Any, ...]) -> Problem:
    return kind.__new__(kind, *args)


class PolylogitWarning(Problem, UserWarning):
    """A `UserWarning` of something unusual in a result.

    `code` names the kind of warning, and is stable. `row`, counted from 0, and `column` say where it is, or
    are None. The command line prints only the message.
    """

    code = "warning"


def warn(warning: PolylogitWarning, stacklevel: int = 2) -> None:
    warnings.warn(warning, stacklevel=stacklevel + 1)


class PolylogitError(Problem, ValueError):
    """A `ValueError` for something that the user can put right.

    `code` names the kind of error, and is stable. `row`, counted from 0, and `column` say where it is, or are
    None. The command line prints these errors without a traceback.
    """

    code = "invalid_option"


class DataError(PolylogitError):
    """A file or batch that cannot be used as it is."""

    code = "invalid_data"


class RowError(DataError):
    """An error in one row of a batch. `problem` is the message without the row and the column."""

    code = "invalid_value"
    row: int

    def __init__(self, row: int, column: str | None, problem: str, code: str | None = None) -> None:
        cell = "" if column is None else f", column {quoted(column)}"
        super().__init__(f"row {row}{cell}: {problem}", code=code, row=row, column=column)
        self.problem = problem

    def at(self, row: int) -> "RowError":
        """Return the same error with another row number, for rows counted from another start."""
        return RowError(row, self.column, self.problem, self.code)


class ModelFileError(PolylogitError):
    """A model file that cannot be read or written."""

    code = "invalid_model"


class DeviceError(Problem, RuntimeError):
    """The GPU is full or has failed. It is not a `PolylogitError`, so no row or file is blamed for it."""

    code = "device_unavailable"
