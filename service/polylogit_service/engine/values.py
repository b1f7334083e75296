"""The values that a request becomes, in turn: `Admitted → Job → Result → Reply`. None is ever changed.

They are msgspec's structs, which are several times as quick to make as frozen dataclasses.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from polylogit.errors import PolylogitError, RowError
from polylogit.schema.bound import Bound
from polylogit.schema.fields import is_list
from polylogit.schema.shapes import RawRows
from polylogit.table import Array
from polylogit_service.engine.options import Options
from polylogit_service.errors import TooLarge
from polylogit_service.models.differences import Ambiguity
from polylogit_service.models.served import ServedModel

Headers = tuple[tuple[str, str], ...]


class Pace(Enum):
    """How a reader goes through a body, from the quickest way to the slowest. `MachineCosts` times each."""

    BUFFER = auto()
    OBJECTS = auto()
    VALUES = auto()
    CELLS = auto()


class Reader(Struct, frozen=True):
    """`read` gives None to leave a body to the next reader, and raises `PolylogitError` to refuse it.

    It may run in the helper process, as a writer may. So it can be pickled, and uses only its argument.
    """

    read: Callable[["Admitted"], "Job | None"]
    pace: Pace
    # Only numbers go through a matrix, since a category's code must keep every digit.
    needs_all_numbers: bool = False


class Writer(Struct, frozen=True):
    write: Callable[["Job", "Result"], "Reply"]
    probability_bytes: int  # that each probability takes in the reply; 0 if it has none
    names_classes: bool = False  # so that the order of those probabilities does not matter


class Limits(Struct, frozen=True):
    rows: int
    depth: int  # of JSON
    reply_bytes: int

    def too_many_rows(self) -> TooLarge:
        return TooLarge(
            f"the rows are over the limit of {self.rows}: split the request", code="too_many_rows"
        )


class Call(Struct, frozen=True, eq=False):
    """What a request asks for, apart from its model and its rows. Requests that ask alike share one."""

    readers: tuple[Reader, ...]  # tried in order. The last never gives None
    writer: Writer
    options: Options
    limits: Limits
    is_logged: bool  # in the prediction log
    is_counted: bool = True  # in the metrics and for drift, as feedback and a shadow's rows are not
    is_shadowed: bool = False
    ambiguity: Ambiguity | None = None


class Admitted(Struct, frozen=True, gc=False):
    """A whole body, decompressed, and the model that will answer it whatever is swapped in meanwhile."""

    model: ServedModel
    call: Call
    body: bytes
    request_id: str | None

    def job(self, rows: RawRows, writer: Writer | None = None) -> "Job":
        """For a reader to give. It names a `writer` where the body itself says how to reply."""
        call = self.call
        count = max(map(len, rows.values()), default=0) if type(rows) is dict else len(rows)
        if count > call.limits.rows:
            raise call.limits.too_many_rows()
        writer = writer or call.writer
        if call.ambiguity and count:
            if type(rows) is not dict and any(map(is_list, rows)):
                call.ambiguity.check_columns()
            if writer.probability_bytes and not writer.names_classes:
                call.ambiguity.check_classes()
        return Job(self, rows, count, writer)


class Job(Struct, frozen=True, gc=False):
    """A body that has been read. Its rows are an array only if that is a matrix of numbers."""

    request: Admitted
    rows: RawRows
    count: int
    writer: Writer
    bound: Bound | None = None  # the rows, if they had to be bound to learn what that costs


class Result(Struct, frozen=True, gc=False):
    """The answer to N rows. `extras` has what the options added, by its key in the reply, one item a row."""

    probabilities: Array  # float32 [N, classes], or [N, 0] if nothing needs them
    labels: list[Any]
    warnings: Sequence[RowError]
    extras: dict[str, list[Any]]

    def part(self, start: int, stop: int) -> "Result":
        """The answer to some of the rows, as if they had been asked alone."""
        warnings = self.warnings
        if warnings:
            warnings = [each.at(each.row - start) for each in warnings if start <= each.row < stop]
        extras = self.extras
        if extras:
            extras = {key: items[start:stop] for key, items in extras.items()}
        return Result(self.probabilities[start:stop], self.labels[start:stop], warnings, extras)


class Reply(Struct, frozen=True, gc=False):
    body: bytes
    headers: Headers  # those that describe the body, with their names in lower case
    log_line: bytes = b""  # for the prediction log, if it is on
    labels: list[Any] = []  # for a shadow to be compared with, if there is one


Outcome = Reply | PolylogitError
