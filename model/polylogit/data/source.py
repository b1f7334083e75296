"""An input of any format, opened: its column names, and parts that yield raw chunks."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells, limits
from polylogit.data.chunk import Part, RawChunk
from polylogit.data.file import File
from polylogit.data.formats import LABEL, Block, Content, Logged
from polylogit.data.formats.lines import Lines
from polylogit.data.joining import REQUEST_ID, Join, read_labels
from polylogit.data.opening import open_contents
from polylogit.data.options import ReadOptions
from polylogit.data.stack import stacks
from polylogit.errors import DataError, alternatives, listed, quoted
from polylogit.rows import Rows, Site
from polylogit.schema.names import find_column, find_name
from polylogit.schema.schema import Schema
from polylogit.table import Origin

_MOST_WARNINGS = 5


@dataclass(frozen=True)
class Source:
    names: list[str]
    named: bool  # whether the names came from the input
    label: str | None  # the label's column, where the format fixes it
    image_shape: tuple[int, ...] | None  # of one row, before it was flattened
    parts: list[Part]  # each can be pickled, and reads its rows afresh
    options: ReadOptions
    delimiter: str | None
    files: list[File]
    contents: list[Content]  # one for each file; none if only this process can read the input
    categorical: Sequence[str]  # columns of numbers that the input declares to be categories
    strings: Sequence[str]  # the same for text
    index: Sequence[str]  # columns that label a data frame's rows
    warnings: Sequence[str]
    logged: Logged | None  # if it is a prediction log
    key: str | None = None  # the column that the labels were joined by

    def rows(self, site: Site) -> Rows[RawChunk]:
        """The chunks, read afresh on each pass. They are the same chunks at every site."""
        if not site.remote:
            return site.rows(self.parts)
        if not self.contents:
            chunks = [chunk for part in self.parts for chunk in part()]
            return site.rows([partial(list, [chunk]) for chunk in chunks], list(map(len, chunks)))
        contents = site.each(_divided, list(zip(self.files, self.contents, strict=True)))
        files = zip(self.files, contents, strict=True)
        sizes = [file.size / len(content.parts) for file, content in files for _ in content.parts]
        return site.rows(_parts(contents), sizes)

    def unsent_warnings(self, used: Collection[str]) -> list[str]:
        """Where some rows of a prediction log came without a column that is `used`."""
        names = [name for name in self.logged.seldom_sent if name in used] if self.logged else []
        if not names:
            return []
        return [
            f"Some logged rows came without {listed(names)}, which counts as missing there. "
            "A model that uses a column needs it in every request."
        ]

    def digests(self, site: Site) -> dict[str, str]:
        """Each file's SHA-256, by its name as the user gave it."""
        digests = site.each(_digest, self.files) if self.contents else map(_digest, self.files)
        return {file.name: digest for file, digest in zip(self.files, digests, strict=True)}


def _digest(file: File) -> str:
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _divided(opened: tuple[File, Content]) -> Content:
    """A file in parts that workers can read side by side."""
    file, content = opened
    if not file.path.is_file():
        raise DataError(
            f"A Dask worker cannot find {file.path}. Every worker needs the files at the same path as here."
        )
    divided = (part.divided() if isinstance(part, Lines) else [part] for part in content.parts)
    return replace(content, parts=list(chain.from_iterable(divided)))


def _parts(contents: list[Content]) -> list[Part]:
    pairs = [(content, part) for content in contents for part in content.parts]
    return [
        partial(_chunks, replace(content, parts=[part]), index) for index, (content, part) in enumerate(pairs)
    ]


def open_source(
    data: Any,
    options: ReadOptions,
    labels: Any = None,
    hint: Sequence[str] = (),
    *,
    label: str | None = None,
    schema: Schema | None = None,
) -> Source:
    """Open a path, a folder, a glob, "-", a list of those, a data frame or an array.

    `labels` is a second input: a label for each row or, with `options.on`, for each key. `label` is the
    column that the user named. `hint` holds column names that the caller expects, which tell a header from a
    first row. `schema` is that of the model that the rows are for.
    """
    contents, files = open_contents(data, options, hint, schema)
    first = contents[0]
    names = [name for name in first.names if name is not None] + list(first.constants)
    shared = contents if files and not any(file.spooled for file in files) else []
    source = Source(
        names,
        first.named,
        first.label,
        first.image_shape,
        _parts(contents),
        options,
        first.delimiter,
        files,
        shared,
        first.categorical,
        first.strings,
        first.index,
        _few([warning for content in contents for warning in content.warnings]),
        first.logged,
    )
    if labels is None:
        return source
    if options.on is None:
        return _with_labels(source, labels)
    return _with_joined_labels(source, labels, label, schema)


def _few(warnings: list[str]) -> list[str]:
    """Every file of a large folder may have the same fault."""
    if len(warnings) <= _MOST_WARNINGS:
        return warnings
    return [
        *warnings[:_MOST_WARNINGS],
        f"The other files have {len(warnings) - _MOST_WARNINGS:,} more warnings.",
    ]


def _chunks(content: Content, part: int) -> Iterator[RawChunk]:
    start = 0
    for block in content.parts[0]():
        for at in range(0, len(block.places), limits.CHUNK_ROWS):
            chunk = _chunk(content, block, slice(at, at + limits.CHUNK_ROWS), part, start)
            start += len(chunk)
            yield chunk


def _chunk(content: Content, block: Block, rows: slice, part: int, start: int) -> RawChunk:
    named = zip(content.names, block.columns, strict=True)
    columns = {name: column for name, column in named if name is not None}
    if len(block.places) > limits.CHUNK_ROWS:
        columns = {name: column[rows] for name, column in columns.items()}
    origin = Origin(content.origin, content.unit, block.places[rows], (part, start))
    for name, value in content.constants.items():
        columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(origin.places))
    chunk = RawChunk(_simplified(columns), origin)
    _check_cell_sizes(chunk)
    return chunk


def _simplified(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    text: dict[str, pa.Array] = {}
    for stack in stacks(columns):
        text.update(stack.with_cells(cells.trimmed(stack.cells)).columns())
    return {name: text[name] if name in text else cells.simplified(c) for name, c in columns.items()}


def _check_cell_sizes(chunk: RawChunk) -> None:
    for name, column in chunk.columns.items():
        if column.get_total_buffer_size() > limits.MAX_CELL_BYTES and pa.types.is_string(column.type):
            row = pc.index(pc.greater(pc.binary_length(column), limits.MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise limits.too_long(chunk.origin.place(row, name))


def _with_labels(source: Source, labels: Any) -> Source:
    if source.logged:
        raise DataError(
            "The order of a prediction log is not that of the requests. Name the key that joins the labels "
            "to it with --on: one that was sent in the records, or request_id."
        )
    if LABEL in source.names:
        raise DataError(f"The data has a column named {LABEL!r} already. Use that, and leave out --labels.")
    if isinstance(labels, list | tuple) and not any(isinstance(item, os.PathLike) for item in labels[:1]):
        labels = np.array(labels, object)
    given = open_source(labels, ReadOptions(encoding=source.options.encoding), hint=[LABEL])
    if len(given.names) != 1:
        raise DataError(
            f"The labels must be one column, with a class in each row, not {len(given.names)}. "
            "To join them by a key, name its column with --on."
        )
    parts: list[Part] = [partial(_labelled, source.parts, given.parts)]
    files = source.files + given.files
    return replace(source, names=[*source.names, LABEL], label=LABEL, parts=parts, files=files, contents=[])


def _labelled(parts: list[Part], label_parts: list[Part]) -> Iterator[RawChunk]:
    """The two inputs side by side, with only a chunk of each in memory."""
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
            yield replace(chunk, columns={**chunk.columns, LABEL: waiting[: len(chunk)]})
            waiting = waiting[len(chunk) :]
    labels += sum(map(len, pieces))
    if rows != labels:
        raise DataError(f"There are {rows:,} rows but {labels:,} labels. Check that the files are a pair.")


def _with_joined_labels(source: Source, labels: Any, label: str | None, schema: Schema | None) -> Source:
    key = find_column(str(source.options.on), source.names, "--on")
    given = open_source(labels, ReadOptions(encoding=source.options.encoding), hint=[key, label or LABEL])
    their_key, their_label = _key_and_label(given, key, label or (schema and schema.label) or LABEL)
    by_key, warnings = read_labels(_all_chunks(given.parts), their_key, their_label)

    wanted = label or (their_label if given.named else LABEL)
    own = source.logged.own if source.logged else ()
    name = find_name(wanted, source.names) or wanted
    if name == key or name in own or (schema and name in schema.names):
        raise DataError(f"The labels' column {quoted(name)} has the name of another column. Rename it.")
    if name in source.names:
        warnings.append(
            f"The rows have a column {quoted(name)} too. It is the label where --labels has none."
        )
    elif label and find_name(label, given.names) is None:
        raise DataError(f"--label: there is no column {quoted(label)}. {alternatives(label, given.names)}")

    compared = []
    if source.logged:  # a retry may differ in an extra key, such as the number of the attempt
        compared = [each for each in source.names if each == key or each not in (*source.index, name)]
    join = Join(by_key, key, name, compared, by_request=key == REQUEST_ID and key in own)
    warnings += join.survey(_all_chunks(source.parts))
    return replace(
        source,
        names=list(dict.fromkeys([*source.names, name])),
        label=name,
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
        raise DataError(f"--on: the labels have no column {quoted(key)}. {alternatives(key, labels.names)}")
    others = [name for name in labels.names if name != found and name not in labels.index]
    chosen = others[0] if len(others) == 1 else find_name(label, others)
    if chosen is None:
        raise DataError(
            f"Name the labels' column with --label. Beside the key, they have {listed(others) or 'none'}."
        )
    return found, chosen


def _all_chunks(parts: Sequence[Part]) -> Iterator[RawChunk]:
    return chain.from_iterable(part() for part in parts)


def _joined(join: Join, part: Part) -> Iterator[RawChunk]:
    return filter(len, map(join.labelled, part()))
