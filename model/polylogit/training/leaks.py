"""Columns that give the label away alone, as one recorded after the outcome does."""

from collections.abc import Iterator

import numpy as np

from polylogit.features.columns import Categorical
from polylogit.features.encoder import Encoder
from polylogit.fit.chunk import Chunk
from polylogit.table import Array

LEAST_ERRORS = 10  # of always guessing the commonest class; with fewer, a perfect column may be chance
MOST_LEFT = 0.01  # the share of those errors that a column may still make
ROWS_A_VALUE = 5  # fewer, and looking a value up is only remembering the rows


def leaking_columns(encoder: Encoder, sample: Chunk) -> list[str]:
    y = np.unique(sample.y, return_inverse=True)[1]
    guessing = len(y) - np.bincount(y).max()
    if guessing < LEAST_ERRORS:
        return []
    leaking = (name for name, x in _variables(encoder, sample) if _errors(x, y) <= MOST_LEFT * guessing)
    return list(dict.fromkeys(leaking))


def _variables(encoder: Encoder, sample: Chunk) -> Iterator[tuple[str, Array]]:
    """Each number, missing-value indicator and category of the sample's rows, with its column's name."""
    owners = np.array([term.column for term in encoder.terms])
    width = encoder.dense_width
    for term, owner in enumerate(owners[:width].tolist()):
        if not isinstance(encoder.columns[owner], Categorical):
            yield encoder.names[owner], sample.dense[:, term]
    for place, column in enumerate(encoder.columns):
        if isinstance(column, Categorical):
            codes = np.where(owners == place, np.arange(len(owners)) + 1.0, 0)
            yield (
                column.name,
                sample.sparse @ codes[width:] if column.sparse else sample.dense @ codes[:width],
            )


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
