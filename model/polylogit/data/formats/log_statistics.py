"""What the files of a prediction log hold, found in one pass before any row is read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from polylogit.data.file import File
from polylogit.data.formats import log_lines
from polylogit.data.formats.log_lines import Request, Span
from polylogit.errors import DataError, Option, listed, quoted
from polylogit.schema.logged import restored_schema
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded

_SAMPLE_STRINGS = 8

Place = str | int  # of a cell: its key in a record, or its position in a list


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
    types: set[tuple[Place, type]] = field(default_factory=set)
    strings: dict[Place, set[str]] = field(default_factory=dict)  # the first few

    def add(self, request: Request) -> None:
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

    def _add_cells(self, places: Iterable[Place], cells: Iterable[Any]) -> None:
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
class LogFile:
    file: File
    packed: bool  # asked as the file is scanned, or a bucket's object would be fetched again for it
    spans: list[Span]
    torn: list[int]  # the numbers of the lines that are cut short


@dataclass(frozen=True)
class LogStatistics:
    model: str
    versions: dict[str, LoggedRowStats]  # by digest, the newest first
    files: list[LogFile]


def gather_statistics(files: Sequence[File]) -> LogStatistics:
    """Of the model that the files' options name, or of their only one."""
    wanted = files[0].options.model
    models: set[str] = set()
    versions: dict[str, LoggedRowStats] = defaultdict(LoggedRowStats)
    scanned = []
    for file in files:
        log = LogFile(file, file.packed, [], [])
        scanned.append(log)
        for span, requests in log_lines.scan(log.file):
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
                    raise log_lines.invalid_line(log.file, at, problem) from None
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
