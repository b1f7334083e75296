"""Accuracy and log loss as sums that merge, and the arithmetic of weighted rows that all metrics share."""

import math
from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polylogit.schema.decision import Rule, decide
from polylogit.values.table import Array

# A float32 graph rounds anything smaller to 0, and one such row would make the log loss infinite.
MIN_PROBABILITY = float(np.finfo(np.float32).tiny)
CONFIDENCE = 0.95  # of every interval and band
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)  # standard errors on either side, for that confidence


@dataclass(frozen=True)
class Scores:
    """Weighted sums over some rows, from which their accuracy and log loss follow."""

    rows: int = 0
    weight: float = 0.0
    correct: float = 0.0
    known: float = 0.0
    """The weight of the rows whose label the model knows."""
    loss: float = 0.0

    @classmethod
    def of(
        cls,
        probabilities: NDArray[Any],
        y: NDArray[Any],
        weight: NDArray[Any] | None = None,
        rule: Rule = None,
    ) -> "Scores":
        """Score probabilities [n, K] against class indices [n] or distributions [n, K].

        An index of −1 is a label that the model does not know: wrong, and left out of the log loss.
        """
        weight = np.ones(len(y)) if weight is None else weight
        all_rows = np.arange(len(y))
        chosen = decide(probabilities, rule)
        if y.ndim == 1:
            known = y >= 0
            correct = chosen == y
            loss = negative_log(probabilities[all_rows, y])
        else:
            known = np.full(len(y), True)
            correct = y[all_rows, chosen]
            loss = (y * negative_log(probabilities)).sum(axis=1)
        return cls(
            rows=int(np.count_nonzero(weight)),
            weight=float(weight.sum()),
            correct=float((weight * correct).sum()),
            known=float(weight[known].sum()),
            loss=float(weight[known] @ loss[known]),
        )

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    @property
    def accuracy(self) -> float:
        return ratio(self.correct, self.weight)

    @property
    def log_loss(self) -> float:
        return ratio(self.loss, self.known)


def ratio(part: float, whole: float) -> float:
    """Return part / whole, or NaN if there is nothing to divide by."""
    return float(part / whole) if whole else math.nan


def negative_log(probabilities: NDArray[Any]) -> NDArray[np.float64]:
    return -np.log(np.maximum(probabilities.astype(np.float64), MIN_PROBABILITY))


def norm(weights: Array) -> float:
    """Return the Euclidean norm of the weights, even where a square would underflow or overflow.

    The norm of two sets of rows is the `math.hypot` of their norms.
    """
    largest = float(weights.max(initial=0))
    if not largest:
        return 0.0
    return largest * float(np.linalg.norm(weights.astype(np.float64) / largest))


def norms(weights: Array, groups: Array, count: int) -> Array:
    """Return the `norm` of each of `count` groups of the rows."""
    largest = float(weights.max(initial=0)) or 1.0
    return largest * np.sqrt(np.bincount(groups, np.square(weights.astype(np.float64) / largest), count))


def effective_rows(total: float, norm: float) -> float:
    """Return Kish's effective sample size: how many rows of equal weight these are worth.

    It is rounded, so that rows of equal weight give their number exactly.
    """
    return round(float(total / norm) ** 2, 6) if norm else 0.0


def mean_and_error(values: Array, shares: Array) -> tuple[float, float]:
    """Return the mean of the values, weighted by `shares` that sum to 1, and its standard error."""
    mean = shares @ values
    return float(mean), float(np.linalg.norm(shares * (values - mean)))
