"""The lines of the server's prediction log: one for each answered request."""

import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from polylogit.data import limits
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, Option, listed, quoted
from polylogit.schema.schema import Schema
from polylogit.schema.serialization import LoggedSchema, restored_schema
from polylogit.schema.spelling import folded

FIELDS = frozenset({"time", "request_id", "model", "version", "digest", "inputs", "outputs"})
_MAYBE_LINE = re.compile(r'^[ \t]*\{.*"(?:request_id|digest)"', re.MULTILINE)
_LINES_TRIED = 10  # to recognise a log, whose first lines may be torn
# A line may be torn within a character. So bytes that are no text are refused only in a whole line.
_ERRORS = "surrogateescape"
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_CHARACTER = "\uffff"  # UTF-8 holds it, and like a surrogate it is no word. U+FFFD would be one


class LoggedRequest(msgspec.Struct):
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


_decode = msgspec.json.Decoder(LoggedRequest).decode


@dataclass(frozen=True)
class LineSpan:
    """Some lines of a file. A server may add to the file, and every pass still reads the same lines."""

    position: int
    first_line: int
    characters: int
    checksum: int


Requests = dict[int, LoggedRequest | None]  # by the number of each one's line. None is a torn line.


def is_log_file(file: InputFile) -> bool:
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


def has_only_torn_line(file: InputFile) -> bool:
    """Whether the file holds no more than a torn line, as a log may just after it was rotated."""
    with file.text("replace") as text:
        first = text.readline(limits.MAX_LINE_BYTES)
        return first.startswith("{") and not first.endswith("\n")


def scan_spans(file: InputFile) -> Iterator[tuple[LineSpan, Requests]]:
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
            yield LineSpan(position, first, len(content), _checksum(content)), requests
            first += line_count


def read_spans(file: InputFile, spans: list[LineSpan]) -> Iterator[Requests]:
    """These spans, which follow one another, as `scan_spans` found them."""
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


def _requests(file: InputFile, first: int, content: str) -> Requests:
    numbered = enumerate(content.split("\n"), first)
    return {at: _request(file, at, line) for at, line in numbered if line and not line.isspace()}


def _request(file: InputFile, at: int, line: str) -> LoggedRequest | None:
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
        return msgspec.convert(json.loads(storable), LoggedRequest)
    except msgspec.ValidationError as error:
        raise invalid_line(file, at, str(error)) from None


def invalid_line(file: InputFile, at: int, problem: str) -> DataError:
    message = f"{file.name}, line {at}: this is no line of a prediction log. {problem}."
    return DataError(message, code="invalid_log")


# What the files of a prediction log hold, found in one pass before any row is read.

_SAMPLE_STRINGS = 8

CellKey = str | int  # of a cell: its key in a record, or its position in a list


@dataclass
class LoggedRowStats:
    """Of the rows that one model file answered."""

    schema: Schema | None = None
    recency: tuple[int, str] = (0, "")  # its highest version, and the time of the last line of that
    records: int = 0
    lists: int = 0
    bare_values: int = 0
    widths: set[int] = field(default_factory=set)  # of the lists
    keys: Counter[str] = field(default_factory=Counter)  # how many records have each
    twins: set[str] = field(default_factory=set)  # keys that are two columns, since one record has both

    # What stands in for a schema, where no line has it
    columns: list[str] | None = None
    first_index: int | None = None
    types: set[tuple[CellKey, type]] = field(default_factory=set)
    strings: dict[CellKey, set[str]] = field(default_factory=dict)  # the first few

    def add(self, request: LoggedRequest) -> None:
        if request.schema and not self.schema:
            self.schema = restored_schema(request.schema)
        version = int(request.version) if request.version.isdecimal() else 0
        self.recency = max(self.recency, (version, request.time))
        self.columns = request.columns or self.columns
        if request.first_index is not None:
            self.first_index = request.first_index
        for row in request.inputs:
            if isinstance(row, dict):
                self.records += 1
                self.keys.update(row.keys())
                self.twins |= twins_among(tuple(row))
                self._add_cells(row.keys(), row.values())
            elif isinstance(row, list):
                self.lists += 1
                self.widths.add(len(row))
                self._add_cells(range(len(row)), row)
            else:
                self.bare_values += 1

    def _add_cells(self, places: Iterable[CellKey], cells: Iterable[Any]) -> None:
        if self.schema:
            return
        types = list(map(type, cells))
        self.types.update(zip(places, types, strict=True))
        if str not in types:
            return
        for place, cell in zip(places, cells, strict=True):
            if type(cell) is str and len(sample := self.strings.setdefault(place, set())) < _SAMPLE_STRINGS:
                sample.add(cell)


@lru_cache(maxsize=64)
def twins_among(keys: tuple[str, ...]) -> frozenset[str]:
    """Those keys that differ from another only in letter case or spaces."""
    counts = Counter(map(folded, keys))
    return frozenset(key for key in keys if counts[folded(key)] > 1)


@dataclass(frozen=True)
class ScannedFile:
    file: InputFile
    is_compressed: bool  # asked as the file is scanned, or a bucket's object would be fetched again for it
    spans: list[LineSpan]
    torn: list[int]  # the numbers of the lines that are cut short


@dataclass(frozen=True)
class LogStatistics:
    model: str
    versions: dict[str, LoggedRowStats]  # by digest, the newest first
    files: list[ScannedFile]


def gather_statistics(files: Sequence[InputFile]) -> LogStatistics:
    """Of the model that the files' options name, or of their only one."""
    wanted = files[0].options.model
    models: set[str] = set()
    versions: dict[str, LoggedRowStats] = defaultdict(LoggedRowStats)
    scanned = []
    for file in files:
        log = ScannedFile(file, file.is_compressed, [], [])
        scanned.append(log)
        for span, requests in scan_spans(log.file):
            log.spans.append(span)
            for at, request in requests.items():
                if request is None:
                    log.torn.append(at)
                    continue
                models.add(request.model)
                if wanted not in (None, request.model):
                    continue
                try:
                    versions[request.digest].add(request)
                except (LookupError, TypeError):
                    problem = "Its schema is damaged, or from a later release"
                    raise invalid_line(log.file, at, problem) from None
    model = _chosen_model(sorted(models), wanted)
    if not any(each.records or each.lists or each.bare_values for each in versions.values()):
        raise DataError(f"The prediction log {files[0].name} has no rows yet.", code="no_rows")
    newest_first = sorted(versions.items(), key=lambda item: item[1].recency, reverse=True)
    return LogStatistics(model, dict(newest_first), scanned)


def _chosen_model(names: list[str], wanted: str | None) -> str:
    if wanted is None and len(names) > 1:
        problem = f"The prediction log is of several models: {listed(names)}. Name one with "
        raise DataError(problem, Option("model"), ".", code="missing_option")
    if wanted is not None and wanted not in names:
        problem = f": the prediction log has no model {quoted(wanted)}. It has {listed(names)}."
        raise DataError(Option("model"), problem, code="no_such_model")
    return wanted or "".join(names)
