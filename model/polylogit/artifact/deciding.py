"""A model file with another rule for its labels. Its graph, and so its probabilities, stay as they are."""

from typing import cast

from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.records import LABELS_NO_BETTER, NEVER_PREDICTS, Figures, Metrics
from polylogit.artifact.served import open_model
from polylogit.decision import Costs

NOTE = "The rule for labels was changed after training. `polylogit evaluate` measures the new one."


def with_rule(content: bytes, metadata: Metadata, threshold: float | None, costs: Costs | None) -> bytes:
    """Of an exported file, it gives the model within."""
    drift = metadata.drift
    if drift and drift.rule is None:  # its shares of the predicted classes stay those of training's rule
        drift = drift.model_copy(update={"rule": metadata.rule or (1.0,) * len(metadata.classes)})
    changed = metadata.model_copy(
        update={
            "threshold": threshold,
            "costs": costs,
            "drift": drift,
            "settings": metadata.settings | {"threshold": threshold},
            "metrics": _without_labels(metadata.metrics),
        }
    )
    changed = changed.model_copy(update={"format_version": changed.lowest_format()})
    model = open_model(content).model
    for entry in model.metadata_props:
        if entry.key == KEY.encode():
            entry.value = changed.to_json().encode()
    rewritten: bytes = model.SerializeToString()
    return rewritten


def _without_labels(metrics: Metrics) -> Metrics:
    """With nothing that held only for the old rule."""
    metrics = metrics.copy()
    warnings = metrics.get("warnings", ())
    metrics["warnings"] = [
        each for each in warnings if not each.startswith((LABELS_NO_BETTER, NEVER_PREDICTS))
    ]
    for rows in ("validation", "test"):
        if figures := cast(Figures | None, metrics.get(rows)):
            metrics[rows] = _of_probabilities(figures)
            metrics["notes"] = list(dict.fromkeys([*metrics.get("notes", ()), NOTE]))
    return metrics


def _of_probabilities(figures: Figures) -> Figures:
    figures = figures.copy()
    for name in ("accuracy", "precision", "recall", "cost"):
        if name in figures:
            figures[name] = None
    return figures
