"""A model file with another rule for its labels. Its graph, and so its probabilities, stay as they are."""

from typing import cast

from polylogit.artifact.metadata import FORMAT_VERSION, KEY, Metadata
from polylogit.artifact.records import Figures, Metrics
from polylogit.artifact.served import open_model
from polylogit.errors import PolylogitWarning
from polylogit.schema.decision import Costs

NOTE = "The rule for labels was changed after training. `polylogit evaluate` measures the new one."

# The codes of the warnings that hold only for the rule by which training chose labels.
_OF_THE_RULE = ("labels_no_better", "class_never_predicted")


def with_rule(content: bytes, metadata: Metadata, threshold: float | None, costs: Costs | None) -> bytes:
    """Of an exported file, it gives the model within."""
    drift = metadata.drift
    if drift and drift.rule is None:  # its shares of the predicted classes stay those of training's rule
        drift = drift.model_copy(update={"rule": metadata.rule or (1.0,) * len(metadata.classes)})
    changed = metadata.model_copy(
        update={
            "format_version": FORMAT_VERSION,
            "threshold": threshold,
            "costs": costs,
            "drift": drift,
            "settings": metadata.settings | {"threshold": threshold},
            "metrics": _without_labels(metadata.metrics),
        }
    )
    model = open_model(content).model
    for entry in model.metadata_props:
        if entry.key == KEY.encode():
            entry.value = changed.to_json().encode()
    rewritten: bytes = model.SerializeToString()
    return rewritten


def _without_labels(metrics: Metrics) -> Metrics:
    """With nothing that held only for the old rule."""
    metrics = metrics.copy()
    kept = [warning for warning in _stored_warnings(metrics) if warning.code not in _OF_THE_RULE]
    metrics["warnings"] = [warning.with_flags() for warning in kept]
    metrics["warning_codes"] = [warning.code for warning in kept]
    for rows in ("validation", "test"):
        if figures := cast(Figures | None, metrics.get(rows)):
            metrics[rows] = _of_probabilities(figures)
            metrics["notes"] = list(dict.fromkeys([*metrics.get("notes", ()), NOTE]))
    return metrics


def _stored_warnings(metrics: Metrics) -> list[PolylogitWarning]:
    messages = metrics.get("warnings", [])
    codes = metrics.get("warning_codes", [])
    if len(codes) != len(messages):
        codes = [_migrated_code(message) for message in messages]
    return [PolylogitWarning(message, code=code) for message, code in zip(messages, codes, strict=True)]


def _migrated_code(message: str) -> str:
    """A file that version 0.1.0 wrote has only the messages."""
    if message.startswith("The labels are no better"):
        return "labels_no_better"
    if message.startswith("The model never predicts"):
        return "class_never_predicted"
    return PolylogitWarning.code


def _of_probabilities(figures: Figures) -> Figures:
    figures = figures.copy()
    for name in ("accuracy", "precision", "recall", "first_precision", "first_recall", "cost", "sets"):
        if name in figures:
            figures[name] = None
    return figures
