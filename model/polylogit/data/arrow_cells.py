"""Columns as Arrow holds them: their types, Python values made into them, and any of them as text."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.values.table import Array

ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9].*)?"
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
EXACT_BELOW = 2**53  # past this, a float is several whole numbers
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


# A column in which some cells are numbers by their type, whatever decimal separator its text cells have.
# Every cell has its text, and those cells their number too.
MIXED = pa.struct({"as a number": pa.float64(), "as text": pa.string()})
# A column of pictures that are yet to be read. Only a folder gives one, so no string is taken for a path.
PICTURE_FILES = pa.struct({"picture file": pa.binary()})


def is_text(data_type: pa.DataType) -> bool:
    return data_type in _TEXTS


def is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, _LISTS)


def is_word_list(data_type: pa.DataType) -> bool:
    return is_list(data_type) and is_text(data_type.value_type)


def is_number(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type))


def is_date(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def is_vector(data_type: pa.DataType) -> bool:
    return is_list(data_type) and is_number(data_type.value_type)


def is_sparse(data_type: pa.DataType) -> bool:
    return (
        pa.types.is_map(data_type)
        and pa.types.is_integer(data_type.key_type)
        and is_number(data_type.item_type)
    )


def simplified(column: pa.Array) -> pa.Array:
    """Convert a column to one of the types that the parsers know, or else to trimmed text."""
    data_type = column.type
    if is_number(data_type) or is_date(data_type) or is_vector(data_type) or is_sparse(data_type):
        return column.cast(pa.float32()) if pa.types.is_float16(data_type) else column
    if pa.types.is_dictionary(data_type):
        return simplified(column.dictionary).take(column.indices)
    if data_type == MIXED:
        return mixed(column.field(0), trimmed(column.field(1)))
    if pa.types.is_decimal(data_type):  # whose digits a category or a label keeps
        text = pc.replace_substring_regex(column.cast(pa.string()), r"^(0)E-[0-9]+$|\.0+$", r"\1")
        return mixed(text.cast(pa.float64()), text)
    if is_list(data_type) and pa.types.is_decimal(data_type.value_type):
        return column.cast(pa.list_(pa.float64()))
    if is_word_list(data_type):
        return column.cast(pa.list_(pa.string()))
    if pa.types.is_boolean(data_type) or pa.types.is_duration(data_type) or data_type == PICTURE_FILES:
        return column
    return trimmed(as_text(column))


def trimmed(text: pa.Array) -> pa.Array:
    """Remove the whitespace around each cell."""
    # As signed bytes, spaces, control characters and all that is not ASCII come before "!".
    if text_bytes(text).view(np.int8).min(initial=ord("!")) >= ord("!"):
        return text
    return pc.utf8_trim(text, " \t\r\n\0\u00a0\u3000\ufeff")


def text_bytes(text: pa.Array) -> Array:
    """Return the UTF-8 of all the cells, end to end and not copied. A null may have bytes too."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return np.zeros(0, np.uint8)
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]]


def edge_bytes(text: pa.Array, last: bool = False) -> tuple[Array, Array]:
    """Return the first or last byte of each cell (any byte for an empty one), and each cell's length."""
    if not len(text_bytes(text)):
        return np.zeros(len(text), np.uint8), np.zeros(len(text), np.int32)
    bounds = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    positions = bounds[1:] - 1 if last else bounds[:-1]
    return np.frombuffer(text.buffers()[2], np.uint8).take(positions, mode="clip"), np.diff(bounds)


def text_only(column: pa.Array) -> pa.Array:
    """Return the cells of a MIXED column that are not numbers. Any other column is returned as it is."""
    if column.type != MIXED:
        return column
    return pc.if_else(column.field(0).is_valid(), None, column.field(1))


def as_text(column: pa.Array) -> pa.Array:
    """Return any column as a CSV file would hold it."""
    data_type = column.type
    if pa.types.is_string(data_type):
        return column
    if data_type == MIXED:
        return column.flatten()[1]
    if pa.types.is_floating(data_type):
        return _floats_as_text(column)
    if is_date(data_type):
        values = typed_dates(column).tolist()
    elif pa.types.is_duration(data_type):
        values = column.cast(pa.duration("us"), safe=False).to_pylist()
    else:
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
        values = column.to_pylist()
    return pa.array(map(value_as_text, values), pa.string())


def _floats_as_text(column: pa.Array) -> pa.Array:
    """Write whole numbers as integers, and NaN as a null."""
    numbers = column.to_numpy(zero_copy_only=False)
    is_nan = np.isnan(numbers)
    is_whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**63)
    # Arrow itself writes a small whole number, such as the probability 1, as an integer.
    is_small = ~np.signbit(numbers) & (numbers < 1000)
    if not ((is_whole & ~is_small) | is_nan).any():
        return column.cast(pa.string())
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=is_nan)
    return pc.if_else(is_whole | is_nan, integers.cast(pa.string()), column.cast(pa.string()))


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    """Return a chunked column as one array, without a copy if it has one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def null_if_missing(text: pa.Array, missing: frozenset[str]) -> pa.Array:
    """Return the text with a null in place of each of the `missing` words."""
    last, lengths = edge_bytes(text, last=True)
    if lengths.all() and not _endings(missing).take(last).any():  # far quicker than looking each cell up
        return text
    absent = pc.is_in(text, _word_list(missing))
    return pc.if_else(absent, None, text) if absent.true_count else text


@cache
def _endings(words: frozenset[str]) -> Array:
    """Return for each byte whether one of the words ends with it."""
    return np.isin(np.arange(256), [word.encode()[-1] for word in words if word])


@cache
def _word_list(words: frozenset[str]) -> pa.Array:
    return pa.array(sorted(words), pa.string())


def matches(text: pa.Array, pattern: str) -> Array:
    """Return a mask of the cells that the pattern matches in full."""
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def plain_numbers(text: pa.Array) -> Array | None:
    """Return the numbers, if all the cells are written as programs write them. This is the fast path."""
    try:
        text[:64].cast(pa.float64())  # a cast that fails is slow, so try a little first
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def days_and_clocks(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Split the cells into their days and the times of day that follow, which are null where none does."""
    day, clock = pc.extract_regex(text, r"^(?P<day>[^:]*?),? +(?:at )?(?P<clock>[0-9]+:.*)$").flatten()
    return pc.coalesce(day, text), clock


def typed_dates(column: pa.Array) -> Array:
    """Return a column of dates or timestamps as NumPy's, in microseconds."""
    moments: Array = column.to_numpy(zero_copy_only=False).astype("datetime64[us]", copy=False)
    return moments


def mixed(numbers: pa.Array, text: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([numbers, text], fields=list(MIXED))


def value_as_text(value: Any) -> str:
    """Return a Python value as a CSV file would hold it."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool() | np.bool_():
            return "true" if value else "false"
        case float():
            if value.is_integer() and abs(value) < 2**63:
                return str(int(value))
            return "" if math.isnan(value) else str(value)
        case bytes():
            return value.decode(errors="backslashreplace")
        case date():
            return value.isoformat().removesuffix("T00:00:00")
        case timedelta():  # as pandas shows it
            clock = (datetime.min + timedelta(0, value.seconds, value.microseconds)).time()
            sign = "+" if value.days < 0 else ""
            return f"{value.days} days {sign}{clock}"
        case np.ndarray():
            return json.dumps(value.tolist(), default=str)
        case list() | tuple() | dict():
            return json.dumps(value, default=str)
    return str(value)


def from_python(values: Sequence[Any]) -> pa.Array:
    """Make a column of Python's values, from JSON, a sheet or a data frame.

    It holds numbers, booleans, lists, timestamps or durations if they all are. Otherwise it is text or MIXED.
    """
    types = set(map(type, values)) - {type(None)}
    with suppress(pa.ArrowException, OverflowError):
        if types <= {int, float} or types <= {timedelta} or types <= {bool, np.bool_}:
            return pa.array(values)
        if types <= {list, tuple, np.ndarray}:
            first = next((cell[0] for cell in values if cell is not None and len(cell)), None)
            item_type = pa.string() if isinstance(first, str) else pa.float64()
            return pa.array(values, pa.list_(item_type))
        if types <= {date, datetime} and not any(getattr(value, "tzinfo", None) for value in values):
            return pa.array(list(map(_as_datetime, values)), pa.timestamp("us"))
    text = pa.array([value_as_text(value).encode(errors="replace") for value in values], pa.string())
    numeric = {data_type for data_type in types if issubclass(data_type, Real | Decimal)} - {
        bool,
        np.timedelta64,
    }
    if not numeric:
        return text
    numbers = [_float(value) if type(value) in numeric else None for value in values]
    return mixed(pa.array(numbers, pa.float64()), text)


def _as_datetime(value: date | None) -> date | None:
    return datetime.combine(value, time()) if type(value) is date else value


def _float(value: Any) -> float:
    try:
        return float(value)
    except (OverflowError, ValueError):  # it is refused with its position, as any infinite number is
        return math.inf
