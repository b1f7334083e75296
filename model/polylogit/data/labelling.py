"""Adds labels from a second input: one for each row in order, or one for each key.

A join by key holds the labels in memory, and never the rows.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import arrow_cells
from polylogit.data.formats import LABEL, Expected
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import RawChunk, Source, SourcePart, open_source, read_parts
from polylogit.errors import DataError, Excerpt, Option, PolylogitWarning, alternatives, listed, quoted
from polylogit.rows import Backend
from polylogit.schema.names import find_column, find_name, renamed_repeats
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import normalised

_USUAL_LABEL_NAMES = {LABEL, "labels", "y", "target", "class"}  # above labels, these are a header


REQUEST_ID = "request_id"


def open_labelled(
    data: Any,
    options: ReadOptions,
    labels: Any,
    expected: Expected,
    label: str | None = None,
    backend: Backend | None = None,
) -> Source:
    """Open the rows with their `labels`, if there are any. `label` is the column that the user named."""
    if labels is None:
        return open_source(data, options, expected, backend)
    if options.on is None:
        return _in_order(data, options, labels, replace(expected, in_order=True))
    return _by_key(open_source(data, options, expected), labels, label, expected.schema)


def _in_order(data: Any, options: ReadOptions, labels: Any, expected: Expected) -> Source:
    source = open_source(data, options, expected)
    if source.logged:
        raise DataError(
            "The order of a prediction log is not that of the requests. Name the key that joins the labels "
            "to it with ",
            Option("on"),
            ": one that was sent in the records, or request_id.",
        )
    # A model takes only its own columns, so one that is named like the labels can do no harm there.
    if LABEL in source.names and (source.label or not expected.schema):
        raise DataError(
            f"The data has a column named {LABEL!r} already. Use that, and leave out ", Option("labels"), "."
        )
    expected_labels = Expected([LABEL], in_order=True)
    given = open_source(_as_input(labels), ReadOptions(encoding=options.encoding), expected_labels)
    if len(given.names) != 1:
        raise DataError(
            f"The labels must be one column, with a class in each row, not {len(given.names)}. "
            "To join them by a key, name its column with ",
            Option("on"),
            ".",
        )

    # Where nothing shows whether a first line is a header, the two inputs' lengths do.
    may_be_label = _header_may_be_cell(given) and given.names[0].casefold() not in _USUAL_LABEL_NAMES
    may_be_row = _header_may_be_cell(source)
    if may_be_label or may_be_row:
        extra_rows = _count_rows(source) - _count_rows(given)
        if extra_rows == 1 and may_be_label:
            given = given.without_header(expected_labels)
        elif extra_rows == -1 and may_be_row and given.first.header_rows == 0:
            source = source.without_header(expected)
    names = renamed_repeats([*source.names, LABEL])
    return replace(
        source,
        names=names,
        label=names[-1],
        label_type=given.type_of(given.names[0]),
        parts=[partial(_side_by_side, source.parts, given.parts, names[-1], bool(given.files))],
        files=source.files + given.files,
        contents=[],
    )


def _as_input(labels: Any) -> Any:
    """Turn a sequence of labels into an array or a frame. Paths, arrays and frames stay as they are."""
    if isinstance(labels, list | tuple):
        are_paths = len(labels) > 0 and isinstance(labels[0], os.PathLike)
        return labels if are_paths else np.array(labels, object)
    if isinstance(labels, pa.Array | pa.ChunkedArray):
        return pa.table({LABEL: labels})
    if hasattr(labels, "to_frame"):  # a series, which with no name would be taken for an index
        return labels.to_frame(name=LABEL)
    if hasattr(labels, "isna") and labels.ndim == 1:  # pandas' own arrays, such as `y.values`
        return labels.to_numpy(object, na_value=None)
    return labels


def _header_may_be_cell(source: Source) -> bool:
    """Return whether the guessed header of an input's only column is written as its cells are."""
    if len(source.names) > 1 or not source.first.header_is_guess:
        return False
    chunk = source.first_chunk()
    if not chunk:
        return False
    [name] = source.names
    first_cells = arrow_cells.as_text(chunk.columns[name][:100]).drop_null().to_pylist()
    is_alike = any(cell[:1].isupper() == name[0].isupper() for cell in first_cells)
    has_blank_line = (np.diff(chunk.origin.positions) != 1).any()  # which could explain a lost row too
    return is_alike and not has_blank_line


def _count_rows(source: Source) -> int:
    return sum(map(len, source.chunks()))


def _side_by_side(
    parts: list[SourcePart], label_parts: list[SourcePart], label: str, from_file: bool
) -> Iterator[RawChunk]:
    """Yield the rows with their labels, holding only a chunk of each input in memory."""
    pieces = (arrow_cells.as_text(*chunk.columns.values()) for chunk in read_parts(label_parts))
    waiting = pa.array([], pa.string())
    rows = 0
    labels = 0
    for chunk in read_parts(parts):
        rows += len(chunk)
        while labels < rows and (piece := next(pieces, None)) is not None:
            waiting = pa.concat_arrays([waiting, piece])
            labels += len(piece)
        if rows <= labels:
            yield replace(chunk, columns={**chunk.columns, label: waiting[: len(chunk)]})
            waiting = waiting[len(chunk) :]
    labels += sum(map(len, pieces))
    if rows != labels and not from_file:
        problem = f"There are {rows:,} rows but {labels:,} labels. Give one label for each row, in order."
        raise DataError(problem, code="label_count")
    if rows != labels:
        raise DataError(
            f"There are {rows:,} rows but {labels:,} labels. Check that the files are a pair. ",
            Option("header", True),
            " and ",
            Option("header", False),
            " say whether the rows' first line holds names. Above the labels, a line `label` is a header.",
            code="label_count",
        )


def _by_key(source: Source, labels: Any, label: str | None, schema: Schema | None) -> Source:
    key = find_column(source.options.on, source.names, Option("on"))
    given = open_source(
        labels, ReadOptions(encoding=source.options.encoding), Expected([key, label or LABEL])
    )
    trained_label = schema.label if schema else None
    their_key, their_label = _key_and_label(given, key, label or trained_label or LABEL)
    by_key, warnings = read_labels(given.chunks(), their_key, their_label)

    wanted = label or (their_label if given.named else LABEL)
    own = source.logged.own if source.logged else ()
    name = find_name(wanted, source.names) or wanted
    if name == key or name in own or (schema and name in schema.names):
        raise DataError(f"The labels' column {quoted(name)} has the name of another column. Rename it.")
    if name in source.names:
        message = f"The rows have a column {quoted(name)} too. It is the label where "
        warnings.append(
            PolylogitWarning(message, Option("labels"), " has none.", code="two_label_columns", column=name)
        )
    elif label and find_name(label, given.names) is None:
        problem = f": there is no column {quoted(label)}. {alternatives(label, given.names)}"
        raise DataError(Option("label"), problem, code="no_such_column")

    compared = []
    if source.logged:  # a retry may differ in an extra key, such as the number of the attempt
        compared = [each for each in source.names if each == key or each not in (*source.index, name)]
    join = LabelJoin(by_key, key, name, compared, by_request=key == REQUEST_ID and key in own)
    warnings += join.check(source.chunks())
    return replace(
        source,
        names=list(dict.fromkeys([*source.names, name])),
        label=name,
        label_type=given.type_of(their_label),
        key=key,
        parts=[partial(join.labelled_part, part) for part in source.parts],
        files=source.files + given.files,
        contents=[],
        warnings=[*source.warnings, *given.warnings, *warnings],
    )


def _key_and_label(labels: Source, key: str, label: str) -> tuple[str, str]:
    """Return the columns of the key and the label. Without a header, the key is the first of two."""
    if not labels.named and len(labels.names) == 2:
        return labels.names[0], labels.names[1]
    found = find_name(key, labels.names)
    if found is None:
        problem = f": the labels have no column {quoted(key)}. {alternatives(key, labels.names)}"
        raise DataError(Option("on"), problem, code="no_such_column")
    others = [name for name in labels.names if name != found and name not in labels.index]
    chosen = others[0] if len(others) == 1 else find_name(label, others)
    if chosen is None:
        raise DataError(
            "Name the labels' column with ",
            Option("label"),
            f". Beside the key, they have {listed(others) or 'none'}.",
        )
    return found, chosen


def keys_of(chunk: RawChunk, name: str) -> list[str | None]:
    """Return a column's keys as text, so that JSON's 7 is a CSV file's 7, and is not 007."""
    column = chunk.columns[name]
    if pa.types.is_floating(column.type):
        is_inexact = np.abs(np.asarray(column)) >= arrow_cells.EXACT_BELOW
        if is_inexact.any():
            row = int(is_inexact.argmax())
            raise DataError(
                f"{chunk.origin.place(row, name)}: this key is too long for a floating-point number, and has "
                "lost digits. Write such keys as strings."
            )
    return [normalised("NFC", text) if text else None for text in _texts(column)]


def _texts(column: pa.Array) -> list[str | None]:
    return [text or None for text in arrow_cells.as_text(column).to_pylist()]


def read_labels(
    chunks: Iterable[RawChunk], key: str, label: str
) -> tuple[dict[str, str], list[PolylogitWarning]]:
    """Return each key's label, and warnings. A key may be listed again, but not with another label."""
    labels: dict[str, str] = {}
    classes: dict[str, str] = {}  # so that each is held once
    keyless = 0
    for chunk in chunks:
        pairs = zip(keys_of(chunk, key), _texts(chunk.columns[label]), strict=True)
        for row, (name, given) in enumerate(pairs):
            if given is None:
                continue
            if name is None:
                keyless += 1
                continue
            labels.setdefault(name, classes.setdefault(given, given))
            if labels[name] != given:
                raise DataError(
                    f"{chunk.origin.place(row)}: the key {quoted(name)} has the label {quoted(given)}, and "
                    f"{quoted(labels[name])} further up. Keep one label for each key."
                )
    if not keyless:
        return labels, []
    return labels, [PolylogitWarning(f"Labels with no key are left out: {keyless:,}.", code="unused_labels")]


@dataclass
class LabelJoin:
    """Joins labels to rows by a key. `check` sees every chunk once, before `labelled` labels any."""

    labels: Mapping[str, str]
    key: str
    label: str  # the column to fill. Where the rows have it already, theirs stands in for an absent label.
    compared: Sequence[str]  # the columns in which a retry equals its first try; none where none is sought
    by_request: bool  # whether the key is a log's request ID

    rows_by_key: Counter[str] = field(default_factory=Counter)  # by each key that has a label
    _retries: dict[tuple[int, int], list[int]] = field(default_factory=dict)  # by each chunk's key
    _some_keys: list[str] = field(default_factory=list)

    def check(self, chunks: Iterable[RawChunk]) -> list[PolylogitWarning]:
        """Check the join, find the retries, and return warnings about what is left out."""
        seen: set[tuple[str, int]] = set()
        last_where = ""
        for chunk in chunks:
            keys = keys_of(chunk, self.key)
            if not self._some_keys:
                self._some_keys = list(dict.fromkeys(filter(None, keys)))[:3]
            matched = {row: key for row, key in enumerate(keys) if key and key in self.labels}
            hashes = self._row_hashes(chunk, list(matched))
            for (row, key), row_hash in zip(matched.items(), hashes, strict=True):
                is_retry = (key, row_hash) in seen
                if self.by_request:
                    where = chunk.origin.place(row)
                    if where == last_where or (key in self.rows_by_key and not is_retry):
                        raise _several_rows(where, key)
                    last_where = where
                if is_retry:
                    self._retries.setdefault(chunk.origin.key, []).append(row)
                    continue
                self.rows_by_key[key] += 1
                if self.compared:
                    seen.add((key, row_hash))
        return list(self._warnings())

    def _row_hashes(self, chunk: RawChunk, rows: list[int]) -> list[int]:
        """Return a hash of the compared cells of each of these rows."""
        if not (rows and self.compared):
            return [0] * len(rows)
        positions = pa.array(rows)
        texts = [
            arrow_cells.as_text(chunk.columns[name].take(positions)).fill_null("") for name in self.compared
        ]
        return list(map(hash, pc.binary_join_element_wise(*texts, "\0").to_pylist()))

    def _warnings(self) -> Iterator[PolylogitWarning]:
        if not self.rows_by_key:
            raise DataError(
                f"No label's key is in the column {quoted(self.key)} of the rows. The labels have "
                f"{listed(self.labels, 3) or 'none'}, and the rows have {listed(self._some_keys) or 'none'}. "
                "Write them alike."
            )
        if unused := [key for key in self.labels if key not in self.rows_by_key]:
            yield PolylogitWarning(
                f"Labels whose {quoted(self.key)} is in no row are left out: {len(unused):,} of "
                f"{len(self.labels):,}, such as ",
                Excerpt(listed(unused[:3])),
                ".",
                code="unused_labels",
            )
        if retries := sum(map(len, self._retries.values())):
            yield PolylogitWarning(
                f"Retries of labelled rows, with the same key and cells, are left out: {retries:,}.",
                code="retried_rows",
            )
        if shared := [key for key, rows in self.rows_by_key.items() if rows > 1]:
            yield PolylogitWarning(
                f"Keys that are in several rows give their label to each: {len(shared):,}, such as ",
                Excerpt(listed(shared[:3])),
                ". In training, ",
                Option("group", self.key),
                " keeps those rows in one fold.",
                code="shared_keys",
            )

    def labelled(self, chunk: RawChunk) -> RawChunk:
        """Return the chunk with its labels, and without its retries."""
        found = pa.array([self.labels.get(key or "") for key in keys_of(chunk, self.key)], pa.string())
        if self.label in chunk.columns:
            found = pc.coalesce(found, arrow_cells.as_text(chunk.columns[self.label]))
        chunk = replace(chunk, columns={**chunk.columns, self.label: found})
        retries = self._retries.get(chunk.origin.key)
        return chunk.without(retries) if retries else chunk

    def labelled_part(self, part: SourcePart) -> Iterator[RawChunk]:
        """Yield a part's chunks with their labels, except those that have no rows left."""
        return filter(len, map(self.labelled, part()))


def _several_rows(where: str, key: str) -> DataError:
    return DataError(
        f"{where}: the request {quoted(key)} has a label and several rows, so it is unknown which row the "
        "label is of. Send a key in each record, and name that with ",
        Option("on"),
        ".",
    )
