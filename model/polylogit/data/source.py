"""An input of any format, opened: its column names, and parts that yield raw chunks."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells, limits
from polylogit.data.file import File, find_files
from polylogit.data.formats import (
    LABEL,
    Block,
    Content,
    arrays,
    delimited,
    frames,
    jsonl,
    libsvm,
    parquet,
    workbook,
)
from polylogit.data.options import ReadOptions
from polylogit.errors import DataError, quoted
from polylogit.table import Origin


@dataclass(frozen=True)
class Chunk:
    """Some rows, as typed Arrow columns or trimmed text."""

    columns: Mapping[str, pa.Array]
    origin: Origin

    def __len__(self) -> int:
        return len(self.origin.places)


Part = Callable[[], Iterable[Chunk]]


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

    def digests(self) -> dict[str, str]:
        """Each file's SHA-256, by its name as the user gave it."""
        return {file.name: _digest(file) for file in self.files}


def _digest(file: File) -> str:
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def open_source(data: Any, options: ReadOptions, labels: Any = None, hint: Sequence[str] = ()) -> Source:
    """Open a path, a folder, a glob, "-", a list of those, a data frame or an array.

    `labels` is a second input of one column, with a label for each row. `hint` holds column names
    that the caller expects, which tell a header from a first row.
    """
    contents, files = _open(data, options, hint)
    first = contents[0]
    pairs = [(content, part) for content in contents for part in content.parts]
    parts: list[Part] = [
        partial(_chunks, replace(content, parts=[part]), index) for index, (content, part) in enumerate(pairs)
    ]
    names = [name for name in first.names if name is not None]
    source = Source(
        names, first.named, first.label, first.image_shape, parts, options, first.delimiter, files
    )
    return source if labels is None else _with_labels(source, labels)


def _open(data: Any, options: ReadOptions, hint: Sequence[str]) -> tuple[list[Content], list[File]]:
    if isinstance(data, np.ndarray):
        return [arrays.open_array(np.asarray(data))], []
    if hasattr(data, "to_frame"):  # a series
        data = data.to_frame()
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "iloc"):
        return [frames.open_frame(data)], []
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(f"Expected a path, a list of paths, a data frame or an array, not {quoted(data)}.")
    files = [file for path in paths for file in find_files(path, options)]
    first = _open_file(files[0], hint)
    hint = [name for name in first.names if name is not None]
    return [first, *(_aligned(_open_file(file, hint), first) for file in files[1:])], files


def _open_file(file: File, hint: Sequence[str]) -> Content:
    """The format is told from the content, since names such as `dna.scale.t` and pipes say nothing."""
    with file.binary() as stream:
        magic = stream.read(8)
    if magic.startswith(parquet.MAGIC):
        return parquet.open_file(file)
    if magic.startswith(arrays.MAGIC):
        return arrays.open_file(file)
    if magic.startswith(workbook.MAGIC):
        return workbook.open_file(file, hint)
    head = file.head()
    if file.options.delimiter is None and jsonl.recognises(head):
        return jsonl.open_file(file)
    if file.options.delimiter is None and libsvm.recognises(head):
        return libsvm.open_file(file)
    return delimited.open_file(file, head, hint)


def _aligned(content: Content, first: Content) -> Content:
    """A later file under the first one's names: in any order or case, or by position if it has none."""
    names = [name for name in first.names if name is not None]
    if not content.named and len(content.names) == len(names):
        return replace(content, names=names)
    spelling = {name.casefold(): name for name in names} | {name: name for name in names}
    own = [name and spelling.get(name, spelling.get(name.casefold(), name)) for name in content.names]
    if odd := {name for name in own if name is not None} ^ set(names):
        raise DataError(
            f"{content.origin} and {first.origin} must have the same columns, "
            f"but only one of them has {quoted(sorted(odd))}."
        )
    return replace(content, names=own)


def _chunks(content: Content, part: int) -> Iterator[Chunk]:
    start = 0
    for block in content.parts[0]():
        for at in range(0, len(block.places), limits.CHUNK_ROWS):
            chunk = _chunk(content, block, slice(at, at + limits.CHUNK_ROWS), part, start)
            start += len(chunk)
            yield chunk


def _chunk(content: Content, block: Block, rows: slice, part: int, start: int) -> Chunk:
    named = zip(content.names, block.columns, strict=True)
    columns = {name: cells.simplified(column[rows]) for name, column in named if name is not None}
    chunk = Chunk(columns, Origin(content.origin, content.unit, block.places[rows], (part, start)))
    for name, column in columns.items():
        if pa.types.is_string(column.type) and column.nbytes > limits.MAX_CELL_BYTES:
            row = pc.index(pc.greater(pc.binary_length(column), limits.MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise limits.too_long(chunk.origin.place(row, name))
    return chunk


def _with_labels(source: Source, labels: Any) -> Source:
    if LABEL in source.names:
        raise DataError(f"The data has a column named {LABEL!r} already. Use that, and leave out --labels.")
    if isinstance(labels, list | tuple) and not any(isinstance(item, os.PathLike) for item in labels[:1]):
        labels = np.array(labels, object)
    given = open_source(labels, ReadOptions(encoding=source.options.encoding), hint=[LABEL])
    if len(given.names) != 1:
        raise DataError(f"The labels must be one column, with a class in each row, not {len(given.names)}.")
    pieces = [cells.as_text(chunk.columns[given.names[0]]) for part in given.parts for chunk in part()]
    part = partial(_labelled, source.parts, pa.chunked_array(pieces, pa.string()).combine_chunks())
    return replace(
        source, names=[*source.names, LABEL], label=LABEL, parts=[part], files=source.files + given.files
    )


def _labelled(parts: list[Part], labels: pa.Array) -> Iterator[Chunk]:
    rows = 0
    for part in parts:
        for chunk in part():
            rows += len(chunk)
            if rows <= len(labels):
                yield replace(chunk, columns={**chunk.columns, LABEL: labels[rows - len(chunk) : rows]})
    if rows != len(labels):
        raise DataError(
            f"There are {rows:,} rows but {len(labels):,} labels. Check that the files are a pair."
        )
