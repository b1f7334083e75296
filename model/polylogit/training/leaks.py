"""Columns that give the label away alone, as one recorded after the outcome does."""

from collections.abc import Iterator, Sequence

import numpy as np

from polylogit.errors import Option, PolylogitWarning, listed
from polylogit.metrics.gauges import Gauges, worth_watching
from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import Array
from polylogit.training.encoding import Labelled
from polylogit.transforms.columns import Column
from polylogit.transforms.numbers import ImputedColumn
from polylogit.transforms.one_hot import Categorical

LEAST_ERRORS = 10  # of always guessing the commonest class; with fewer, a perfect column may be chance
MOST_LEFT = 0.01  # the share of those errors that a column may still make
ROWS_A_VALUE = 5  # fewer, and looking a value up is only remembering the rows


def leak_warnings(columns: Sequence[Column], schema: Schema, sample: Labelled) -> Iterator[PolylogitWarning]:
    y = np.unique(sample.y, return_inverse=True)[1]
    guessing = len(y) - np.bincount(y).max()
    if guessing < LEAST_ERRORS:
        return
    variables = _variables(columns, schema, sample.inputs)
    leaking = dict.fromkeys(name for name, x in variables if _errors(x, y) <= MOST_LEFT * guessing)
    if leaking:
        yield PolylogitWarning(
            f"The label follows from one column alone: {listed(leaking)}. "
            "If that is not known when you predict, leave it out with ",
            Option("drop"),
            ".",
            code="label_leak",
            column=next(iter(leaking)),
        )


def _variables(columns: Sequence[Column], schema: Schema, rows: Bound) -> Iterator[tuple[str, Array]]:
    """Each number and category of the rows, and whether it is missing, with its column's name."""
    checked = [column for column in columns if isinstance(column, ImputedColumn | Categorical)]
    watched = worth_watching(checked, (), schema, rows)
    for (column, *_), x in zip(watched, Gauges(watched, schema).read(rows).T, strict=True):
        missing = np.isnan(x)
        if missing.all():
            continue
        if missing.any():
            yield column.name, missing
            # A missing number lies among the others, and a missing category is one more level.
            stand_in = x[~missing].mean() if isinstance(column, ImputedColumn) else column.width
            x = np.where(missing, stand_in, x)
        yield column.name, x


def _errors(x: Array, y: Array) -> int:
    """How many rows the better of two rules gets wrong: a class for each value, or for each range."""
    values, codes = np.unique(x, return_inverse=True)
    if ROWS_A_VALUE * len(values) <= len(y):
        pairs, counts = np.unique(np.int64(y.max() + 1) * codes + y, return_counts=True)
        best = np.zeros(len(values), np.intp)
        np.maximum.at(best, pairs // (y.max() + 1), counts)
        return int(len(y) - best.sum())
    ranks = (np.bincount(y, codes) / np.bincount(y)).argsort().argsort()[y]
    # Ties are put in the worst order, since no rule can tell equal values apart.
    return int((ranks[np.lexsort((-ranks, codes))] != np.sort(ranks)).sum())
