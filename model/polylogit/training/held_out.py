"""What training learns from its held-out rows: for the figures, the report, prediction sets and drift."""

from dataclasses import dataclass

import numpy as np

from polylogit.decision import decide
from polylogit.metrics.coverage import TrueClassCounts
from polylogit.metrics.histograms import Histograms, count_classes
from polylogit.metrics.quality import Quality
from polylogit.table import Array


@dataclass(frozen=True)
class HeldOut:
    coverage: TrueClassCounts
    predicted: Histograms
    quality: Quality

    @classmethod
    def of(cls, threshold: float | None, probabilities: Array, labels: Array, weights: Array) -> "HeldOut":
        return cls(
            TrueClassCounts.of(probabilities, labels, weights),
            count_predicted(threshold, probabilities, weights),
            Quality.of(probabilities, labels, weights, threshold),
        )

    def __add__(self, other: "HeldOut") -> "HeldOut":
        return HeldOut(
            self.coverage + other.coverage, self.predicted + other.predicted, self.quality + other.quality
        )


def count_predicted(threshold: float | None, probabilities: Array, weights: Array) -> Histograms:
    return count_classes(decide(probabilities, threshold), probabilities.shape[1], weights.astype(np.float64))
