"""Renders a model as HTML: the full report, which is one file with no script, and a notebook's view."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from itertools import chain

from polylogit.artifact.training_info import TrainingMetrics
from polylogit.metrics.classification import ScoredRows, positive_index
from polylogit.report import effect_charts, quality_charts, tables
from polylogit.report.effect_charts import curve
from polylogit.report.page import render, write_page
from polylogit.report.segment_charts import breakdowns
from polylogit.report.weights import class_weights
from polylogit.runtime.effects import most_important, read_effects
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import Costs, as_threshold
from polylogit.scoring.comparison import Comparison
from polylogit.scoring.segment_metrics import by_column, rated_class

FEW_CLASSES = 12  # more are listed worst first, and their confusion matrix has no room for numbers
MAX_NOTEBOOK_CURVES = 6  # each is drawn whenever a cell shows the model, and is saved with the notebook


def write_report(
    path: str | os.PathLike[str],
    predictor: Predictor,
    scored: Sequence[ScoredRows],
    *,
    name: str | None = None,
    threshold: float | None = None,
    costs: Costs | None = None,
    comparison: Comparison | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the report. The first of `scored` gives the tables and charts.

    The others stand beside it in the summary.
    """
    metadata = predictor.metadata
    classes = predictor.classes
    quality = scored[0].quality
    metrics = metadata.metrics
    many = len(classes) > FEW_CLASSES
    threshold = as_threshold(metadata.rule_given(threshold))
    costs = costs or metadata.costs
    positive = positive_index(metadata, quality.to_metrics())
    positive_quality = quality.with_positive(positive)
    rated = rated_class(metadata)
    weights = class_weights(predictor)
    largest_weights = list(chain.from_iterable(each.largest for each in weights))
    curves, pairs = most_important(read_effects(predictor))
    html = render(
        "polylogit.report",
        "model.html",
        name=name,
        metadata=metadata,
        digest=predictor.digest,
        release=version("polylogit"),
        notes=notes,
        scored=scored,
        commonest=classes[quality.actual.argmax()],
        comparison=comparison,
        rated=rated,
        breakdowns=breakdowns(scored, rated),
        many=many,
        class_rows=tables.per_class(quality, classes, worst_first=many),
        sets=quality.set_metrics(classes),
        matrix=tables.confusion(quality, classes),
        mistakes=tables.mistakes(quality, classes),
        threshold=threshold,
        positive=classes[positive],
        thresholds=tables.thresholds(positive_quality),
        roc=quality_charts.roc(positive_quality, threshold),
        costs=costs,
        decisions=quality_charts.decisions(quality, threshold, costs, positive),
        reliability=quality_charts.reliability(quality),
        alpha_path=quality_charts.alpha_path(metrics.get("alpha_path", ()), metrics.get("alpha", 0)),
        convergence=quality_charts.convergence(metrics.get("objective_history", ())),
        curves=[effect_charts.curve(each) for each in curves],
        pairs=[(each, effect_charts.heat_map(each)) for each in pairs],
        weights=weights,
        has_counts=any(weight.rows > 0 for weight in largest_weights),
        largest_effect=max((abs(weight.effect) for weight in largest_weights), default=0),
    )
    write_page(path, html)


def notebook_html(predictor: Predictor, metrics: TrainingMetrics) -> str:
    """Return one HTML element with the summary, importance and curves. `metrics` may have segments.

    It needs no script, and styles nothing outside itself.
    """
    breakdowns = []
    for rows, scored in (("validation", metrics.get("validation")), ("test", metrics.get("test"))):
        if scored:
            for column, segments in by_column(scored.get("segments", [])).items():
                breakdowns.append((rows, column, segments))
    curves, _ = most_important(read_effects(predictor))
    return render(
        "polylogit.report",
        "notebook.html",
        metadata=predictor.metadata,
        is_foreign=predictor.is_foreign,
        rated=rated_class(predictor.metadata),
        breakdowns=breakdowns,
        curves=[curve(each, salt=predictor.digest) for each in curves[:MAX_NOTEBOOK_CURVES]],
    )
