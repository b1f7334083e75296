"""An input of any format, opened: its column names, and parts that yield raw chunks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from itertools import chain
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
    """Some rows, as typed Arrow columns or trimmed text."""

    columns: Mapping[str, pa.Array]
    origin: Origin

    def __len__(self) -> int:
        return len(self.origin.places)

    def without(self, rows: Sequence[int]) -> "RawChunk":
        kept = np.delete(np.arange(len(self)), rows)
        return RawChunk({name: column.take(kept) for name, column in self.columns.items()}, self.origin[kept])

    def __reduce__(self) -> tuple[Any, ...]:
        text = [stack.with_cells(_own(stack.cells)) for stack in stacks(self.columns)]
        typed = {name: _own(c) for name, c in self.columns.items() if not pa.types.is_string(c.type)}
        return _unpickled, (list(self.columns), text, typed, self.origin)


def _unpickled(
    names: list[str], text: list[ColumnStack], typed: dict[str, pa.Array], origin: Origin
) -> RawChunk:
    columns = dict(typed)
    for stack in text:
        columns.update(stack.columns())
    return RawChunk({name: columns[name] for name in names}, origin)


def _own(column: pa.Array) -> pa.Array:
    """Arrow would pickle the whole of the array that a column is a slice of."""
    return pa.concat_arrays([column]) if column.get_total_buffer_size() > 1.1 * column.nbytes else column


SourcePart = Callable[[], Iterable[RawChunk]]


@dataclass(frozen=True)
class Source:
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
    def stated(self) -> SavedReadOptions:
        """The read options that a model keeps, if it is trained on this input."""
        own = self.options.stated(self.delimiter)
        return self.served.training.stated | own if self.served else own

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Of each row, if the columns are the pixels of an array."""
        served = self.served
        if served and served.picture and not served.is_picture:
            return served.picture.shape
        return self.first.image_shape

    @property
    def written(self) -> dict[str, str]:
        """Each column's name as the header has it, before repeats were numbered."""
        if len(self.first.header) < len(self.first.names):
            return {}
        pairs = zip(self.first.names, map(header_name, self.first.header), strict=False)
        return {name: written for name, written in pairs if name and written}

    def without_header(self, expected: Expected) -> "Source":
        """The same files, with their first rows as data."""
        options = replace(self.options, header=False)
        files = [replace(file, options=options) for file in self.files]
        return _source(open_files(files, expected), files, self.options)

    def first_chunk(self) -> RawChunk | None:
        return next((chunk for part in self.parts for chunk in part()), None)

    def type_of(self, name: str) -> type | None:
        """The Python type of a column's values, where the input's format has types."""
        if name == self.label:
            return self.label_type
        if self.delimiter is not None or name in self.first.constants:
            return None
        columns = (chunk.columns[name] for part in self.parts for chunk in part())
        kind = next((column.type for column in columns if column.null_count < len(column)), pa.null())
        if pa.types.is_string(kind):
            return str if self.first.typed else None
        if arrow_cells.is_list(kind):
            return list
        if pa.types.is_boolean(kind):
            return bool
        return float if pa.types.is_floating(kind) else None

    def refuse_uncomputed(self, used: Collection[str]) -> None:
        """A formula with no value would pass for a missing cell, or for 0."""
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
        """The chunks, read afresh on each pass. They are the same chunks at every site."""
        if not backend.remote:
            return backend.rows(self.parts)
        if not self.contents:
            chunks = [chunk for part in self.parts for chunk in part()]
            return backend.rows([partial(list, [chunk]) for chunk in chunks], list(map(len, chunks)))
        contents = backend.each(_divided, list(zip(self.files, self.contents, strict=True)))
        files = zip(self.files, contents, strict=True)
        sizes = [file.size / len(content.parts) for file, content in files for _ in content.parts]
        return backend.rows(_parts(contents), sizes)

    def with_progress(self, progress: Callable[[str], None]) -> "Source":
        """Only a folder of examples shows it, whose rows are slow to read and are counted beforehand."""
        if not self.first.examples:
            return self

        def reported(done: int, part: SourcePart) -> Iterable[RawChunk]:
            progress(f"reading {len(self.files):,} files {progress_bar(done / len(self.parts))}")
            return part()

        return replace(self, parts=[partial(reported, done, part) for done, part in enumerate(self.parts)])

    def unsent_warnings(self, used: Collection[str]) -> list[PolylogitWarning]:
        """Where some rows of a prediction log came without a column that is `used`."""
        names = [name for name in self.logged.seldom_sent if name in used] if self.logged else []
        if not names:
            return []
        message = (
            f"Some logged rows came without {listed(names)}, which counts as missing there. "
            "A model that uses a column needs it in every request."
        )
        return [PolylogitWarning(message, code="unsent_columns")]

    def digests(self, backend: Backend) -> dict[str, str]:
        """Each file's SHA-256, by its name as the user gave it. A folder of examples counts as one file."""
        if self.first.examples:  # whose names may be those of people
            return {self.first.origin: digest_of_digests(map(InputFile.digest, self.files))}
        digests = (
            backend.each(InputFile.digest, self.files) if self.contents else map(InputFile.digest, self.files)
        )
        return {file.name: digest for file, digest in zip(self.files, digests, strict=True)}


def digest_of_digests(digests: Iterable[str]) -> str:
    """The SHA-256 of those, with one on each line."""
    return sha256("".join(f"{digest}\n" for digest in digests).encode()).hexdigest()


def _divided(opened: tuple[InputFile, Content]) -> Content:
    """A file in parts that workers can read side by side."""
    file, content = opened
    if not file.path.is_file():
        raise DataError(
            f"A Dask worker cannot find {file.path}. Every worker needs the files at the same path as here."
        )
    divided = (part.divided() if isinstance(part, TextPart) else [part] for part in content.parts)
    return replace(content, parts=list(chain.from_iterable(divided)))


def _parts(contents: list[Content]) -> list[SourcePart]:
    parts: list[SourcePart] = []
    for content in contents:
        for part in content.parts:
            parts.append(partial(_chunks, replace(content, parts=[part]), len(parts), content is contents[0]))
    return parts


def open_source(
    data: Any, options: ReadOptions, expected: Expected | None = None, backend: Backend | None = None
) -> Source:
    """Open a path, a folder, a glob, a URL, "-", a list of those, a data frame or an array."""
    contents, files = open_contents(data, options, expected or Expected(), backend)
    return _source(contents, files, options)


def _source(contents: list[Content], files: list[InputFile], options: ReadOptions) -> Source:
    first = contents[0]
    names = [name for name in first.names if name is not None] + list(first.constants)
    is_shared = files and not first.examples and not any(file.spooled for file in files)
    shared = contents if is_shared else []
    warnings = [warning for content in contents for warning in content.warnings]
    if (more := len(warnings) - _MAX_WARNINGS) > 0:  # every file of a large folder may have the same fault
        warnings[_MAX_WARNINGS:] = [PolylogitWarning(f"The other files have {more:,} more warnings.")]
    if first.logged and first.logged.schema and options.missing is None:
        options = replace(options, missing=first.logged.schema.missing.stated)
    return Source(names, _parts(contents), options, files, first, shared, warnings, first.label)


def _chunks(content: Content, part: int, is_first_file: bool) -> Iterator[RawChunk]:
    start = 0
    for block in content.parts[0]():
        for at in range(0, len(block.places), limits.CHUNK_ROWS):
            chunk = _chunk(content, block, slice(at, at + limits.CHUNK_ROWS), part, start)
            places = chunk.origin.places
            rows = range(start, start + len(chunk)) if part == 0 else None
            if is_first_file and isinstance(places, range):  # which counts rows from 1, and not lines
                rows = range(places.start - 1, places.stop - 1)
            start += len(chunk)
            yield replace(chunk, origin=replace(chunk.origin, rows=rows))


def _chunk(content: Content, block: ArrowBlock, rows: slice, part: int, start: int) -> RawChunk:
    named = zip(content.names, block.columns, strict=True)
    columns = {name: column for name, column in named if name is not None}
    if len(block.places) > limits.CHUNK_ROWS:
        columns = {name: column[rows] for name, column in columns.items()}
    files = None if block.files is None else block.files[rows]
    origin = Origin(content.origin, content.unit, block.places[rows], (part, start), files=files)
    for name, value in content.constants.items():
        columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(origin.places))
    chunk = RawChunk(_simplified(columns), origin)
    if not content.logged:  # whose cells the server has taken, within a limit of its own
        _check_cell_sizes(chunk)
    return chunk


def _simplified(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    text: dict[str, pa.Array] = {}
    for stack in stacks(columns):
        text.update(stack.with_cells(arrow_cells.trimmed(stack.cells)).columns())
    return {name: text[name] if name in text else arrow_cells.simplified(c) for name, c in columns.items()}


def _check_cell_sizes(chunk: RawChunk) -> None:
    for name, column in chunk.columns.items():
        if column.get_total_buffer_size() > limits.MAX_CELL_BYTES and pa.types.is_string(column.type):
            row = pc.index(pc.greater(pc.binary_length(column), limits.MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise limits.too_long(chunk.origin.place(row, name))
