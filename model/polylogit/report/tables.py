"""The rows of the model report's tables. With many classes, each shows those that matter most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polylogit.metrics.quality import Quality
from polylogit.metrics.scores import ratio
from polylogit.schema.labels import Label

MOST_CLASSES = 1000
MOST_IN_MATRIX = 80
MOST_MISTAKES = 12


class Rates(NamedTuple):
    """Of one class. A rate with nothing to divide by is NaN."""

    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, correct: float, predicted: float, actual: float) -> "Rates":
        return cls(ratio(correct, predicted), ratio(correct, actual), ratio(2 * correct, predicted + actual))


class ClassRow(NamedTuple):
    label: Label
    rows: float
    rates: Rates
    covered: float  # the share of its rows whose prediction set holds it


class MatrixRow(NamedTuple):
    label: Label
    rows: float
    cells: list[float]


class Mistake(NamedTuple):
    actual: Label
    predicted: Label
    rows: float
    share: float  # of the actual class


class Cut(NamedTuple):
    threshold: float
    flagged: float
    rates: Rates
    false_positive_rate: float
    accuracy: float


def per_class(quality: Quality, classes: Sequence[Label], worst_first: bool) -> list[ClassRow]:
    covered = quality.sets.covered if quality.sets else np.full(len(classes), np.nan)
    sums = zip(classes, quality.correct, quality.predicted, quality.actual, covered, strict=True)
    rows = [
        ClassRow(label, actual, Rates.of(right, given, actual), ratio(in_set, actual))
        for label, right, given, actual, in_set in sums
    ]
    if worst_first:
        rows.sort(key=lambda row: (not row.rows, row.rates.f1 if row.rows else 0, -row.rows))
    return rows[:MOST_CLASSES]


def confusion(quality: Quality, classes: Sequence[Label]) -> list[MatrixRow]:
    """The matrix or, where it is too large to read, its part for the classes in the commonest mistakes."""
    actual, predicted = np.divmod(quality.mistakes.cells, len(classes))
    ranked = [*np.column_stack([actual, predicted]).ravel().tolist(), *range(len(classes))]
    shown = np.sort(list(dict.fromkeys(ranked))[:MOST_IN_MATRIX])
    inside = np.isin(actual, shown) & np.isin(predicted, shown)
    matrix = np.diag(quality.correct[shown])
    matrix[shown.searchsorted(actual[inside]), shown.searchsorted(predicted[inside])] = (
        quality.mistakes.weights[inside]
    )
    return [
        MatrixRow(classes[k], quality.actual[k], row) for k, row in zip(shown, matrix.tolist(), strict=True)
    ]


def mistakes(quality: Quality, classes: Sequence[Label]) -> list[Mistake]:
    actual, predicted = np.divmod(quality.mistakes.cells[:MOST_MISTAKES], len(classes))
    return [
        Mistake(classes[true], classes[given], weight, weight / quality.actual[true])
        for true, given, weight in zip(actual, predicted, quality.mistakes.weights, strict=False)
    ]


def thresholds(quality: Quality) -> list[Cut]:
    """For two classes, where the second is the positive one. On the rows whose label the model knows."""
    negatives, positives, total = *quality.actual[:2], quality.actual.sum()
    return [
        Cut(
            threshold,
            ratio(false + true, total),
            Rates.of(true, false + true, positives),
            ratio(false, negatives),
            ratio(true + negatives - false, total),
        )
        for threshold, (false, true) in quality.cuts.items()
    ]
