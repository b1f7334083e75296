"""A model as a notebook shows it: the report's summary, importance and curves."""

from polylogit.artifact.records import Metrics
from polylogit.report.effects import curve
from polylogit.report.page import render
from polylogit.runtime.effects import most_important, read_effects
from polylogit.runtime.predictor import Predictor
from polylogit.scoring.segments import by_column, rated_class

MAX_CURVES = 6  # each is drawn whenever a cell shows the model, and is saved with the notebook


def notebook_html(predictor: Predictor, metrics: Metrics) -> str:
    """One element, which needs no script and styles nothing outside itself. `metrics` may have segments."""
    breakdowns = []
    for rows, figures in (("validation", metrics.get("validation")), ("test", metrics.get("test"))):
        if figures:
            for column, segments in by_column(figures.get("segments", [])).items():
                breakdowns.append((rows, column, segments))
    curves, _ = most_important(read_effects(predictor))
    return render(
        "polylogit.report",
        "notebook.html",
        metadata=predictor.metadata,
        is_foreign=predictor.is_foreign,
        rated=rated_class(predictor.metadata),
        breakdowns=breakdowns,
        curves=[curve(each, salt=predictor.digest) for each in curves[:MAX_CURVES]],
    )
