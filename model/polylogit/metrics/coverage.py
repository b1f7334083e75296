"""Prediction sets, by split conformal prediction (Sadinle, Lei and Wasserman's least ambiguous sets).

Of n held-out rows, take the probability that each gave its true class. For coverage c the cut-off is the
k-th smallest, with k = ⌊(n + 1)(1 − c)⌋, and a set is every class at or above it. A new row like those
then has its true class in its set with probability at least c.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from polylogit.artifact.sections import Coverage
from polylogit.errors import Option, PolylogitError
from polylogit.metrics.effective import effective_rows, norm
from polylogit.table import Array

# Probabilities are counted in bins 1% wide, so that the count is bounded and merges. A cut-off is its bin's
# lower edge, and its rank is at most 2% below k. Both can only add coverage.
_EDGES = np.array([0] + [float(f"{math.exp(step / 100):.4g}") for step in range(-5000, 0)])
_RANK_STEP = 1.02


@dataclass(frozen=True)
class TrueClassCounts:
    """The weight of held-out rows by the probability of their true class."""

    counts: Array
    norm: float  # of the rows' weights

    @classmethod
    def of(cls, probabilities: Array, labels: Array, weights: Array) -> "TrueClassCounts":
        """A label of −1 is a class that the model does not have."""
        true = np.where(labels < 0, 0, probabilities[np.arange(len(labels)), labels])
        bins = np.searchsorted(_EDGES, true, side="right") - 1
        return cls(np.bincount(bins, weights, len(_EDGES)), norm(weights))

    def __add__(self, other: "TrueClassCounts") -> "TrueClassCounts":
        return TrueClassCounts(self.counts + other.counts, math.hypot(self.norm, other.norm))

    def section(self) -> Coverage:
        total = self.counts.sum()
        rows = max(1, math.floor(effective_rows(total, self.norm) + 1e-6))
        ranks = np.unique(
            (_RANK_STEP ** np.arange(math.log(rows, _RANK_STEP) + 1)).astype(int).clip(max=rows)
        )
        bins, firsts = np.unique(
            np.searchsorted(self.counts.cumsum() / total * rows, ranks - 1e-6), return_index=True
        )
        return Coverage(rows=rows, ranks=ranks[firsts].tolist(), cutoffs=_EDGES[bins].tolist())


def cutoff(section: Coverage | None, coverage: float) -> float:
    """The least probability of a class in a set."""
    if not 0 < coverage < 1:
        raise PolylogitError(f"coverage is a share between 0 and 1, such as 0.9, not {coverage}")
    if section is None:
        raise PolylogitError(
            "prediction sets need scores from held-out rows, and this model was made without validation: "
            "retrain with polylogit train, on enough rows to validate and without ",
            Option("folds", 0),
            code="unsupported_by_model",
        )
    rank = math.floor((section.rows + 1) * (1 - coverage) + 1e-9)
    if rank < 1:
        needed = math.ceil(1 / (1 - coverage) - 1 - 1e-6)
        most = math.floor(1e6 * section.rows / (section.rows + 1)) / 1e6
        raise PolylogitError(
            f"a coverage of {coverage} needs {needed:,} held-out rows, and this model had {section.rows:,}: "
            f"ask for {most:g} or less, or retrain on more rows",
            code="coverage_too_high",
        )
    return section.cutoffs[bisect_right(section.ranks, rank) - 1]


def label_sets(classes: Sequence[Any], probabilities: Array, chosen: Array, least: float) -> list[list[Any]]:
    """Each row's `chosen` class and every other with at least the probability `least`, likeliest first."""
    inside = probabilities >= least
    inside[np.arange(len(chosen)), chosen] = True
    rows, members = np.nonzero(inside)
    labels = [classes[member] for member in members[np.lexsort((-probabilities[inside], rows))].tolist()]
    return [labels[start:stop] for start, stop in pairwise([0, *inside.sum(axis=1).cumsum().tolist()])]
