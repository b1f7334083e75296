"""A model's figures for each segment, and the segments where it lost to a baseline."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import Segment
from polylogit.metrics.effective import effective_rows
from polylogit.metrics.segments import SegmentSums
from polylogit.scoring.intervals import auc_interval, loss_interval, wilson
from polylogit.scoring.paired import CONFIDENCE, Paired, PairedSums
from polylogit.scoring.segmenting import MIN_ROWS, POOLED, Name, Segmenter
from polylogit.values.merging import merge
from polylogit.values.table import Array


def describe_segments(segmenters: Sequence[Segmenter], sums: Sequence[SegmentSums]) -> list[Segment]:
    """Column by column, and within each from the highest log loss."""
    segments = []
    for segmenter, unpooled in zip(segmenters, sums, strict=True):
        rows = unpooled.rows
        pooled = unpooled.regrouped(np.where(rows < MIN_ROWS, POOLED, np.arange(len(rows))))
        own = [
            _segment(segmenter.column, segmenter.name(segment), pooled, segment)
            for segment in np.flatnonzero(pooled.rows).tolist()
        ]
        segments += sorted(own, key=_badness, reverse=True)
    return segments


def by_column(segments: Sequence[Segment]) -> dict[str, list[Segment]]:
    columns: dict[str, list[Segment]] = {}
    for segment in segments:
        columns.setdefault(segment["column"], []).append(segment)
    return columns


def rated_class(metadata: Metadata) -> str | None:
    """Of two classes, the one whose rates are given. Its column's name tells it from a segment's value."""
    if len(metadata.classes) != 2:
        return None
    second = metadata.classes[1]
    return f"{metadata.label or 'label'} = {second}"


def _badness(segment: Segment) -> float:
    """With no log loss, every label is one that the model lacks."""
    return np.inf if segment["log_loss"] is None else segment["log_loss"]


def _segment(column: str, name: Name, sums: SegmentSums, segment: int) -> Segment:
    rows, weight, right, known, loss, squares, expected, predicted, second = sums.totals[:, segment].tolist()
    norm, known_norm, first_norm, second_norm = sums.norms[:, segment].tolist()
    accuracy = min(1.0, right / weight)
    intervals = {"accuracy": wilson(accuracy, effective_rows(weight, norm)).tolist(), "log_loss": None}
    figures = Segment(
        column=column,
        value=name.value,
        kind=name.kind,
        bounds=name.bounds,
        rows=int(rows),
        accuracy=accuracy,
        log_loss=None,
    )
    known_rows = effective_rows(known, known_norm)
    if known:
        figures["log_loss"] = mean = loss / known
        # A segment that happens to lack a rare class shows less spread than the model knows it to have.
        variance = max(squares / known - mean**2, expected / known)
        intervals["log_loss"] = loss_interval(mean, variance, known_rows)
    if sums.ranks is not None:
        figures["auc"] = auc = sums.auc(segment)
        figures["predicted"] = predicted / known if known else None
        figures["observed"] = observed = min(1.0, second / known) if known else None
        sizes = max(1.0, effective_rows(known - second, first_norm)), effective_rows(second, second_norm)
        intervals["auc"] = None if auc is None else auc_interval(auc, *sizes)
        intervals["observed"] = None if observed is None else wilson(observed, known_rows).tolist()
    figures["intervals"] = intervals
    return figures


class LostSegment(TypedDict):
    column: str
    value: str
    rows: int
    metric: str
    baseline: float
    new: float
    difference: float
    interval: list[float]  # widened for the number of comparisons


# By a column's place and a segment: the `PairedSums` of accuracy, those of log loss, and Σ expected square.
PairedBySegment = dict[tuple[int, int], Array]


class PairedRows(NamedTuple):
    """How two models did on each row."""

    new_right: Array
    old_right: Array
    has_loss: Array  # whether both know its label
    new_loss: Array
    old_loss: Array
    expected_square: Array  # of the losses' difference, over the labels that the models think it may have

    def sums(self, segments: Array) -> PairedBySegment:
        """From each row's segments [n, columns]."""
        new_loss = self.new_loss * self.has_loss
        old_loss = self.old_loss * self.has_loss
        terms = [None, self.new_right, self.old_right, self.new_right != self.old_right]
        terms += [self.has_loss, new_loss, old_loss, (new_loss - old_loss) ** 2]
        terms.append(self.expected_square * self.has_loss)
        sums: PairedBySegment = {}
        for place, column in enumerate(segments.T):
            totals = np.array([np.bincount(column, each) for each in terms], np.float64)
            sums |= {(place, segment): totals[:, segment] for segment in np.flatnonzero(totals[0]).tolist()}
        return sums


def lost_segments(
    segmenters: Sequence[Segmenter], sums: PairedBySegment, metrics: Sequence[str], tolerance: float
) -> list[LostSegment]:
    """Those whose whole interval, with Bonferroni's correction, is worse than the tolerance.

    Any retraining makes some segments surely worse by a little. `metrics` are among accuracy and log_loss.
    """
    segments = list(_compared(segmenters, sums))
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(segments) * len(metrics))
    lost = []
    for metric in metrics:
        own = []
        for column, value, totals in segments:
            paired = _paired(metric, totals, confidence)
            if paired and _has_lost(metric, paired, tolerance):
                own.append(
                    LostSegment(column=column, value=value, rows=int(totals[0]), metric=metric, **paired)
                )
        lost += sorted(own, key=lambda each: -abs(each["difference"]))
    return lost


def _has_lost(metric: str, paired: Paired, tolerance: float) -> bool:
    """As at the gate, the tolerance is in points of accuracy, and a share of the baseline's log loss."""
    low, high = paired["interval"]
    return high < -tolerance if metric == "accuracy" else low > tolerance * paired["baseline"]


def _compared(segmenters: Sequence[Segmenter], sums: PairedBySegment) -> Iterator[tuple[str, str, Array]]:
    pooled: PairedBySegment = {}
    for (place, segment), totals in sorted(sums.items()):
        merge(pooled, {(place, segment if totals[0] >= MIN_ROWS else POOLED): totals})
    for (place, segment), totals in pooled.items():
        if totals[0] >= MIN_ROWS:
            yield segmenters[place].column, segmenters[place].name(segment).value, totals


def _paired(metric: str, totals: Array, confidence: float) -> Paired | None:
    if metric == "accuracy":
        rows, new, old, changed = totals[:4].tolist()
        return PairedSums(int(rows), new, old, changed).as_share(confidence)
    rows, new, old, squares, expected = totals[4:].tolist()
    # By its rows' own spread alone, any change would seem sure in a segment that lacks a rare class.
    return PairedSums(int(rows), new, old, max(squares, expected)).as_mean(confidence)
