"""The report's part on segments: for each `--by` column, the worst of them drawn with their intervals."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polylogit.artifact.training_info import Segment
from polylogit.metrics.classification import ScoredRows
from polylogit.report.charts import BLUE, MUTED, ORANGE, chart
from polylogit.report.quality_charts import ONE_ROW_LEGEND
from polylogit.runtime.effects import short_label
from polylogit.scoring.segment_metrics import by_column

MAX_DRAWN = 25
MAX_NAME = 26  # characters, beside a chart


class Breakdown(NamedTuple):
    column: str
    scored: ScoredRows
    segments: list[Segment]  # worst first
    drawn: int  # how many of them
    charts: list[Markup]


def breakdowns(scored: Sequence[ScoredRows], rated: str | None) -> list[Breakdown]:
    """Return the charts of each `--by` column of each set of rows. `rated` comes from `rated_class`."""
    found = []
    for rows in scored:
        for column, segments in by_column(rows.segments).items():
            drawn = segments[:MAX_DRAWN]
            inches = (4.8, 1.0 + 0.22 * len(drawn))
            about = f"of {rows.name.lower()} rows by {column}"
            charts = [chart(partial(_draw_losses, drawn, rows), f"Log loss {about}", inches)]
            if rated:
                rates = partial(_draw_rates, drawn, rated)
                charts.append(chart(rates, f"Predicted and observed rates {about}", inches))
            else:
                charts.append(chart(partial(_draw_accuracies, drawn, rows), f"Accuracy {about}", inches))
            found.append(Breakdown(column, rows, segments, len(drawn), charts))
    return found


def _draw_losses(segments: Sequence[Segment], rows: ScoredRows, axes: Axes) -> None:
    _draw_dots(axes, segments, "log_loss", "segment")
    axes.axvline(rows.quality.headline.log_loss, color=MUTED, dashes=(4, 4), linewidth=1, label="all rows")
    _label_axes(axes, segments, "Log loss")
    # The interval of a pool of two or three rows would leave no room for the others.
    highest = max(each["log_loss"] or 0 for each in segments)
    axes.set_xlim(0, min(axes.get_xlim()[1], 2 * highest) or 1)


def _draw_accuracies(segments: Sequence[Segment], rows: ScoredRows, axes: Axes) -> None:
    _draw_dots(axes, segments, "accuracy", "segment")
    axes.axvline(rows.quality.headline.accuracy, color=MUTED, dashes=(4, 4), linewidth=1, label="all rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _label_axes(axes, segments, "Accuracy")


def _draw_rates(segments: Sequence[Segment], rated: str, axes: Axes) -> None:
    _draw_dots(axes, segments, "observed", "observed")
    predicted = np.array([each["predicted"] for each in segments], float)
    positions = np.arange(len(segments))
    axes.plot(predicted, positions, "D", color=ORANGE, fillstyle="none", markersize=6, label="predicted")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _label_axes(axes, segments, f"Rate of {_short(rated, 2 * MAX_NAME)}")


def _draw_dots(axes: Axes, segments: Sequence[Segment], metric: str, label: str) -> None:
    """Draw each segment's metric and interval. An undefined one becomes NaN, which is not drawn."""
    positions = np.arange(len(segments))
    ends = np.array([each["intervals"][metric] or [np.nan, np.nan] for each in segments], float)
    axes.hlines(positions, *ends.T, color=BLUE, alpha=0.35, linewidth=3)
    axes.plot(
        np.array([each.get(metric) for each in segments], float), positions, "o", color=BLUE, label=label
    )


def _label_axes(axes: Axes, segments: Sequence[Segment], title: str) -> None:
    axes.set_yticks(range(len(segments)), [_short(each["value"]) for each in segments])
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set(xlabel=title, ylim=(len(segments) - 0.5, -0.5))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), **ONE_ROW_LEGEND)


def _short(text: str, length: int = MAX_NAME) -> str:
    line = "".join(character if character.isprintable() else " " for character in text[: length + 1])
    return short_label(line, length)
