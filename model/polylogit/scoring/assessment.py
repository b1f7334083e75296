"""Runs `evaluate`, for the command and for `Model.evaluate` alike. Without labels, it measures only drift."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from polylogit.artifact.training_info import EvaluationMetrics
from polylogit.data.inputs import ModelInput, ParsedChunk
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError, Option, PolylogitError, PolylogitWarning, warn
from polylogit.metrics.classification import ScoredRows
from polylogit.metrics.drift import DriftMonitor, DriftReport, DriftSummary, monitor_of
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import Costs, costs_of
from polylogit.schema.names import as_list, split_label
from polylogit.scoring.chunk_predictor import predict_table
from polylogit.scoring.comparison import Comparison, ReleaseGate
from polylogit.scoring.evaluate_options import EvaluateOptions
from polylogit.scoring.labelled_rows import LabelledRows, NoLabels
from polylogit.scoring.segment_columns import named_columns


@dataclass(frozen=True)
class Assessment:
    """All that `evaluate` finds."""

    metrics: EvaluationMetrics
    drift: DriftReport | None
    scored: ScoredRows | None = None  # None where the rows have no labels
    costs: Costs | None = None  # which the rows were charged
    comparison: Comparison | None = None

    def document(self) -> dict[str, Any]:
        """Return what `evaluate --json` prints."""
        document = {**self.metrics, "drift": self.drift}
        if self.comparison:
            document["comparison"] = self.comparison
        return document


def assess(
    predictor: Predictor,
    baseline: Predictor | None,
    options: EvaluateOptions,
    needs_labels: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Assessment:
    """Evaluate a model. The option `cost` is what a mistake is charged, and changes no prediction."""
    label, labels = split_label(options.label, options.labels)
    reading = ReadOptions.of(options)
    reading.check_join(has_labels=labels is not None)
    costs = costs_of(predictor.classes, options.cost) or predictor.metadata.costs
    gate = _release_gate(predictor, baseline, options, costs)
    columns = named_columns(options.by)
    try:
        rows = LabelledRows(
            predictor.schema,
            predictor.classes,
            options.data,
            reading,
            label,
            labels,
            by=columns,
            progress=progress,
        )
    except NoLabels as unlabelled:
        # A gate must never pass for want of labels.
        if label or labels is not None or gate or columns or needs_labels:
            raise
        only_drift = _drift_without_labels(predictor, unlabelled)
        results = EvaluationMetrics(
            rows=only_drift["rows"], accuracy=None, log_loss=None, unlabelled_rows=only_drift["rows"]
        )
        return Assessment(results, only_drift)
    quality, drift, comparison, segments = rows.assess(predictor, options.threshold, gate)
    scored = ScoredRows("Test", rows.origin, quality, segments)
    results = rows.to_metrics(quality, costs)
    if segments:
        results["segments"] = segments
    return Assessment(results, drift, scored, costs, comparison)


def _release_gate(
    predictor: Predictor, baseline: Predictor | None, options: EvaluateOptions, costs: Costs | None
) -> ReleaseGate | None:
    metrics = as_list(options.metric)
    if baseline is None:
        if options.tolerance is None and not metrics:
            return None
        option = Option("metric" if metrics else "tolerance")
        raise PolylogitError(
            option, " needs ", Option("baseline"), ", the model to compare with.", code="missing_option"
        )
    return ReleaseGate(predictor, baseline, options.tolerance, options.threshold, metrics, costs)


def measure_drift(predictor: Predictor, rows: ModelInput) -> DriftReport | None:
    """Return the input's drift, or None for a model file with no summary of its training rows."""
    monitor = monitor_of(predictor.metadata, predictor.featurizer)
    if monitor is None:
        return None
    summary, count = rows.pieces().reduce(partial(_summarise, predictor, monitor)) or (None, 0)
    return monitor.compare(summary, count)


def _drift_without_labels(predictor: Predictor, unlabelled: NoLabels) -> DriftReport:
    """Return the drift of an input that has no labels, and warn that it is all there is."""
    drift = measure_drift(predictor, unlabelled.input)
    if drift is None:
        raise DataError(
            *unlabelled.parts,
            " To measure drift without labels, retrain with polylogit train.",
            code=unlabelled.code,
            column=unlabelled.column,
        )
    if not drift["rows"]:
        raise unlabelled
    warning = PolylogitWarning(
        "Only drift is measured. ", *unlabelled.parts, code="only_drift", column=unlabelled.column
    )
    warn(warning, stacklevel=4)
    return drift


def _summarise(predictor: Predictor, monitor: DriftMonitor, piece: ParsedChunk) -> tuple[DriftSummary, int]:
    prediction = predict_table(predictor, piece[0])
    return monitor.summarise(prediction.inputs, prediction.probabilities), len(prediction.inputs)
