"""A model as a notebook shows it: the report's summary, importance and curves, from its file alone."""

from polylogit.report.effects import curve
from polylogit.report.page import render
from polylogit.runtime.effects import most_important, read_effects
from polylogit.runtime.predictor import Predictor

MAX_CURVES = 6  # each is drawn whenever a cell shows the model, and is saved with the notebook


def notebook_html(predictor: Predictor) -> str:
    """One element, which needs no script and styles nothing outside itself."""
    curves, _ = most_important(read_effects(predictor))
    return render(
        "polylogit.report",
        "notebook.html",
        metadata=predictor.metadata,
        is_foreign=predictor.is_foreign,
        curves=[curve(each, salt=predictor.digest) for each in curves[:MAX_CURVES]],
    )
