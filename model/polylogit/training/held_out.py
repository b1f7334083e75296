"""What training learns from its held-out rows, for metrics, the report, prediction sets and drift."""

from dataclasses import dataclass

import numpy as np

from polylogit.metrics.classification import Quality
from polylogit.metrics.histograms import Histograms, count_classes
from polylogit.metrics.segment_sums import SegmentSums, sum_segments
from polylogit.metrics.uncertainty import ConfidenceCounts, TrueClassCounts
from polylogit.schema.decision import Rule, decide
from polylogit.values.merging import merge
from polylogit.values.table import Array


@dataclass(frozen=True)
class HeldOutStats:
    """Sums over held-out rows, which merge across chunks and folds."""

    coverage: TrueClassCounts
    predicted: Histograms
    quality: Quality
    certainties: ConfidenceCounts
    segments: tuple[SegmentSums, ...]  # for each `--by` column

    @classmethod
    def of(
        cls, rule: Rule, probabilities: Array, labels: Array, weights: Array, segments: Array | None = None
    ) -> "HeldOutStats":
        return cls(
            TrueClassCounts.of(probabilities, labels, weights),
            count_predicted(rule, probabilities, weights),
            Quality.of(probabilities, labels, weights, rule),
            ConfidenceCounts.of(probabilities, weights),
            () if segments is None else sum_segments(segments, probabilities, labels, weights, rule),
        )

    def __add__(self, other: "HeldOutStats") -> "HeldOutStats":
        return HeldOutStats(
            self.coverage + other.coverage,
            self.predicted + other.predicted,
            self.quality + other.quality,
            self.certainties + other.certainties,
            merge(self.segments, other.segments),
        )


def count_predicted(rule: Rule, probabilities: Array, weights: Array) -> Histograms:
    return count_classes(decide(probabilities, rule), probabilities.shape[1], weights.astype(np.float64))
