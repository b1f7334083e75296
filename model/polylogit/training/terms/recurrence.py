"""Whether a weekday's or a month's effect recurs. A few stormy Mondays must not be learnt as Monday's.

The rows of one day share its weather, so the days are the evidence, and not the rows. This is a two-way
analysis of variance of the class indicators: by weekday and week, or by month and year.
A cell of that table is an occasion.
"""

from functools import partial

import numpy as np

from polylogit.fit.chunk import Chunk
from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import Array
from polylogit.transforms.columns import Column
from polylogit.transforms.quantities import CalendarPart, Measure, Quantity

CYCLE_DAYS: dict[CalendarPart | None, float] = {"weekday": 7, "month": 365.25}
MAX_DISPERSION = 1.5  # of the occasions, against that of their rows. Below it, rows are evidence enough
MIN_F = 2  # below it, the effects as measured are further from the true ones than zero is


def recurs(quantity: Quantity, column: Column, schema: Schema, inputs: Bound, rows: Chunk) -> bool:
    """True of any other quantity. `inputs` are those of the `rows`."""
    if quantity.part not in CYCLE_DAYS:
        return True
    parts = Measure(quantity, column, schema)(inputs)
    cycles = np.floor(inputs.numbers[:, schema.places[column.name]] / CYCLE_DAYS[quantity.part])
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
    """Σ weight × share², over the groups and the classes, and the number of groups."""
    distinct, places = np.unique(groups, return_inverse=True)
    classes = int(labels.max()) + 1
    cells, cell_places = np.unique(places * classes + labels, return_inverse=True)
    totals = np.bincount(places, weights)[cells // classes]
    return np.array([(np.bincount(cell_places, weights) ** 2 / totals).sum(), len(distinct)])
