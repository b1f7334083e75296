"""Rewrites a model file with another threshold or other costs. Its probabilities do not change."""

from typing import cast

from polylogit.artifact.metadata import FORMAT_VERSION, KEY, Metadata
from polylogit.artifact.model_file import open_model
from polylogit.artifact.training_info import EvaluationMetrics, TrainingMetrics
from polylogit.errors import PolylogitWarning
from polylogit.schema.decision import Costs

NOTE = "The rule for labels was changed after training. `polylogit evaluate` measures the new one."

# The codes of the warnings that hold only for the rule by which training chose labels.
_RULE_WARNING_CODES = ("labels_no_better", "class_never_predicted")


def with_rule(content: bytes, metadata: Metadata, threshold: float | None, costs: Costs | None) -> bytes:
    """Return the file with the new rule. For an exported file, return the trained model inside it."""
    drift = metadata.drift
    if drift and drift.rule is None:
        # The stored shares of the predicted classes came from training's rule, so drift keeps using it.
        equal_costs = (1.0,) * len(metadata.classes)
        drift = drift.model_copy(update={"rule": metadata.rule or equal_costs})
    changed = metadata.model_copy(
        update={
            "format_version": FORMAT_VERSION,
            "threshold": threshold,
            "costs": costs,
            "drift": drift,
            "settings": metadata.settings | {"threshold": threshold},
            "metrics": _without_rule_metrics(metadata.metrics),
        }
    )
    model = open_model(content).model
    for entry in model.metadata_props:
        if entry.key == KEY.encode():
            entry.value = changed.to_json().encode()
    rewritten: bytes = model.SerializeToString()
    return rewritten


def _without_rule_metrics(metrics: TrainingMetrics) -> TrainingMetrics:
    """Return a copy without the metrics and warnings that held only for the old rule."""
    metrics = metrics.copy()
    kept = [warning for warning in _stored_warnings(metrics) if warning.code not in _RULE_WARNING_CODES]
    metrics["warnings"] = [warning.with_flags() for warning in kept]
    metrics["warning_codes"] = [warning.code for warning in kept]
    for rows in ("validation", "test"):
        if scored := cast(EvaluationMetrics | None, metrics.get(rows)):
            metrics[rows] = _probability_metrics(scored)
            notes = metrics.get("notes", [])
            if NOTE not in notes:
                metrics["notes"] = [*notes, NOTE]
    return metrics


def _stored_warnings(metrics: TrainingMetrics) -> list[PolylogitWarning]:
    messages = metrics.get("warnings", [])
    codes = metrics.get("warning_codes", [])
    if len(codes) != len(messages):
        codes = [_code_from_message(message) for message in messages]
    return [PolylogitWarning(message, code=code) for message, code in zip(messages, codes, strict=True)]


def _code_from_message(message: str) -> str:
    """Infer a warning's code, since version 0.1.0 stored only the messages."""
    if message.startswith("The labels are no better"):
        return "labels_no_better"
    if message.startswith("The model never predicts"):
        return "class_never_predicted"
    return PolylogitWarning.code


def _probability_metrics(scored: EvaluationMetrics) -> EvaluationMetrics:
    """Return a copy in which the metrics that depend on the predicted labels are None."""
    scored = scored.copy()
    for name in ("accuracy", "precision", "recall", "first_precision", "first_recall", "cost", "sets"):
        if name in scored:
            scored[name] = None
    return scored
