"""Columns as Arrow holds them: their types, and any of them as text."""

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


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXTS


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def is_word_list(kind: pa.DataType) -> bool:
    return is_list(kind) and is_text(kind.value_type)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_vector(kind: pa.DataType) -> bool:
    return is_list(kind) and is_number(kind.value_type)


def is_sparse(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) and pa.types.is_integer(kind.key_type) and is_number(kind.item_type)


def simplified(column: pa.Array) -> pa.Array:
    """A column in one of the types that the reader knows if it is typed so, and otherwise as trimmed text."""
    kind = column.type
    if is_number(kind) or is_date(kind) or is_vector(kind) or is_sparse(kind):
        return column.cast(pa.float32()) if pa.types.is_float16(kind) else column
    if pa.types.is_dictionary(kind):
        return simplified(column.dictionary).take(column.indices)
    if kind == MIXED:
        return mixed(column.field(0), trimmed(column.field(1)))
    if pa.types.is_decimal(kind):  # whose digits a category or a label keeps
        text = pc.replace_substring_regex(column.cast(pa.string()), r"^(0)E-[0-9]+$|\.0+$", r"\1")
        return mixed(text.cast(pa.float64()), text)
    if is_list(kind) and pa.types.is_decimal(kind.value_type):
        return column.cast(pa.list_(pa.float64()))
    if is_word_list(kind):
        return column.cast(pa.list_(pa.string()))
    if pa.types.is_boolean(kind) or pa.types.is_duration(kind) or kind == PICTURE_FILES:
        return column
    return trimmed(as_text(column))


def trimmed(text: pa.Array) -> pa.Array:
    # As signed bytes, spaces, control characters and all that is not ASCII come before "!".
    if text_bytes(text).view(np.int8).min(initial=ord("!")) >= ord("!"):
        return text
    return pc.utf8_trim(text, " \t\r\n\0\u00a0\u3000\ufeff")


def text_bytes(text: pa.Array) -> Array:
    """The UTF-8 of all the cells, end to end and not copied. A null may have bytes too."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return np.zeros(0, np.uint8)
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]]


def edge_bytes(text: pa.Array, last: bool = False) -> tuple[Array, Array]:
    """The first or last byte of each cell (any byte for an empty one), and how many bytes each has."""
    if not len(text_bytes(text)):
        return np.zeros(len(text), np.uint8), np.zeros(len(text), np.int32)
    bounds = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    places = bounds[1:] - 1 if last else bounds[:-1]
    return np.frombuffer(text.buffers()[2], np.uint8).take(places, mode="clip"), np.diff(bounds)


def text_only(column: pa.Array) -> pa.Array:
    """Of a MIXED column, the cells that are only text. Any other column is returned as it is."""
    if column.type != MIXED:
        return column
    return pc.if_else(column.field(0).is_valid(), None, column.field(1))


def as_text(column: pa.Array) -> pa.Array:
    """Any column as a CSV file would hold it."""
    kind = column.type
    if pa.types.is_string(kind):
        return column
    if kind == MIXED:
        return column.flatten()[1]
    if pa.types.is_floating(kind):
        numbers = column.to_numpy(zero_copy_only=False)
        whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**63)
        # Arrow itself writes a small whole number, such as the probability 1, as an integer.
        is_small = ~np.signbit(numbers) & (numbers < 1000)
        if not ((whole & ~is_small) | np.isnan(numbers)).any():
            return column.cast(pa.string())
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=np.isnan(numbers))
        return pc.if_else(whole | np.isnan(numbers), integers.cast(pa.string()), column.cast(pa.string()))
    if pa.types.is_duration(kind):
        column = column.cast(pa.duration("us"), safe=False)
    elif not is_date(kind):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    values = typed_dates(column).tolist() if is_date(kind) else column.to_pylist()
    return pa.array(map(value_as_text, values), pa.string())


def null_if_missing(text: pa.Array, missing: frozenset[str]) -> pa.Array:
    """The text with a null in place of each of the `missing` words."""
    last, lengths = edge_bytes(text, last=True)
    if lengths.all() and not _endings(missing).take(last).any():  # far quicker than looking each cell up
        return text
    absent = pc.is_in(text, _word_list(missing))
    return pc.if_else(absent, None, text) if absent.true_count else text


@cache
def _endings(words: frozenset[str]) -> Array:
    """For each byte, whether one of the words ends with it."""
    return np.isin(np.arange(256), [word.encode()[-1] for word in words if word])


@cache
def _word_list(words: frozenset[str]) -> pa.Array:
    return pa.array(sorted(words), pa.string())


def matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def plain_numbers(text: pa.Array) -> Array | None:
    """The numbers, if all the cells are written as programs write them. This is the quick, usual case."""
    try:
        text[:64].cast(pa.float64())  # a cast that fails is slow, so try a little first
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def days_and_clocks(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell without the time that follows its day, and that time or a null."""
    day, clock = pc.extract_regex(text, r"^(?P<day>[^:]*?),? +(?:at )?(?P<clock>[0-9]+:.*)$").flatten()
    return pc.coalesce(day, text), clock


def typed_dates(column: pa.Array) -> Array:
    moments: Array = column.to_numpy(zero_copy_only=False).astype("datetime64[us]", copy=False)
    return moments


# Python's own values, from JSON, a sheet or a data frame, as a column that keeps their types.

# A column in which some cells are numbers by their type, whatever decimal mark its text cells have.
# Every cell has its text, and those cells their number too.
MIXED = pa.struct({"as a number": pa.float64(), "as text": pa.string()})
# A column of pictures that are yet to be read. Only a folder gives one, so no string is taken for a path.
PICTURE_FILES = pa.struct({"picture file": pa.binary()})


def mixed(numbers: pa.Array, text: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([numbers, text], fields=list(MIXED))


def value_as_text(value: Any) -> str:
    """A Python value as a CSV file would hold it."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool() | np.bool_():
            return "true" if value else "false"
        case float():
            whole = value.is_integer() and abs(value) < 2**63
            return "" if math.isnan(value) else str(int(value) if whole else value)
        case bytes():
            return value.decode(errors="backslashreplace")
        case date():
            return value.isoformat().removesuffix("T00:00:00")
        case timedelta():  # as pandas shows it
            clock = (datetime.min + timedelta(0, value.seconds, value.microseconds)).time()
            return f"{value.days} days {'+' * (value.days < 0)}{clock}"
        case list() | tuple() | dict() | np.ndarray():
            return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, default=str)
    return str(value)


def from_python(values: Sequence[Any]) -> pa.Array:
    """Numbers, booleans, lists, moments or durations if they all are, and otherwise text or MIXED."""
    types = set(map(type, values)) - {type(None)}
    with suppress(pa.ArrowException, OverflowError):
        if types <= {int, float} or types <= {timedelta} or types <= {bool, np.bool_}:
            return pa.array(values)
        if types <= {list, tuple, np.ndarray}:
            first = next((cell[0] for cell in values if cell is not None and len(cell)), None)
            return pa.array(values, pa.list_(pa.string() if isinstance(first, str) else pa.float64()))
        if types <= {date, datetime} and not any(getattr(value, "tzinfo", None) for value in values):
            return pa.array(list(map(_moment, values)), pa.timestamp("us"))
    text = pa.array([value_as_text(value).encode(errors="replace") for value in values], pa.string())
    numeric = {kind for kind in types if issubclass(kind, Real | Decimal)} - {bool, np.timedelta64}
    if not numeric:
        return text
    return mixed(pa.array([_float(v) if type(v) in numeric else None for v in values], pa.float64()), text)


def _moment(value: date | None) -> date | None:
    return datetime.combine(value, time()) if type(value) is date else value


def _float(value: Any) -> float:
    try:
        return float(value)
    except (OverflowError, ValueError):  # it is refused with its place, as any infinite number is
        return math.inf
