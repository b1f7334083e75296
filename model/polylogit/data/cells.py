"""How cells are read as text, numbers, dates and vectors, whatever format they came in."""

import re
from contextlib import suppress
from functools import cache
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.objects import MIXED, mixed, spelled
from polylogit.dates import ISO, has_time, parse_date, resembles_iso
from polylogit.missing import USUAL, Missing
from polylogit.numerals import GAP, NUMBER, ORNAMENT, PERCENT, VECTOR, parse_number
from polylogit.table import Array, Reading, Strings

ISO_START = r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*"
# Only the quantities that no column is named like: 12 kg, 12%, (12) or 12-.
_MEASURE = rf"\([0-9.,]+\)|-?[0-9][0-9.,]*(?:-|[{GAP}]?[%°].?|[{GAP}][^0-9{GAP}]{{1,5}})"
_FIGURE = re.compile(rf"{NUMBER['.']}|{NUMBER[',']}|{_MEASURE}|[0-9]+[-/.][0-9]+[-/.][0-9].*|\[[-0-9 ].*\]")
_EPOCH = np.datetime64(0, "us")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_figure(cell: str) -> bool:
    """Whether one cell looks like a number, a date or a vector, as a column's name seldom does."""
    return bool(_FIGURE.fullmatch(cell if len(cell) < 100 else cell[:50] + cell[-1]))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and is_number(kind.value_type)


def is_sparse(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) and pa.types.is_integer(kind.key_type) and is_number(kind.item_type)


def simplified(column: pa.Array) -> pa.Array:
    """A column as numbers, dates, vectors or sparse rows if it is typed so, and otherwise as trimmed text."""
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
    if isinstance(kind, _LISTS) and pa.types.is_decimal(kind.value_type):
        return column.cast(pa.list_(pa.float64()))
    if pa.types.is_duration(kind):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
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


def first_bytes(text: pa.Array) -> tuple[Array, Array]:
    """The first byte of each cell, which is any byte for an empty one, and how many bytes each has."""
    if not len(text_bytes(text)):
        return np.zeros(len(text), np.uint8), np.zeros(len(text), np.int32)
    bounds = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(text.buffers()[2], np.uint8).take(bounds[:-1], mode="clip"), np.diff(bounds)


def written(column: pa.Array) -> pa.Array:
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
    if not is_date(kind):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    values = typed_dates(column).tolist() if is_date(kind) else column.to_pylist()
    return pa.array(map(spelled, values), pa.string())


def without(text: pa.Array, missing: frozenset[str]) -> pa.Array:
    """The text with a null in place of each of the `missing` words."""
    first, lengths = first_bytes(text)
    if lengths.all() and not _starts(missing).take(first).any():  # far quicker than looking each cell up
        return text
    absent = pc.is_in(text, _word_list(missing))
    return pc.if_else(absent, None, text) if absent.true_count else text


@cache
def _starts(words: frozenset[str]) -> Array:
    """For each byte, whether one of the words starts with it."""
    return np.isin(np.arange(256), [word.encode()[0] for word in words if word])


@cache
def _word_list(words: frozenset[str]) -> pa.Array:
    return pa.array(sorted(words), pa.string())


def strings(text: pa.Array, missing: frozenset[str], stated: Missing = USUAL) -> Strings:
    """The text's distinct cells and each row's code. Missing cells are sought only among the first."""
    encoded = text.dictionary_encode()
    levels = encoded.dictionary.to_pylist()
    codes = np.asarray(encoded.indices.fill_null(-1) if text.null_count else encoded.indices)
    if stated.numbers:
        missing = missing.union(filter(stated.has_number, levels))
    if missing.isdisjoint(levels):
        return Strings(levels, codes)
    kept = np.array([level not in missing for level in levels])
    renumbered = np.full(len(levels) + 1, -1, codes.dtype)  # the last is for the code -1
    renumbered[:-1][kept] = np.arange(np.count_nonzero(kept))
    return Strings(list(compress(levels, kept)), renumbered.take(codes))


def matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def plain_numbers(text: pa.Array) -> Array | None:
    """The numbers, if all the cells are written as programs write them. This is the quick, usual case."""
    try:
        text[:64].cast(pa.float64())  # a cast that fails is slow, so try a little first
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def numbers(text: pa.Array, reading: Reading) -> Array:
    """Each cell's number, or NaN if it holds none."""
    values = _bare_numbers(text, reading.decimal)
    is_dressed = np.isnan(values) & np.asarray(text.is_valid())
    if reading.needs_unit or (reading.unit == PERCENT and ord(PERCENT) in text_bytes(text)):
        values = np.where(values == 0, 0, np.nan)
    if is_dressed.any():
        encoded = text.filter(is_dressed).dictionary_encode()
        found = [parse_number(cell, reading.decimal, reading.unit) for cell in encoded.dictionary.to_pylist()]
        values = values.copy()
        values[is_dressed] = np.array(found, np.float64)[np.asarray(encoded.indices)]
    return values


def _bare_numbers(text: pa.Array, decimal: str) -> Array:
    if decimal == "." and (plain := plain_numbers(text)) is not None:
        return plain
    text = pc.if_else(matches(text, NUMBER[decimal]), text, None)
    text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), ORNAMENT[decimal], "")
    return np.asarray(pc.replace_substring(text, decimal, ".").cast(pa.float64()))


def dates(text: pa.Array, form: str) -> Array:
    """Each cell's moment, or NaT if it holds none."""
    if not resembles_iso(form) and matches(text[:64].drop_null(), ISO_START).all():
        for zone in (None, "UTC"):  # the quick, usual case: ISO 8601 throughout, with or without offsets
            with suppress(pa.ArrowInvalid):
                text[:64].cast(pa.timestamp("us", zone))
                return typed_dates(text.cast(pa.timestamp("us", zone)))
    if has_time(form) or ord(":") not in text_bytes(text):
        return _each_distinct(text, form)
    # Days repeat and so do times, where whole moments do not.
    day, clock = pc.extract_regex(text, r"^(?P<day>[^:]*?),? +(?:at )?(?P<clock>[0-9]+:.*)$").flatten()
    times = _each_distinct(pc.binary_join_element_wise("1970-01-01", clock, " "), ISO) - _EPOCH
    is_split = ~np.isnat(times)
    whole = _each_distinct(pc.if_else(is_split, day, text), form)
    return np.where(is_split, whole + times, whole)


def _each_distinct(text: pa.Array, form: str) -> Array:
    encoded = text.dictionary_encode()
    moments = [parse_date(cell, form) for cell in encoded.dictionary.to_pylist()]
    return typed_dates(pa.array(moments, pa.timestamp("us")).take(encoded.indices))


def typed_dates(column: pa.Array) -> Array:
    moments: Array = column.to_numpy(zero_copy_only=False).astype("datetime64[us]", copy=False)
    return moments


def lists(column: pa.Array) -> pa.Array:
    """Each cell's list of numbers, or a null if it holds none. As text it is in any brackets."""
    if is_vector(column.type):
        return column
    text = pc.utf8_trim(pc.if_else(matches(column, VECTOR), column, None), "[](){} \t\n")
    return pc.ascii_split_whitespace(pc.replace_substring(text, ",", " ")).cast(pa.list_(pa.float64()))


def vectors(column: pa.Array, size: int) -> Array:
    """Each cell's `size` numbers, or a row of NaN if it holds anything else."""
    rows = lists(column)
    fits = np.asarray(pc.equal(pc.list_value_length(rows), size).fill_null(False))
    values = np.asarray(rows.filter(fits).flatten())
    result = np.full((len(rows), size), np.nan, np.result_type(values.dtype, np.float32))
    result[fits] = values.reshape(int(fits.sum()), size)
    return result
