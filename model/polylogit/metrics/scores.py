"""How well predictions match labels, as sums that merge."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polylogit.schema.decision import Rule, decide

# A float32 graph rounds anything smaller to 0, and one such row would make the log loss infinite.
LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Scores:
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
        every = np.arange(len(y))
        chosen = decide(probabilities, rule)
        if y.ndim == 1:
            known, correct, loss = y >= 0, chosen == y, surprise(probabilities[every, y])
        else:
            known, correct = np.full(len(y), True), y[every, chosen]
            loss = (y * surprise(probabilities)).sum(axis=1)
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
    return float(part / whole) if whole else math.nan


def surprise(probabilities: NDArray[Any]) -> NDArray[np.float64]:
    return -np.log(np.maximum(probabilities.astype(np.float64), LEAST_PROBABILITY))
