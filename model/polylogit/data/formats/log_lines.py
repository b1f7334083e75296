"""The lines of the server's prediction log: one for each answered request."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from polylogit.data import limits
from polylogit.data.file import File
from polylogit.errors import DataError

FIELDS = frozenset({"time", "request_id", "model", "version", "digest", "inputs", "outputs"})
_MAYBE_LINE = re.compile(r'^[ \t]*\{.*"digest"', re.MULTILINE)
_LINES_TRIED = 10  # to recognise a log, whose first lines may be torn
# A line may be torn within a character. So bytes that are no text are refused only in a whole line.
_ERRORS = "surrogateescape"

Row = dict[str, Any] | list[Any]


class Request(msgspec.Struct):
    """What is read of a line."""

    time: str
    request_id: str | None
    model: str
    digest: str
    inputs: list[Row]
    # For rows that are lists: the model's columns or, in a model of LIBSVM rows, the first value's index.
    columns: list[str] | None = None
    first_index: int | None = None


_decode = msgspec.json.Decoder(Request).decode


@dataclass(frozen=True)
class Span:
    """Some lines of a file. A server may add to the file, and every pass still reads the same lines."""

    position: int
    lines: range  # their numbers


Requests = dict[int, Request | None]  # by the number of each one's line. None is a torn line.


def recognises(file: File) -> bool:
    start = file.start().decode(file.options.codec, "replace")
    if not _MAYBE_LINE.search(start):
        return False
    with file.text("replace") as text:
        for _ in range(_LINES_TRIED):
            try:
                first = json.loads(text.readline())
            except (ValueError, RecursionError):
                continue
            return isinstance(first, dict) and first.keys() >= FIELDS
    return False


def is_only_begun(file: File) -> bool:
    """Whether the file holds no more than a torn line, as a log may just after it was rotated."""
    with file.text("replace") as text:
        first = text.readline(limits.MAX_LINE_BYTES)
        return first.startswith("{") and not first.endswith("\n")


def scan(file: File) -> Iterator[tuple[Span, Requests]]:
    """The whole file as it is now, a chunk at a time. A line is as long as its request made it."""
    with file.text(_ERRORS) as text:
        first = 1
        while True:
            position = text.tell()
            lines = _next_lines(text)
            if not lines:
                return
            span = Span(position, range(first, first + len(lines)))
            yield span, _requests(file, span, lines)
            if not lines[-1].endswith("\n"):  # the rest of it may arrive, and is no line of its own
                return
            first = span.lines.stop


def read(file: File, spans: list[Span], torn: frozenset[int]) -> Iterator[Requests]:
    """These spans, which follow one another, as `scan` found them."""
    with file.text(_ERRORS) as text:
        text.seek(spans[0].position)
        for span in spans:
            requests = _requests(file, span, [text.readline() for _ in span.lines])
            found = {at: request for at, request in requests.items() if at not in torn}
            if None in found.values():
                raise DataError(f"{file.name} was rotated or rewritten while it was read. Read a copy of it.")
            yield dict(found)


def _next_lines(text: IO[str]) -> list[str]:
    lines = []
    size = 0
    while size < limits.CHUNK_BYTES // 2 and (line := text.readline()):
        lines.append(line)
        size += len(line)
        if not line.endswith("\n"):
            break
    return lines


def _requests(file: File, span: Span, lines: list[str]) -> Requests:
    numbered = zip(span.lines, lines, strict=True)
    return {at: _request(file, at, line) for at, line in numbered if not line.isspace()}


def _request(file: File, at: int, line: str) -> Request | None:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        pass
    try:
        document = json.loads(line)  # which also takes NaN and half of a surrogate pair, as the server writes
    except (ValueError, RecursionError):
        return None
    line.encode()  # refuses a file in another encoding
    try:
        return msgspec.convert(document, Request)
    except msgspec.ValidationError as error:
        raise DataError(f"{file.name}, line {at}: this is no line of a prediction log. {error}.") from None
