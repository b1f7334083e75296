"""Parses raw chunks into typed tables. Arrow casts what it can, and each field parses the other cells."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import arrow_cells
from polylogit.data.arrow_cells import MIXED, PICTURE_FILES
from polylogit.data.source import RawChunk
from polylogit.data.stack import stacks
from polylogit.errors import MessagePart, Option, RowError, any_of
from polylogit.schema.csv_rows import parse_cells
from polylogit.schema.date_field import AMBIGUOUS_DATE, DateField
from polylogit.schema.fields import CategoryField, Field, StringField, TextField, VectorField, is_missing_text
from polylogit.schema.indexed import IndexedField
from polylogit.schema.number_field import AMBIGUOUS_NUMBER, NumberField, with_separators
from polylogit.schema.numbers import FLOAT32_MAX, CellError, in_range
from polylogit.schema.picture_field import PictureField
from polylogit.system.files import locate
from polylogit.values.dates import ISO, days, has_time, parse_date, resembles_iso
from polylogit.values.numerals import DECIMAL_PROOF, is_currency_sign
from polylogit.values.table import Array, Sparse, Strings, Table, Values

_EPOCH = np.datetime64(0, "us")


def read_table(fields: Mapping[str, Field], inferred: Collection[str], chunk: RawChunk) -> Table:
    """Parse the columns that have a field. The error in the earliest row is raised as a DataError.

    `inferred` has the columns whose kind was chosen from their cells, so that another kind is a remedy.
    """
    numbers = {name: field for name, field in fields.items() if isinstance(field, NumberField)}
    columns: dict[str, Values] = dict(_cast_columns(numbers, chunk))
    if any(name not in columns and _has_text(chunk.columns[name]) for name in numbers):
        fields = {**fields, **_with_proven_separators(numbers, chunk)}
        columns = {}
    errors = []
    for name, field in fields.items():
        try:
            if name not in columns:
                columns[name] = _values(field, chunk.columns[name])
        except RowError as error:
            errors.append((error, name))
    if errors:
        first, name = min(errors, key=lambda pair: pair[0].row)
        raise chunk.origin.locate(first, *_remedy_for(first.code, name in inferred))
    return Table({name: columns[name] for name in fields}, chunk.origin)


def _remedy_for(code: str, is_inferred: bool) -> list[MessagePart]:
    if code == AMBIGUOUS_NUMBER:
        return [". Write it as a plain number, or give the command --decimal . or --decimal ,"]
    if code == AMBIGUOUS_DATE:
        return [". Write it as YYYY-MM-DD, or give the command --date-order or --date-format."]
    if not code.startswith("not_a_"):
        return ["."]
    parts: list[MessagePart] = [". Correct the cell or leave it empty, or give it as ", Option("missing")]
    if code == "not_a_date":
        parts += [", or give its ", Option("date_format")]
    if is_inferred:
        parts += [", or name the column with ", *any_of("categorical", "text", "drop")]
    return [*parts, "."]


def _values(field: Field, column: pa.Array) -> Values:
    if isinstance(field, NumberField):
        return _numbers(field, column)
    if isinstance(field, DateField):
        return _dates(field, column)
    if isinstance(field, IndexedField) and arrow_cells.is_sparse(column.type):
        indptr = np.asarray(column.offsets)
        entries = slice(indptr[0], indptr[-1])
        indices = np.asarray(column.keys[entries])
        return Sparse(indptr - indptr[0], indices, np.asarray(column.items[entries]))
    if isinstance(field, PictureField) and not arrow_cells.is_vector(column.type):
        return _pictures(column)
    if isinstance(field, VectorField | IndexedField | PictureField):
        return _vectors(VectorField(name=field.name, size=field.size, missing=field.missing), column)
    return _strings(field, column)


def _parse_distinct(field: Field, text: pa.Array) -> tuple[list[Any], Array]:
    """Parse each distinct cell once. Return the values, with None last for nulls, and each row's index."""
    encoded = text.dictionary_encode()
    positions = np.asarray(encoded.indices.fill_null(-1))
    try:
        return [*parse_cells(field, encoded.dictionary.to_pylist()), None], positions
    except RowError as error:
        raise error.at(int(np.argmax(positions == error.row))) from None


def _refuse(field: Field, column: pa.Array, is_invalid: Array) -> None:
    """Have the field raise its error for the first typed cell that is invalid, if any is."""
    if not is_invalid.any():
        return
    row = int(is_invalid.argmax())
    if arrow_cells.is_date(column.type):
        cell = arrow_cells.typed_dates(column)[row].item()
    else:
        cell = column[row].as_py()
    try:
        field.read(cell)
    except CellError as error:
        raise error.at(row, field.name) from None


# Numbers


def _has_text(column: pa.Array) -> bool:
    return not (arrow_cells.is_number(column.type) or pa.types.is_duration(column.type))


def _cast_columns(fields: Mapping[str, NumberField], chunk: RawChunk) -> Iterator[tuple[str, Array]]:
    """Yield the columns of plain numbers, which are cast many at a time."""
    names = [name for name, field in fields.items() if field.takes_plain_numbers and not field.unit]
    for stack in stacks({name: chunk.columns[name] for name in names}):
        values = _cast(fields[stack.names[0]], stack.cells)
        if values is not None:
            yield from zip(stack.names, values.reshape(len(stack.names), len(chunk)), strict=True)


def _with_proven_separators(fields: Mapping[str, NumberField], chunk: RawChunk) -> dict[str, Field]:
    """Return the fields with the decimal separators that this chunk's cells prove."""
    undecided = {name: field for name, field in fields.items() if not field.stated_decimal}
    proven: dict[str, set[str]] = {name: set() for name in undecided}
    for stack in stacks({name: arrow_cells.text_only(chunk.columns[name]) for name in undecided}):
        utf8 = arrow_cells.text_bytes(stack.cells)
        if ord(".") not in utf8 and ord(",") not in utf8:
            continue
        for separator, pattern in DECIMAL_PROOF.items():
            is_proof = np.asarray(pc.match_substring_regex(stack.cells, pattern).fill_null(False))
            for index in np.flatnonzero(stack.totals(is_proof)).tolist():
                proven[stack.names[index]].add(separator)
    return with_separators(undecided, proven)


def _cast(field: NumberField, text: pa.Array) -> Array | None:
    """Return the numbers, if every cell is missing or is a plain number."""
    has_letters = arrow_cells.text_bytes(text).max(initial=0) > ord("9")
    values = None if has_letters else arrow_cells.plain_numbers(text)
    if values is None:
        text = arrow_cells.null_if_missing(text, field.missing.among_numbers)
        values = arrow_cells.plain_numbers(text)
    if values is None or np.any(field.lacks_percent_sign(values)):
        return None
    if not in_range(values) and np.count_nonzero(np.abs(values) <= FLOAT32_MAX) + text.null_count < len(text):
        return None
    return field.missing.blanked(values)


def _as_plain(field: NumberField, text: pa.Array) -> pa.Array | None:
    """Rewrite the cells as plain numbers, if they have only the field's own separators and currency sign."""
    if field.needs_unit:
        return None
    utf8 = arrow_cells.text_bytes(text)
    sign = field.unit if is_currency_sign(field.unit) else ""
    if not sign and ord(",") not in utf8 and (field.takes_plain_numbers or ord(".") not in utf8):
        return text
    decimal = field.decimal_beside(",")
    if decimal is None or (ord(".") in utf8 and field.decimal_beside(".") != decimal):
        return None
    thousands = "." if decimal == "," else ","
    digits = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)(?:[{decimal}][0-9]+)?"
    pattern = rf"-?(?:[{sign}]?{digits}|{digits} [{sign}])" if sign else rf"-?{digits}"
    text = arrow_cells.null_if_missing(text, field.missing.among_numbers)
    if not arrow_cells.matches(text.drop_null(), pattern).all():
        return None
    symbols = [thousands, sign, " "] if sign else [thousands]
    for symbol in symbols:
        text = pc.replace_substring(text, symbol, "")
    return pc.replace_substring(text, decimal, ".")


def _numbers(field: NumberField, column: pa.Array) -> Array:
    if arrow_cells.is_number(column.type):
        values = np.asarray(column)
        _refuse(field, column, np.isinf(values))
        return field.missing.blanked(values)
    if pa.types.is_duration(column.type) and field.seconds_in_unit:
        return np.asarray(column.to_numpy(zero_copy_only=False) / np.timedelta64(field.seconds_in_unit, "s"))
    if column.type == MIXED:
        typed = _numbers(field, column.field(0))
        return np.where(np.isnan(typed), _numbers(field, arrow_cells.text_only(column)), typed)
    text = arrow_cells.as_text(column)
    plain = _as_plain(field, text)
    if plain is not None and (cast := _cast(field, plain)) is not None:
        return cast
    parsed, positions = _parse_distinct(field, text)
    if str in map(type, parsed):  # percentages that must keep their sign
        return np.array(parsed, object)[positions]
    return field.missing.blanked(np.array(parsed, np.float64)[positions])


# Dates


def _dates(field: DateField, column: pa.Array) -> Array:
    """Return the column as timestamps in UTC."""
    is_missing_by_text = any(map(parse_date, field.missing.spellings or ()))
    if arrow_cells.is_date(column.type) and is_missing_by_text:
        is_present = _present_text(field, column).is_valid()
        column = pc.if_else(is_present, column, None)
    if arrow_cells.is_date(column.type):
        timestamps = _in_utc(field, column)
    else:
        timestamps = _text_dates(field, _present_text(field, column))
    if field.missing.days:
        is_missing = np.isnan(field.missing.blanked_days(days(timestamps)))
        return np.where(is_missing, np.datetime64("NaT", "us"), timestamps)
    return timestamps


def _present_text(field: DateField, column: pa.Array) -> pa.Array:
    return arrow_cells.null_if_missing(arrow_cells.as_text(column), field.missing.among_numbers)


def _in_utc(field: DateField, column: pa.Array) -> Array:
    timestamps = arrow_cells.typed_dates(column)
    if getattr(column.type, "tz", None) or field.utc_offset == 0:
        return timestamps
    if field.utc_offset is None:
        _refuse(field, column, timestamps > timestamps.astype("datetime64[D]"))
    return timestamps - np.timedelta64(field.utc_offset or 0, "m")


def _text_dates(field: DateField, text: pa.Array) -> Array:
    may_be_iso = not any(map(resembles_iso, field.formats))
    if may_be_iso and arrow_cells.matches(text[:64].drop_null(), arrow_cells.ISO_DATE).all():
        for zone in (None, "UTC"):  # ISO 8601 throughout, without offsets or with them
            with suppress(pa.ArrowInvalid):
                text[:64].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so try a little first
                return _in_utc(field, text.cast(pa.timestamp("us", zone)))
    if ord(":") in arrow_cells.text_bytes(text) and not any(map(has_time, field.formats)):
        # Days and times of day repeat where whole timestamps do not, so there are fewer to parse.
        day, clock = arrow_cells.days_and_clocks(text)
        if clock.null_count == text.null_count:
            with suppress(RowError):  # the whole cell is parsed again, to be named
                on_first_day = pc.binary_join_element_wise("1970-01-01", clock, " ")
                times = _parsed_dates(replace(field, format=ISO), on_first_day) - _EPOCH
                return np.asarray(_parsed_dates(replace(field, utc_offset=0), day) + times)
    return _parsed_dates(field, text)


def _parsed_dates(field: DateField, text: pa.Array) -> Array:
    parsed, positions = _parse_distinct(field, text)
    in_utc = [None if timestamp is None else field.in_utc(timestamp) for timestamp in parsed]
    timestamps = pa.array(in_utc, pa.timestamp("us"))
    return arrow_cells.typed_dates(timestamps)[positions]


# Vectors, pictures and strings


def _vectors(field: VectorField, column: pa.Array) -> Array:
    if not arrow_cells.is_vector(column.type):
        parsed, positions = _parse_distinct(field, arrow_cells.as_text(column))
        absent = [np.nan] * field.size
        return np.array([vector or absent for vector in parsed], np.float64)[positions]
    is_present = np.asarray(column.is_valid())
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    _refuse(field, column, is_present & (lengths != field.size))
    values = np.asarray(column.flatten())
    vectors = np.full((len(column), field.size), np.nan, np.result_type(values.dtype, np.float32))
    vectors[is_present] = values.reshape(np.count_nonzero(is_present), field.size)
    return vectors


def _pictures(column: pa.Array) -> Array:
    """Return cells that are yet to be decoded: paths, or else the base64 that a table holds."""
    if column.type != PICTURE_FILES:
        return np.array(arrow_cells.as_text(column).to_pylist(), object)
    return np.array([locate(os.fsdecode(path)) for path in column.field(0).to_pylist()], object)


def _strings(field: Field, column: pa.Array) -> Strings:
    """Return the column as levels and codes. Missing cells are sought only among the distinct ones."""
    is_words = type(field) is TextField and arrow_cells.is_word_list(column.type)
    text = pc.binary_join(column, " ") if is_words else arrow_cells.as_text(column)
    encoded = text.dictionary_encode()
    levels = encoded.dictionary.to_pylist()
    codes = np.asarray(encoded.indices.fill_null(-1) if text.null_count else encoded.indices)
    kept = _present(field, levels)
    if isinstance(field, CategoryField):
        levels = _with_typed_fractions(levels, column)
    if all(kept):
        return Strings(levels, codes)
    renumbered = np.full(len(levels) + 1, -1, codes.dtype)  # the last is for the code -1
    renumbered[:-1][kept] = np.arange(sum(kept))
    present = [level for level, is_kept in zip(levels, kept, strict=True) if is_kept]
    return Strings(present, renumbered.take(codes))


def _present(field: Field, levels: Sequence[str]) -> list[bool]:
    """Return for each level whether it is a value, and not a spelling of a missing cell."""
    if isinstance(field, StringField):  # which is left to say what is missing
        return list(map(bool, levels))
    missing = field.missing
    if missing.numbers:
        return [not is_missing_text(level, missing) for level in levels]
    words = missing.among_strings
    return [
        level not in words if level.isascii() else not is_missing_text(level, missing) for level in levels
    ]


def _with_typed_fractions(levels: list[str], column: pa.Array) -> list[Any]:
    """Turn levels that were typed as fractions back into floats.

    The number 3.1 matches the level `3.10` too, where the text 3.1 does not.
    """
    if column.type == MIXED:
        typed = set(column.field(1).filter(column.field(0).is_valid()).unique().to_pylist())
    elif pa.types.is_floating(column.type):
        typed = set(levels)
    else:
        return levels
    return [float(level) if level in typed and "." in level else level for level in levels]
