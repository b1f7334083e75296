"""Converts logged cells to the values that the server took them for, and those values to Arrow columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from polylogit.data.arrow_cells import EXACT_BELOW, as_text, from_python, mixed
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import MISSING, UNSEEN, CategoryField, Field, VectorField
from polylogit.schema.indexed import is_index
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import CellError, all_plain
from polylogit.schema.picture_field import PictureField
from polylogit.values.numerals import PERCENT
from polylogit.values.table import Array

_SPARSE = pa.map_(pa.int64(), pa.float64())


def value_of(field: Field, cell: Any) -> Any:
    """Return a number, a timestamp in UTC, a list of numbers, a level or a text, or None if missing."""
    if cell is None:
        return None
    if isinstance(field, CategoryField):
        code = field.read(cell)
        if code == MISSING:
            return None
        return field.spell(cell) if code == UNSEEN else field.levels[code]
    if isinstance(field, DateField):
        if math.isnan(field.read(cell)):
            return None
        timestamp = field.parse(str(cell))  # `read` gives days as a float, which loses microseconds
        return None if timestamp is None else field.in_utc(timestamp)
    value = field.read(cell)
    if isinstance(field, NumberField) and value in field.missing.numbers:
        return None
    return value


def values_of(field: Field, cells: list[Any]) -> list[Any]:
    """Return the values of a column of cells. One that the field refuses is a RowError."""
    if isinstance(field, NumberField) and not field.missing.numbers and all_plain(cells):
        return cells
    known: dict[str, Any] = {}
    values: list[Any] = []
    try:
        for cell in cells:
            if type(cell) is not str:
                values.append(value_of(field, cell))
                continue
            if cell not in known:
                known[cell] = value_of(field, cell)
            values.append(known[cell])
    except CellError as error:
        raise error.at(len(values), field.name) from None
    return values


def typed_column(field: Field, values: list[Any], reader: Field | None) -> pa.Array:
    """Make a column of values. `reader` is its field in the model that the rows are read for, if any."""
    if isinstance(field, NumberField):
        numbers = np.array(values, np.float64)
        if isinstance(reader, NumberField) and reader.unit == PERCENT:
            return _with_percent_signs(numbers, [field, reader])
        return pa.array(numbers, from_pandas=True)
    if isinstance(field, DateField):
        return pa.array(values, pa.timestamp("us", "UTC"))
    if isinstance(field, VectorField):
        vectors = [_vector(value, None if reader else field.example) for value in values]
        return pa.array(vectors, pa.list_(pa.float64()))
    if isinstance(field, PictureField):
        return pa.array(values, pa.list_(pa.float32()))
    return pa.array(values, pa.string())


def _with_percent_signs(numbers: Array, fields: Sequence[NumberField]) -> pa.Array:
    """Write a number as 1750%, where one of the fields would refuse a bare 17.5."""
    needs_sign = np.zeros(len(numbers), bool)
    for field in fields:
        needs_sign |= field.lacks_percent_sign(numbers)
    if not needs_sign.any():
        return pa.array(numbers, from_pandas=True)
    pairs = zip(numbers.tolist(), needs_sign, strict=True)
    return from_python([f"{100 * number:.15e}%" if is_far else number for number, is_far in pairs])


def _vector(numbers: list[float] | None, means: list[float] | None) -> list[float] | None:
    """Fill a vector's gaps with the `means`, as the server did, since training takes no list with gaps."""
    if numbers is None or all(map(math.isnan, numbers)):
        return None
    if means is None or not any(map(math.isnan, numbers)):
        return numbers
    return [mean if math.isnan(number) else number for number, mean in zip(numbers, means, strict=True)]


def column_as_sent(cells: list[Any], is_flag: bool) -> pa.Array:
    """Make a column of cells that no field has read, which may hold anything."""
    if is_flag:
        cells = [int(cell) if isinstance(cell, bool) else cell for cell in cells]
    if list in map(type, cells):  # a tensor's missing vector is logged as a list of nulls
        cells = [None if _is_all_null(cell) else cell for cell in cells]
    column = from_python(cells)
    if pa.types.is_floating(column.type) and (np.abs(np.asarray(column)) >= EXACT_BELOW).any():
        return mixed(column, as_text(column))  # as a key it matches no label, and stops no join
    return column


def _is_all_null(cell: Any) -> bool:
    return isinstance(cell, list) and cell.count(None) == len(cell)


def sparse_column(records: Sequence[Mapping[str, Any]], known: range | None) -> pa.Array:
    """Make a column of LIBSVM rows, without indices that are not `known`. Entries of one index add up."""
    rows = []
    for record in records:
        entries: dict[int, float] = {}
        for key, value in record.items():
            if type(value) not in (int, float) or value == 0 or not is_index(key):
                continue
            index = int(key)
            if known is None or index in known:
                entries[index] = entries.get(index, 0.0) + value
        rows.append(sorted(entries.items()))
    return pa.array(rows, _SPARSE)
