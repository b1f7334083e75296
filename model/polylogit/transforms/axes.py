"""One side of a curve or a pair: a quantity cut into cells, and where on it a row lies.

The quantity is a column's own value, a part of the calendar, or the days between two dates. A number lies
between two knots, and belongs to each in proportion to its nearness. It is compared in float32, so that it
has the same position in training, in any request and in an exported graph.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.fields import UNSEEN
from polylogit.schema.schema import Schema
from polylogit.transforms.base import MISSING_TERM, BaseColumn
from polylogit.transforms.numeric import Date
from polylogit.transforms.one_hot import ByCode, Categorical
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value
from polylogit.transforms.onnx_conversion.date_ops import month_of, quotient, remainder
from polylogit.transforms.span_search import UNCHECKED, SpanSearch
from polylogit.values.dates import day_text
from polylogit.values.table import Array

OTHER_TERM = "(other)"
MAX_KNOT = 1e30  # so that the distance between two is finite in float32
_ONE = np.ones((), np.float32)  # an array, since NumPy converts a Python number at every call


CalendarPart: TypeAlias = Literal["hour", "weekday", "month"]

# The names of the values, from 0 up.
VALUE_NAMES: dict[CalendarPart | None, list[str]] = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
}

_HOUR = 3_600.0  # in seconds
_DAY = 86_400.0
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
    """Computes a quantity, with NaN for a missing value. The calendar is that of training's time zone."""

    def __init__(self, quantity: Quantity, column: BaseColumn, schema: Schema) -> None:
        self._quantity = quantity
        self._offsets = schema.offsets
        self._utc_offset = 0.0  # in seconds
        if isinstance(column, Date) and column.utc_offsets:
            # Of several offsets, the greatest keeps every local midnight in its own day.
            self._utc_offset = 60.0 * max(column.utc_offsets)

    def __call__(self, rows: ValidatedBatch) -> Array:
        """Return the quantity of each row, as [N]."""
        column, part, since = self._quantity
        values: Array = rows.numbers[:, self._offsets[column]]
        if since is not None:
            return np.asarray(values - rows.numbers[:, self._offsets[since]])
        if part is None:
            return values
        # A fraction of a day is not exact, and midnight must not fall a moment before itself.
        seconds = np.rint(values * _DAY) + self._utc_offset
        if part == "hour":
            return np.asarray(seconds % _DAY / _HOUR)
        days = np.floor(seconds / _DAY)
        if part == "weekday":
            return np.asarray((days + _THURSDAY) % 7)
        months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
        return np.where(np.isnan(days), np.nan, months)

    def to_onnx(self, graph: GraphBuilder) -> Value:
        """Add the nodes that compute the quantity, as [N, 1]."""
        column, part, since = self._quantity
        values = graph.field_values[column]
        if since is not None:
            return graph.op("Sub", values, graph.field_values[since])
        if part is None:
            return values
        seconds = graph.op("Add", graph.op("Round", graph.op("Mul", values, _DAY)), self._utc_offset)
        if part == "hour":
            return graph.op("Div", remainder(graph, seconds, _DAY), _HOUR)
        days = quotient(graph, seconds, _DAY)
        if part == "weekday":
            return remainder(graph, graph.op("Add", days, _THURSDAY), 7.0)
        return month_of(graph, days)


class Axis(BaseModel):
    """A stored axis. Its cells are the knots or the levels, then `other`, then `missing`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    column: str
    part: CalendarPart | None = None  # of a date
    since: str | None = None  # another date, from which the days are counted
    knots: tuple[float, ...] = ()  # of a number or a date, ascending. A value past an end counts as that end
    levels: tuple[str, ...] = ()  # of a category
    other: bool = False  # whether its further levels share a cell
    missing: bool = False  # whether a missing value has a cell. If not, it is replaced as for a linear term

    @property
    def width(self) -> int:
        return len(self.knots) + len(self.levels) + self.other + self.missing

    @property
    def quantity(self) -> Quantity:
        return Quantity(self.column, self.part, self.since)

    def holds_dates(self, columns: Mapping[str, Any]) -> bool:
        return isinstance(columns[self.column], Date) and not self.quantity.is_derived

    def cell_names(self, is_date: bool) -> list[str]:
        if self.part in VALUE_NAMES:
            names = [VALUE_NAMES[self.part][int(knot)] for knot in self.knots]
        elif is_date:
            names = _date_names(self.knots)
        else:
            names = _number_names(self.knots)
        names += self.levels
        if self.other:
            names.append(OTHER_TERM)
        if self.missing:
            names.append(MISSING_TERM)
        return names


def _number_names(knots: Sequence[float]) -> list[str]:
    return [repr(knot).removesuffix(".0") for knot in knots]


def _date_names(knots: Sequence[float]) -> list[str]:
    """Name each knot by its day, and by its time too if that is needed to tell them apart."""
    days = [day_text(math.floor(knot)) for knot in knots]
    if len(set(days)) == len(days):
        return days
    return [str(np.datetime64(round(knot * 24 * 60), "m")) for knot in knots]


class Located(NamedTuple):
    """Where rows lie on some axes. Both arrays are [corners, N].

    A corner is a cell that a row has weight in. A number has two, the knots on either side, and a category
    has one.
    """

    cells: Array
    weights: Array


class Corner(NamedTuple):
    """A row of `Located` as ONNX values, each [N, 1]."""

    cell: Value
    weight: Value


class Axes:
    """Locates rows on any axes at once.

    Corner 0 is always in cell 0, with the weight 1. As a second side, it makes a curve a pair like any other.
    """

    def __init__(self, axes: Iterable[Axis], columns: Mapping[str, Any], schema: Schema) -> None:
        self.corners: dict[Axis, list[int]] = {axis: [] for axis in axes}
        """For each axis, its rows of `Located`."""
        # In float32, the weights' rounding would make a level stretch of a monotone model wobble.
        self._dtype = np.float64 if any(column.sign for column in columns.values()) else np.float32
        with_knots = [axis for axis in self.corners if axis.knots]
        with_levels = [axis for axis in self.corners if not axis.knots]
        locators: list[_NumberAxes | _CategoryAxes] = []
        if with_knots:
            locators.append(_NumberAxes(with_knots, columns, schema, self._dtype))
        if with_levels:
            locators.append(_CategoryAxes(with_levels, columns, schema, self._dtype))
        self._locators: list[tuple[_NumberAxes | _CategoryAxes, slice]] = []
        self._count = 1
        for locator in locators:
            first = self._count
            for corner, axis in enumerate(locator.corner_axes, first):
                self.corners[axis].append(corner)
            self._count += len(locator.corner_axes)
            self._locators.append((locator, slice(first, self._count)))

    def locate(self, rows: ValidatedBatch) -> Located:
        shape = self._count, len(rows)
        cells = np.zeros(shape, np.int32)
        weights = np.empty(shape, self._dtype)
        weights[0] = _ONE
        for locator, own in self._locators:
            locator.fill(rows, cells[own], weights[own])
        return Located(cells, weights)

    def to_onnx(self, graph: GraphBuilder) -> list[Corner]:
        zero = graph.rows_of(np.zeros(1))
        one = graph.rows_of(np.ones(1))
        corners = [Corner(graph.cast(zero, np.int64), graph.cast(one, self._dtype))]
        for locator, _ in self._locators:
            corners += locator.to_onnx(graph)
        return corners


class _NumberAxes:
    """Locates numbers on several axes at once. The corners are all the lower knots, then all the upper."""

    def __init__(self, axes: Sequence[Axis], columns: Mapping[str, Any], schema: Schema, dtype: type) -> None:
        by_quantity: dict[Quantity, list[Axis]] = {}
        for axis in axes:
            by_quantity.setdefault(axis.quantity, []).append(axis)
        self._measures: dict[Quantity, Measure] = {}
        self._axes: list[Axis] = []
        self._derived: list[tuple[Measure, slice]] = []
        for quantity, own in by_quantity.items():
            self._measures[quantity] = Measure(quantity, columns[quantity.column], schema)
            first = len(self._axes)
            self._axes += own
            if quantity.is_derived:
                self._derived.append((self._measures[quantity], slice(first, len(self._axes))))
        axes = self._axes
        self.corner_axes = [*axes, *axes]
        self._dtype = dtype
        self._offsets = np.array([schema.offsets[axis.column] for axis in axes])
        self._minima = np.array([[axis.knots[0]] for axis in axes], np.float32)
        self._maxima = np.array([[axis.knots[-1]] for axis in axes], np.float32)
        self._spans = [_Spans.of(axis, dtype) for axis in axes]

        # A missing value goes to its own span if the axis has one, and otherwise gets the column's fill.
        fills = np.array([columns[axis.column].fills for axis in axes]).clip(self._minima, self._maxima)
        last_starts = [spans.starts[-1:] for spans in self._spans]
        has_missing_cell = [[axis.missing] for axis in axes]
        self._fill_values = np.where(has_missing_cell, last_starts, fills).astype(np.float32)

        self._search = SpanSearch([spans.starts for spans in self._spans], self._maxima[:, 0])
        self._starts: Array = np.concatenate([spans.starts for spans in self._spans], dtype=dtype)
        self._lengths = np.concatenate([spans.lengths for spans in self._spans])
        cells = np.concatenate([spans.cells for spans in self._spans], axis=1, dtype=np.int32)
        self._lower_cells, self._upper_cells = cells

    def fill(self, rows: ValidatedBatch, cells: Array, weights: Array) -> None:
        """Write each row's two cells on every axis, and its weights in them, into the given arrays."""
        values = rows.numbers.T[self._offsets].astype(np.float32, copy=False)
        for measure, own in self._derived:
            values[own] = measure(rows)
        values = np.minimum(np.maximum(values, self._minima), self._maxima)
        if not rows.complete:
            np.copyto(values, self._fill_values, where=np.isnan(values))
        spans = self._search(values)
        count = len(values)
        self._lower_cells.take(spans, out=cells[:count], mode=UNCHECKED)
        self._upper_cells.take(spans, out=cells[count:], mode=UNCHECKED)
        distances = values - self._starts.take(spans, mode=UNCHECKED)
        shares = np.divide(distances, self._lengths.take(spans, mode=UNCHECKED), weights[count:])
        np.subtract(_ONE, shares, weights[:count])

    def to_onnx(self, graph: GraphBuilder) -> list[Corner]:
        lower = []
        upper = []
        for index, (axis, spans) in enumerate(zip(self._axes, self._spans, strict=True)):
            given = graph.cast(self._measures[axis.quantity].to_onnx(graph), np.float32)
            within = graph.op("Min", graph.op("Max", given, self._minima[index]), self._maxima[index])
            values = graph.op("Where", graph.not_nan(given), within, self._fill_values[index])
            passed = graph.cast(graph.op("GreaterOrEqual", values, spans.starts), np.int64)
            position = graph.op("Sub", graph.op("ReduceSum", passed, [1]), 1)
            start = graph.op("Gather", spans.starts.astype(self._dtype), position)
            offset = graph.op("Sub", graph.cast(values, self._dtype), start)
            share = graph.op("Div", offset, graph.op("Gather", spans.lengths, position))
            rest = graph.op("Sub", _ONE.astype(self._dtype), share)
            lower.append(Corner(graph.op("Gather", spans.cells[0], position), rest))
            upper.append(Corner(graph.op("Gather", spans.cells[1], position), share))
        return lower + upper


class _Spans(NamedTuple):
    """The stretches between an axis's knots. A missing value has one of its own, a little past the last."""

    starts: Array
    lengths: Array
    cells: Array  # [2, spans], at each one's start and at its end

    @classmethod
    def of(cls, axis: Axis, dtype: type) -> "_Spans":
        knots = np.array(axis.knots, np.float32)
        count = len(knots) - 1 + axis.missing
        beyond = np.nextafter(knots[-1] + (knots[-1] - knots[-2]), np.float32(np.inf))
        starts = np.append(knots[:-1], beyond)
        lengths = np.append(np.diff(knots.astype(dtype)), _ONE)
        cells = np.arange(len(knots)) + np.array([[0], [1]])
        cells[:, -1] = len(knots)  # the cell of a missing value
        return cls(starts[:count], lengths[:count], cells[:, :count])


class _CategoryAxes:
    """Locates categories on several axes at once. A level that training never saw has the weight 0."""

    def __init__(self, axes: Sequence[Axis], columns: Mapping[str, Any], schema: Schema, dtype: type) -> None:
        self.corner_axes = list(axes)
        self._tables = [_cells_by_code(axis, columns[axis.column]) for axis in axes]
        self._cells_of = ByCode([schema.offsets[axis.column] for axis in axes], self._tables)
        self._cells = self._cells_of.entries.clip(0).astype(np.int32)
        self._weights: Array = (self._cells_of.entries >= 0).astype(dtype)

    def fill(self, rows: ValidatedBatch, cells: Array, weights: Array) -> None:
        positions = self._cells_of.positions(rows)
        self._cells.take(positions, out=cells, mode=UNCHECKED)
        self._weights.take(positions, out=weights, mode=UNCHECKED)

    def to_onnx(self, graph: GraphBuilder) -> list[Corner]:
        corners = []
        for axis, table in zip(self.corner_axes, self._tables, strict=True):
            position = graph.column(graph.op("Sub", graph.field_values[axis.column], UNSEEN))
            cells = np.array(table)
            weights = (cells >= 0).astype(self._weights.dtype)
            cell = graph.op("Gather", cells.clip(0), position)
            weight = graph.op("Gather", weights, position)
            corners.append(Corner(cell, weight))
        return corners


def _cells_by_code(axis: Axis, column: Categorical) -> list[int]:
    """Return the cell of each code from UNSEEN up, or −1 for none."""
    own = {level: cell for cell, level in enumerate(axis.levels)}
    other = len(own) if axis.other else -1
    cells = [own.get(level, other) for level in column.levels]
    missing = axis.width - 1 if axis.missing else cells[0]
    return [-1, missing, *cells, other]
