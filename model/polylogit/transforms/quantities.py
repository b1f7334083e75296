"""What an axis measures: a column's own value, a part of the calendar, or the days between two dates."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import Array
from polylogit.transforms.base import BaseColumn
from polylogit.transforms.lowering.builder import GraphBuilder, Value
from polylogit.transforms.lowering.dates import month_of, quotient, remainder
from polylogit.transforms.numbers import Date

CalendarPart: TypeAlias = Literal["hour", "weekday", "month"]

# Of the values from 0 up.
VALUE_NAMES: dict[CalendarPart | None, list[str]] = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
}

_HOUR, _DAY = 3_600.0, 86_400.0  # in seconds
_THURSDAY = 3.0  # the weekday on which 1970 began


class Quantity(NamedTuple):
    """A column's own value, a `part` of its date, or the days `since` another column's date."""

    column: str
    part: CalendarPart | None = None
    since: str | None = None

    @property
    def is_derived(self) -> bool:
        return self.part is not None or self.since is not None

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if self.since is None else (self.since, self.column)

    @property
    def name(self) -> str:
        if self.since is not None:
            return f"days from {self.since} to {self.column}"
        return f"{self.part} of {self.column}" if self.part else self.column


class Measure:
    """A quantity's values, with NaN for a missing one. The calendar is that of training's time zone."""

    def __init__(self, quantity: Quantity, column: BaseColumn, schema: Schema) -> None:
        self._quantity = quantity
        self._places = schema.places
        # Of several offsets, the greatest keeps every local midnight in its own day.
        self._offset = 60.0 * max(column.utc_offsets or [0]) if isinstance(column, Date) else 0.0

    def __call__(self, rows: Bound) -> Array:
        """[N]"""
        column, part, since = self._quantity
        values: Array = rows.numbers[:, self._places[column]]
        if since is not None:
            return np.asarray(values - rows.numbers[:, self._places[since]])
        if part is None:
            return values
        # A fraction of a day is not exact, and midnight must not fall a moment before itself.
        seconds = np.rint(values * _DAY) + self._offset
        if part == "hour":
            return np.asarray(seconds % _DAY / _HOUR)
        days = np.floor(seconds / _DAY)
        if part == "weekday":
            return np.asarray((days + _THURSDAY) % 7)
        months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
        return np.where(np.isnan(days), np.nan, months)

    def lower(self, graph: GraphBuilder) -> Value:
        """[N, 1]"""
        column, part, since = self._quantity
        values = graph.made[column]
        if since is not None:
            return graph.op("Sub", values, graph.made[since])
        if part is None:
            return values
        seconds = graph.op("Add", graph.op("Round", graph.op("Mul", values, _DAY)), self._offset)
        if part == "hour":
            return graph.op("Div", remainder(graph, seconds, _DAY), _HOUR)
        days = quotient(graph, seconds, _DAY)
        if part == "weekday":
            return remainder(graph, graph.op("Add", days, _THURSDAY), 7.0)
        return month_of(graph, days)
