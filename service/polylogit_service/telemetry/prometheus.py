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

Labels = tuple[object, ...]


@dataclass
class PrometheusCollector(Collector):
    counts: Counters
    models: list[ServedModel]
    rollouts: dict[str, Rollout]  # by model name
    unreadable_paths: int
    drift_window: float

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        traffic = self.counts.traffic.items()
        yield _numbers(
            CounterMetricFamily(
                "polylogit_requests", "Prediction requests.", labels=["model", "version", "status"]
            ),
            {(*key, status): count for key, seen in traffic for status, count in seen.statuses.items()},
        )
        yield _numbers(
            CounterMetricFamily(
                "polylogit_predictions", "Rows predicted.", labels=["model", "version", "class"]
            ),
            {(*key, label): count for key, seen in traffic for label, count in seen.classes.items()},
        )
        yield _histograms(
            "polylogit_request_duration_seconds",
            "Time from a prediction request's headers to its reply.",
            {key: seen.latency for key, seen in traffic},
        )
        yield _histograms(
            "polylogit_batch_rows",
            "Rows in one run of the model, after merging.",
            {key: seen.batches for key, seen in traffic},
        )
        yield _numbers(
            CounterMetricFamily("polylogit_reloads", "Changes of model files.", labels=["model", "outcome"]),
            {
                (name, outcome): self.counts.reloads[name, outcome]
                for name, _ in self.counts.reloads
                for outcome in OUTCOMES
            },
        )
        yield _numbers(
            GaugeMetricFamily(
                "polylogit_model_info", "Loaded models.", labels=["model", "version", "digest"]
            ),
            {(*model.key, model.digest): 1 for model in self.models},
        )
        yield GaugeMetricFamily(
            "polylogit_unreadable_paths",
            "Folders, buckets or files that cannot be seen.",
            self.unreadable_paths,
        )
        held = self.counts.body_bytes + self.counts.reply_bytes
        yield GaugeMetricFamily("polylogit_queue_bytes", "Bytes held, of bodies and of unread replies.", held)
        yield GaugeMetricFamily("polylogit_queue_requests", "Requests held.", self.counts.queued_requests)
        yield GaugeMetricFamily(
            "polylogit_queue_seconds",
            "How long work has lately waited to start, in the busiest worker.",
            self.counts.queue_seconds,
        )
        yield GaugeMetricFamily(
            "polylogit_prediction_log_backlog_bytes", "Lines not yet written.", self.counts.unlogged_bytes
        )
        yield CounterMetricFamily(
            "polylogit_prediction_log_failures",
            "Writes that failed, to be retried.",
            self.counts.log_failures,
        )
        yield from self._feedback()
        yield from self._drift()
        yield self._roles()
        yield _numbers(
            GaugeMetricFamily(
                "polylogit_routing_in_force",
                "0 while routing.json is not followed in full.",
                labels=["model"],
            ),
            {(name,): rollout.error is None for name, rollout in self.rollouts.items()},
        )
        yield from _gauges(
            "quality", _QUALITY, {model.key: self.counts.quality(model) for model in self.models}
        )
        shadows = [rollout.shadow for rollout in self.rollouts.values() if rollout.shadow]
        yield from _gauges(
            "shadow", _SHADOW, {model.key: self.counts.shadow_quality_of(model) for model in shadows}
        )

    def _feedback(self) -> Iterable[Metric]:
        """From 0 for every loaded version, so that Prometheus sees the first rows as a rise."""
        scores = {model.key: self.counts.traffic[model.key].feedback for model in self.models}
        for name, (meaning, value_of) in _FEEDBACK.items():
            family = CounterMetricFamily(f"polylogit_feedback_{name}", meaning, labels=["model", "version"])
            yield _numbers(family, {key: value_of(each) for key, each in scores.items()})

    def _roles(self) -> Metric:
        shares: dict[Labels, float] = {
            (*model.key, role): share
            for rollout in self.rollouts.values()
            for role, model, share in rollout.roles
        }
        meaning = "The share of a model's requests that a version is to answer."
        labels = ["model", "version", "role"]
        return _numbers(GaugeMetricFamily("polylogit_routing_share", meaning, labels=labels), shares)

    def _drift(self) -> Iterable[Metric]:
        reports = {
            model.key: compare(model, self.counts.traffic[model.key].recent, self.drift_window)
            for model in self.models
            if monitors_drift(model, self.drift_window)
        }
        predictions = [(key, report["predictions"]) for key, report in reports.items()]
        features = [((*key, each["name"]), each) for key in reports for each in reports[key]["features"]]
        score, drifted = "Population stability index.", "1 if drifted."
        ratio = "The share of recent values that are {}."
        gauges: list[tuple[str, str, dict[Labels, float]]] = [
            ("rows", "Rows within the drift window.", {key: each["rows"] for key, each in reports.items()}),
            ("score", score, {key: each["score"] for key, each in features}),
            ("drifted", drifted, {key: each["drifted"] for key, each in features}),
            ("predictions_score", score, {key: each["score"] for key, each in predictions}),
            ("predictions_drifted", drifted, {key: each["drifted"] for key, each in predictions}),
        ]
        for kind in _CELL_KINDS:  # only above 0, since a model may have thousands of columns
            rates: dict[Labels, float] = {
                key: rate for key, each in features if (rate := each[kind]["observed"])
            }
            gauges.append((f"{kind}_ratio", ratio.format(kind), rates))
        for name, meaning, values in gauges:
            family = GaugeMetricFamily(
                f"polylogit_drift_{name}", meaning, labels=["model", "version", "feature"]
            )
            yield _numbers(family, values)


def _gauges(
    topic: str, meanings: dict[str, str], figures: dict[tuple[str, str], Mapping[str, Any]]
) -> Iterable[Metric]:
    """One for each figure that has a meaning. A version whose figure is None has no series."""
    for name, meaning in meanings.items():
        family = GaugeMetricFamily(f"polylogit_{topic}_{name}", meaning, labels=["model", "version"])
        yield _numbers(family, {key: each[name] for key, each in figures.items() if each[name] is not None})


def _numbers(family: CounterMetricFamily | GaugeMetricFamily, values: dict[Labels, float]) -> Metric:
    for labels, value in values.items():
        family.add_metric(list(map(str, labels)), value)
    return family


def _histograms(name: str, meaning: str, histograms: dict[tuple[str, str], Histogram]) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=["model", "version"])
    for key, histogram in histograms.items():
        bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
        family.add_metric(key, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total)
    return family
