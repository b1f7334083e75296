"""The rows of the model report's tables. With many classes, each shows those that matter most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polylogit.metrics.classification import Quality
from polylogit.metrics.scores import ratio
from polylogit.schema.labels import Label

MAX_CLASSES = 1000
MAX_MATRIX_CLASSES = 80
MAX_MISTAKES = 12


class Rates(NamedTuple):
    """The precision, recall and F1 of one class. A rate with nothing to divide by is NaN."""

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


class ThresholdRow(NamedTuple):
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
        # The lowest F1 comes first, then the larger class. A class with no rows comes last.
        rows.sort(key=lambda row: (row.rates.f1 if row.rows else np.inf, -row.rows))
    return rows[:MAX_CLASSES]


def confusion(quality: Quality, classes: Sequence[Label]) -> list[MatrixRow]:
    """Return the confusion matrix or, if it is too large, its part for the most confused classes."""
    actual, predicted = np.divmod(quality.mistakes.cells, len(classes))
    ranked = [*np.column_stack([actual, predicted]).ravel().tolist(), *range(len(classes))]
    shown = np.sort(list(dict.fromkeys(ranked))[:MAX_MATRIX_CLASSES])
    inside = np.isin(actual, shown) & np.isin(predicted, shown)
    matrix = np.diag(quality.correct[shown])
    rows = shown.searchsorted(actual[inside])
    columns = shown.searchsorted(predicted[inside])
    matrix[rows, columns] = quality.mistakes.weights[inside]
    return [
        MatrixRow(classes[k], quality.actual[k], row) for k, row in zip(shown, matrix.tolist(), strict=True)
    ]


def mistakes(quality: Quality, classes: Sequence[Label]) -> list[Mistake]:
    actual, predicted = np.divmod(quality.mistakes.cells[:MAX_MISTAKES], len(classes))
    return [
        Mistake(classes[true], classes[given], weight, weight / quality.actual[true])
        for true, given, weight in zip(actual, predicted, quality.mistakes.weights, strict=False)
    ]


def thresholds(quality: Quality) -> list[ThresholdRow]:
    """Tabulate each threshold of two classes, with the second as positive, on the rows of known labels."""
    negatives, positives = quality.actual[:2]
    total = quality.actual.sum()
    rows = []
    for threshold, (false_positives, true_positives) in quality.cuts.items():
        flagged = false_positives + true_positives
        row = ThresholdRow(
            threshold=threshold,
            flagged=ratio(flagged, total),
            rates=Rates.of(true_positives, flagged, positives),
            false_positive_rate=ratio(false_positives, negatives),
            accuracy=ratio(true_positives + negatives - false_positives, total),
        )
        rows.append(row)
    return rows
