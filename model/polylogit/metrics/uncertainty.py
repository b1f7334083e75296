"""Prediction sets and abstention, both calibrated on held-out rows.

Sets use split conformal prediction (Sadinle, Lei and Wasserman's least ambiguous sets). Of n held-out rows,
take the probability that each gave its true class. For coverage c the cut-off is the k-th smallest, with
k = ⌊(n + 1)(1 − c)⌋, and a set is every class at or above its cut-off. A new row like those then has its true
class in its set with probability at least c.

One cut-off for all would spend the misses on the rare classes. So each class with enough rows is a group
with its own, and the other classes are one more group (Vovk's Mondrian conformal prediction).

Abstention compares a row's confidence, which is its largest probability, with that of the held-out rows.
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
from polylogit.metrics.scores import effective_rows, norms
from polylogit.values.table import Array

DEFAULT_COVERAGE = 0.9  # of the sets that `evaluate` and the console show
# With fewer held-out rows, the coverage of a class's own 90% cut-off strays by over four points.
MIN_CLASS_ROWS = 50
# Probabilities are counted in bins 1% wide, so that the count is bounded and merges. A cut-off is its bin's
# lower edge, and its rank is at most 2% below k. Both can only add coverage.
_PROBABILITY_EDGES = np.array([0] + [float(f"{math.exp(step / 100):.4g}") for step in range(-5000, 0)])
_RANK_STEP = 1.02
# Confidence is often near 1, so its bins are even in log-odds.
_CONFIDENCE_EDGES = np.append(0, 1 / (1 + np.exp(-np.arange(-1000, 1600) / 100)))
_SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class TrueClassCounts:
    """The weight of held-out rows by their true class, and by the probability that they gave it.

    After the K classes comes one for the labels that the model does not have.
    """

    cells: Array  # class · bins + bin, ascending, for the cells that hold a row
    weights: Array
    norms: Array  # [K + 1]: of each class's weights

    @classmethod
    def of(cls, probabilities: Array, labels: Array, weights: Array) -> "TrueClassCounts":
        """A label of −1 is a class that the model does not have."""
        classes = probabilities.shape[1]
        true = np.where(labels < 0, 0, probabilities[np.arange(len(labels)), labels])
        bins = np.searchsorted(_PROBABILITY_EDGES, true, side="right") - 1
        labels = np.where(labels < 0, classes, labels.astype(np.intp))
        return cls._summed(
            labels * len(_PROBABILITY_EDGES) + bins, weights, norms(weights, labels, classes + 1)
        )

    @classmethod
    def _summed(cls, cells: Array, weights: Array, norms: Array) -> "TrueClassCounts":
        distinct, inverse = np.unique(cells, return_inverse=True)
        return cls(distinct, np.bincount(inverse, weights), norms)

    def __add__(self, other: "TrueClassCounts") -> "TrueClassCounts":
        cells = np.append(self.cells, other.cells)
        weights = np.append(self.weights, other.weights)
        return self._summed(cells, weights, np.hypot(self.norms, other.norms))

    def section(self) -> Coverage:
        """Return the quantiles that the model file stores."""
        classes = len(self.norms) - 1
        totals = np.bincount(self.cells // len(_PROBABILITY_EDGES), self.weights, classes + 1)
        has_own_group = np.array(list(map(effective_rows, totals, self.norms))) >= MIN_CLASS_ROWS
        has_own_group[classes] = False
        memberships = [[index] for index in np.flatnonzero(has_own_group).tolist()]
        if memberships and totals[~has_own_group].any():
            memberships.append(np.flatnonzero(~has_own_group).tolist())
        groups = []
        for members in memberships:
            known = [index for index in members if index < classes]
            groups.append(ClassGroup(classes=known, **dict(self._quantiles(members))))
        overall = self._quantiles(range(classes + 1))
        return Coverage(groups=groups or None, **dict(overall))

    def _quantiles(self, classes: Sequence[int]) -> Quantiles:
        bounds = self.cells.searchsorted(np.add.outer(classes, [0, 1]) * len(_PROBABILITY_EDGES))
        selected = np.concatenate([np.arange(start, stop) for start, stop in bounds])
        counts = np.bincount(self.cells[selected] % len(_PROBABILITY_EDGES), self.weights[selected])
        total = counts.sum()
        rows = max(1, math.floor(effective_rows(total, math.hypot(*self.norms[classes])) + 1e-6))
        geometric_series = _RANK_STEP ** np.arange(math.log(rows, _RANK_STEP) + 1)
        ranks = np.unique(geometric_series.astype(int).clip(max=rows))
        bin_of_rank = np.searchsorted(counts.cumsum() / total * rows, ranks - 1e-6)
        bins, firsts = np.unique(bin_of_rank, return_index=True)
        return Quantiles(rows=rows, ranks=ranks[firsts].tolist(), cutoffs=_PROBABILITY_EDGES[bins].tolist())


def class_cutoffs(section: Coverage | None, classes: int, coverage: float) -> Array:
    """Return the minimum probability [K] at which each class is in a set."""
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


def supports_default_coverage(section: Coverage | None) -> bool:
    """Whether the model had enough held-out rows for sets of `DEFAULT_COVERAGE`."""
    return section is not None and _rank(section, DEFAULT_COVERAGE) >= 1


def cutoff(section: Coverage | None, coverage: float) -> float:
    """Return the cut-off of all the held-out rows together, for a coverage between 0 and 1."""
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
        max_coverage = math.floor(1e6 * section.rows / (section.rows + 1)) / 1e6
        raise PolylogitError(
            f"a coverage of {coverage} needs {needed:,} held-out rows, and this model had {section.rows:,}: "
            f"ask for {max_coverage:g} or less, or retrain on more rows",
            code="coverage_too_high",
        )
    return _at_rank(section, rank)


def _rank(quantiles: Quantiles, coverage: float) -> int:
    return math.floor((quantiles.rows + 1) * (1 - coverage) + 1e-9)


def _at_rank(quantiles: Quantiles, rank: int) -> float:
    return quantiles.cutoffs[bisect_right(quantiles.ranks, rank) - 1]


def in_sets(probabilities: Array, chosen: Array, cutoffs: Array) -> Array:
    """Return a mask [N, K] of each row's `chosen` class, and every other that reaches its cut-off."""
    inside: Array = probabilities >= cutoffs.astype(probabilities.dtype)
    inside[np.arange(len(chosen)), chosen] = True
    return inside


def label_sets(
    classes: Sequence[Any], probabilities: Array, chosen: Array, cutoffs: Array
) -> list[list[Any]]:
    """Return each row's set of labels, with the likeliest first."""
    inside = in_sets(probabilities, chosen, cutoffs)
    rows, members = np.nonzero(inside)
    order = np.lexsort((-probabilities[inside], rows))
    labels = [classes[member] for member in members[order].tolist()]
    ends = inside.sum(axis=1).cumsum().tolist()
    return [labels[start:stop] for start, stop in pairwise([0, *ends])]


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


@dataclass(frozen=True)
class ConfidenceCounts:
    """A weighted histogram of the confidence of held-out rows."""

    counts: Array

    @classmethod
    def of(cls, probabilities: Array, weights: Array) -> "ConfidenceCounts":
        bins = np.searchsorted(_CONFIDENCE_EDGES, probabilities.max(axis=1), side="right") - 1
        return cls(np.bincount(bins, weights, len(_CONFIDENCE_EDGES)))

    def __add__(self, other: "ConfidenceCounts") -> "ConfidenceCounts":
        return ConfidenceCounts(self.counts + other.counts)

    def percentiles(self) -> list[float]:
        """Return the 0th to the 100th percentile, each rounded down to its bin's edge."""
        used = np.flatnonzero(self.counts)
        below = self.counts[used].cumsum() / self.counts.sum()
        bins = used[below.searchsorted(_SHARES + 1e-9).clip(max=len(used) - 1)]
        percentiles: list[float] = _CONFIDENCE_EDGES[bins].round(8).tolist()
        return percentiles


def min_confidence(percentiles: list[float] | None, share: float) -> float:
    """Return the confidence that this share of the held-out rows fell below."""
    if percentiles is None:
        raise PolylogitError(
            "abstain needs to know how sure the model was of held-out rows, and this file does not say: "
            "retrain with polylogit train, on enough rows to validate",
            code="unsupported_by_model",
        )
    return float(np.interp(share, _SHARES, percentiles)) if share else 0.0
