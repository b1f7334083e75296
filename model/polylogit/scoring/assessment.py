"""All that `evaluate` finds, for the command and for `Model.evaluate` alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polylogit.artifact.records import Figures
from polylogit.data.read_options import ReadOptions
from polylogit.errors import Option, PolylogitError
from polylogit.metrics.drift_report import DriftReport
from polylogit.metrics.quality import Scored
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import Costs
from polylogit.schema.labels import costs_of
from polylogit.scoring.comparison import Comparison, Gate
from polylogit.scoring.drift import drift_alone
from polylogit.scoring.evaluation import LabelledRows, NoLabels
from polylogit.scoring.segment_columns import By, named_columns


@dataclass(frozen=True)
class Assessment:
    figures: Figures
    drift: DriftReport | None
    scored: Scored | None = None  # None where the rows have no labels
    costs: Costs | None = None  # which the rows were charged
    comparison: Comparison | None = None

    def document(self) -> dict[str, Any]:
        compared = {"comparison": self.comparison} if self.comparison else {}
        return {**self.figures, "drift": self.drift, **compared}


def assess(
    predictor: Predictor,
    data: Any,
    reading: ReadOptions,
    *,
    label: str | None,
    labels: Any,
    threshold: float | None,
    cost: Mapping[Any, float] | None,
    baseline: Predictor | None,
    metrics: Sequence[str],
    tolerance: float | None,
    by: By = None,
    needs_labels: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Assessment:
    """`cost` is what a mistake is charged. It changes no answer."""
    if baseline is None and (tolerance is not None or metrics):
        option = Option("metric" if metrics else "tolerance")
        raise PolylogitError(
            option, " needs ", Option("baseline"), ", the model to compare with.", code="missing_option"
        )
    reading.check_join(has_labels=labels is not None)
    costs = costs_of(predictor.classes, cost) or predictor.metadata.costs
    gate = None if baseline is None else Gate(predictor, baseline, tolerance, threshold, metrics, costs)
    columns = named_columns(by)
    try:
        rows = LabelledRows(
            predictor.schema, predictor.classes, data, reading, label, labels, by=columns, progress=progress
        )
    except NoLabels as unlabelled:
        # A gate must never pass for want of labels.
        if label or labels is not None or gate or columns or needs_labels:
            raise
        alone = drift_alone(predictor, unlabelled)
        figures = Figures(rows=alone["rows"], accuracy=None, log_loss=None, unlabelled_rows=alone["rows"])
        return Assessment(figures, alone)
    quality, drift, comparison, segments = rows.assess(predictor, threshold, gate)
    scored = Scored("Test", rows.origin, quality, segments)
    figures = rows.figures(quality, costs)
    if segments:
        figures["segments"] = segments
    return Assessment(figures, drift, scored, costs, comparison)
