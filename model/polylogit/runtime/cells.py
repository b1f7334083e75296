"""Bound rows' cells as plain values, to show beside their contributions."""

from typing import Any

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import UNSEEN, CategoryField
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from polylogit.transforms.one_hot import RARE_TERM
from polylogit.values.dates import moment_text
from polylogit.values.table import Array, shortest

UNSEEN_LEVEL = "(unseen)"


def cells_of(schema: Schema, inputs: ValidatedBatch, names: tuple[str, ...], rows: Array) -> list[Any]:
    """Of one column in these rows or, of a pair, lists of two."""
    columns = [_column(schema, inputs, name, rows) for name in names]
    return columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))


def _column(schema: Schema, inputs: ValidatedBatch, name: str, rows: Array) -> list[Any]:
    """None for a missing cell, and for one that is no single value, such as a text or a vector."""
    field = schema.field(name)
    place = schema.places[name]
    if isinstance(field, CategoryField) and inputs.codes is not None:
        return [_level(field, code) for code in inputs.codes[rows, place].tolist()]
    if not isinstance(field, NumberField | DateField):
        return [None] * len(rows)
    values = shortest(inputs.numbers[rows, place])
    shown = moment_text if isinstance(field, DateField) else _number
    return [shown(value) if value == value else None for value in values]


def _level(field: CategoryField, code: int) -> str | None:
    if code < 0:
        return UNSEEN_LEVEL if code == UNSEEN else None
    return field.levels[code] if code < len(field.levels) else RARE_TERM


def _number(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
