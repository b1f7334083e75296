"""The shapes in which rows arrive."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from datetime import UTC, datetime
from functools import reduce
from itertools import pairwise
from operator import iadd
from typing import Any, TypeAlias

import msgspec
import numpy as np

from polylogit.errors import DataError, RowError
from polylogit.table import Array, Sparse, Values

Cells: TypeAlias = Values | Sequence[Any]
Row: TypeAlias = Sequence[Any] | Mapping[str, Any]
# A matrix in column order, a list of rows (each in column order or a record), or columns by name.
RawRows: TypeAlias = Array | Sequence[Row] | Mapping[str, Cells]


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


def joined(lists: Iterable[Iterable[Any]]) -> list[Any]:
    """The items of each in turn. Extending a list is several times as fast as `itertools.chain`."""
    return reduce(iadd, lists, [])
