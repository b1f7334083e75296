"""Prediction sets, by split conformal prediction (Sadinle, Lei and Wasserman's least ambiguous sets).

Of n held-out rows, take the probability that each gave its true class. For coverage c the cut-off is the
k-th smallest, with k = ⌊(n + 1)(1 − c)⌋, and a set is every class at or above its cut-off. A new row like
those then has its true class in its set with probability at least c.

One cut-off for all would spend the misses on the rare classes. So each class with enough rows is a group
with its own, and the other classes are one more group (Vovk's Mondrian conformal prediction).
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from polylogit.artifact.sections import ClassGroup, Coverage, Quantiles
from polylogit.errors import Option, PolylogitError
from polylogit.metrics.effective import effective_rows, norms
from polylogit.values.table import Array

USUAL_COVERAGE = 0.9  # of the sets that `evaluate` and the console show
# With fewer held-out rows, the coverage of a class's own 90% cut-off strays by over four points.
MIN_CLASS_ROWS = 50
# Probabilities are counted in bins 1% wide, so that the count is bounded and merges. A cut-off is its bin's
# lower edge, and its rank is at most 2% below k. Both can only add coverage.
_EDGES = np.array([0] + [float(f"{math.exp(step / 100):.4g}") for step in range(-5000, 0)])
_RANK_STEP = 1.02


@dataclass(frozen=True)
class TrueClassCounts:
    """The weight of held-out rows by their true class, and by the probability that they gave it.

    After the K classes comes one for the labels that the model does not have.
    """

    cells: Array  # class · bins + bin, ascending, of those that hold a row
    weights: Array
    norms: Array  # [K + 1]: of each class's weights

    @classmethod
    def of(cls, probabilities: Array, labels: Array, weights: Array) -> "TrueClassCounts":
        """A label of −1 is a class that the model does not have."""
        classes = probabilities.shape[1]
        true = np.where(labels < 0, 0, probabilities[np.arange(len(labels)), labels])
        bins = np.searchsorted(_EDGES, true, side="right") - 1
        labels = np.where(labels < 0, classes, labels.astype(np.intp))
        return cls._summed(labels * len(_EDGES) + bins, weights, norms(weights, labels, classes + 1))

    @classmethod
    def _summed(cls, cells: Array, weights: Array, norms: Array) -> "TrueClassCounts":
        distinct, places = np.unique(cells, return_inverse=True)
        return cls(distinct, np.bincount(places, weights), norms)

    def __add__(self, other: "TrueClassCounts") -> "TrueClassCounts":
        cells = np.append(self.cells, other.cells)
        weights = np.append(self.weights, other.weights)
        return self._summed(cells, weights, np.hypot(self.norms, other.norms))

    def section(self) -> Coverage:
        classes = len(self.norms) - 1
        totals = np.bincount(self.cells // len(_EDGES), self.weights, classes + 1)
        is_own = np.array(list(map(effective_rows, totals, self.norms))) >= MIN_CLASS_ROWS
        is_own[classes] = False
        members = [[place] for place in np.flatnonzero(is_own).tolist()]
        if members and totals[~is_own].any():
            members.append(np.flatnonzero(~is_own).tolist())
        groups = [
            ClassGroup(
                classes=[place for place in places if place < classes], **dict(self._quantiles(places))
            )
            for places in members
        ]
        return Coverage(groups=groups or None, **dict(self._quantiles(range(classes + 1))))

    def _quantiles(self, classes: Sequence[int]) -> Quantiles:
        bounds = self.cells.searchsorted(np.add.outer(classes, [0, 1]) * len(_EDGES))
        own = np.concatenate([np.arange(start, stop) for start, stop in bounds])
        counts = np.bincount(self.cells[own] % len(_EDGES), self.weights[own])
        total = counts.sum()
        rows = max(1, math.floor(effective_rows(total, math.hypot(*self.norms[classes])) + 1e-6))
        ranks = np.unique(
            (_RANK_STEP ** np.arange(math.log(rows, _RANK_STEP) + 1)).astype(int).clip(max=rows)
        )
        bins, firsts = np.unique(
            np.searchsorted(counts.cumsum() / total * rows, ranks - 1e-6), return_index=True
        )
        return Quantiles(rows=rows, ranks=ranks[firsts].tolist(), cutoffs=_EDGES[bins].tolist())


def class_cutoffs(section: Coverage | None, classes: int, coverage: float) -> Array:
    """[K]: the least probability at which each class is in a set."""
    overall = cutoff(section, coverage)
    assert section is not None
    groups = section.groups or ()
    cutoffs = np.full(classes, overall)
    for group in groups:
        cutoffs[group.classes] = _at_rank(group, max(_rank(group, coverage), 1))
    # A group that is too small for this coverage falls short of it, so the rows as a whole need their own.
    if any(_rank(group, coverage) < 1 for group in groups):
        cutoffs = np.minimum(cutoffs, overall)
    return cutoffs


def has_usual_sets(section: Coverage | None) -> bool:
    return section is not None and _rank(section, USUAL_COVERAGE) >= 1


def cutoff(section: Coverage | None, coverage: float) -> float:
    """That of all the held-out rows together."""
    if not 0 < coverage < 1:
        raise PolylogitError(f"coverage is a share between 0 and 1, such as 0.9, not {coverage}")
    if section is None:
        raise PolylogitError(
            "prediction sets need scores from held-out rows, and this model was made without validation: "
            "retrain with polylogit train, on enough rows to validate and without ",
            Option("folds", 0),
            code="unsupported_by_model",
        )
    rank = _rank(section, coverage)
    if rank < 1:
        needed = math.ceil(1 / (1 - coverage) - 1 - 1e-6)
        most = math.floor(1e6 * section.rows / (section.rows + 1)) / 1e6
        raise PolylogitError(
            f"a coverage of {coverage} needs {needed:,} held-out rows, and this model had {section.rows:,}: "
            f"ask for {most:g} or less, or retrain on more rows",
            code="coverage_too_high",
        )
    return _at_rank(section, rank)


def _rank(quantiles: Quantiles, coverage: float) -> int:
    return math.floor((quantiles.rows + 1) * (1 - coverage) + 1e-9)


def _at_rank(quantiles: Quantiles, rank: int) -> float:
    return quantiles.cutoffs[bisect_right(quantiles.ranks, rank) - 1]


def in_sets(probabilities: Array, chosen: Array, cutoffs: Array) -> Array:
    """bool [N, K]: each row's `chosen` class, and every other that reaches its cut-off."""
    inside: Array = probabilities >= cutoffs.astype(probabilities.dtype)
    inside[np.arange(len(chosen)), chosen] = True
    return inside


def label_sets(
    classes: Sequence[Any], probabilities: Array, chosen: Array, cutoffs: Array
) -> list[list[Any]]:
    """Each row's set, with the likeliest class first."""
    inside = in_sets(probabilities, chosen, cutoffs)
    rows, members = np.nonzero(inside)
    labels = [classes[member] for member in members[np.lexsort((-probabilities[inside], rows))].tolist()]
    return [labels[start:stop] for start, stop in pairwise([0, *inside.sum(axis=1).cumsum().tolist()])]


@dataclass(frozen=True)
class SetCounts:
    """How the sets of some labelled rows did."""

    covered: Array  # [K]: the weight of each class's rows whose set holds it
    size: float  # the labels of each set, times its row's weight, summed

    @classmethod
    def of(cls, inside: Array, labels: Array, weights: Array) -> "SetCounts":
        """A label of −1 is in no set."""
        is_covered = (labels >= 0) & inside[np.arange(len(labels)), labels]
        covered = np.bincount(labels[is_covered], weights[is_covered], inside.shape[1])
        return cls(covered, float(weights @ inside.sum(axis=1)))

    def __add__(self, other: "SetCounts") -> "SetCounts":
        return SetCounts(self.covered + other.covered, self.size + other.size)
