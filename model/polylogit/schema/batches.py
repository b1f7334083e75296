"""The shapes in which rows arrive."""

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
    """The base of rows that a decoder has checked, so that binding need not look at each number's type.

    A subclass has an attribute for each field, in order. That of a `NumberField` that is read holds a float
    or None, or a boolean if the field is a flag.
    """


def needs_reader(rows: object, takes_pictures: bool = False) -> bool:
    """Whether these are a path or a data frame, which must first be read as training's data was.

    A list of strings is rows, unless they can only be the paths of pictures.
    """
    if takes_pictures and isinstance(rows, list | tuple) and rows:
        return all(isinstance(row, str | os.PathLike) for row in rows)
    return isinstance(rows, str | os.PathLike) or hasattr(rows, "columns")


def column_length(columns: Mapping[Any, Any]) -> int:
    """How many rows these columns hold."""
    if any(isinstance(cells, str | Mapping) or not isinstance(cells, Sized) for cells in columns.values()):
        raise DataError("expected a list of rows, or a list for each column: put a single record in a list")
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        raise DataError(f"the columns differ in length: from {min(lengths)} to {max(lengths)} rows")
    return max(lengths, default=0)


def as_objects(cells: Any) -> Sequence[Any]:
    """A column's cells as Python values. A sparse row is a record of index and value."""
    if isinstance(cells, Sparse):
        entries = list(zip(map(str, cells.indices.tolist()), cells.values.tolist(), strict=True))
        return [dict(entries[start:stop]) for start, stop in pairwise(cells.indptr.tolist())]
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        moments = cells.astype("datetime64[us]").tolist()  # nanoseconds would become integers
        return [each.replace(tzinfo=UTC) if isinstance(each, datetime) else each for each in moments]
    objects: Sequence[Any] = cells.tolist() if hasattr(cells, "tolist") else cells
    return objects


def as_records(columns: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    column_length(columns)
    rows = zip(*map(as_objects, columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def as_matrix(array: Array, width: int) -> Array:
    """The array as [N, width]. Images, [N, height, width], are flattened."""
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
    problem = f"expected {width} value{'s' * (width != 1)}, one per column, got {found}"
    return RowError(row, None, problem, "wrong_width")


def concatenated(lists: Iterable[Iterable[Any]]) -> list[Any]:
    """The items of each in turn. Extending a list is several times as fast as `itertools.chain`."""
    return reduce(iadd, lists, [])


# Rows that have been matched to a schema and checked: what transforms, drift and the leak check read.

# A column whose cells vary in length: texts, where a missing one is empty, or numbers by index.
Ragged: TypeAlias = list[str] | Sparse


@dataclass(slots=True)
class ValidatedBatch:
    """N rows, in a few blocks, so that the work on them does not grow with the number of columns.

    `Schema.places` says where in its block each field lies.
    """

    numbers: Array
    """[N, width]: numbers, dates as days since 1970, and vectors, or a picture's pixels. NaN is missing."""
    complete: bool
    """If true, `numbers` has no NaN."""
    codes: Array | None = None
    """[N, categories]: each level's code, MISSING or UNSEEN."""
    ragged: Sequence[Ragged] = ()
    warnings: Sequence[RowError] = ()
    """By row: one for each UNSEEN code, and any that a model adds. A part of the rows has none."""
    embedded: Array | None = None
    """[N, texts or pictures], from a pretrained encoder: each one's `vector`, `is_cut` and `is_unknown`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Array | slice) -> "ValidatedBatch":
        """The rows in a mask or a run."""
        codes = None if self.codes is None else self.codes[rows]
        ragged = [_part(column, rows) for column in self.ragged]
        embedded = None if self.embedded is None else self.embedded[rows]
        return ValidatedBatch(self.numbers[rows], self.complete, codes, ragged, (), embedded)

    @classmethod
    def join(cls, parts: Sequence["ValidatedBatch"]) -> "ValidatedBatch":
        numbers = np.concatenate([part.numbers for part in parts])
        codes = _stacked([part.codes for part in parts])
        ragged = [_joined(pieces) for pieces in zip(*(part.ragged for part in parts), strict=True)]
        embedded = _stacked([part.embedded for part in parts])
        return cls(numbers, all(part.complete for part in parts), codes, ragged, (), embedded)

    def texts(self, place: int) -> list[str]:
        column = self.ragged[place]
        assert isinstance(column, list)
        return column

    def vectors(self, place: int) -> Array:
        """[N, size], of a text or a picture that has been embedded."""
        assert self.embedded is not None
        return self.embedded["vector"][:, place]

    def sparse(self, place: int) -> Sparse:
        column = self.ragged[place]
        assert isinstance(column, Sparse)
        return column


def _part(column: Ragged, rows: Array | slice) -> Ragged:
    if isinstance(rows, slice):
        return column[rows]
    return column[rows] if isinstance(column, Sparse) else list(compress(column, rows))


def _stacked(blocks: Sequence[Array | None]) -> Array | None:
    present = [block for block in blocks if block is not None]
    return np.concatenate(present) if present else None


def _joined(pieces: Sequence[Ragged]) -> Ragged:
    if sparse := [piece for piece in pieces if isinstance(piece, Sparse)]:
        return Sparse.join(sparse)
    return list(chain.from_iterable(piece for piece in pieces if isinstance(piece, list)))
