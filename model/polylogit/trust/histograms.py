"""Rows as histograms that merge. Training, live traffic and a file are all counted by the same code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.artifact.sections import MOST_EDGES, Signal
from polylogit.errors import RowError
from polylogit.features.batch import Batch, Cells, as_matrix, split_columns
from polylogit.features.columns import Categorical, Indexed, Text
from polylogit.features.encoder import Encoder, Features
from polylogit.features.numbers import is_missing, is_numeric
from polylogit.table import NO_NUMBER, NO_STRING, Array, Strings

MISSING, UNSEEN, FIRST_BIN = 0, 1, 2
BINS = FIRST_BIN + MOST_EDGES + 1
BLOCK_CELLS = 1 << 16  # counted at a time, which keeps the comparisons in the cache


@dataclass(frozen=True)
class Histograms:
    """Weighted counts [histograms, bins], in each of which every row has one place."""

    counts: Array
    squares: float  # of the rows' weights

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.counts + other.counts, self.squares + other.squares)

    @property
    def size(self) -> float:
        """Kish's effective number of rows."""
        return float(self.counts[0].sum() ** 2 / self.squares) if self.squares else 0.0

    @property
    def shares(self) -> Array:
        return self.counts / float(self.counts[0].sum() or 1)


def count_classes(chosen: Array, classes: int, weights: Array) -> Histograms:
    return Histograms(np.bincount(chosen, weights, classes)[None], float(weights @ weights))


class Binning:
    """Puts encoded rows into the bins of some signals."""

    def __init__(self, encoder: Encoder, signals: Sequence[Signal]) -> None:
        self._names, self._width = encoder.names, encoder.dense_width
        self._edges = np.full((MOST_EDGES, 1, len(signals)), np.inf)
        # Each term's signal or −1, and its factor there.
        self._signals, self._factors = np.full(len(encoder.terms), -1), np.zeros(len(encoder.terms))
        for place, signal in enumerate(signals):
            self._edges[: len(signal.edges), 0, place] = signal.edges
            span = slice(signal.first, signal.first + signal.terms)
            self._signals[span], self._factors[span] = place, np.arange(1, signal.terms + 1)
        self._columns = np.array([signal.column for signal in signals])
        dense = [(place, s.first, s.terms) for place, s in enumerate(signals) if s.first < self._width]
        self._plain = np.array([each[:2] for each in dense if each[2] == 1], np.intp).reshape(-1, 2).T
        self._ranked = [(place, slice(first, first + terms)) for place, first, terms in dense if terms > 1]

        # What the terms alone tell of missing cells: a column's indicator, and a text with no known word.
        self._term_columns = np.array([term.column for term in encoder.terms])
        self._texts = np.array([isinstance(column, Text) for column in encoder.columns])
        self._indicators = np.zeros(len(encoder.terms), bool)
        for column, terms in zip(encoder.columns, encoder.places, strict=True):
            self._indicators[terms[-1:]] = getattr(column, "indicator", False)

    def values(self, features: Features) -> Array:
        """Each row's signals, [N, signals]."""
        dense, shape = features.dense, (len(features.dense), len(self._columns))
        values = np.zeros(shape, order="F" if shape[0] > shape[1] else "C")  # the long side runs fastest
        values[:, self._plain[0]] = dense[:, self._plain[1]]
        for place, span in self._ranked:
            values[:, place] = dense[:, span] @ self._factors[span]
        if features.sparse is not None:
            rows, terms = features.sparse.rows, features.sparse.indices + self._width
            kept = self._signals[terms] >= 0
            products = features.sparse.values * self._factors[terms]
            values[rows[kept], self._signals[terms[kept]]] = products[kept]
        return values

    def missing(self, features: Features) -> Array:
        """Where the terms show that a cell was missing, [N, columns]."""
        missing = np.tile(self._texts, (len(features.dense), 1))
        flags = np.flatnonzero(self._indicators[: self._width])
        missing[:, self._term_columns[flags]] = features.dense[:, flags]
        if features.sparse is not None:
            terms = features.sparse.indices + self._width
            missing[features.sparse.rows, self._term_columns[terms]] = self._indicators[terms]
        return missing

    def count(self, features: Features, weights: Array, marks: Array | None = None) -> Histograms:
        """`marks` is from `mark_cells`, for rows that may have what training did not."""
        signals = len(self._columns)
        counts, offsets = np.zeros(signals * BINS), np.arange(signals) * BINS
        step = 1 + BLOCK_CELLS // signals
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            block = features.rows(rows)
            bins = (self.values(block) > self._edges).view(np.uint8).sum(axis=0, dtype=np.uint8) + FIRST_BIN
            if (missing := self.missing(block)).any():
                bins[missing[:, self._columns]] = MISSING
            if marks is not None:
                bins = np.minimum(bins, marks[rows][:, self._columns])
            counts += np.bincount((bins + offsets).ravel(), weights[rows].repeat(signals), len(counts))
        return Histograms(counts.reshape(signals, BINS), float(weights @ weights))


def mark_cells(encoder: Encoder, batch: Batch, rows: int, unseen: Sequence[RowError]) -> Array | None:
    """MISSING, UNSEEN or else BINS for each cell [N, columns], or None if there is nothing to mark.

    The terms cannot tell these: the one is imputed, and the other looks like a base level.
    """
    if isinstance(encoder.columns[0], Indexed):
        return None
    if isinstance(batch, np.ndarray) and is_numeric(batch):
        missing = np.isnan(as_matrix(batch, len(encoder.names)))
    else:
        missing = np.zeros((rows, len(encoder.names)), bool)
        for place, cells in enumerate(split_columns(batch, encoder.names, encoder.optional)):
            if not (column := encoder.columns[place]).ignored:
                blanks = NO_STRING if isinstance(column, Categorical | Text) else NO_NUMBER
                missing[:, place] = _missing(cells, blanks)
    if not (unseen or missing.any()):
        return None
    marks = np.where(missing, np.uint8(MISSING), np.uint8(BINS))
    places = {name: place for place, name in enumerate(encoder.names)}
    marks[[cell.row for cell in unseen], [places[cell.column or ""] for cell in unseen]] = UNSEEN
    return marks


def _missing(cells: Cells, blanks: frozenset[str]) -> Any:
    if isinstance(cells, Strings):
        return np.array([*_missing(cells.levels, blanks), True])[cells.codes]
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iufM":
        return np.isnan(cells).reshape(len(cells), -1).all(axis=1)
    assert isinstance(cells, Sequence | np.ndarray)
    return [cell.strip() in blanks if isinstance(cell, str) else is_missing(cell) for cell in cells]
