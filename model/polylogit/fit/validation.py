"""Cross-validation: scores on held-out rows, and the choice of alpha by their log loss.

The search tries alpha = 10^(step / 2) for whole steps, from a guess. Each fold's fit starts from its solution
at the alpha before.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.folds import Folds
from polylogit.fit.linear import LinearModel
from polylogit.fit.objective import Objective, balancing_factors, build_objective, reweigh
from polylogit.fit.solver import minimise
from polylogit.fit.text_terms import HeldOutTexts
from polylogit.metrics.scores import Scores
from polylogit.rows import Rows
from polylogit.values.merging import merge

# A fold's fit only has to rank alphas and give three digits of its scores.
FOLD_TOLERANCE = 1e-3
# The path takes two steps a decade, and stops when one gains less than this share of the log loss.
MIN_GAIN = 1e-3
MAX_PATH_STEPS = 16
# A class's few texts are often more like each other than like new ones, which asks for too little penalty.
# There a weaker one is taken only if it gains this share.
FEW_TEXTS_GAIN = 0.01

H = TypeVar("H")
FitProgress = Callable[[str, int, float], None]
"""Is told the stage in words, the iteration within it, and the objective."""
Scorer = Callable[..., H]
"""From held-out probabilities [n, K], class indices [n] and weights [n] to a result that merges.

An index is −1 where the fold's training rows lack the class. A chunk with no such rows is skipped.
Where the rows have `segments`, those are a fourth argument.
"""


@dataclass(frozen=True)
class AlphaTrial:
    """Every fold's fit at one alpha."""

    alpha: float
    scores: Scores
    loss: float
    """The held-out log loss, with classes weighted as in training."""
    thetas: list[Array]


class CrossValidation:
    """Fits and scores the folds. Only its training rows give a fold's class weights, means and deviations."""

    def __init__(self, rows: Rows[Chunk], whole: Objective, folds: Folds, report: FitProgress) -> None:
        self._rows = rows
        self._whole = whole
        self._folds = folds
        self._report = report
        self._objectives = []
        self._class_weights = []
        self._held_out_texts = []
        for fold in folds.used:
            training = rows.map(partial(folds.training, fold))
            self._class_weights.append(balancing_factors(training, whole.classes, whole.settings))
            fold_objective = build_objective(
                training, whole.classes, whole.scaled, whole.settings, whole.texts, whole.signs
            )
            self._objectives.append(fold_objective)
            self._held_out_texts.append(HeldOutTexts.of(whole.texts, training))
        self.path: dict[float, float] = {}
        """The held-out log loss of each alpha tried."""

    def trial(self, alpha: float, near: AlphaTrial | None = None) -> AlphaTrial:
        """Fit and score every fold at this alpha, starting from the solutions of a trial `near` it."""
        thetas = []
        sums = None
        for index, fold_objective in enumerate(self._objectives):
            objective = replace(fold_objective, alpha=alpha)
            start = near.thetas[index] if near else objective.start()
            stage = f"validating alpha {alpha:.3g}, fold {index + 1} of {len(self._objectives)}"
            solution = minimise(objective, start, FOLD_TOLERANCE, partial(self._report, stage))
            thetas.append(solution.point.theta)
            score = partial(_scores, self._class_weights[index], objective.settings.threshold)
            sums = merge(sums, self._held_out(index, thetas[-1], score))
        assert sums is not None
        plain, weighted = sums
        self.path[alpha] = weighted.log_loss
        return AlphaTrial(alpha, plain, weighted.log_loss, thetas)

    def score(self, trial: AlphaTrial, scorer: Scorer[H]) -> H:
        """Return the scorer's results on every fold's held-out rows, merged."""
        score = partial(_call_scorer, scorer)
        results = (self._held_out(index, theta, score) for index, theta in enumerate(trial.thetas))
        total: H = reduce(merge, results)
        return total

    def _held_out(self, index: int, theta: Array, score: Callable[[Array, Array, Chunk], Any]) -> Any:
        objective = self._objectives[index]
        held = partial(self._folds.held_out_rows, self._folds.used[index])
        model = objective.model(theta.astype(np.float64))
        seen = objective.moments.class_weights > 0
        return self._rows.reduce(partial(_predict, held, self._held_out_texts[index], model, seen, score))

    def search(self) -> AlphaTrial:
        """Walk from a guess towards weaker penalties or, if the first such step is no better, stronger."""
        first = round(2 * math.log10(_guess_alpha(self._whole)))
        start = self.trial(10 ** (first / 2))
        best = self._walk(start, first, -1)
        if best is start:
            best = self._walk(start, first, +1)
        return best

    def for_all_rows(self, alpha: float) -> float:
        """Rescale a fold's alpha for a fit on every row, so that scikit-learn's C stays the same.

        The loss is a mean, so an unchanged alpha would let the held-out rows add no confidence.
        """
        weight = sum(each.moments.weight for each in self._objectives) / len(self._objectives)
        return float(f"{alpha * weight / self._whole.moments.weight:.3g}")

    def _walk(self, best: AlphaTrial, first: int, direction: int) -> AlphaTrial:
        """Try alphas from the step `first` on, in one direction, until one gains little. Return the best."""
        few_texts = bool(self._whole.texts) and self._folds.few_rows
        margin = FEW_TEXTS_GAIN if few_texts and direction < 0 else 1e-9
        last = best
        for step in range(1, MAX_PATH_STEPS):
            last = self.trial(10 ** ((first + direction * step) / 2), last)
            gained = last.loss < best.loss * (1 - max(MIN_GAIN, margin)) - 1e-5
            if last.loss < best.loss * (1 - margin):
                best = last
            # An L1 penalty that still zeroes every weight says nothing about weaker ones.
            empty = direction < 0 and not any(theta[1:].any() for theta in last.thetas)
            if not gained and not empty:
                break
        return best


def _guess_alpha(objective: Objective) -> float:
    """Guess an alpha on the strong side of the usual best, from the terms' scales and the number of rows."""
    varying = objective.spread[1:] > 0
    if not varying.any():
        return 1.0
    size = math.exp(np.log(objective.spread[1:][varying] / objective.units[1:][varying]).mean())
    rows = objective.moments.rows
    l1_ratio = objective.settings.l1_ratio
    ridge = varying.sum() * size**2 / rows
    lasso = 0.3 * size / math.sqrt(rows)
    return float(1 / ((1 - l1_ratio) / ridge + l1_ratio / lasso))


def _predict(
    held_out: Callable[[Chunk], Chunk],
    read_texts: HeldOutTexts,
    model: LinearModel,
    seen: Array,
    score: Callable[[Array, Array, Chunk], Any],
    chunk: Chunk,
) -> Any:
    """Predict and score a chunk's held-out rows. A class that training has not `seen` gets the label −1."""
    chunk = held_out(chunk)
    if not len(chunk):
        return None
    labels = chunk.labels.astype(np.intp)
    return score(model.probabilities(read_texts(chunk)).T, np.where(seen[labels], labels, -1), chunk)


def _scores(
    class_weights: Array | None, threshold: float | None, p: Array, labels: Array, chunk: Chunk
) -> tuple[Scores, Scores]:
    """Return the scores without the class weights, and with them."""
    y = chunk.y if chunk.y.ndim == 2 else labels
    plain = Scores.of(p, y, chunk.weight, threshold)
    if class_weights is None:
        return plain, plain
    return plain, Scores.of(p, y, reweigh(class_weights, chunk).weight)


def _call_scorer(scorer: Scorer[H], p: Array, labels: Array, chunk: Chunk) -> H:
    if chunk.segments is None:
        return scorer(p, labels, chunk.weights)
    return scorer(p, labels, chunk.weights, chunk.segments)
