"""What the files of a prediction log hold, found in one pass before any row is read."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from polylogit.data.file import File
from polylogit.data.formats import log_lines
from polylogit.data.formats.log_lines import Request, Span
from polylogit.errors import DataError, listed, quoted
from polylogit.numerals import PLAIN_NUMBER
from polylogit.schema.spelling import folded

_NUMBER = re.compile(PLAIN_NUMBER)

Place = str | int  # of a cell: its key in a record, or its position in a list


@dataclass
class Asked:
    """The rows that one model file was asked."""

    records: int = 0
    lists: int = 0
    width: int = 0  # of each list
    columns: list[str] | None = None
    first_index: int | None = None
    keys: Counter[str] = field(default_factory=Counter)  # how many records have each
    twins: set[str] = field(default_factory=set)  # which are two columns, since one record has both
    types: set[tuple[Place, type]] = field(default_factory=set)
    codes: set[tuple[Place, str]] = field(default_factory=set)  # some strings that look like numbers
    _coded: Counter[Place] = field(default_factory=Counter)

    def add(self, request: Request, place: str) -> None:
        self.columns = request.columns or self.columns
        if request.first_index is not None:
            self.first_index = request.first_index
        for row in request.inputs:
            if isinstance(row, dict):
                self.records += 1
                self.keys.update(row.keys())
                self.twins |= twins_among(tuple(row))
                self._add_cells(row.keys(), row.values())
                continue
            expected = len(self.columns) if self.columns else self.width or len(row)
            if len(row) != expected or self.width not in (0, expected):
                raise DataError(f"{place}: a row has {len(row):,} values, unlike its model's other rows.")
            self.lists += 1
            self.width = expected
            self._add_cells(range(expected), row)

    def _add_cells(self, places: Iterable[Place], cells: Iterable[Any]) -> None:
        types = list(map(type, cells))
        self.types.update(zip(places, types, strict=True))
        if str not in types:
            return
        for place, cell in zip(places, cells, strict=True):
            # Two are kept, since one may be a code for a missing value, such as "-999".
            is_new = type(cell) is str and self._coded[place] < 2 and (place, cell) not in self.codes
            if is_new and _NUMBER.fullmatch(cell):
                self.codes.add((place, cell))
                self._coded[place] += 1


@lru_cache(maxsize=64)
def twins_among(keys: tuple[str, ...]) -> frozenset[str]:
    """Those keys that differ from another only in letter case or spaces."""
    counts = Counter(map(folded, keys))
    return frozenset(key for key in keys if counts[folded(key)] > 1)


@dataclass(frozen=True)
class LogFile:
    file: File
    spans: list[Span]
    torn: list[int]  # the numbers of the lines that are cut short


@dataclass(frozen=True)
class LogSurvey:
    model: str
    asked: dict[str, Asked]  # by digest
    files: list[LogFile]


def survey(files: Sequence[File]) -> LogSurvey:
    """Of the model that the files' options name, or of their only one."""
    wanted = files[0].options.model
    models: set[str] = set()
    asked: dict[str, Asked] = defaultdict(Asked)
    surveyed = [LogFile(file, [], []) for file in files]
    for each in surveyed:
        for span, requests in log_lines.scan(each.file):
            each.spans.append(span)
            for at, request in requests.items():
                if request is None:
                    each.torn.append(at)
                    continue
                models.add(request.model)
                if wanted in (None, request.model):
                    asked[request.digest].add(request, f"{each.file.name}, line {at}")
    names = sorted(models)
    if wanted is None and len(models) > 1:
        raise DataError(f"The prediction log is of several models: {listed(names)}. Name one with --model.")
    if wanted is not None and wanted not in models:
        raise DataError(f"--model: the prediction log has no model {quoted(wanted)}. It has {listed(names)}.")
    if not any(each.records or each.lists for each in asked.values()):
        raise DataError(f"The prediction log {files[0].name} has no rows yet.")
    return LogSurvey(wanted or names[0], dict(asked), surveyed)
