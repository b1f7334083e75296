"""Rows as histograms that merge. Training, live traffic and a file are all counted by the same code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polylogit.artifact.sections import MOST_EDGES
from polylogit.metrics.effective import effective_rows, norm
from polylogit.metrics.gauges import UNSEEN_READING, Gauges
from polylogit.schema.batches import ValidatedBatch
from polylogit.values.table import Array

MISSING, UNSEEN, FIRST_BIN = 0, 1, 2
BINS = FIRST_BIN + MOST_EDGES + 1
BLOCK_CELLS = 1 << 16  # counted at a time, which keeps the comparisons in the cache


@dataclass(frozen=True)
class Histograms:
    """Weighted counts [histograms, bins], in each of which every row has one place."""

    counts: Array
    norm: float  # of the rows' weights

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.counts + other.counts, math.hypot(self.norm, other.norm))

    @property
    def size(self) -> float:
        """Kish's effective number of rows."""
        return effective_rows(self.counts[0].sum(), self.norm)

    @property
    def shares(self) -> Array:
        return self.counts / float(self.counts[0].sum() or 1)


def count_classes(chosen: Array, classes: int, weights: Array) -> Histograms:
    return Histograms(np.bincount(chosen, weights, classes)[None], norm(weights))


class Binning:
    """Puts what some gauges read into bins, each reading by its own `edges`."""

    def __init__(self, gauges: Gauges, edges: Sequence[Sequence[float]]) -> None:
        self._gauges = gauges
        self._edges = np.full((MOST_EDGES, 1, gauges.count), np.inf)
        for place, own in enumerate(edges):
            self._edges[: len(own), 0, place] = own

    def count(self, rows: ValidatedBatch, weights: Array) -> Histograms:
        signals = self._gauges.count
        counts = np.zeros(signals * BINS)
        offsets = np.arange(signals) * BINS
        step = 1 + BLOCK_CELLS // signals
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            bins = self._bins(self._gauges.read(rows[block]))
            counts += np.bincount((bins + offsets).ravel(), weights[block].repeat(signals), len(counts))
        return Histograms(counts.reshape(signals, BINS), norm(weights))

    def _bins(self, readings: Array) -> Array:
        bins: Array = (readings > self._edges).view(np.uint8).sum(axis=0, dtype=np.uint8) + FIRST_BIN
        if not readings.min() > UNSEEN_READING:  # NaN fails the comparison too
            bins[np.isnan(readings)] = MISSING
            bins[readings == UNSEEN_READING] = UNSEEN
        return bins
