"""Batches of rows: the shapes in which they arrive, and the `ValidatedBatch` that a schema makes of them."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from itertools import chain, compress, pairwise
from operator import iadd
from typing import Any, TypeAlias

import msgspec
import numpy as np

from polylogit.errors import DataError, RowError
from polylogit.values.table import Array, Sparse, Values

ColumnCells: TypeAlias = Values | Sequence[Any]
RawRow: TypeAlias = Sequence[Any] | Mapping[str, Any]
# A matrix in column order, a list of rows (each in column order or a record), or columns by name.
RawRows: TypeAlias = Array | Sequence[RawRow] | Mapping[str, ColumnCells]


class TypedRow(msgspec.Struct, gc=False):
    """The base of rows that a decoder has checked, so that validation need not look at each number's type.

    A subclass has an attribute for each field, in order. That of a `NumberField` that is read holds a float
    or None, or a boolean if the field is a flag.
    """


# A column whose cells vary in length: texts, where a missing one is empty, or numbers by index.
Ragged: TypeAlias = list[str] | Sparse


@dataclass(slots=True)
class ValidatedBatch:
    """N rows that have been matched to a schema and checked. Transforms, drift and the leak check read them.

    They are held in a few blocks, so that the number of NumPy calls does not grow with the number of columns.
    `Schema.offsets` says where each field lies in its block.
    """

    numbers: Array
    """[N, width]: numbers, dates as days since 1970, and vectors, or a picture's pixels. NaN is missing."""
    complete: bool
    """If true, `numbers` has no NaN."""
    codes: Array | None = None
    """[N, categories]: each level's code, MISSING or UNSEEN."""
    ragged: Sequence[Ragged] = ()
    warnings: Sequence[RowError] = ()
    """By row: one for each UNSEEN code, and any that a model adds. A selection of the rows has none."""
    embedded: Array | None = None
    """[N, texts or pictures], from a pretrained encoder: each one's `vector`, `is_cut` and `is_unknown`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Array | slice) -> "ValidatedBatch":
        """Select the rows in a mask or a slice."""
        codes = None if self.codes is None else self.codes[rows]
        ragged = [_select_rows(column, rows) for column in self.ragged]
        embedded = None if self.embedded is None else self.embedded[rows]
        return ValidatedBatch(self.numbers[rows], self.complete, codes, ragged, (), embedded)

    @classmethod
    def join(cls, parts: Sequence["ValidatedBatch"]) -> "ValidatedBatch":
        """Stack the rows of several batches, without their warnings."""
        numbers = np.concatenate([part.numbers for part in parts])
        codes = _stack_blocks([part.codes for part in parts])
        by_column = zip(*(part.ragged for part in parts), strict=True)
        ragged = list(map(_join_ragged, by_column))
        embedded = _stack_blocks([part.embedded for part in parts])
        complete = all(part.complete for part in parts)
        return cls(numbers, complete, codes, ragged, (), embedded)

    def texts(self, offset: int) -> list[str]:
        column = self.ragged[offset]
        assert isinstance(column, list)
        return column

    def vectors(self, offset: int) -> Array:
        """Return the embeddings of a text or a picture, as [N, size]."""
        assert self.embedded is not None
        return self.embedded["vector"][:, offset]

    def sparse(self, offset: int) -> Sparse:
        column = self.ragged[offset]
        assert isinstance(column, Sparse)
        return column


def needs_reader(rows: object, takes_pictures: bool = False) -> bool:
    """Whether these are a path or a data frame, which must first be read as training's data was.

    A list of strings is rows, unless they can only be the paths of pictures.
    """
    if takes_pictures and isinstance(rows, list | tuple) and rows:
        return all(isinstance(row, str | os.PathLike) for row in rows)
    return isinstance(rows, str | os.PathLike) or hasattr(rows, "columns")


def column_length(columns: Mapping[Any, Any]) -> int:
    """Count the rows of these columns, and refuse them unless all are equally long."""
    for cells in columns.values():
        if isinstance(cells, str | Mapping) or not isinstance(cells, Sized):
            remedy = "put a single record in a list"
            raise DataError(f"expected a list of rows, or a list for each column: {remedy}")
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        raise DataError(f"the columns differ in length: from {min(lengths)} to {max(lengths)} rows")
    return max(lengths, default=0)


def as_objects(cells: Any) -> Sequence[Any]:
    """Return a column's cells as Python values. A sparse row becomes a record of index and value."""
    if isinstance(cells, Sparse):
        entries = list(zip(map(str, cells.indices.tolist()), cells.values.tolist(), strict=True))
        return [dict(entries[start:stop]) for start, stop in pairwise(cells.indptr.tolist())]
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        moments = cells.astype("datetime64[us]").tolist()  # nanoseconds would become integers
        return [moment.replace(tzinfo=UTC) if isinstance(moment, datetime) else moment for moment in moments]
    objects: Sequence[Any] = cells.tolist() if hasattr(cells, "tolist") else cells
    return objects


def as_records(columns: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    column_length(columns)  # which checks them
    rows = zip(*map(as_objects, columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def as_matrix(array: Array, width: int) -> Array:
    """Return the array as [N, width]. Images, [N, height, width], are flattened."""
    array = np.asarray(array)  # `np.matrix` has two dimensions even where a number is expected
    if array.ndim == 2 and array.shape[1] == width:
        return array
    if array.ndim == width == 1:
        return array[:, None]
    if array.ndim < 2 and array.shape != (0,):
        raise DataError(f"expected an array of shape (rows, {width}), got shape {array.shape}")
    found = array.size // len(array) if len(array) else width
    if found != width:
        raise wrong_width(0, found, width)
    return array.reshape(len(array), width)


def wrong_width(row: int, found: int, width: int) -> RowError:
    values = "value" if width == 1 else "values"
    problem = f"expected {width} {values}, one per column, got {found}"
    return RowError(row, None, problem, "wrong_width")


def concatenated(lists: Iterable[Iterable[Any]]) -> list[Any]:
    """Join the lists into one. Extending a list is several times as fast as `itertools.chain`."""
    return reduce(iadd, lists, [])


def _select_rows(column: Ragged, rows: Array | slice) -> Ragged:
    if isinstance(rows, slice):
        return column[rows]
    if isinstance(column, Sparse):
        return column[rows]
    return list(compress(column, rows))


def _stack_blocks(blocks: Sequence[Array | None]) -> Array | None:
    present = [block for block in blocks if block is not None]
    return np.concatenate(present) if present else None


def _join_ragged(pieces: Sequence[Ragged]) -> Ragged:
    sparse = [piece for piece in pieces if isinstance(piece, Sparse)]
    if sparse:
        return Sparse.join(sparse)
    return list(chain.from_iterable(piece for piece in pieces if isinstance(piece, list)))
