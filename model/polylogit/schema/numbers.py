"""Cells as numbers: nothing but a real number that float32 can hold gets through."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from polylogit.errors import RowError, quoted
from polylogit.schema.batches import concatenated
from polylogit.values.table import Array

FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT64 = np.dtype(np.float64)
_PLAIN = {int, float, NoneType}
_MISSING_TYPES = {"NoneType", "NAType", "NaTType"}  # by name, since pandas need not be installed


class CellError(ValueError):
    """What is wrong with one cell. The caller that knows its row and column makes a RowError of it."""

    def __init__(self, problem: str = "", code: str | None = None) -> None:
        super().__init__(problem)
        self.code = code

    def at(self, row: int, column: str) -> RowError:
        return RowError(row, column, str(self), self.code)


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
    is_blas_faster = values.size <= 10_000 or (values.itemsize == 4 and values.flags.c_contiguous)
    if is_blas_faster and float(np.vdot(values, values)) <= FLOAT32_MAX:
        return True
    return float(values.min()) >= -FLOAT32_MAX and float(values.max()) <= FLOAT32_MAX


def too_large(values: Array) -> Array:
    """Return a mask of the values beyond float32's range. A missing value is not among them."""
    return np.abs(values) > np.float32(FLOAT32_MAX)


def number(value: object) -> float:
    """Read one cell as a float, with NaN for a missing value."""
    if is_missing(value):
        return math.nan
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise CellError(f"expected a number, got {quoted(value)}", "not_a_number")
    with suppress(OverflowError):
        if abs(result := float(value)) <= FLOAT32_MAX:
            return result
    shown = "an integer" if isinstance(value, int) else quoted(float(value))
    raise too_large_error(shown)


def too_large_error(shown: str) -> CellError:
    return CellError(f"{shown} is beyond the range of float32 (±3.4e38)", "number_too_large")


def all_plain(cells: Sequence[Any]) -> bool:
    """Whether these are only ints, floats and None."""
    return set(map(type, cells)) <= _PLAIN


def plain_numbers(lists: Sequence[Sequence[Any]]) -> Array | None:
    """Stack equally long lists as a read-only matrix, or return None unless they are `all_plain`."""
    cells = concatenated(lists)
    if not all_plain(cells):
        return None
    try:
        return pack_floats([cells], (len(lists), len(lists[0])))
    except OverflowError:  # an integer that no float can hold
        return None


def pack_floats(lists: Sequence[Sequence[Any]], shape: tuple[int, int]) -> Array:
    """Pack equally long lists of numbers into a read-only matrix of this shape. None becomes NaN."""
    pack = struct.Struct(f"{len(lists[0])}d").pack  # several times as fast as NumPy's conversion
    parts = []
    for cells in lists:
        try:
            parts.append(pack(*cells))
        except struct.error:  # it takes no None
            parts.append(np.fromiter(cells, _FLOAT64, len(cells)).tobytes())
    return np.ndarray(shape, _FLOAT64, b"".join(parts))
