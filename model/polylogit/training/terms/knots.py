"""Decides what can have a curve or be in a pair, and where its knots lie. The knots ignore the labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from polylogit.fit.chunk import Chunk
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.training.column_stats import ColumnStats, NumberStats
from polylogit.training.terms.monotone import can_obey
from polylogit.transforms.axes import MAX_KNOT, VALUE_NAMES, Axis, CalendarPart, Measure, Quantity
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import Date, Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit.values.table import Array, shortest

MIN_CURVE_KNOTS = 16
MAX_CURVE_KNOTS = 128
ROWS_PER_KNOT = 100
PAIR_KNOTS = 12
PAIR_LEVELS = 15
SPIKE = 0.1  # a value that this share of the rows have is a knot, and may differ from its neighbours
MIN_STEPS = 1_000  # of float32, between a column's least and greatest value
# A trend has about a knot a year, so that it cannot learn single days.
MIN_TREND_KNOTS = 6
MAX_TREND_KNOTS = 32
# Over a shorter time, a part of the calendar only tells the dates apart.
MIN_DAYS: dict[CalendarPart, float] = {"hour": 2, "weekday": 14, "month": 366}
MAX_COMPARED_DATES = 6  # of which each two have the days between them


CYCLE_DAYS: dict[CalendarPart | None, float] = {"weekday": 7, "month": 365.25}
MAX_DISPERSION = 1.5  # of the occasions, against that of their rows. Below it, rows are evidence enough
MIN_F = 2  # below it, the effects as measured are further from the true ones than zero is


@dataclass(frozen=True)
class QuantityAxes:
    """The axes that one quantity would have in a curve and in a pair."""

    curve: Axis | None  # a category has none, nor has a number of two values
    pair: Axis | None
    spikes: tuple[float, ...] = ()
    has_detail: bool = True  # whether single values may stand out in its curve


def choose_axes(
    columns: Sequence[Column], summaries: Mapping[str, ColumnStats], schema: Schema, rows: ValidatedBatch
) -> dict[Quantity, QuantityAxes]:
    """Return the axes of every column, part of a date, and span between two dates that can have any."""
    by_name = {column.name: column for column in columns if not column.ignored}
    quantity_axes: dict[Quantity, QuantityAxes | None] = {}
    for name, column in by_name.items():
        summary = summaries[name]
        if isinstance(column, Categorical):
            quantity_axes[Quantity(name)] = _category(column)
        elif isinstance(column, Numeric | Date) and isinstance(summary, NumberStats):
            quantity_axes[Quantity(name)] = _number(column, summary, rows.numbers[:, schema.offsets[name]])
        if isinstance(column, Date) and isinstance(summary, NumberStats):
            for quantity in _calendar_parts(name, summary):
                quantity_axes[quantity] = _derived(quantity, Measure(quantity, column, schema)(rows))
    dates = [name for name, column in by_name.items() if isinstance(column, Date)]
    for since, name in combinations(dates[:MAX_COMPARED_DATES], 2):
        quantity = Quantity(name, since=since)
        quantity_axes[quantity] = _derived(quantity, Measure(quantity, by_name[name], schema)(rows))
    return {
        quantity: each for quantity, each in quantity_axes.items() if each and can_obey(quantity, by_name)
    }


def can_pair(first: Quantity, second: Quantity, columns: Mapping[str, Column]) -> bool:
    """Whether two quantities may interact.

    Two of dates would pick out single days, except hour and weekday.
    """
    if first.column == second.column:
        return (first.part, second.part) == ("hour", "weekday")
    return not (isinstance(columns[first.column], Date) and isinstance(columns[second.column], Date))


def _category(column: Categorical) -> QuantityAxes | None:
    """Return a category's axis, or None if it has one cell because its other levels were each in one row."""
    levels = tuple(column.levels[:PAIR_LEVELS])
    other = len(column.levels) + len(column.rare) > len(levels)
    axis = Axis(column=column.name, levels=levels, other=other, missing=column.indicator)
    return QuantityAxes(None, axis) if axis.width > 1 else None


def _number(column: Numeric | Date, summary: NumberStats, values: Array) -> QuantityAxes | None:
    """Return a number's axes, or None if float32 cannot tell its values apart."""
    minimum = float(summary.minimum[0])
    maximum = float(summary.maximum[0])
    furthest = max(-minimum, maximum)
    if furthest >= MAX_KNOT or maximum - minimum < MIN_STEPS * np.spacing(np.float32(furthest)):
        return None
    if isinstance(column, Date) and not column.has_trend:
        return None
    # The ends are those of all the rows, so that the knots span whatever the model is fitted to.
    found = _DistinctValues(np.append(values, [minimum, maximum]))
    axis = Axis(column=column.name, missing=column.indicator)
    if isinstance(column, Numeric):
        knots = _curve_knots(len(values))
    else:
        knots = int(np.clip((maximum - minimum) / 365, MIN_TREND_KNOTS, MAX_TREND_KNOTS))
    curve = found.cut(axis, knots) if len(found.distinct) > 2 else None
    pair = found.cut(axis, min(knots, PAIR_KNOTS))
    if curve and column.sign:  # so that its curve can take over its `main_effects`
        pair = _on_knots_of(curve, pair)
    if isinstance(column, Numeric):
        return QuantityAxes(curve, pair, found.spikes)
    return QuantityAxes(curve, pair, has_detail=False)


def _on_knots_of(curve: Axis, pair: Axis) -> Axis:
    """Return the pair's axis, with each knot moved up to one of the curve's."""
    indices = np.unique(np.searchsorted(curve.knots, pair.knots))
    return pair.model_copy(update={"knots": tuple(curve.knots[index] for index in indices)})


def _calendar_parts(name: str, summary: NumberStats) -> Iterator[Quantity]:
    for part, min_days in MIN_DAYS.items():
        if summary.maximum[0] - summary.minimum[0] >= min_days:
            yield Quantity(name, part)


def _derived(quantity: Quantity, values: Array) -> QuantityAxes | None:
    """Return the axes of a part or a span of dates.

    A missing date is never imputed here, so it has a cell.
    """
    found = _DistinctValues(values.round() if quantity.part else values)
    if len(found.distinct) < 2:
        return None
    axis = Axis(column=quantity.column, part=quantity.part, since=quantity.since, missing=True)
    if quantity.part in VALUE_NAMES:  # each may differ from its neighbours
        axis = found.cut(axis, len(found.distinct))
        return QuantityAxes(axis, axis, axis.knots, has_detail=False)
    curve = found.cut(axis, _curve_knots(len(values)))
    # A pair is of two columns, and the days between two dates are that already.
    return QuantityAxes(curve, found.cut(axis, PAIR_KNOTS) if quantity.part else None, found.spikes)


def _curve_knots(rows: int) -> int:
    return min(max(rows // ROWS_PER_KNOT, MIN_CURVE_KNOTS), MAX_CURVE_KNOTS)


class _DistinctValues:
    """The distinct values of a sample, in float32."""

    def __init__(self, values: Array) -> None:
        present = values[~np.isnan(values)].astype(np.float32)
        self.distinct, self._counts = np.unique(present, return_counts=True)
        self._is_spike = self._counts >= SPIKE * len(values)
        self.spikes = shortest(self.distinct[self._is_spike])

    def cut(self, axis: Axis, max_knots: int) -> Axis:
        """Give the axis its knots: all the values if few, or else the ends, the spikes and some quantiles."""
        indices = np.arange(len(self.distinct))
        if len(indices) > max_knots and not self._is_spike.all():
            rest = indices[~self._is_spike]
            below = self._counts[rest].cumsum()
            count = max(2, max_knots - len(self.spikes))
            quantiles = rest[below.searchsorted(np.linspace(1, below[-1], count))]
            indices = np.unique([0, *quantiles, *indices[self._is_spike], indices[-1]])
        return axis.model_copy(update={"knots": shortest(self.distinct[indices])})


def recurs(quantity: Quantity, column: Column, schema: Schema, inputs: ValidatedBatch, rows: Chunk) -> bool:
    """Whether a weekday's or a month's effect recurs. It is true of any other quantity.

    A few stormy Mondays must not be learnt as Monday's effect. The rows of one day share its weather, so the
    days are the evidence, not the rows. This is a two-way analysis of variance of the class indicators, by
    weekday and week or by month and year. A cell of that table is an occasion. `inputs` are those of the
    `rows`.
    """
    if quantity.part not in CYCLE_DAYS:
        return True
    parts = Measure(quantity, column, schema)(inputs)
    cycles = np.floor(inputs.numbers[:, schema.offsets[column.name]] / CYCLE_DAYS[quantity.part])
    present = ~np.isnan(parts)
    parts = parts[present]
    cycles = cycles[present]
    squares = partial(_squares, labels=rows.y[present], weights=rows.weights[present])
    overall = squares(np.zeros(len(parts)))
    of_parts = squares(parts) - overall
    of_cycles = squares(cycles) - overall
    of_occasions = squares(cycles * (parts.max() + 1) + parts) - overall
    of_rows = squares(np.arange(len(parts))) - overall
    residual = _mean_square(of_occasions - of_parts - of_cycles)
    is_dispersed = residual > MAX_DISPERSION * _mean_square(of_rows - of_occasions)
    return not is_dispersed or _mean_square(of_parts) > MIN_F * residual


def _mean_square(squares: Array) -> float:
    total, freedom = squares
    return float(total / max(freedom, 1))


def _squares(groups: Array, labels: Array, weights: Array) -> Array:
    """Return Σ weight × share² over the groups and the classes, and the number of groups."""
    distinct, indices = np.unique(groups, return_inverse=True)
    classes = int(labels.max()) + 1
    cells, cell_indices = np.unique(indices * classes + labels, return_inverse=True)
    totals = np.bincount(indices, weights)[cells // classes]
    return np.array([(np.bincount(cell_indices, weights) ** 2 / totals).sum(), len(distinct)])
