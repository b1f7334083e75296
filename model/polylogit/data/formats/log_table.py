"""The server's prediction log as a table, with one row per prediction.

Each cell is read by the logged schema of the version that answered it. The newest schema gives the columns.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from polylogit.data import limits
from polylogit.data.formats import (
    FRAME_INDEX,
    ArrowBlock,
    Content,
    LogColumns,
    log_cells,
    log_layout,
    log_scan,
)
from polylogit.data.formats.log_layout import LogLayout
from polylogit.data.formats.log_scan import (
    LineSpan,
    LoggedRequest,
    LoggedRowStats,
    ScannedFile,
    gather_statistics,
)
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, PolylogitWarning, RowError, listed
from polylogit.schema.fields import Field
from polylogit.schema.indexed import IndexedField, is_index
from polylogit.schema.names import find_name
from polylogit.schema.numbers import CellError
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded
from polylogit.values.table import Origin

# The fields of a line that an option may name as a column, as in `--on request_id`. They are no features.
_OWN_FIELDS = ("request_id", "time")

LogPart = list[tuple[InputFile, list[LineSpan]]]  # some lines of one file, or several small files


def holds_log(files: Sequence[InputFile]) -> bool:
    """Return whether these files are a prediction log, which cannot stand beside files of another kind."""
    others = [file for file in files if not log_scan.is_log_file(file)]
    if len(others) == len(files):
        return False
    for file in others:
        if not log_scan.has_only_torn_line(file):
            message = f"{file.name} is no prediction log, unlike the other files. Leave it out."
            raise DataError(message, code="invalid_log")
    return True


def open_files(files: Sequence[InputFile], model: Schema | None) -> list[Content]:
    """Open a log's files together, since one may hold the schema of another's rows."""
    options = files[0].options
    found = gather_statistics(files)
    layout = LogLayout(found.versions, model)
    limits.check_width(len(layout.names), files[0].name)
    schemaless = []
    for digest, stats in found.versions.items():
        if not stats.schema:
            schemaless.append((stats, layout.names_by_cell_key(digest)))
    guessed = log_layout.guess_kinds(schemaless, options)
    names, logged = _columns(layout, found.versions, guessed)
    key = find_name(str(options.on), names) if options.on is not None else None
    reader = _LogReader(found.model, layout, names, logged.own, guessed.flags, key)
    parts = _parts_by_file(found.files)
    warnings = [
        *layout.warnings,
        *reader.refused_cell_warnings(list(chain.from_iterable(parts))),
        *reader.index_warnings(found.versions),
    ]
    contents = []
    for log, own_parts in zip(found.files, parts, strict=True):
        content = Content(
            log.file.name,
            names,
            [partial(reader.blocks, part) for part in own_parts],
            header_rows=_header_rows(layout.served),
            unit="line",
            strings=[name for name in guessed.codes if name not in reader.fields],
            index=[*logged.extra, *logged.own],
            warnings=[*warnings, *_torn_line_warnings(log)],
            logged=logged,
        )
        contents.append(content)
        warnings = []  # those about the whole log go with its first file alone
    return contents


def _columns(
    layout: LogLayout, versions: Mapping[str, LoggedRowStats], guessed: log_layout.GuessedKinds
) -> tuple[list[str], LogColumns]:
    """Return the names of the table's columns, and what each is."""
    sent: Counter[str | None] = Counter()
    total = 0
    in_lists = set[str | None]()
    in_every_row = set[str | None]()  # of some version
    for digest, stats in versions.items():
        counts, rows = layout.row_counts(digest, stats)
        sent.update(counts)
        total += rows
        in_lists.update(map(layout.name_of, layout.versions[digest].list_keys or ()))
        if rows:
            in_every_row.update(name for name in layout.names if counts[name] >= rows)
    features: set[str | None]
    if layout.sparse:
        features = {layout.sparse}
    elif layout.served:
        features = set(map(layout.name_of, layout.served.names))
        in_lists = features
    else:
        features = in_lists | {name for name in in_every_row if not str(name).startswith(FRAME_INDEX)}

    # A feature such as `time`, or a key that most rows have, comes before the line's field of that name.
    taken = [name for name in layout.names if name in features or 2 * sent[name] > total]
    if layout.model:
        taken += layout.model.names
    own = [name for name in _OWN_FIELDS if name not in map(folded, taken)]
    names = [name for name in layout.names if folded(name) not in own]
    logged = LogColumns(
        schema=layout.served,
        own=own,
        in_lists=[name for name in names if name in in_lists],
        extra=[name for name in names if name not in features],
        seldom_sent=[name for name in names if sent[name] < total],
        numeric=[] if layout.served else guessed.quantities,
    )
    return [*names, *own], logged


def _header_rows(served: Schema | None) -> int:
    """Return the header rows of the served model's training file, so that a new model takes the same."""
    if served is None:
        return 1
    if served.training.header_rows is None:
        return 0 if served.disregards([]) else 1
    return served.training.header_rows


def _parts_by_file(logs: Sequence[ScannedFile]) -> list[list[LogPart]]:
    """Return the parts that begin in each file. A compressed file can be read only from its start.

    A quiet server leaves thousands of small objects in a bucket. They share parts, or each would be a chunk
    that every pass of a fit pays for.
    """
    parts: list[list[LogPart]] = []
    shared: LogPart = []
    room_left = 0  # characters that the shared part can still take
    for log in logs:
        size = sum(span.characters for span in log.spans)
        if not (log.spans and log.is_compressed):
            parts.append([[(log.file, [span])] for span in log.spans])
            room_left = 0
        elif size <= room_left:
            shared.append((log.file, log.spans))
            parts.append([])
            room_left -= size
        else:
            shared = [(log.file, log.spans)]
            parts.append([shared])
            room_left = limits.CHUNK_BYTES // 2 - size
    return parts


def _torn_line_warnings(log: ScannedFile) -> list[PolylogitWarning]:
    if not log.torn:
        return []
    lines = f"line {log.torn[0]} is" if len(log.torn) == 1 else f"lines {listed(log.torn, 5)} are"
    return [PolylogitWarning(f"In {log.file.name}, {lines} cut short, and left out.", code="torn_line")]


class _LoggedRow(NamedTuple):
    file: str
    line: int
    request: LoggedRequest
    record: dict[str, Any]


class _LogReader:
    """Reads the parts of a log as blocks of columns."""

    def __init__(
        self,
        model: str,
        layout: LogLayout,
        names: list[str],
        own: Sequence[str],
        flags: Collection[str],
        key: str | None,
    ) -> None:
        """`key` is the column that labels are joined by. As a number, it could lose digits."""
        self._model = model
        self._layout = layout
        self._names = names
        self._own = own
        self._flags = flags
        self._model_fields = self._used_fields(layout.model)
        self._version_fields = {
            digest: self._used_fields(each.schema) for digest, each in layout.versions.items()
        }
        self.fields = {
            name: field
            for name, field in self._used_fields(layout.served).items()
            if name != key and _is_alike(field, self._model_fields.get(name, field))
        }
        """The fields of the columns that are given as values. The others are given as they were sent."""

    def _used_fields(self, schema: Schema | None) -> dict[str, Field]:
        if schema is None or self._layout.sparse or isinstance(schema.fields[0], IndexedField):
            return {}
        return {name: field for field in schema.used if (name := self._layout.name_of(field.name))}

    def blocks(self, part: LogPart, refused: Counter[str] | None = None) -> Iterator[ArrowBlock]:
        """Yield a part's rows. `refused` counts, by column, other versions' cells that the newest refuses."""
        if refused is None:
            refused = Counter()
        step = limits.chunk_rows(8 * len(self._names))
        has_several_files = len(part) > 1
        batches: Iterable[list[_LoggedRow]] = self._rows_by_span(part)
        if has_several_files:  # which are small, and make one chunk together
            batches = [list(chain.from_iterable(batches))]
        for batch in batches:
            for start in range(0, len(batch), step):
                rows = batch[start : start + step]
                lines = np.array([row.line for row in rows])
                files = np.array([row.file for row in rows], object) if has_several_files else None
                with Origin(rows[0].file, "line", lines, files=files).locating():
                    columns = self._arrays(rows, refused)
                yield ArrowBlock(columns, lines, files)

    def _rows_by_span(self, part: LogPart) -> Iterator[list[_LoggedRow]]:
        for file, spans in part:
            for requests in log_scan.read_spans(file, spans):
                yield list(self._rows(file, requests))

    def _rows(self, file: InputFile, requests: log_scan.Requests) -> Iterator[_LoggedRow]:
        for line, request in requests.items():
            if request is not None and request.model == self._model:
                for record in map(self._layout.versions[request.digest].record, request.inputs):
                    if record is not None:
                        yield _LoggedRow(file.name, line, request, record)

    def _arrays(self, rows: list[_LoggedRow], refused: Counter[str]) -> list[pa.Array]:
        cells = self._cells(rows)
        rows_by_digest = defaultdict(list)
        for index, row in enumerate(rows):
            rows_by_digest[row.request.digest].append(index)
        columns = []
        for name in self._names:
            if name in self._own:
                column = pa.array([getattr(row.request, name) for row in rows], pa.string())
            elif name == self._layout.sparse:
                column = log_cells.sparse_column([row.record for row in rows], self._known_indices())
            elif name in self.fields:
                values = self._values(name, cells[name], rows_by_digest, refused)
                column = log_cells.typed_column(self.fields[name], values, self._model_fields.get(name))
            elif name in cells:
                column = log_cells.column_as_sent(cells[name], name in self._flags)
            else:
                column = pa.nulls(len(rows), pa.string())
            columns.append(column)
        return columns

    def _cells(self, rows: list[_LoggedRow]) -> dict[str | None, list[Any]]:
        """Return the rows' cells by column. Most records have the same keys, which are looked up once."""
        cells: dict[str | None, list[Any]] = defaultdict(lambda: [None] * len(rows))
        columns: dict[tuple[str, tuple[str, ...]], list[tuple[str, list[Any]]]] = {}
        for index, (_, _, request, record) in enumerate(rows):
            keys = tuple(filterfalse(is_index, record) if self._layout.sparse else record)
            shape = (request.digest, keys)
            if shape not in columns:
                names = self._layout.names_of(*shape)
                columns[shape] = [(key, cells[name]) for key, name in zip(keys, names, strict=True) if name]
            for key, column in columns[shape]:
                column[index] = record[key]
        return cells

    def _values(
        self, name: str, cells: list[Any], rows_by_digest: Mapping[str, list[int]], refused: Counter[str]
    ) -> list[Any]:
        values: list[Any] = [None] * len(cells)
        for digest, rows in rows_by_digest.items():
            sent = [cells[index] for index in rows]
            if field := self._own_field(digest, name):
                try:
                    read = log_cells.values_of(field, sent)
                except RowError as error:
                    raise error.at(rows[error.row]) from None
            else:
                read = [_value_or_missing(self.fields[name], cell, refused) for cell in sent]
            for index, value in zip(rows, read, strict=True):
                values[index] = value
        return values

    def _own_field(self, digest: str, name: str) -> Field | None:
        """Return the field by which this version read a column, unless the newest reads another kind."""
        field = self._version_fields[digest].get(name)
        return field if field and _is_alike(field, self.fields[name]) else None

    def _known_indices(self) -> range | None:
        """Return the indices that the models of LIBSVM rows have. Any other was an extra key."""
        if self._layout.served is None:
            return None
        fields = [schema.fields[0] for schema in (self._layout.served, self._layout.model) if schema]
        indexed = [field for field in fields if isinstance(field, IndexedField)]
        return range(min(each.first for each in indexed), max(each.first + each.size for each in indexed))

    def index_warnings(self, versions: Mapping[str, LoggedRowStats]) -> list[PolylogitWarning]:
        known = self._known_indices() if self._layout.sparse else None
        if known is None or self._layout.model:
            return []
        sent: set[int] = set()
        for stats in versions.values():
            sent.update(int(key) for key in stats.keys if is_index(key))
        unknown = sorted(index for index in sent if index not in known)
        if not unknown:
            return []
        message = (
            f"Indices outside the served model's {known[0]} to {known[-1]} are left out: {listed(unknown)}."
        )
        return [PolylogitWarning(message, code="extra_keys")]

    def refused_cell_warnings(self, parts: Sequence[LogPart]) -> list[PolylogitWarning]:
        """Warn of cells that the newest version refuses. Where versions differ, this takes a pass."""
        if all(self._own_field(digest, name) for digest in self._version_fields for name in self.fields):
            return []
        refused: Counter[str] = Counter()
        for part in parts:
            for _ in self.blocks(part, refused):
                pass
        if not refused:
            return []
        message = (
            f"Other versions took cells in {listed(refused)} that the newest would refuse. "
            f"They count as missing: {refused.total():,}."
        )
        return [PolylogitWarning(message, code="changed_columns", column=next(iter(refused)))]


def _is_alike(first: Field, second: Field) -> bool:
    return (first.kind, first.size) == (second.kind, second.size)


def _value_or_missing(field: Field, cell: Any, refused: Counter[str]) -> Any:
    """Read a cell that was sent to another version, to which "7" may have been a category."""
    try:
        is_number_as_text = isinstance(cell, str) and field.is_numeric
        return log_cells.value_of(field, field.parse(cell) if is_number_as_text else cell)
    except CellError:
        refused[field.name] += 1
        return None
