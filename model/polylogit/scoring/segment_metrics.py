"""A model's metrics for each segment, and the segments in which it does worse than a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.training_info import Segment
from polylogit.metrics.scores import CONFIDENCE, effective_rows
from polylogit.metrics.segment_sums import SegmentSums
from polylogit.scoring.intervals import Paired, PairedSums, auc_interval, loss_interval, wilson
from polylogit.scoring.segmenting import MIN_ROWS, POOLED, Segmenter, SegmentName
from polylogit.values.merging import merge
from polylogit.values.table import Array


def describe_segments(segmenters: Sequence[Segmenter], sums: Sequence[SegmentSums]) -> list[Segment]:
    """Return the segments' metrics column by column, and within each from the highest log loss."""
    segments = []
    for segmenter, unpooled in zip(segmenters, sums, strict=True):
        rows = unpooled.rows
        pooled = unpooled.regrouped(np.where(rows < MIN_ROWS, POOLED, np.arange(len(rows))))
        of_column = [
            _segment_metrics(segmenter.column, segmenter.name(segment), pooled, segment)
            for segment in np.flatnonzero(pooled.rows).tolist()
        ]
        segments += sorted(of_column, key=_loss_for_sorting, reverse=True)
    return segments


def by_column(segments: Sequence[Segment]) -> dict[str, list[Segment]]:
    columns: dict[str, list[Segment]] = {}
    for segment in segments:
        columns.setdefault(segment["column"], []).append(segment)
    return columns


def rated_class(metadata: Metadata) -> str | None:
    """Name the class, of two, whose rates are given. The label's name tells it from a segment's value."""
    if len(metadata.classes) != 2:
        return None
    second = metadata.classes[1]
    return f"{metadata.label or 'label'} = {second}"


def _loss_for_sorting(segment: Segment) -> float:
    """A segment with no log loss is the worst, since the model knows none of its labels."""
    return np.inf if segment["log_loss"] is None else segment["log_loss"]


def _segment_metrics(column: str, name: SegmentName, sums: SegmentSums, segment: int) -> Segment:
    totals = sums.totals_of(segment)
    norm, known_norm, first_norm, second_norm = sums.norms[:, segment].tolist()
    known = totals.known
    known_rows = effective_rows(known, known_norm)

    accuracy = min(1.0, totals.correct / totals.weight)
    metrics = Segment(
        column=column,
        value=name.value,
        kind=name.kind,
        bounds=name.bounds,
        rows=int(totals.rows),
        accuracy=accuracy,
        log_loss=None,
    )
    intervals = {"accuracy": wilson(accuracy, effective_rows(totals.weight, norm)).tolist(), "log_loss": None}
    if known:
        log_loss = totals.loss / known
        # A segment that happens to lack a rare class shows less spread than the model knows it to have.
        variance = max(totals.squared_loss / known - log_loss**2, totals.loss_variance / known)
        metrics["log_loss"] = log_loss
        intervals["log_loss"] = loss_interval(log_loss, variance, known_rows)

    if sums.ranks is not None:
        auc = sums.auc(segment)
        metrics.update({"auc": auc, "predicted": None, "observed": None})
        intervals.update({"auc": None, "observed": None})
        if auc is not None:
            first_rows = max(1.0, effective_rows(known - totals.second_class, first_norm))
            second_rows = effective_rows(totals.second_class, second_norm)
            intervals["auc"] = auc_interval(auc, first_rows, second_rows)
        if known:
            observed = min(1.0, totals.second_class / known)
            metrics["predicted"] = totals.second_probability / known
            metrics["observed"] = observed
            intervals["observed"] = wilson(observed, known_rows).tolist()
    metrics["intervals"] = intervals
    return metrics


class LostSegment(TypedDict):
    column: str
    value: str
    rows: int
    metric: str
    baseline: float
    new: float
    difference: float
    interval: list[float]  # widened for the number of comparisons


@dataclass(frozen=True)
class PairedSegment:
    """How two models did on the rows of one segment."""

    accuracy: PairedSums
    log_loss: PairedSums
    expected_squares: float  # the sum of `PairedRows.expected_square`

    def __add__(self, other: "PairedSegment") -> "PairedSegment":
        return PairedSegment(
            self.accuracy + other.accuracy,
            self.log_loss + other.log_loss,
            self.expected_squares + other.expected_squares,
        )

    @property
    def rows(self) -> int:
        return self.accuracy.rows

    def compare(self, metric: str, confidence: float) -> Paired | None:
        if metric == "accuracy":
            return self.accuracy.as_share(confidence)
        # By its rows' own spread alone, any change would seem sure in a segment that lacks a rare class.
        squares = max(self.log_loss.squares, self.expected_squares)
        return replace(self.log_loss, squares=squares).as_mean(confidence)


PairedBySegment = dict[tuple[int, int], PairedSegment]  # by a column's index and a segment


class PairedRows(NamedTuple):
    """How two models did on each row."""

    new_right: Array
    old_right: Array
    has_loss: Array  # whether both know its label
    new_loss: Array
    old_loss: Array
    expected_square: Array  # of the losses' difference, over the labels that the models think it may have

    def sums(self, segments: Array) -> PairedBySegment:
        """Sum the rows by their segments [n, columns]."""
        new_loss = self.new_loss * self.has_loss
        old_loss = self.old_loss * self.has_loss
        accuracy_terms = [self.new_right, self.old_right, self.new_right != self.old_right]
        loss_terms = [new_loss, old_loss, (new_loss - old_loss) ** 2]
        sums: PairedBySegment = {}
        for index, column in enumerate(segments.T):
            rows = np.bincount(column)
            accuracy = np.array([np.bincount(column, term) for term in accuracy_terms])
            loss_rows = np.bincount(column, self.has_loss)
            loss = np.array([np.bincount(column, term) for term in loss_terms])
            expected = np.bincount(column, self.expected_square * self.has_loss)
            for segment in np.flatnonzero(rows).tolist():
                sums[index, segment] = PairedSegment(
                    PairedSums(int(rows[segment]), *accuracy[:, segment].tolist()),
                    PairedSums(int(loss_rows[segment]), *loss[:, segment].tolist()),
                    float(expected[segment]),
                )
        return sums


def lost_segments(
    segmenters: Sequence[Segmenter], sums: PairedBySegment, metrics: Sequence[str], tolerance: float
) -> list[LostSegment]:
    """Return the segments whose whole interval, with Bonferroni's correction, is worse than the tolerance.

    Any retraining makes some segments surely worse by a little. `metrics` are among accuracy and log_loss.
    """
    segments = _pool_small_segments(sums)
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(segments) * len(metrics))
    lost = []
    for metric in metrics:
        of_metric = []
        for (index, segment), totals in segments.items():
            paired = totals.compare(metric, confidence)
            if paired and _has_lost(metric, paired, tolerance):
                column = segmenters[index].column
                value = segmenters[index].name(segment).value
                of_metric.append(
                    LostSegment(column=column, value=value, rows=totals.rows, metric=metric, **paired)
                )
        lost += sorted(of_metric, key=lambda each: -abs(each["difference"]))
    return lost


def _has_lost(metric: str, paired: Paired, tolerance: float) -> bool:
    """As at the gate, the tolerance is in points of accuracy, and a share of the baseline's log loss."""
    low, high = paired["interval"]
    if metric == "accuracy":
        return high < -tolerance
    return low > tolerance * paired["baseline"]


def _pool_small_segments(sums: PairedBySegment) -> PairedBySegment:
    """Merge each column's small segments into one, and drop that one if it is still small."""
    pooled: PairedBySegment = {}
    for (index, segment), totals in sorted(sums.items()):
        if totals.rows < MIN_ROWS:
            segment = POOLED
        merge(pooled, {(index, segment): totals})
    return {key: totals for key, totals in pooled.items() if totals.rows >= MIN_ROWS}
