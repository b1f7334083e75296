"""Reads the lines of the server's prediction log, which has one for each answered request.

`gather_statistics` scans the files once, to find what they hold before any row is read. A line that the
server had not finished writing is called torn, and is left out.
"""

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
from polylogit.data.formats.json_files import LOG_FIELDS, NOT_JSON, parse_line
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, Option, listed, quoted
from polylogit.schema.descriptions import LoggedSchema, restored_schema
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded

_MAYBE_LINE = re.compile(r'^[ \t]*\{.*"(?:request_id|digest)"', re.MULTILINE)
_LINES_TRIED = 10  # to recognise a log, whose first lines may be torn
# A line may be torn within a character. So bytes that are no text are refused only in a whole line.
_ERRORS = "surrogateescape"
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_CHARACTER = "\uffff"  # UTF-8 holds it, and like a surrogate it is no word. U+FFFD would be one


_SAMPLE_STRINGS = 8
CellKey = str | int  # a cell's key in a record, or its position in a list


class LoggedRequest(msgspec.Struct):
    """The fields of a line that are read."""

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
            first = parse_line(text.readline())
            if first is not NOT_JSON:
                return isinstance(first, dict) and first.keys() >= LOG_FIELDS
    return False


def has_only_torn_line(file: InputFile) -> bool:
    """Return whether the file holds no more than a torn line, as a log may just after it was rotated."""
    with file.text("replace") as text:
        first = text.readline(limits.MAX_LINE_BYTES)
        return first.startswith("{") and not first.endswith("\n")


def scan_spans(file: InputFile) -> Iterator[tuple[LineSpan, Requests]]:
    """Yield the whole file as it is now, a span at a time. A line may be of any length."""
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
    """Yield the requests of these spans, which follow one another, exactly as `scan_spans` found them."""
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
    requests = {}
    for line_number, line in enumerate(content.split("\n"), first):
        if line and not line.isspace():
            requests[line_number] = _request(file, line_number, line)
    return requests


def _request(file: InputFile, line_number: int, line: str) -> LoggedRequest | None:
    """Return the request on a line, or None if the line is torn."""
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        pass
    document = parse_line(line)  # which is slower, but also takes NaN and half of a surrogate pair
    if document is NOT_JSON:
        return None
    line.encode()  # refuses a file in another encoding
    storable = _SURROGATE.sub(_NO_CHARACTER, json.dumps(document, ensure_ascii=False))
    try:
        return msgspec.convert(json.loads(storable), LoggedRequest)
    except msgspec.ValidationError as error:
        raise invalid_line(file, line_number, str(error)) from None


def invalid_line(file: InputFile, line_number: int, problem: str) -> DataError:
    message = f"{file.name}, line {line_number}: this is no line of a prediction log. {problem}."
    return DataError(message, code="invalid_log")


@dataclass
class LoggedRowStats:
    """Statistics of the rows that one model file answered."""

    schema: Schema | None = None
    recency: tuple[int, str] = (0, "")  # its highest version, and the time of the last line of that
    records: int = 0
    lists: int = 0
    bare_values: int = 0
    widths: set[int] = field(default_factory=set)  # of the lists
    keys: Counter[str] = field(default_factory=Counter)  # how many records have each
    # Keys that differ only in case or spaces, and are two columns since one record has both.
    case_variants: set[str] = field(default_factory=set)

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
                self.case_variants |= case_variants_among(tuple(row))
                self._add_cells(row.keys(), row.values())
            elif isinstance(row, list):
                self.lists += 1
                self.widths.add(len(row))
                self._add_cells(range(len(row)), row)
            else:
                self.bare_values += 1

    def _add_cells(self, keys: Iterable[CellKey], cells: Iterable[Any]) -> None:
        if self.schema:
            return
        types = list(map(type, cells))
        self.types.update(zip(keys, types, strict=True))
        if str not in types:
            return
        for key, cell in zip(keys, cells, strict=True):
            if type(cell) is str and len(sample := self.strings.setdefault(key, set())) < _SAMPLE_STRINGS:
                sample.add(cell)


@lru_cache(maxsize=64)
def case_variants_among(keys: tuple[str, ...]) -> frozenset[str]:
    """Return the keys that differ from another only in letter case or spaces."""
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
    """Scan the files for the model that their options name, or for their only one."""
    wanted = files[0].options.model
    models: set[str] = set()
    versions: dict[str, LoggedRowStats] = defaultdict(LoggedRowStats)
    scanned = []
    for file in files:
        log = ScannedFile(file, file.is_compressed, [], [])
        scanned.append(log)
        for span, requests in scan_spans(log.file):
            log.spans.append(span)
            for line_number, request in requests.items():
                if request is None:
                    log.torn.append(line_number)
                    continue
                models.add(request.model)
                if wanted not in (None, request.model):
                    continue
                try:
                    versions[request.digest].add(request)
                except (LookupError, TypeError):
                    problem = "Its schema is damaged, or from a later release"
                    raise invalid_line(log.file, line_number, problem) from None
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
