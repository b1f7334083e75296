"""Labels from a second input: one for each row in order, or one for each key."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from polylogit.data import cells
from polylogit.data.chunk import Part, RawChunk
from polylogit.data.formats import LABEL, Expected
from polylogit.data.joining import REQUEST_ID, Join, read_labels
from polylogit.data.options import ReadOptions
from polylogit.data.source import Source, open_source
from polylogit.errors import DataError, Option, PolylogitWarning, alternatives, listed, quoted
from polylogit.rows import Site
from polylogit.schema.names import find_column, find_name, renamed_repeats
from polylogit.schema.schema import Schema

_USUAL_NAMES = {LABEL, "labels", "y", "target", "class"}  # above labels, these are a header


def open_labelled(
    data: Any,
    options: ReadOptions,
    labels: Any,
    expected: Expected,
    label: str | None = None,
    site: Site | None = None,
) -> Source:
    """The rows with their `labels`, if there are any. `label` is the column that the user named."""
    if labels is None:
        return open_source(data, options, expected, site)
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
    may_be_label = _header_may_be_cell(given) and given.names[0].casefold() not in _USUAL_NAMES
    may_be_row = _header_may_be_cell(source)
    if may_be_label or may_be_row:
        spare_rows = _count_rows(source) - _count_rows(given)
        if spare_rows == 1 and may_be_label:
            given = given.without_header(expected_labels)
        elif spare_rows == -1 and may_be_row and given.first.header_rows == 0:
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
    """A sequence of labels as an array or a frame. Paths, arrays and frames are returned as they are."""
    if isinstance(labels, list | tuple) and not any(isinstance(item, os.PathLike) for item in labels[:1]):
        return np.array(labels, object)
    if isinstance(labels, pa.Array | pa.ChunkedArray):
        return pa.table({LABEL: labels})
    if hasattr(labels, "to_frame"):  # a series, which with no name would be taken for an index
        return labels.to_frame(name=LABEL)
    if hasattr(labels, "isna") and labels.ndim == 1:  # pandas' own arrays, such as `y.values`
        return labels.to_numpy(object, na_value=None)
    return labels


def _header_may_be_cell(source: Source) -> bool:
    """Whether one column's header is written as its cells are. A blank line could explain a lost row too."""
    if len(source.names) > 1 or not source.first.header_is_guess or not (chunk := source.first_chunk()):
        return False
    [name] = source.names
    first_cells = cells.as_text(chunk.columns[name][:100]).drop_null().to_pylist()
    is_alike = any(cell[:1].isupper() == name[0].isupper() for cell in first_cells)
    return is_alike and bool((np.diff(chunk.origin.places) == 1).all())


def _count_rows(source: Source) -> int:
    return sum(map(len, _all_chunks(source.parts)))


def _side_by_side(
    parts: list[Part], label_parts: list[Part], label: str, from_file: bool
) -> Iterator[RawChunk]:
    """With only a chunk of each input in memory."""
    pieces = (cells.as_text(*chunk.columns.values()) for chunk in _all_chunks(label_parts))
    waiting = pa.array([], pa.string())
    rows = 0
    labels = 0
    for chunk in _all_chunks(parts):
        rows += len(chunk)
        while labels < rows and (piece := next(pieces, None)) is not None:
            waiting = pa.concat_arrays([waiting, piece])
            labels = labels + len(piece)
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
    their_key, their_label = _key_and_label(given, key, label or (schema and schema.label) or LABEL)
    by_key, warnings = read_labels(_all_chunks(given.parts), their_key, their_label)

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
    join = Join(by_key, key, name, compared, by_request=key == REQUEST_ID and key in own)
    warnings += join.survey(_all_chunks(source.parts))
    return replace(
        source,
        names=list(dict.fromkeys([*source.names, name])),
        label=name,
        label_type=given.type_of(their_label),
        key=key,
        parts=[partial(_joined, join, part) for part in source.parts],
        files=source.files + given.files,
        contents=[],
        warnings=[*source.warnings, *given.warnings, *warnings],
    )


def _key_and_label(labels: Source, key: str, label: str) -> tuple[str, str]:
    """Which columns of the labels' input those are. Without a header, the key is the first of two."""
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


def _all_chunks(parts: Sequence[Part]) -> Iterator[RawChunk]:
    return chain.from_iterable(part() for part in parts)


def _joined(join: Join, part: Part) -> Iterator[RawChunk]:
    return filter(len, map(join.labelled, part()))
