"""Every metric of a model's quality, from sums that merge. Their size does not grow with the rows.

With weights s, probabilities P, true classes y and K classes:

    Brier score         mean of Σₖ (Pₖ − [y = k])², halved for K = 2 so that it is the usual (p − y)²
    calibration error   Σ over 15 equal bins of |Σ s·(confidence − outcome)| / Σ s  (Guo et al., 2017)
    AUC                 the chance that a row of the second class outranks one of the first; a tie is half

The confidence is the top probability or, for K = 2, the second class's, and the outcome is 1 if that class is
the true one. A row whose label the model does not know counts as a wrong answer, and is left out of all that
is computed from probabilities.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.training_info import EvaluationMetrics, Segment, SetMetrics
from polylogit.metrics.scores import MIN_PROBABILITY, Scores, ratio
from polylogit.metrics.uncertainty import DEFAULT_COVERAGE, SetCounts, in_sets
from polylogit.schema.decision import Costs, Rule, as_threshold, decide
from polylogit.schema.labels import Label, class_name
from polylogit.values.merging import merge
from polylogit.values.table import Array

CALIBRATION_BINS = 15
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
# Rows are ranked by log-odds, in steps of 2⁻¹⁶ that are widened as often as there are too many of them.
FINEST_STEP = 2.0**-16
MAX_STEPS = 2**16
MAX_MISTAKES = 50_000  # kinds of mistake that are counted: all of them, up to 224 classes


@dataclass(frozen=True)
class Mistakes:
    """The off-diagonal cells of the confusion matrix, heaviest first, up to `MAX_MISTAKES` of them."""

    cells: Array  # true class · K + predicted class
    weights: Array
    whole: bool  # whether no cell was ever dropped. If one was, the weights are lower bounds

    @classmethod
    def of(cls, cells: Array, weights: Array, whole: bool = True) -> "Mistakes":
        distinct, inverse = np.unique(cells, return_inverse=True)
        totals = np.bincount(inverse, weights)
        kept = np.argsort(-totals, kind="stable")[:MAX_MISTAKES]
        return cls(distinct[kept], totals[kept], whole and len(kept) == len(distinct))

    def __add__(self, other: "Mistakes") -> "Mistakes":
        cells = np.append(self.cells, other.cells)
        weights = np.append(self.weights, other.weights)
        return Mistakes.of(cells, weights, self.whole and other.whole)


@dataclass(frozen=True)
class Ranks:
    """The weight of each class by a rising score, such as log-odds. Rows in one step count as tied."""

    width: float
    steps: Array  # ⌊score / width⌋, of the steps that hold a row
    weights: Array  # [classes, steps]
    max_steps: int = MAX_STEPS

    @classmethod
    def of(cls, width: float, steps: Array, weights: Array, max_steps: int = MAX_STEPS) -> "Ranks":
        """Sum the weights by step, doubling the width until there are at most `max_steps` steps."""
        while True:
            steps, inverse = np.unique(steps, return_inverse=True)
            weights = np.array([np.bincount(inverse, each) for each in weights])
            if len(steps) <= max_steps:
                return cls(width, steps, weights, max_steps)
            width *= 2
            steps //= 2

    def __add__(self, other: "Ranks") -> "Ranks":
        width = max(self.width, other.width)
        steps = [each.steps // round(width / each.width) for each in (self, other)]
        weights = np.hstack([self.weights, other.weights])
        return Ranks.of(width, np.concatenate(steps), weights, self.max_steps)

    def between(self, start: int, stop: int) -> "Ranks":
        """Return the steps from `start` up to but not including `stop`."""
        kept = slice(*self.steps.searchsorted([start, stop]))
        return replace(self, steps=self.steps[kept], weights=self.weights[:, kept])

    def roc(self) -> Array | None:
        """Return the false and true positive rates [2, points], or None without rows of both classes."""
        if not self.weights.any(axis=1).all():
            return None
        above = np.pad(self.weights[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
        return np.asarray(above / above[:, -1:])

    def auc(self) -> float | None:
        curve = self.roc()
        return None if curve is None else min(1.0, float(np.trapezoid(curve[1], curve[0])))


class Headline(NamedTuple):
    """The three metrics by which a model is set beside the majority baseline."""

    accuracy: float
    log_loss: float
    brier_score: float


@dataclass(frozen=True)
class Quality:
    """Weighted sums over some labelled rows, from which every metric follows. Two of them can be added."""

    scores: Scores
    squared_error: float
    actual: Array
    predicted: Array
    correct: Array
    """Each [K]: the weight of a class's rows, of the rows given that class, and of those that are both."""
    mistakes: Mistakes
    reliability: Array
    """[3, bins]: each bin's Σ s, Σ s·confidence and Σ s·outcome."""
    ranks: Ranks | None
    cuts: dict[float, Array]
    """For two classes, by threshold, [2]: each class's weight at or above it."""
    sets: SetCounts | None

    @classmethod
    def of(
        cls,
        probabilities: Array,
        y: Array,
        weight: Array | None = None,
        rule: Rule = None,
        cutoffs: Array | None = None,
    ) -> "Quality":
        """Summarise probabilities [n, K] and class indices [n], where −1 is an unknown label.

        Given the `cutoffs` for `DEFAULT_COVERAGE`, it counts the prediction sets too.
        """
        classes = probabilities.shape[1]
        known = y >= 0
        weight = np.ones(len(y)) if weight is None else weight.astype(np.float64, copy=False)
        scores = Scores.of(probabilities, y, weight, rule)
        top = probabilities.argmax(axis=1)
        chosen = decide(probabilities, rule)
        predicted = np.bincount(chosen, weight, classes)
        sets = None
        if cutoffs is not None:
            sets = SetCounts.of(in_sets(probabilities, chosen, cutoffs), y, weight)
        # From here on, a row with an unknown label weighs nothing.
        all_rows = np.arange(len(y))
        y = np.maximum(y, 0).astype(np.intp)
        weight = weight * known
        squares = np.einsum("nk,nk->n", probabilities, probabilities, dtype=np.float64)
        wrong = (chosen != y) & (weight > 0)
        rated_class = 1 if classes == 2 else top
        ranks = None
        cuts = {}
        if classes == 2:
            ranks = _ranks(probabilities, y, weight)
            for threshold in sorted({*THRESHOLDS, as_threshold(rule)}):
                cuts[threshold] = np.bincount(y, weight * (probabilities[:, 1] >= threshold), 2)
        return cls(
            scores=scores,
            squared_error=float(weight @ (squares - 2.0 * probabilities[all_rows, y] + 1)),
            actual=np.bincount(y, weight, classes),
            predicted=predicted,
            correct=np.bincount(y, weight * ~wrong, classes),
            mistakes=Mistakes.of((y * classes + chosen)[wrong], weight[wrong]),
            reliability=_reliability(probabilities[all_rows, rated_class], y == rated_class, weight),
            ranks=ranks,
            cuts=cuts,
            sets=sets,
        )

    def __add__(self, other: "Quality") -> "Quality":
        ours = dict(vars(self), cuts=dict(self.cuts))  # copies, since `merge` updates dicts in place
        return Quality(**merge(ours, vars(other)))

    def to_metrics(self, costs: Costs | None = None) -> EvaluationMetrics:
        """Return what `--json` prints. A metric that these rows cannot give is None."""
        headline = self.headline
        majority = self.majority
        metrics = EvaluationMetrics(
            rows=self.scores.rows,
            accuracy=_finite(headline.accuracy),
            log_loss=_finite(headline.log_loss),
            brier_score=_finite(headline.brier_score),
            calibration_error=_finite(self.calibration_error),
            majority_accuracy=_finite(majority.accuracy),
            majority_log_loss=_finite(majority.log_loss),
            cost=_finite(self.cost(costs)),
        )
        if self.ranks is not None:
            metrics["auc"] = _finite(self.auc)
            metrics["precision"] = _finite(ratio(self.correct[1], self.predicted[1]))
            metrics["recall"] = _finite(ratio(self.correct[1], self.actual[1]))
            metrics["first_precision"] = _finite(ratio(self.correct[0], self.predicted[0]))
            metrics["first_recall"] = _finite(ratio(self.correct[0], self.actual[0]))
            metrics["first_share"] = _finite(ratio(self.actual[0], self.actual.sum()))
        return metrics

    def set_metrics(self, classes: Sequence[Label]) -> SetMetrics | None:
        if self.sets is None:
            return None
        by_class = {}
        for label, covered, rows in zip(classes, self.sets.covered, self.actual, strict=True):
            if rows:
                by_class[class_name(label)] = ratio(covered, rows)
        return SetMetrics(
            coverage=DEFAULT_COVERAGE,
            covered=ratio(self.sets.covered.sum(), self.scores.weight),
            mean_size=ratio(self.sets.size, self.scores.weight),
            covered_by_class=by_class,
        )

    def with_positive(self, index: int) -> "Quality":
        """Return a copy whose curves and cuts take the class at `index`, of two, as the positive one.

        The cuts keep their thresholds, so a row is flagged as the first class when it is below one.
        """
        if index == 1 or self.ranks is None:
            return self
        return replace(
            self,
            actual=self.actual[::-1],
            ranks=Ranks(self.ranks.width, -1 - self.ranks.steps[::-1], self.ranks.weights[::-1, ::-1]),
            cuts={cut: (self.actual - above).clip(0)[::-1] for cut, above in self.cuts.items()},
        )

    def cost(self, costs: Costs | None) -> float:
        """Return the mean cost of a row. Missing an unknown label costs 1, as any class does by default."""
        return self._cost_of_missing(self.actual - self.correct, costs)

    def best_constant_cost(self, costs: Costs) -> float:
        """Return the mean cost of the cheapest answer that is the same for every row."""
        is_missed = np.arange(len(costs)) != (self.actual * costs).argmax()
        return self._cost_of_missing(self.actual * is_missed, costs)

    def _cost_of_missing(self, missed: Array, costs: Costs | None) -> float:
        unknown = self.scores.weight - self.scores.known
        return ratio((missed * (costs or 1)).sum() + unknown, self.scores.weight)

    @property
    def headline(self) -> Headline:
        return Headline(self.scores.accuracy, self.scores.log_loss, self._brier(self.squared_error))

    @property
    def majority(self) -> Headline:
        """The baseline that answers the commonest class, with the class shares as probabilities."""
        weights = self.actual[self.actual > 0]
        shares = weights / weights.sum()
        return Headline(
            ratio(self.actual.max(), self.scores.weight),
            majority_log_loss(self.actual),
            self._brier(float(weights @ (1 - shares))),
        )

    @property
    def calibration_error(self) -> float:
        _, confidence, outcome = self.reliability
        return self._mean(float(np.abs(confidence - outcome).sum()))

    def roc(self) -> Array | None:
        return self.ranks.roc() if self.ranks else None

    @property
    def auc(self) -> float:
        auc = self.ranks.auc() if self.ranks else None
        return math.nan if auc is None else auc

    def _brier(self, total: float) -> float:
        return self._mean(total / 2 if len(self.actual) == 2 else total)

    def _mean(self, total: float) -> float:
        return max(0.0, total / self.scores.known) if self.scores.known else math.nan


class ScoredRows(NamedTuple):
    """A named set of rows, and how a model did on them."""

    name: str  # such as "Test"
    origin: str  # which rows they are, in words that follow their number
    quality: Quality
    segments: Sequence[Segment] = ()


def positive_index(metadata: Metadata, metrics: EvaluationMetrics) -> int:
    """Return which of two classes has its precision and recall shown: `--positive`, or the rarer.

    The rarer is that of the validation rows, so that it is the same for any rows. Else `metrics` decide.
    """
    if "positive" in metadata.settings or "first_share" not in metrics:  # which an older file lacks
        return 1
    validation = metadata.metrics.get("validation") or metrics
    share = validation.get("first_share", metrics["first_share"])
    if share is not None and share < 0.5:
        return 0
    return 1


def majority_log_loss(weights: Array) -> float:
    """Return the log loss of predicting each class's share of these weights for every row."""
    shares = weights[weights > 0] / weights.sum()
    return float(shares @ np.log(1 / shares))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _reliability(confidence: Array, outcome: Array, weight: Array) -> Array:
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)
    return np.array([np.bincount(bins, weight * each, CALIBRATION_BINS) for each in (1, confidence, outcome)])


def _ranks(probabilities: Array, y: Array, weight: Array) -> Ranks:
    # Both columns are used, since the smaller keeps its digits where the larger has rounded to 1.
    logs = np.log(np.maximum(probabilities, MIN_PROBABILITY), dtype=np.float64)
    steps = np.floor((logs[:, 1] - logs[:, 0]) / FINEST_STEP).astype(np.int64)
    return Ranks.of(FINEST_STEP, steps, weight * (y == np.array([[0], [1]])))
