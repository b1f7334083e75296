"""Cells as numbers: nothing but a real number that float32 can hold gets through."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from polylogit.errors import RowError, quoted
from polylogit.table import Array

LARGEST = float(np.finfo(np.float32).max)
_PLAIN = {int, float, type(None)}
_MISSING_TYPES = {"NoneType", "NAType", "NaTType"}  # by name, since pandas need not be installed


def is_numeric(cells: object) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf"


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return type(value).__name__ in _MISSING_TYPES


def in_range(values: Array) -> bool:
    """Whether every value is present and within float32's range. NaN fails both comparisons."""
    if values.dtype.kind != "f" or not values.size:
        return True
    # One BLAS call is up to four times as fast as two reductions. A long one in float64 wakes BLAS's threads.
    quick = values.size <= 10_000 or (values.itemsize == 4 and values.flags.c_contiguous)
    if quick and float(np.vdot(values, values)) <= LARGEST:
        return True
    return float(values.min()) >= -LARGEST and float(values.max()) <= LARGEST


def number(value: object, row: int, column: str) -> float:
    """One cell, with NaN for a missing value."""
    if is_missing(value):
        return math.nan
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise RowError(row, column, f"expected a number, got {quoted(value)}")
    with suppress(OverflowError):
        if abs(result := float(value)) <= LARGEST:
            return result
    shown = "an integer" if isinstance(value, int) else quoted(float(value))
    raise RowError(row, column, f"{shown} is beyond the range of float32 (±3.4e38)")


def number_matrix(columns: Sequence[Any], names: Sequence[str]) -> Array:
    """The columns side by side, [N, len(columns)], with NaN for missing values."""
    matrix = None
    if all(is_numeric(cells) and cells.ndim == 1 for cells in columns):
        matrix = np.stack(columns).T
    else:
        columns = [cells.tolist() if hasattr(cells, "tolist") else cells for cells in columns]
        if set(map(type, chain.from_iterable(columns))) <= _PLAIN:
            with suppress(OverflowError):
                matrix = np.array(columns, np.float64).T
    if matrix is not None and (in_range(matrix) or not (np.abs(matrix) > np.float64(LARGEST)).any()):
        return matrix
    # Cell by cell, to accept the rarer kinds of number and to name the first fault.
    rows = enumerate(zip(*columns, strict=True))
    return np.array(
        [[number(v, row, name) for v, name in zip(cells, names, strict=True)] for row, cells in rows]
    )
