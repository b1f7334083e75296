"""Sliding windows over a version's recent traffic: drift, quality on feedback, and a shadow's agreement.

Each has a bounded cost in memory and in time, and merges across processes.
"""

import random
from dataclasses import dataclass
from time import monotonic, thread_time, time
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from msgspec import Struct
from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.errors import PolylogitError
from polylogit.metrics.drift import NO_SUMMARY, DriftMonitor, DriftReport, DriftSummary
from polylogit.metrics.scores import Scores
from polylogit.schema.batches import ValidatedBatch
from polylogit.values.merging import merge
from polylogit.values.table import Array
from polylogit_service.models.served_model import ServedModel

BUCKETS = 6  # in a window

# Every row is summarised for drift until that has taken BURST_SECONDS more than its TIME_SHARE. Past that, a
# batch's chance halves with every HALVING_SECONDS, and one that is drawn stands for those that were not.
TIME_SHARE = 0.01
BURST_SECONDS = 0.1
HALVING_SECONDS = 0.01

# A worker that gets only part of a core pays by the clock, but a stall counts only up to this factor.
MAX_SLOWDOWN = 5
MAX_CELLS = 1 << 19  # of one batch; a larger one is sampled


class Adds(Protocol):
    def __add__(self, other: Any, /) -> Any: ...


Sum = TypeVar("Sum", bound=Adds)


class SlidingWindow(Generic[Sum]):
    """A sum over a recent period, kept in buckets.

    The buckets are keyed by the model file's digest, and by when they leave the window. Those times are on
    the wall clock, so that every process has the same buckets.
    """

    def __init__(self, zero: Sum) -> None:
        self._zero = zero
        self._buckets: dict[tuple[str, float], Sum] = {}

    def add(self, digest: str, value: Sum, seconds: float) -> None:
        """Add a value, which counts for `seconds`, and for at most one bucket's time more."""
        step = seconds / BUCKETS
        expiry = (time() // step + 1 + BUCKETS) * step
        self._add((digest, expiry), value)

    def merge(self, other: Self) -> None:
        for bucket, value in other._buckets.items():
            self._add(bucket, value)

    def total(self, digest: str) -> Sum:
        now = time()
        total = self._zero
        for (owner, expiry), value in self._buckets.items():
            if owner == digest and expiry > now:
                total = total + value
        return total

    def _add(self, bucket: tuple[str, float], value: Sum) -> None:
        if bucket in self._buckets:
            self._buckets[bucket] += value
        else:
            now = time()
            # A new bucket is the moment to drop those that have expired.
            unexpired = {key: kept for key, kept in self._buckets.items() if key[1] > now}
            self._buckets = unexpired | {bucket: value}


class DriftSample(Struct, frozen=True, gc=False):
    """A number of rows, and a summary that stands for them unless none was sampled."""

    rows: int = 0
    summary: DriftSummary | None = None

    def __add__(self, other: "DriftSample") -> "DriftSample":
        return DriftSample(self.rows + other.rows, merge(self.summary, other.summary))


class DriftSampler:
    """Adds one model's batches to a `window` of seconds, and summarises as many as there is time for."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._debt = 0.0  # seconds of summarising beyond the share
        self._then = time()

    def observe(
        self,
        model: ServedModel,
        inputs: ValidatedBatch,
        probabilities: Array,
        recent: SlidingWindow[DriftSample],
    ) -> None:
        if model.drift_monitor is None:
            return
        now = time()
        self._debt = max(0, self._debt - TIME_SHARE * abs(now - self._then))
        self._then = now
        chance = 1.0
        if self._debt > BURST_SECONDS:
            chance = 0.5 ** ((self._debt - BURST_SECONDS) / HALVING_SECONDS)
        summary = None
        if random.random() < chance:
            summary = self._summarise(model.drift_monitor, inputs, probabilities, 1 / chance)
        recent.add(model.digest, DriftSample(len(probabilities), summary), self._window)

    def _summarise(
        self, monitor: DriftMonitor, inputs: ValidatedBatch, probabilities: Array, weight: float
    ) -> DriftSummary:
        started = monotonic()
        cpu_started = thread_time()
        rows = len(inputs)
        limit = 1 + MAX_CELLS // monitor.signals
        if rows > limit:
            kept = np.zeros(rows, bool)
            kept[random.sample(range(rows), limit)] = True
            inputs = inputs[kept]
            probabilities = probabilities[kept]
            weight *= rows / limit
        summary = monitor.summarise(inputs, probabilities, weight)
        self._debt += min(monotonic() - started, MAX_SLOWDOWN * (thread_time() - cpu_started))
        return summary


def monitors_drift(model: ServedModel, window: float) -> bool:
    return window > 0 and model.drift_monitor is not None


def compare(model: ServedModel, recent: SlidingWindow[DriftSample], window: float) -> DriftReport:
    """Compare the traffic within the window with the training data."""
    if not window:
        raise PolylogitError("drift is turned off: serve with a --drift-window above 0", code="drift_off")
    if model.drift_monitor is None:
        raise PolylogitError(NO_SUMMARY, code="unsupported_by_model")
    total = recent.total(model.digest)
    return model.drift_monitor.compare(total.summary, total.rows)


@dataclass(frozen=True)
class FeedbackScores:
    """A version's scores on some feedback, and those of the version that was then live on the same rows."""

    own: Scores = Scores()  # noqa: RUF009 (it is frozen)
    live: Scores = Scores()  # noqa: RUF009

    def __add__(self, other: "FeedbackScores") -> "FeedbackScores":
        return FeedbackScores(self.own + other.own, self.live + other.live)


class ShadowCounts(Struct, frozen=True, gc=False):
    """How a shadow has done, in numbers of rows."""

    rows: int = 0  # that the shadow was given
    agreed: int = 0
    refused: int = 0
    skipped: int = 0

    def __add__(self, other: "ShadowCounts") -> "ShadowCounts":
        return ShadowCounts(
            self.rows + other.rows,
            self.agreed + other.agreed,
            self.refused + other.refused,
            self.skipped + other.skipped,
        )


class VersionQuality(TypedDict):
    """A metric is null while there are no rows for it.

    A version has only the rows that came while it was loaded. `live_accuracy` and `live_log_loss` are for
    just those rows, from the version that was live when they came.
    """

    version: str
    rows: int
    accuracy: float | None
    log_loss: float | None
    live_accuracy: float | None
    live_log_loss: float | None


class ShadowQuality(TypedDict):
    """`agreement` is the share of its `rows` on which its label was the one given.

    Those that it `refused` are among them, and disagree. Those that were `skipped` under load are not.
    """

    version: str
    rows: int
    skipped: int
    refused: int
    agreement: float | None


def version_quality(version: str, feedback_scores: FeedbackScores) -> VersionQuality:
    own = feedback_scores.own
    live = feedback_scores.live
    return {
        "version": version,
        "rows": own.rows,
        "accuracy": own.accuracy if own.rows else None,
        "log_loss": own.log_loss if own.known else None,
        "live_accuracy": live.accuracy if live.rows else None,
        "live_log_loss": live.log_loss if live.known else None,
    }


def shadow_quality(version: str, shadow_counts: ShadowCounts) -> ShadowQuality:
    return {
        "version": version,
        "rows": shadow_counts.rows,
        "skipped": shadow_counts.skipped,
        "refused": shadow_counts.refused,
        "agreement": shadow_counts.agreed / shadow_counts.rows if shadow_counts.rows else None,
    }
