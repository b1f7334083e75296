"""The server's prediction log as a table, with a row for each row that was asked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from polylogit.data import limits
from polylogit.data.file import File
from polylogit.data.formats import Block, Content, Logged, column_names, log_columns, log_lines
from polylogit.data.formats.log_columns import LogLayout
from polylogit.data.formats.log_lines import Requests, Span
from polylogit.data.formats.log_survey import Asked, LogFile, survey
from polylogit.data.objects import from_python
from polylogit.errors import DataError, PolylogitWarning, listed
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded

# The fields of a line that an option may name as a column, as in `--on request_id`. They are no features.
_OWN_FIELDS = ("request_id", "time")
_SPARSE = pa.map_(pa.int64(), pa.float64())


def holds_log(files: Sequence[File]) -> bool:
    """Whether these files are a prediction log. It cannot stand beside files of another kind."""
    others = [file for file in files if not log_lines.recognises(file)]
    if len(others) == len(files):
        return False
    for file in others:
        if not log_lines.is_only_begun(file):
            raise DataError(f"{file.name} is no prediction log, unlike the other files. Leave it out.")
    return True


def open_files(files: Sequence[File], schema: Schema | None) -> list[Content]:
    """The files are opened together, since one may name the columns of another's rows."""
    found = survey(files)
    layout = LogLayout.of(found.asked, schema)
    # A key of the records or a column of the model, such as `time`, comes before the field of that name.
    taken = set(map(folded, [*layout.names, *(schema.names if schema else ())]))
    own = [name for name in _OWN_FIELDS if name not in taken]
    names = column_names([*layout.names, *own], files[0].name)
    reader = _Reader(found.model, layout, own, log_columns.flags(layout, found.asked))
    logged = _logged(layout, found.asked, own)
    codes = log_columns.codes(layout, found.asked, files[0].options)
    return [
        Content(
            each.file.name,
            names,
            _parts(reader, each),
            unit="line",
            strings=codes,
            index=[*logged.extra, *own],
            warnings=[
                *(map(PolylogitWarning, layout.warnings) if each is found.files[0] else ()),
                *_of_torn_lines(each),
            ],
            logged=logged,
        )
        for each in found.files
    ]


def _logged(layout: LogLayout, asked: Mapping[str, Asked], own: list[str]) -> Logged:
    in_lists = {layout.of_keys.get(key, key) for keys in layout.of_lists.values() for key in keys}
    read = {digest: each for digest, each in asked.items() if each.records or digest in layout.of_lists}
    always = [log_columns.always_sent(layout, digest, each) for digest, each in read.items()]
    maybe_used = {layout.sparse} if layout.sparse else in_lists.union(*always)
    return Logged(
        own=own,
        in_lists=in_lists,
        extra=[name for name in layout.names if name not in maybe_used],
        seldom_sent=[name for name in layout.names if not all(name in each for each in always)],
    )


def _of_torn_lines(log: LogFile) -> list[PolylogitWarning]:
    if not log.torn:
        return []
    lines = f"line {log.torn[0]} is" if len(log.torn) == 1 else f"lines {listed(log.torn, 5)} are"
    return [PolylogitWarning(f"In {log.file.name}, {lines} cut short, and left out.", code="torn_line")]


def _parts(reader: "_Reader", log: LogFile) -> list[partial[Iterator[Block]]]:
    """A compressed file can be read only from its start."""
    groups = [log.spans] if log.file.packed and log.spans else [[span] for span in log.spans]
    return [partial(reader.blocks, log.file, spans, frozenset(log.torn)) for spans in groups]


@dataclass(frozen=True)
class _Reader:
    model: str
    layout: LogLayout
    own: list[str]
    flags: list[str]

    def blocks(self, file: File, spans: list[Span], torn: frozenset[int]) -> Iterator[Block]:
        names = [*self.layout.names, *self.own]
        step = limits.chunk_rows(8 * len(names))
        for requests in log_lines.read(file, spans, torn):
            places, records = self._records(requests)
            for at in range(0, len(records), step):
                some = records[at : at + step]
                columns = [self._column(name, [record.get(name) for record in some]) for name in names]
                yield Block(columns, np.array(places[at : at + step]))

    def _records(self, requests: Requests) -> tuple[list[int], list[dict[str, Any]]]:
        """The model's rows, and the line of each."""
        places = []
        records = []
        for at, request in requests.items():
            if request is None or request.model != self.model:
                continue
            own = {name: getattr(request, name) for name in self.own}
            for row in request.inputs:
                if (record := self.layout.record(request.digest, row)) is not None:
                    record.update(own)
                    records.append(record)
                    places.append(at)
        return places, records

    def _column(self, name: str, cells: list[Any]) -> pa.Array:
        if name == self.layout.sparse:
            return pa.array(cells, _SPARSE)
        if name in self.flags:
            cells = [int(cell) if isinstance(cell, bool) else cell for cell in cells]
        if list in map(type, cells):  # a tensor's missing vector is logged as a list of nulls
            cells = [None if _is_all_null(cell) else cell for cell in cells]
        return from_python(cells)


def _is_all_null(cell: Any) -> bool:
    return isinstance(cell, list) and cell.count(None) == len(cell)
