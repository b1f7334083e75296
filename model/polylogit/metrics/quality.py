"""Every figure of a model's quality, from sums that merge. Their size does not grow with the rows.

With weights s, probabilities P, true classes y and K classes:

    Brier score         mean of Σₖ (Pₖ − [y = k])², halved for K = 2 so that it is the usual (p − y)²
    calibration error   Σ over 15 equal bins of |Σ s·(stated − happened)| / Σ s  (Guo et al., 2017)
    AUC                 the chance that a row of the second class outranks one of the first; a tie is half

What is stated is the top probability or, for K = 2, the second class's. A row whose label the model does
not know counts as a wrong answer, and is left out of all that is computed from probabilities.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import Figures, Segment, SetFigures
from polylogit.metrics.coverage import USUAL_COVERAGE, SetCounts, in_sets
from polylogit.metrics.scores import LEAST_PROBABILITY, Scores, ratio
from polylogit.schema.decision import Costs, Rule, as_threshold, decide
from polylogit.schema.labels import Label, class_name
from polylogit.values.merging import merge
from polylogit.values.table import Array

CALIBRATION_BINS = 15
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
# Rows are ranked by log-odds, in steps of 2⁻¹⁶ that are widened as often as there are too many of them.
FINEST_STEP, MOST_STEPS = 2.0**-16, 2**16
MOST_MISTAKES = 50_000  # kinds of mistake that are counted: all of them, up to 224 classes


@dataclass(frozen=True)
class Mistakes:
    """The confusion matrix off its diagonal, as its heaviest cells, heaviest first."""

    cells: Array  # true class · K + predicted class
    weights: Array
    whole: bool  # whether no cell was ever dropped. If one was, the weights are lower bounds

    @classmethod
    def of(cls, cells: Array, weights: Array, whole: bool = True) -> "Mistakes":
        distinct, places = np.unique(cells, return_inverse=True)
        totals = np.bincount(places, weights)
        kept = np.argsort(-totals, kind="stable")[:MOST_MISTAKES]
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
    max_steps: int = MOST_STEPS

    @classmethod
    def of(cls, width: float, steps: Array, weights: Array, max_steps: int = MOST_STEPS) -> "Ranks":
        while True:
            steps, places = np.unique(steps, return_inverse=True)
            weights = np.array([np.bincount(places, each) for each in weights])
            if len(steps) <= max_steps:
                return cls(width, steps, weights, max_steps)
            width *= 2
            steps //= 2

    def __add__(self, other: "Ranks") -> "Ranks":
        width = max(self.width, other.width)
        steps = [each.steps // round(width / each.width) for each in (self, other)]
        return Ranks.of(
            width, np.concatenate(steps), np.hstack([self.weights, other.weights]), self.max_steps
        )

    def between(self, start: int, stop: int) -> "Ranks":
        """The steps from `start` up to, and not with, `stop`."""
        kept = slice(*self.steps.searchsorted([start, stop]))
        return replace(self, steps=self.steps[kept], weights=self.weights[:, kept])

    def roc(self) -> Array | None:
        """[2, points]: the false and true positive rates as the threshold falls. It needs both classes."""
        if not self.weights.any(axis=1).all():
            return None
        above = np.pad(self.weights[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
        return np.asarray(above / above[:, -1:])

    def auc(self) -> float | None:
        curve = self.roc()
        return None if curve is None else min(1.0, float(np.trapezoid(curve[1], curve[0])))


class Headline(NamedTuple):
    accuracy: float
    log_loss: float
    brier_score: float


@dataclass(frozen=True)
class Quality:
    scores: Scores
    squared_error: float
    actual: Array
    predicted: Array
    correct: Array
    """Each [K]: the weight of a class's rows, of the rows given that class, and of those that are both."""
    mistakes: Mistakes
    reliability: Array
    """[3, bins]: each bin's Σ s, Σ s·stated and Σ s·happened."""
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
        """From probabilities [n, K] and class indices [n], where −1 is a label that the model lacks.

        Given the `cutoffs` for USUAL_COVERAGE, it counts the prediction sets too.
        """
        classes = probabilities.shape[1]
        known = y >= 0
        weight = np.ones(len(y)) if weight is None else weight.astype(np.float64, copy=False)
        scores = Scores.of(probabilities, y, weight, rule)
        top = probabilities.argmax(axis=1)
        chosen = decide(probabilities, rule)
        predicted = np.bincount(chosen, weight, classes)
        sets = None if cutoffs is None else SetCounts.of(in_sets(probabilities, chosen, cutoffs), y, weight)
        # From here on, a row with an unknown label weighs nothing.
        every = np.arange(len(y))
        y = np.maximum(y, 0).astype(np.intp)
        weight = weight * known
        squares = np.einsum("nk,nk->n", probabilities, probabilities, dtype=np.float64)
        wrong = (chosen != y) & (weight > 0)
        binary = classes == 2
        about = 1 if binary else top
        cuts = sorted({*THRESHOLDS, as_threshold(rule)}) if binary else []
        return cls(
            scores=scores,
            squared_error=float(weight @ (squares - 2.0 * probabilities[every, y] + 1)),
            actual=np.bincount(y, weight, classes),
            predicted=predicted,
            correct=np.bincount(y, weight * ~wrong, classes),
            mistakes=Mistakes.of((y * classes + chosen)[wrong], weight[wrong]),
            reliability=_reliability(probabilities[every, about], y == about, weight),
            ranks=_ranks(probabilities, y, weight) if binary else None,
            cuts={cut: np.bincount(y, weight * (probabilities[:, 1] >= cut), 2) for cut in cuts},
            sets=sets,
        )

    def __add__(self, other: "Quality") -> "Quality":
        ours = {field.name: getattr(self, field.name) for field in fields(self)} | {"cuts": dict(self.cuts)}
        return Quality(**merge(ours, vars(other)))

    def figures(self, costs: Costs | None = None) -> Figures:
        """What `--json` prints. A figure that these rows cannot give is None."""
        own = self.own
        majority = self.majority
        figures = Figures(
            rows=self.scores.rows,
            accuracy=_finite(own.accuracy),
            log_loss=_finite(own.log_loss),
            brier_score=_finite(own.brier_score),
            calibration_error=_finite(self.calibration_error),
            majority_accuracy=_finite(majority.accuracy),
            majority_log_loss=_finite(majority.log_loss),
            cost=_finite(self.cost(costs)),
        )
        if self.ranks is not None:
            figures["auc"] = _finite(self.auc)
            figures["precision"] = _finite(ratio(self.correct[1], self.predicted[1]))
            figures["recall"] = _finite(ratio(self.correct[1], self.actual[1]))
            figures["first_precision"] = _finite(ratio(self.correct[0], self.predicted[0]))
            figures["first_recall"] = _finite(ratio(self.correct[0], self.actual[0]))
            figures["first_share"] = _finite(ratio(self.actual[0], self.actual.sum()))
        return figures

    def set_figures(self, classes: Sequence[Label]) -> SetFigures | None:
        if self.sets is None:
            return None
        by_class = zip(classes, self.sets.covered, self.actual, strict=True)
        return SetFigures(
            coverage=USUAL_COVERAGE,
            covered=ratio(self.sets.covered.sum(), self.scores.weight),
            mean_size=ratio(self.sets.size, self.scores.weight),
            covered_by_class={class_name(label): ratio(hit, rows) for label, hit, rows in by_class if rows},
        )

    def flagging(self, place: int) -> "Quality":
        """For the curves and cuts of two classes, with the one at this place as the second.

        The cuts keep their thresholds, so a row is flagged as the first class when it is below one.
        """
        if place == 1 or self.ranks is None:
            return self
        return replace(
            self,
            actual=self.actual[::-1],
            ranks=Ranks(self.ranks.width, -1 - self.ranks.steps[::-1], self.ranks.weights[::-1, ::-1]),
            cuts={cut: (self.actual - above).clip(0)[::-1] for cut, above in self.cuts.items()},
        )

    def cost(self, costs: Costs | None) -> float:
        """The mean for a row. Missing a label that the model lacks costs 1, as any class does by default."""
        return self._cost_of_missing(self.actual - self.correct, costs)

    def least_constant_cost(self, costs: Costs) -> float:
        """Of giving every row the same answer."""
        is_missed = np.arange(len(costs)) != (self.actual * costs).argmax()
        return self._cost_of_missing(self.actual * is_missed, costs)

    def _cost_of_missing(self, missed: Array, costs: Costs | None) -> float:
        unknown = self.scores.weight - self.scores.known
        return ratio((missed * (costs or 1)).sum() + unknown, self.scores.weight)

    @property
    def own(self) -> Headline:
        return Headline(self.scores.accuracy, self.scores.log_loss, self._brier(self.squared_error))

    @property
    def majority(self) -> Headline:
        """Of always answering these rows' commonest class, with the classes' shares as the probabilities."""
        weights = self.actual[self.actual > 0]
        shares = weights / weights.sum()
        return Headline(
            ratio(self.actual.max(), self.scores.weight),
            majority_log_loss(self.actual),
            self._brier(float(weights @ (1 - shares))),
        )

    @property
    def calibration_error(self) -> float:
        _, stated, happened = self.reliability
        return self._mean(float(np.abs(stated - happened).sum()))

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


class Scored(NamedTuple):
    """Some rows, and how a model did on them."""

    name: str  # such as "Test"
    origin: str  # which rows they are, in words that follow their number
    quality: Quality
    segments: Sequence[Segment] = ()


def positive_place(metadata: Metadata, figures: Figures) -> int:
    """Of two classes, the one whose precision and recall are shown: `--positive`, or else the rarer.

    That is the rarer in validation, so that it is the same for any rows. Without one, `figures` say.
    """
    if "positive" in metadata.settings or "first_share" not in figures:  # which an older file lacks
        return 1
    validation = metadata.metrics.get("validation") or figures
    share = validation.get("first_share", figures["first_share"])
    return 0 if share is not None and share < 0.5 else 1


def majority_log_loss(weights: Array) -> float:
    """Of giving each class its share of these weights as its probability."""
    shares = weights[weights > 0] / weights.sum()
    return float(shares @ np.log(1 / shares))


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None


def _reliability(stated: Array, happened: Array, weight: Array) -> Array:
    bins = np.minimum((stated * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)
    return np.array([np.bincount(bins, weight * each, CALIBRATION_BINS) for each in (1, stated, happened)])


def _ranks(probabilities: Array, y: Array, weight: Array) -> Ranks:
    # Both columns are used, since the smaller keeps its digits where the larger has rounded to 1.
    logs = np.log(np.maximum(probabilities, LEAST_PROBABILITY), dtype=np.float64)
    steps = np.floor((logs[:, 1] - logs[:, 0]) / FINEST_STEP).astype(np.int64)
    return Ranks.of(FINEST_STEP, steps, weight * (y == np.array([[0], [1]])))
