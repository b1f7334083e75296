"""Numbers that rows repeat together, as a customer's are on each of their orders after a join.

Such rows are no copies, since their other columns differ. But if they share their label too, curves and pairs
can learn it by heart from those numbers, so they must fall in one fold as copies do.
"""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from polylogit.rows import Rows
from polylogit.table import Array, Table
from polylogit.training.copies import MIN_DISTINCT, Repeats
from polylogit.training.encoding import Encoding
from polylogit.training.survey import Numbers, Survey

MAX_SAMPLE_ROWS, SAMPLE_CELLS = 5_000, 2**21
MAX_ANCHORS = 8  # the columns of the most values, whose ties are looked at
MIN_TIES = 30
MIN_AGREEMENT = 0.8  # the share of the anchors' ties that are ties in the other column too
MAX_CHANCE = 0.5  # that any two rows tie in a column, for it to tell them apart
MIN_COLUMNS = 3  # two are often one measurement in two forms
MIN_COPIES = 1.5  # on average, for each copy of a whole row


def joined_columns(
    encoding: Encoding, tables: Rows[Table], survey: Survey, whole: Repeats
) -> tuple[str, ...]:
    """Empty unless those columns were copied, and more often than whole rows were."""
    schema = encoding.encoder.schema
    summaries = {field.name: survey.columns[field.name] for field in schema.used}
    names = [name for name, each in summaries.items() if isinstance(each, Numbers) and each.kind != "vector"]
    if len(names) < MIN_COLUMNS:
        return ()
    size = min(MAX_SAMPLE_ROWS, max(SAMPLE_CELLS // encoding.encoder.row_terms, MIN_DISTINCT))
    sample = encoding.sample(tables, survey.lengths, size, 0).inputs
    places = _tied_together(sample.numbers[:, [schema.places[name] for name in names]])
    if len(places) < MIN_COLUMNS:
        return ()
    joined = tuple(names[place] for place in places)
    repeats = tables.reduce(replace(encoding, joined=joined).repeats)
    if repeats and repeats.counts.mean() >= MIN_COPIES * whole.counts.mean() and repeats.are_copies():
        return joined
    return ()


def _tied_together(numbers: Array) -> list[int]:
    """The most columns in which two rows tie whenever they do in one or two columns of many values."""
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in numbers.T])
    counts = list(map(np.bincount, codes))
    tells_apart = np.array([np.square(own / len(numbers)).sum() < MAX_CHANCE for own in counts])
    by_values = sorted(range(len(counts)), key=lambda place: -len(counts[place]))
    anchors = [place for place in by_values if MIN_DISTINCT <= len(counts[place]) <= len(numbers) - MIN_TIES]
    best: list[int] = []
    for first, second in combinations_with_replacement(anchors[:MAX_ANCHORS], 2):
        keys = codes[first] * len(numbers) + codes[second]
        order = keys.argsort()
        ties = np.flatnonzero(np.diff(keys[order]) == 0)
        if len(ties) >= MIN_TIES:
            agreement = (codes[:, order[ties]] == codes[:, order[ties + 1]]).mean(axis=1)
            best = max(best, np.flatnonzero(tells_apart & (agreement >= MIN_AGREEMENT)).tolist(), key=len)
    return best
