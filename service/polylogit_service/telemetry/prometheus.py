"""The counts in Prometheus' text format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from polylogit.metrics.scores import Scores
from polylogit_service.models.loader import Change
from polylogit_service.models.rollout import Rollout
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.counts import Counters, Histogram
from polylogit_service.telemetry.windows import compare, monitors_drift

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each is reported from 0, since Prometheus cannot see the rise of a counter that first appears at 1.
OUTCOMES = get_args(Change)

_VERSION_LABELS = ("model", "version")
_CELL_KINDS: tuple[Literal["missing", "unseen"], ...] = ("missing", "unseen")

_QUALITY = {
    "rows": "Rows of feedback within the quality window.",
    "accuracy": "Accuracy on those rows.",
    "log_loss": "Log loss on those rows.",
}
_FEEDBACK: dict[str, tuple[str, Callable[[Scores], float]]] = {
    "rows": ("Rows of feedback.", lambda scores: scores.rows),
    "correct": ("Rows of feedback whose label was the one predicted.", lambda scores: scores.correct),
    "log_loss": ("The sum of the log loss of the rows of feedback.", lambda scores: scores.loss),
    "unknown_labels": (
        "Rows of feedback whose label is no class of this version. They have no log loss.",
        lambda scores: scores.weight - scores.known,
    ),
}
_SHADOW = {
    "rows": "Rows that the shadow was given within the quality window.",
    "skipped": "Rows that it was not given, under load.",
    "agreement": "The share of its rows on which its label was the one given.",
}


@dataclass
class PrometheusCollector(Collector):
    """One snapshot of the whole server, as Prometheus metrics."""

    counts: Counters
    models: list[ServedModel]
    rollouts: dict[str, Rollout]  # by model name
    unreadable_paths: int
    drift_window: float

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        yield from self._traffic()
        yield from self._files()
        yield from self._queues()
        yield from self._feedback()
        yield from self._drift()
        yield from self._routing()
        yield from self._quality()

    def _traffic(self) -> Iterable[Metric]:
        requests = _counter("requests", "Prediction requests.", *_VERSION_LABELS, "status")
        predictions = _counter("predictions", "Rows predicted.", *_VERSION_LABELS, "class")
        durations = _histogram(
            "request_duration_seconds", "Time from a prediction request's headers to its reply."
        )
        batches = _histogram("batch_rows", "Rows in one run of the model, after merging.")
        for key, traffic in self.counts.traffic.items():
            for status, count in traffic.statuses.items():
                requests.add_metric([*key, str(status)], count)
            for label, count in traffic.classes.items():
                predictions.add_metric([*key, label], count)
            _add_histogram(durations, key, traffic.latency)
            _add_histogram(batches, key, traffic.batches)
        return requests, predictions, durations, batches

    def _files(self) -> Iterable[Metric]:
        reloads = _counter("reloads", "Changes of model files.", "model", "outcome")
        for name in dict.fromkeys(name for name, _ in self.counts.reloads):
            for outcome in OUTCOMES:
                reloads.add_metric([name, outcome], self.counts.reloads[name, outcome])
        yield reloads

        info = _gauge("model_info", "Loaded models.", *_VERSION_LABELS, "digest")
        for model in self.models:
            info.add_metric([*model.key, model.digest], 1)
        yield info

        yield GaugeMetricFamily(
            "polylogit_unreadable_paths",
            "Folders, buckets or files that cannot be seen.",
            self.unreadable_paths,
        )

    def _queues(self) -> Iterable[Metric]:
        counts = self.counts
        held = counts.body_bytes + counts.reply_bytes
        yield GaugeMetricFamily("polylogit_queue_bytes", "Bytes held, of bodies and of unread replies.", held)
        yield GaugeMetricFamily("polylogit_queue_requests", "Requests held.", counts.queued_requests)
        yield GaugeMetricFamily(
            "polylogit_queue_seconds",
            "How long work has lately waited to start, in the busiest worker.",
            counts.queue_seconds,
        )
        yield GaugeMetricFamily(
            "polylogit_prediction_log_backlog_bytes", "Lines not yet written.", counts.unlogged_bytes
        )
        yield CounterMetricFamily(
            "polylogit_prediction_log_failures", "Writes that failed, to be retried.", counts.log_failures
        )

    def _feedback(self) -> Iterable[Metric]:
        """Report every loaded version from 0, so that Prometheus sees the first rows as a rise."""
        for name, (meaning, value_of) in _FEEDBACK.items():
            family = _counter(f"feedback_{name}", meaning, *_VERSION_LABELS)
            for model in self.models:
                family.add_metric(model.key, value_of(self.counts.traffic[model.key].feedback))
            yield family

    def _drift(self) -> Iterable[Metric]:
        def gauge(name: str, meaning: str) -> GaugeMetricFamily:
            return _gauge(f"drift_{name}", meaning, *_VERSION_LABELS, "feature")

        rows = gauge("rows", "Rows within the drift window.")
        score = gauge("score", "Population stability index.")
        drifted = gauge("drifted", "1 if drifted.")
        predictions_score = gauge("predictions_score", "Population stability index.")
        predictions_drifted = gauge("predictions_drifted", "1 if drifted.")
        ratios = {
            kind: gauge(f"{kind}_ratio", f"The share of recent values that are {kind}.")
            for kind in _CELL_KINDS
        }
        for model in self.models:
            if not monitors_drift(model, self.drift_window):
                continue
            report = compare(model, self.counts.traffic[model.key].recent, self.drift_window)
            rows.add_metric(model.key, report["rows"])
            predictions_score.add_metric(model.key, report["predictions"]["score"])
            predictions_drifted.add_metric(model.key, report["predictions"]["drifted"])
            # By name, since Prometheus refuses a series that comes twice.
            features = {feature["name"]: feature for feature in report["features"]}
            for name, feature in features.items():
                labels = [*model.key, name]
                score.add_metric(labels, feature["score"])
                drifted.add_metric(labels, feature["drifted"])
                for kind, family in ratios.items():
                    # A ratio of 0 is left out, since a model may have thousands of columns.
                    if ratio := feature[kind]["observed"]:
                        family.add_metric(labels, ratio)
        return rows, score, drifted, predictions_score, predictions_drifted, *ratios.values()

    def _routing(self) -> Iterable[Metric]:
        meaning = "The share of a model's requests that a version is to answer."
        shares = _gauge("routing_share", meaning, *_VERSION_LABELS, "role")
        in_force = _gauge("routing_in_force", "0 while routing.json is not followed in full.", "model")
        for name, rollout in self.rollouts.items():
            for role, model, share in rollout.roles:
                shares.add_metric([*model.key, role], share)
            in_force.add_metric([name], rollout.error is None)
        return shares, in_force

    def _quality(self) -> Iterable[Metric]:
        qualities = {model.key: self.counts.quality(model) for model in self.models}
        yield from _version_gauges("quality", _QUALITY, qualities)

        shadows = [rollout.shadow for rollout in self.rollouts.values() if rollout.shadow]
        agreements = {model.key: self.counts.shadow_quality_of(model) for model in shadows}
        yield from _version_gauges("shadow", _SHADOW, agreements)


def _version_gauges(
    topic: str, meanings: dict[str, str], by_version: Mapping[tuple[str, str], Mapping[str, Any]]
) -> Iterable[Metric]:
    """Yield a gauge for each of the `meanings`. A version whose value is None has no series."""
    for name, meaning in meanings.items():
        family = _gauge(f"{topic}_{name}", meaning, *_VERSION_LABELS)
        for key, values in by_version.items():
            if values[name] is not None:
                family.add_metric(key, values[name])
        yield family


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"polylogit_{name}", meaning, labels=labels)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"polylogit_{name}", meaning, labels=labels)


def _histogram(name: str, meaning: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(f"polylogit_{name}", meaning, labels=_VERSION_LABELS)


def _add_histogram(family: HistogramMetricFamily, key: tuple[str, str], histogram: Histogram) -> None:
    bounds = [str(float(bound)) for bound in histogram.bounds] + ["+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    family.add_metric(key, buckets, histogram.total)
