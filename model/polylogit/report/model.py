"""The model report: one HTML file that needs no other, and no script."""

import os
from collections.abc import Sequence
from importlib.metadata import version

from polylogit.metrics.quality import Scored, positive_place
from polylogit.report import effects, figures, tables
from polylogit.report.decisions import decisions
from polylogit.report.page import render, write_page
from polylogit.report.segments import breakdowns
from polylogit.report.weights import class_weights
from polylogit.runtime.effects import most_important, read_effects
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import Costs, as_threshold
from polylogit.scoring.comparison import Comparison
from polylogit.scoring.segments import rated_class

FEW_CLASSES = 12  # more are listed worst first, and their confusion matrix has no room for figures


def write_report(
    path: str | os.PathLike[str],
    predictor: Predictor,
    scored: Sequence[Scored],
    *,
    name: str | None = None,
    threshold: float | None = None,
    costs: Costs | None = None,
    comparison: Comparison | None = None,
    notes: Sequence[str] = (),
) -> None:
    """The first of `scored` gives the tables and charts. The others stand beside it in the summary."""
    metadata = predictor.metadata
    classes = predictor.classes
    quality = scored[0].quality
    metrics = metadata.metrics
    many = len(classes) > FEW_CLASSES
    threshold = as_threshold(metadata.rule_given(threshold))
    costs = costs or metadata.costs
    positive = positive_place(metadata, quality.figures())
    flagging = quality.flagging(positive)
    rated = rated_class(metadata)
    weights = class_weights(predictor)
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
        sets=quality.set_figures(classes),
        matrix=tables.confusion(quality, classes),
        mistakes=tables.mistakes(quality, classes),
        threshold=threshold,
        positive=classes[positive],
        thresholds=tables.thresholds(flagging),
        roc=figures.roc(flagging, threshold),
        costs=costs,
        decisions=decisions(quality, threshold, costs, positive),
        reliability=figures.reliability(quality),
        alpha_path=figures.alpha_path(metrics.get("alpha_path", ()), metrics.get("alpha", 0)),
        convergence=figures.convergence(metrics.get("objective_history", ())),
        curves=[effects.curve(each) for each in curves],
        pairs=[(each, effects.heat_map(each)) for each in pairs],
        weights=weights,
        has_counts=any(w.rows > 0 for each in weights for w in each.largest),
        largest_effect=max((abs(w.effect) for each in weights for w in each.largest), default=0),
    )
    write_page(path, html)
