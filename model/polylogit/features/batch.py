"""The shapes in which rows arrive, and how each is turned into one list of cells per model column."""

from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np

from polylogit.errors import DataError, RowError, quoted
from polylogit.features.names import Lookup, alternatives
from polylogit.table import Array, Values

Cells: TypeAlias = Values | Sequence[Any]
Row: TypeAlias = Sequence[Any] | Mapping[str, Any]
# A matrix in column order, a list of rows (each in column order or a record), or columns by name.
Batch: TypeAlias = Array | Sequence[Row] | Mapping[str, Cells]


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def match_names(names: Sequence[str], optional: Collection[str], given: Collection[Any]) -> list[Any]:
    """The key in `given` for each of `names`, or None for an optional one that is absent.

    Raises a RowError for row 0 at the first that is needed and absent.
    """
    known = set(names)
    spare = {str(key): key for key in given if key not in known}
    lookup = Lookup(spare.items())
    keys = [name if name in given else lookup.get(name) for name in names]
    for name, key in zip(names, keys, strict=True):
        if key is None and name not in optional:
            hint = f" {alternatives(name, spare)}" if spare else ""
            raise RowError(0, name, f"it is absent (a missing value is written null).{hint}")
    return keys


def split_columns(batch: Batch, names: Sequence[str], optional: Collection[str]) -> list[Cells]:
    """The batch's cells for each of `names`. An optional column that is absent is all missing."""
    if isinstance(batch, Mapping):
        if any(isinstance(cells, str | Mapping) or not isinstance(cells, Sized) for cells in batch.values()):
            raise DataError(
                "expected a list of rows, or a list for each column: put a single record in a list"
            )
        lengths = {len(cells) for cells in batch.values()}
        if len(lengths) > 1:
            raise DataError(f"the columns differ in length: from {min(lengths)} to {max(lengths)} rows")
        blank = np.full(max(lengths, default=0), np.nan, np.float32)
        return [blank if key is None else batch[key] for key in match_names(names, optional, batch)]
    if isinstance(batch, np.ndarray):
        return list(as_matrix(batch, len(names)).T)
    if not np.iterable(batch):
        raise DataError(f"expected a list of rows, got {quoted(batch)}")
    rows = [_in_order(row, index, names, optional) for index, row in enumerate(batch)]
    return list(zip(*rows, strict=True)) if rows else [() for _ in names]


def as_matrix(array: Array, width: int) -> Array:
    """The array as [N, width]. Images, [N, height, width], are flattened."""
    if array.ndim < 2 and array.shape != (0,):
        raise DataError(f"expected an array of shape (rows, {width}), got shape {array.shape}")
    found = array.size // len(array) if len(array) else width
    if found != width:
        raise _wrong_width(0, found, width)
    return array.reshape(len(array), width)


def _in_order(row: Row, index: int, names: Sequence[str], optional: Collection[str]) -> Sequence[Any]:
    if isinstance(row, Mapping):
        try:
            return [row.get(name) if name in optional else row[name] for name in names]
        except KeyError:
            pass
        try:
            return [None if key is None else row[key] for key in match_names(names, optional, row)]
        except RowError as error:
            raise RowError(index, error.column, error.problem) from None
    if not is_list(row):
        raise RowError(index, None, f"expected a list of values or a record, got {quoted(row)}")
    if len(row) != len(names):
        raise _wrong_width(index, len(row), len(names))
    return row


def _wrong_width(row: int, found: int, width: int) -> RowError:
    return RowError(row, None, f"expected {width} value{'s' * (width != 1)}, one per column, got {found}")
