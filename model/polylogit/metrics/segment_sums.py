"""Sums of a model's predictions for each segment of one column. They merge, and their size is bounded."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polylogit.metrics.classification import Ranks
from polylogit.metrics.scores import MIN_PROBABILITY, negative_log, norms
from polylogit.schema.decision import Rule, decide
from polylogit.values.table import Array

# All the segments share one ranking, in which each has a stretch of log-odds of its own. The steps tell any
# two float32 probabilities apart, until there are too many of them.
FINEST_STEP = 2.0**-26
STRETCH = 256
MAX_STEPS = 2**20


class SegmentTotals(NamedTuple):
    """One segment's sums, each weighted except `rows`. From `known` on, only known labels count."""

    rows: float
    weight: float
    correct: float
    known: float
    loss: float
    squared_loss: float
    loss_variance: float  # if the labels were drawn by the model's probabilities
    second_probability: float
    second_class: float


@dataclass(frozen=True)
class SegmentSums:
    """Each array's last axis is the segment. A row whose label the model lacks is only a wrong answer."""

    totals: Array
    """One row for each field of `SegmentTotals`."""
    norms: Array
    """The norms of the weights of all the rows, of known labels, of the first class and of the second."""
    ranks: Ranks | None  # with two classes

    @classmethod
    def of(cls, segments: Array, probabilities: Array, y: Array, weight: Array, rule: Rule) -> "SegmentSums":
        """Sum the rows by `segments`. The other arguments are those of `Quality.of`."""
        count = int(segments.max(initial=0)) + 1
        weight = weight.astype(np.float64, copy=False)
        known = weight * (y >= 0)
        by_class = weight * (y == np.array([[0], [1]]))
        losses = negative_log(probabilities)
        loss = losses[np.arange(len(y)), y]
        parts = probabilities * losses
        variance = (parts * losses).sum(axis=1) - parts.sum(axis=1) ** 2
        second = probabilities[:, 1].astype(np.float64)
        terms = [weight > 0, weight, weight * (decide(probabilities, rule) == y)]
        terms += [known * each for each in (1, loss, loss**2, variance, second, y == 1)]
        return cls(
            np.array([np.bincount(segments, each, count) for each in terms], np.float64),
            np.array([norms(each, segments, count) for each in (weight, known, *by_class)]),
            _ranks(segments, second, by_class) if probabilities.shape[1] == 2 else None,
        )

    def __add__(self, other: "SegmentSums") -> "SegmentSums":
        count = max(len(self.rows), len(other.rows))
        return SegmentSums(
            _padded(self.totals, count) + _padded(other.totals, count),
            np.hypot(_padded(self.norms, count), _padded(other.norms, count)),
            self.ranks + other.ranks if self.ranks and other.ranks else None,
        )

    @property
    def rows(self) -> Array:
        return np.asarray(self.totals[0], np.int64)

    def totals_of(self, segment: int) -> SegmentTotals:
        return SegmentTotals(*self.totals[:, segment].tolist())

    def regrouped(self, groups: Array) -> "SegmentSums":
        """Return the sums with segment i merged into segment `groups[i]`, which is at most i."""
        count = len(groups)
        regrouped = SegmentSums(
            np.array([np.bincount(groups, each, count) for each in self.totals]),
            np.array([norms(each, groups, count) for each in self.norms]),
            None,
        )
        if self.ranks is None:
            return regrouped
        stretch = round(STRETCH / self.ranks.width)
        segments, steps = np.divmod(self.ranks.steps, stretch)
        ranks = Ranks.of(self.ranks.width, groups[segments] * stretch + steps, self.ranks.weights, MAX_STEPS)
        return replace(regrouped, ranks=ranks)

    def auc(self, segment: int) -> float | None:
        """Return a segment's AUC, or None unless it has rows of both of two classes."""
        if self.ranks is None:
            return None
        stretch = round(STRETCH / self.ranks.width)
        return self.ranks.between(segment * stretch, (segment + 1) * stretch).auc()


def sum_segments(
    segments: Array, probabilities: Array, y: Array, weight: Array, rule: Rule
) -> tuple[SegmentSums, ...]:
    """Return the sums for each column of `segments` [n, columns]."""
    return tuple(SegmentSums.of(column, probabilities, y, weight, rule) for column in segments.T)


def _ranks(segments: Array, second: Array, by_class: Array) -> Ranks:
    logs = np.log(np.maximum([1 - second, second], MIN_PROBABILITY))
    steps = np.floor((logs[1] - logs[0] + STRETCH / 2) / FINEST_STEP).astype(np.int64)
    starts = segments.astype(np.int64) * round(STRETCH / FINEST_STEP)
    return Ranks.of(FINEST_STEP, starts + steps, by_class, MAX_STEPS)


def _padded(sums: Array, count: int) -> Array:
    return np.pad(sums, ((0, 0), (0, count - sums.shape[1])))
