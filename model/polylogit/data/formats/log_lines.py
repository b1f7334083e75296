"""The lines of the server's prediction log: one for each answered request."""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from polylogit.data import limits
from polylogit.data.file import File
from polylogit.errors import DataError
from polylogit.schema.logged import LoggedSchema

FIELDS = frozenset({"time", "request_id", "model", "version", "digest", "inputs", "outputs"})
_MAYBE_LINE = re.compile(r'^[ \t]*\{.*"(?:request_id|digest)"', re.MULTILINE)
_LINES_TRIED = 10  # to recognise a log, whose first lines may be torn
# A line may be torn within a character. So bytes that are no text are refused only in a whole line.
_ERRORS = "surrogateescape"
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_CHARACTER = "\uffff"  # UTF-8 holds it, and like a surrogate it is no word. U+FFFD would be one


class Request(msgspec.Struct):
    """What is read of a line."""

    time: str
    request_id: str | None
    model: str
    version: str
    digest: str
    inputs: list[Any]  # records, lists, or the bare values of a model's only column
    schema: LoggedSchema | None = None
    # For rows that are lists: the model's columns or, in a model of LIBSVM rows, the first value's index.
    columns: list[str] | None = None
    first_index: int | None = None


_decode = msgspec.json.Decoder(Request).decode


@dataclass(frozen=True)
class Span:
    """Some lines of a file. A server may add to the file, and every pass still reads the same lines."""

    position: int
    first_line: int
    characters: int
    checksum: int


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
        is_last = False
        while not is_last:
            position = text.tell()
            content = text.read(limits.CHUNK_BYTES // 2) + text.readline()
            if not content:
                return
            requests = _requests(file, first, content)
            line_count = content.count("\n")
            is_last = not content.endswith("\n")
            if requests.get(first + line_count) is None:  # a line that is unfinished may yet change
                content = content[: content.rfind("\n") + 1]
            yield Span(position, first, len(content), _checksum(content)), requests
            first += line_count


def read(file: File, spans: list[Span]) -> Iterator[Requests]:
    """These spans, which follow one another, as `scan` found them."""
    with file.text(_ERRORS) as text:
        text.seek(spans[0].position)
        for span in spans:
            content = text.read(span.characters)
            if _checksum(content) != span.checksum:
                message = f"{file.name} was rotated or rewritten while it was read. Read a copy of it."
                raise DataError(message, code="file_changed")
            yield _requests(file, span.first_line, content)


def _checksum(content: str) -> int:
    return zlib.crc32(content.encode(errors="surrogatepass"))


def _requests(file: File, first: int, content: str) -> Requests:
    numbered = enumerate(content.split("\n"), first)
    return {at: _request(file, at, line) for at, line in numbered if line and not line.isspace()}


def _request(file: File, at: int, line: str) -> Request | None:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        pass
    try:
        document = json.loads(line)  # which also takes NaN, and half of a surrogate pair
    except (ValueError, RecursionError):
        return None
    line.encode()  # refuses a file in another encoding
    storable = _SURROGATE.sub(_NO_CHARACTER, json.dumps(document, ensure_ascii=False))
    try:
        return msgspec.convert(json.loads(storable), Request)
    except msgspec.ValidationError as error:
        raise invalid_line(file, at, str(error)) from None


def invalid_line(file: File, at: int, problem: str) -> DataError:
    message = f"{file.name}, line {at}: this is no line of a prediction log. {problem}."
    return DataError(message, code="invalid_log")
