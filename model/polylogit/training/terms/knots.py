"""Where each column is cut into cells. No label is looked at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import Array, shortest
from polylogit.training.survey import Numbers, Summary
from polylogit.transforms.axes import FURTHEST_KNOT, Axis
from polylogit.transforms.columns import Column
from polylogit.transforms.numbers import Date, Numeric
from polylogit.transforms.one_hot import Categorical

LEAST_CURVE_KNOTS, MOST_CURVE_KNOTS, ROWS_A_KNOT = 16, 128, 100
PAIR_KNOTS = 12
PAIR_LEVELS = 15
SPIKE = 0.1  # a value that this share of the rows have is a knot, and may differ from its neighbours
LEAST_STEPS = 1_000  # of float32, between a column's least and greatest value


@dataclass(frozen=True)
class Cuts:
    """One column's axes."""

    curve: Axis | None  # a category has none, nor has a number of two values
    pair: Axis
    spikes: tuple[float, ...] = ()


def cut_columns(
    columns: Sequence[Column], summaries: Mapping[str, Summary], schema: Schema, rows: Bound
) -> dict[str, Cuts]:
    """Of those that can have a curve or be in a pair."""
    cuts: dict[str, Cuts | None] = {}
    for column in columns:
        summary = summaries[column.name]
        if isinstance(column, Categorical) and not column.ignored:
            cuts[column.name] = _category(column)
        elif isinstance(column, Numeric | Date) and isinstance(summary, Numbers) and not column.ignored:
            cuts[column.name] = _number(column, summary, rows.numbers[:, schema.places[column.name]])
    return {name: each for name, each in cuts.items() if each}


def _category(column: Categorical) -> Cuts | None:
    """None for one with a single cell, whose other levels were each in one row."""
    levels = tuple(column.levels[:PAIR_LEVELS])
    other = len(column.levels) + len(column.rare) > len(levels)
    axis = Axis(column=column.name, levels=levels, other=other, missing=column.indicator)
    return Cuts(None, axis) if axis.width > 1 else None


def _number(column: Numeric | Date, summary: Numbers, values: Array) -> Cuts | None:
    """None where float32 cannot tell its values apart, as for a narrow range of large numbers."""
    least = float(summary.least[0])
    greatest = float(summary.greatest[0])
    furthest = max(-least, greatest)
    if furthest >= FURTHEST_KNOT or greatest - least < LEAST_STEPS * np.spacing(np.float32(furthest)):
        return None
    # The ends are those of all the rows, so that the knots span whatever the model is fitted to.
    present = np.append(values[~np.isnan(values)], [least, greatest]).astype(np.float32)
    distinct, counts = np.unique(present, return_counts=True)
    is_spike = counts >= SPIKE * len(values)

    def axis(most: int) -> Axis:
        knots = shortest(distinct[_knot_places(counts, is_spike, most)])
        return Axis(column=column.name, knots=knots, missing=column.indicator)

    most = min(max(len(values) // ROWS_A_KNOT, LEAST_CURVE_KNOTS), MOST_CURVE_KNOTS)
    return Cuts(axis(most) if len(distinct) > 2 else None, axis(PAIR_KNOTS), shortest(distinct[is_spike]))


def _knot_places(counts: Array, is_spike: Array, most: int) -> Array:
    """Among the distinct values: all of them, or else the ends, the spikes, and quantiles of the rest."""
    if len(counts) <= most:
        return np.arange(len(counts))
    rest = np.flatnonzero(~is_spike)
    below = counts[rest].cumsum()
    quantiles = rest[below.searchsorted(np.linspace(1, below[-1], max(2, most - is_spike.sum())))]
    return np.unique([0, *quantiles, *np.flatnonzero(is_spike), len(counts) - 1])
