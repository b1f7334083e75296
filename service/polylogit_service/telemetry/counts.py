"""What one process has counted. Counts merge, which is how a subprocess's and other workers' are added.

These are plain Python numbers rather than prometheus_client's, whose locks and label lookups would cost
as much as the prediction. `prometheus` turns them into Prometheus' format when it is asked to.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Self

import numpy as np

from polylogit.metrics.scores import Scores
from polylogit.runtime.prediction import Prediction
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.windows import (
    DriftSample,
    DriftSampler,
    FeedbackScores,
    ShadowCounts,
    ShadowQuality,
    SlidingWindow,
    VersionQuality,
    shadow_quality,
    version_quality,
)

LATENCY_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
BATCH_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384)


class Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def merge(self, other: Self) -> None:
        self.counts = [ours + theirs for ours, theirs in zip(self.counts, other.counts, strict=True)]
        self.total += other.total


class Traffic:
    """The traffic of one version of one model."""

    def __init__(self) -> None:
        self.statuses: defaultdict[int, int] = defaultdict(int)
        self.classes: Counter[str] = Counter()  # by name, since a new file may have True where it had 1
        self.latency = Histogram(LATENCY_SECONDS)
        self.batches = Histogram(BATCH_ROWS)
        self.recent = SlidingWindow(DriftSample())
        self.feedback_scores = SlidingWindow(FeedbackScores())
        self.shadow_counts = SlidingWindow(ShadowCounts())
        self.feedback = Scores()  # all that there has been

    def add_feedback(self, digest: str, feedback_scores: FeedbackScores, window_seconds: float) -> None:
        self.feedback_scores.add(digest, feedback_scores, window_seconds)
        self.feedback += feedback_scores.own

    def merge(self, other: Self) -> None:
        for status, count in other.statuses.items():
            self.statuses[status] += count
        self.classes.update(other.classes)
        self.latency.merge(other.latency)
        self.batches.merge(other.batches)
        self.recent.merge(other.recent)
        self.feedback_scores.merge(other.feedback_scores)
        self.shadow_counts.merge(other.shadow_counts)
        self.feedback += other.feedback


class Counters:
    """Everything that one thread or process has counted."""

    def __init__(self) -> None:
        # By the name and version of a loaded model, or ("", ""): never by anything that a client sent.
        self.traffic: defaultdict[tuple[str, str], Traffic] = defaultdict(Traffic)
        # By model name and outcome.
        self.reloads: Counter[tuple[str, str]] = Counter()
        self.log_failures = 0  # failed writes to the prediction log
        # What the process holds now.
        self.body_bytes = 0
        self.reply_bytes = 0
        self.queued_requests = 0
        self.unlogged_bytes = 0
        self.queue_seconds = 0.0  # how long work has lately had to wait

    def note_reload(self, name: str, outcome: str) -> None:
        """Count a change of a model's files.

        This runs on the loader's thread, so it replaces a counter that may be in use.
        """
        self.reloads = self.reloads + Counter([(name, outcome)])

    def keep_only(self, models: Iterable[ServedModel]) -> None:
        """Forget the traffic of the versions that have been retired."""
        for key in self.traffic.keys() - {model.key for model in models} - {("", "")}:
            del self.traffic[key]

    def quality(self, model: ServedModel) -> VersionQuality:
        return version_quality(model.version, self.traffic[model.key].feedback_scores.total(model.digest))

    def shadow_quality_of(self, shadow: ServedModel) -> ShadowQuality:
        return shadow_quality(shadow.version, self.traffic[shadow.key].shadow_counts.total(shadow.digest))

    def merge(self, other: Self, *, live: bool = True) -> None:
        """Add another's counts.

        A worker that has died is not `live`: its counts stand, but its gauges do not.
        """
        for key, traffic in other.traffic.items():
            self.traffic[key].merge(traffic)
        self.reloads.update(other.reloads)
        self.log_failures += other.log_failures
        if live:
            self.unlogged_bytes += other.unlogged_bytes
            self.body_bytes += other.body_bytes
            self.reply_bytes += other.reply_bytes
            self.queued_requests += other.queued_requests
            self.queue_seconds = max(self.queue_seconds, other.queue_seconds)


class Recorder:
    """Counts the batches that one thread has answered.

    Any thread but the event loop's has `counts` of its own, which are taken and merged from time to time.
    """

    def __init__(self, counts: Counters, drift_window: float) -> None:
        self._counts = counts
        self._watches_drift = drift_window > 0
        self._samplers: defaultdict[tuple[str, str], DriftSampler] = defaultdict(
            lambda: DriftSampler(drift_window)
        )

    def record(self, model: ServedModel, answer: Prediction, is_counted: bool) -> None:
        if not is_counted:
            return
        traffic = self._counts.traffic[model.key]
        traffic.batches.observe(len(answer.chosen))
        rows_by_class = np.bincount(answer.chosen)
        for index in rows_by_class.nonzero()[0].tolist():
            traffic.classes[model.class_names[index]] += rows_by_class.item(index)
        if self._watches_drift:
            self._samplers[model.key].observe(model, answer.inputs, answer.probabilities, traffic.recent)

    def take_counts(self) -> Counters:
        """Return what has been counted since the last call, and start again from nothing."""
        counts = self._counts
        self._counts = Counters()
        return counts
