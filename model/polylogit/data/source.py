"""An input of any format, opened: its column names, and parts that yield raw chunks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import arrow_cells, limits
from polylogit.data.formats import ArrowBlock, Content, Expected, LogColumns
from polylogit.data.formats.text_blocks import TextPart
from polylogit.data.input_file import InputFile
from polylogit.data.opening import open_contents, open_files
from polylogit.data.read_options import ReadOptions
from polylogit.data.stack import ColumnStack, stacks
from polylogit.errors import DataError, Option, PolylogitWarning, listed, quoted
from polylogit.rows import Backend, Rows, progress_bar
from polylogit.schema.names import header_name
from polylogit.schema.schema import SavedReadOptions, Schema
from polylogit.values.table import Origin

_MAX_WARNINGS = 5


@dataclass(frozen=True)
class RawChunk:
    """Some rows before they are parsed, as typed Arrow columns or trimmed text."""

    columns: Mapping[str, pa.Array]
    origin: Origin

    def __len__(self) -> int:
        return len(self.origin.positions)

    def without(self, rows: Sequence[int]) -> "RawChunk":
        kept = np.delete(np.arange(len(self)), rows)
        return RawChunk({name: column.take(kept) for name, column in self.columns.items()}, self.origin[kept])

    def __reduce__(self) -> tuple[Any, ...]:
        # Text goes in stacks, since a wide table would otherwise pay for a call on every column.
        text = [stack.with_cells(_compacted(stack.cells)) for stack in stacks(self.columns)]
        typed = {}
        for name, column in self.columns.items():
            if not pa.types.is_string(column.type):
                typed[name] = _compacted(column)
        return _unpickled, (list(self.columns), text, typed, self.origin)


def _unpickled(
    names: list[str], text: list[ColumnStack], typed: dict[str, pa.Array], origin: Origin
) -> RawChunk:
    columns = dict(typed)
    for stack in text:
        columns.update(stack.columns())
    return RawChunk({name: columns[name] for name in names}, origin)


def _compacted(column: pa.Array) -> pa.Array:
    """Copy a column that is a slice, since Arrow would pickle the whole array that it is a slice of."""
    if column.get_total_buffer_size() > 1.1 * column.nbytes:
        return pa.concat_arrays([column])
    return column


SourcePart = Callable[[], Iterable[RawChunk]]


def read_parts(parts: Iterable[SourcePart]) -> Iterator[RawChunk]:
    """Yield the chunks of these parts in order, on this thread."""
    for part in parts:
        yield from part()


@dataclass(frozen=True)
class Source:
    """An opened input of any format, which may be several files."""

    names: list[str]
    parts: list[SourcePart]  # each can be pickled, and reads its rows afresh
    options: ReadOptions
    files: list[InputFile]
    first: Content  # which tells what the format says of the columns
    contents: list[Content]  # one for each file; none if only this process can read the input
    warnings: Sequence[PolylogitWarning]
    label: str | None  # the label's column, where the format or a second input fixes it
    label_type: type | None = None  # of labels from a second input
    key: str | None = None  # the column that those were joined by

    @property
    def named(self) -> bool:
        return self.first.named

    @property
    def delimiter(self) -> str | None:
        return self.first.delimiter

    @property
    def index(self) -> Sequence[str]:
        return self.first.index

    @property
    def logged(self) -> LogColumns | None:
        return self.first.logged

    @property
    def served(self) -> Schema | None:
        """The schema of the model that answered these rows, if they are a prediction log's that has it."""
        return self.logged.schema if self.logged else None

    @property
    def saved_options(self) -> SavedReadOptions:
        """The read options that a model keeps, if it is trained on this input."""
        own = self.options.to_save(self.delimiter)
        if self.served:
            return self.served.training.read_options | own
        return own

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of each row, if the columns are the pixels of an array."""
        served = self.served
        if served and served.picture and not served.is_picture:
            return served.picture.shape
        return self.first.image_shape

    @property
    def header_names(self) -> dict[str, str]:
        """Each column's name as the header has it, before repeats were numbered."""
        if len(self.first.header) < len(self.first.names):
            return {}
        pairs = zip(self.first.names, map(header_name, self.first.header), strict=False)
        return {name: written for name, written in pairs if name and written}

    def without_header(self, expected: Expected) -> "Source":
        """Open the same files again, with their first rows as data."""
        options = replace(self.options, header=False)
        files = [replace(file, options=options) for file in self.files]
        return _make_source(open_files(files, expected), files, self.options)

    def chunks(self) -> Iterator[RawChunk]:
        """Yield the chunks in order, on this thread."""
        return read_parts(self.parts)

    def first_chunk(self) -> RawChunk | None:
        return next(self.chunks(), None)

    def type_of(self, name: str) -> type | None:
        """Return the Python type of a column's values, where the input's format has types."""
        if name == self.label:
            return self.label_type
        if self.delimiter is not None or name in self.first.constants:
            return None
        columns = (chunk.columns[name] for chunk in self.chunks())
        kind = next((column.type for column in columns if column.null_count < len(column)), pa.null())
        if pa.types.is_string(kind):
            return str if self.first.typed else None
        if arrow_cells.is_list(kind):
            return list
        if pa.types.is_boolean(kind):
            return bool
        return float if pa.types.is_floating(kind) else None

    def refuse_uncomputed(self, used: Collection[str]) -> None:
        """Refuse a `used` formula with no value, which would pass for a missing cell or for 0."""
        for content in self.contents or [self.first]:
            for name, cell in content.uncomputed.items():
                if name in used:
                    raise DataError(
                        f"{content.origin} has formulas with no computed value in column {quoted(name)}, "
                        f"from {cell} on. Open it in a spreadsheet program and save it, or train with ",
                        Option("drop", name),
                        ".",
                        code="uncomputed_formula",
                        column=name,
                    )

    def rows(self, backend: Backend) -> Rows[RawChunk]:
        """Return the chunks, which are read afresh on each pass and are the same on every backend."""
        if not backend.remote:
            return backend.rows(self.parts)
        if not self.contents:  # only this process can read them, so the workers are sent the chunks
            chunks = list(self.chunks())
            return backend.rows([partial(list, [chunk]) for chunk in chunks], list(map(len, chunks)))
        contents = backend.map(_divide_content, list(zip(self.files, self.contents, strict=True)))
        sizes: list[float] = []
        for file, content in zip(self.files, contents, strict=True):
            if content.parts:
                sizes += [file.size / len(content.parts)] * len(content.parts)
        return backend.rows(_source_parts(contents), sizes)

    def with_progress(self, progress: Callable[[str], None]) -> "Source":
        """Report progress, if this is a folder of examples: those are slow to read, and already counted."""
        if not self.first.examples:
            return self

        def reported(done: int, part: SourcePart) -> Iterable[RawChunk]:
            progress(f"reading {len(self.files):,} files {progress_bar(done / len(self.parts))}")
            return part()

        return replace(self, parts=[partial(reported, done, part) for done, part in enumerate(self.parts)])

    def unsent_warnings(self, used: Collection[str]) -> list[PolylogitWarning]:
        """Warn if some rows of a prediction log came without a column that is `used`."""
        if not self.logged:
            return []
        names = [name for name in self.logged.seldom_sent if name in used]
        if not names:
            return []
        message = (
            f"Some logged rows came without {listed(names)}, which counts as missing there. "
            "A model that uses a column needs it in every request."
        )
        return [PolylogitWarning(message, code="unsent_columns")]

    def digests(self, backend: Backend) -> dict[str, str]:
        """Return each file's SHA-256, by the name that the user gave. A folder of examples is one file."""
        if self.first.examples:  # whose names may be those of people
            return {self.first.origin: digest_of_digests(map(InputFile.digest, self.files))}
        if self.contents:
            digests = backend.map(InputFile.digest, self.files)
        else:
            digests = [file.digest() for file in self.files]
        return {file.name: digest for file, digest in zip(self.files, digests, strict=True)}


def digest_of_digests(digests: Iterable[str]) -> str:
    """Return the SHA-256 of these digests, with one on each line."""
    return sha256("".join(f"{digest}\n" for digest in digests).encode()).hexdigest()


def _divide_content(opened: tuple[InputFile, Content]) -> Content:
    """Divide a file into parts that workers can read side by side."""
    file, content = opened
    if not file.path.is_file():
        raise DataError(
            f"A Dask worker cannot find {file.path}. Every worker needs the files at the same path as here."
        )
    parts = []
    for part in content.parts:
        if isinstance(part, TextPart):
            parts += part.divided()
        else:
            parts.append(part)
    return replace(content, parts=parts)


def _source_parts(contents: list[Content]) -> list[SourcePart]:
    parts: list[SourcePart] = []
    for content in contents:
        for part in content.parts:
            alone = replace(content, parts=[part])  # so that its pickle holds no other part
            parts.append(partial(_read_part, alone, len(parts), is_first_file=content is contents[0]))
    return parts


def open_source(
    data: Any, options: ReadOptions, expected: Expected | None = None, backend: Backend | None = None
) -> Source:
    """Open a path, a folder, a glob, a URL, "-", a list of those, a data frame or an array."""
    contents, files = open_contents(data, options, expected or Expected(), backend)
    return _make_source(contents, files, options)


def _make_source(contents: list[Content], files: list[InputFile], options: ReadOptions) -> Source:
    first = contents[0]
    names = [*first.kept_names, *first.constants]
    can_workers_read = bool(files) and not first.examples and not any(file.spooled for file in files)
    warnings: list[PolylogitWarning] = []
    for content in contents:
        warnings += content.warnings
    more = len(warnings) - _MAX_WARNINGS
    if more > 0:  # every file of a large folder may have the same fault
        warnings[_MAX_WARNINGS:] = [PolylogitWarning(f"The other files have {more:,} more warnings.")]
    if first.logged and first.logged.schema and options.missing is None:
        options = replace(options, missing=first.logged.schema.missing.spellings)
    return Source(
        names=names,
        parts=_source_parts(contents),
        options=options,
        files=files,
        first=first,
        contents=contents if can_workers_read else [],
        warnings=warnings,
        label=first.label,
    )


def _read_part(content: Content, part: int, is_first_file: bool) -> Iterator[RawChunk]:
    """Yield the chunks of a content's only part. Where it can be known, each says which rows it holds."""
    start = 0
    for block in content.parts[0]():
        for at in range(0, len(block.positions), limits.CHUNK_ROWS):
            chunk = _make_chunk(content, block, slice(at, at + limits.CHUNK_ROWS), part, start)
            positions = chunk.origin.positions
            rows = range(start, start + len(chunk)) if part == 0 else None
            if is_first_file and isinstance(positions, range):  # which counts rows from 1, and not lines
                rows = range(positions.start - 1, positions.stop - 1)
            start += len(chunk)
            yield replace(chunk, origin=replace(chunk.origin, rows=rows))


def _make_chunk(content: Content, block: ArrowBlock, rows: slice, part: int, start: int) -> RawChunk:
    named = zip(content.names, block.columns, strict=True)
    columns = {name: column for name, column in named if name is not None}
    if len(block.positions) > limits.CHUNK_ROWS:
        columns = {name: column[rows] for name, column in columns.items()}
    files = None if block.files is None else block.files[rows]
    origin = Origin(content.origin, content.unit, block.positions[rows], (part, start), files=files)
    for name, value in content.constants.items():
        columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(origin.positions))
    chunk = RawChunk(_simplified(columns), origin)
    if not content.logged:  # whose cells the server has taken, within a limit of its own
        _check_cell_sizes(chunk)
    return chunk


def _simplified(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    text: dict[str, pa.Array] = {}
    for stack in stacks(columns):
        text.update(stack.with_cells(arrow_cells.trimmed(stack.cells)).columns())
    simplified = {}
    for name, column in columns.items():
        simplified[name] = text[name] if name in text else arrow_cells.simplified(column)
    return simplified


def _check_cell_sizes(chunk: RawChunk) -> None:
    for name, column in chunk.columns.items():
        if column.get_total_buffer_size() > limits.MAX_CELL_BYTES and pa.types.is_string(column.type):
            row = pc.index(pc.greater(pc.binary_length(column), limits.MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise limits.too_long(chunk.origin.place(row, name))
