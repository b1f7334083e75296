"""A request, the options that it shares with similar requests, and its reply.

msgspec's structs are quicker to make than dataclasses, and slower to change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from msgspec import Struct

from polylogit.errors import PolylogitError
from polylogit.schema.batches import RawRows
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.result import Result
from polylogit_service.errors import TooLarge
from polylogit_service.models.differences import Ambiguity
from polylogit_service.models.served_model import ServedModel

Headers = tuple[tuple[str, str], ...]


class Reply(Struct, gc=False):
    """The body of a response, with what the server needs to know of it afterwards."""

    body: bytes
    headers: Headers  # those that describe the body, with their names in lower case
    log_line: bytes = b""  # for the prediction log, if it is on
    labels: Sequence[Any] = ()  # for a shadow to be compared with, if there is one
    rows: int = 0  # the request's, if it was read in a subprocess


Outcome = Reply | PolylogitError


class ParserSpeed(float, Enum):
    """The seconds that a reader takes for a byte, of the slowest body that it accepts."""

    BINARY = 1e-9  # the body is the array
    BUFFER = 4e-9  # compiled code parses text into one array
    OBJECTS = 20e-9  # compiled code parses text into Python's objects
    VALUES = 150e-9  # Python looks at each value
    CELLS = 600e-9  # Python also parses each value


class Reader(Struct, frozen=True):
    """One way to parse a body.

    `read` returns the body's rows, or None to leave it to the next reader. It raises to refuse the body. It
    may run in a subprocess, as a writer may, so it must be picklable and use only its argument.
    """

    read: Callable[["Request"], RawRows | None]
    speed: ParserSpeed
    # Only numbers go through a matrix, since a category's code must keep every digit.
    needs_all_numbers: bool = False
    needs_pictures: bool = False


class Writer(Struct, frozen=True):
    """One format of reply. `write` returns a reply for each request of a result."""

    write: Callable[[Result], list[Reply]]
    probability_bytes: int  # the size of one probability in the reply, or 0 if it has none
    names_classes: bool = False  # if it does, the order of the probabilities does not matter


def one_by_one(write: Callable[[Result], Reply], result: Result) -> list[Reply]:
    """Write each request's reply alone, for a format that gains nothing by writing them together."""
    return list(map(write, result.parts()))


class SizeLimits(Struct, frozen=True):
    rows: int
    depth: int  # of JSON
    reply_bytes: int

    def too_many_rows(self) -> TooLarge:
        return TooLarge(
            f"the rows are over the limit of {self.rows}: split the request", code="too_many_rows"
        )


class RequestOptions(Struct, frozen=True, eq=False):
    """All that a request asks for but its model and its rows. Requests that share one can share a batch."""

    readers: tuple[Reader, ...]  # tried in order. The last never gives None
    writer: Writer
    query: QueryOptions
    limits: SizeLimits
    is_logged: bool = False  # whether it goes to the prediction log
    is_counted: bool = False  # whether it counts in metrics and drift, unlike feedback and a shadow's rows
    is_shadowed: bool = False
    ambiguity: Ambiguity | None = None

    def reply_too_large(self) -> TooLarge:
        limit = f"the limit of {self.limits.reply_bytes} bytes (--max-reply)"
        if self.is_logged:
            problem = (
                f"the reply, or its line in the prediction log, would be over {limit}: split the request"
            )
        else:
            problem = f"the reply would be over {limit}: split the request, or lower explain or top_k"
        return TooLarge(problem, code="reply_too_large")


class BodyHolder(Protocol):
    """Anything whose body counts in the buffer budget."""

    body: bytes
    body_bytes: int

    @property
    def is_waiting(self) -> bool:
        """Whether its body is whole and it still waits for an outcome."""


@dataclass(slots=True, eq=False)
class Request:
    """One prediction, from its headers until its reply has been sent."""

    model: ServedModel  # this answers it, whatever is swapped in meanwhile
    options: RequestOptions
    writer: Writer  # the options' own, unless a reader finds that the body says how to reply
    body: bytes = b""
    id: bytes | None = None
    trace_id: bytes | None = None

    # These are set once its batch has been read. The rows are an array only if that is a matrix of numbers.
    rows: RawRows | None = None
    count: int = 0
    rows_json: bytes | None = None  # for the prediction log, where the body has them as it writes them

    # `Admission` keeps these. `respond` is set from when the body is whole until the request is settled.
    respond: Callable[[Outcome], None] | None = None
    deadline: float = 0  # when its batch must have started, on the monotonic clock
    body_bytes: int = 0
    reply_bytes: int = 0

    @property
    def is_waiting(self) -> bool:
        return self.respond is not None
