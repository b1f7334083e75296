"""The model report's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from polylogit.artifact.records import AlphaTried
from polylogit.metrics.quality import Quality
from polylogit.report.charts import BLUE, MUTED, ORANGE, chart
from polylogit.scoring.intervals import wilson
from polylogit.values.table import Array

IN_A_ROW: Any = {"ncols": 3, "borderaxespad": 0.2, "columnspacing": 1.2, "handletextpad": 0.4}


def reliability(quality: Quality) -> Markup:
    weight, stated, happened = quality.reliability
    used = weight > 0
    share = weight / (weight.sum() or 1)

    def draw(axes: Axes) -> None:
        middles = (np.arange(len(weight)) + 0.5) / len(weight)
        bars = axes.bar(middles, share, 0.85 / len(weight), color=BLUE, alpha=0.16, label="share of the rows")
        diagonal = _unit_square(axes, "perfect")
        given = stated[used] / weight[used]
        came_true = happened[used] / weight[used]
        axes.vlines(given, *wilson(came_true, share[used] * quality.scores.rows), color=BLUE, alpha=0.35)
        (dots,) = axes.plot(given, came_true, "o", color=BLUE, label="this model", clip_on=False)
        axes.set(xlabel="Probability given", ylabel="How often it came true")
        axes.legend(handles=[dots, diagonal, bars], loc="lower left", bbox_to_anchor=(0, 1), **IN_A_ROW)

    return chart(draw, f"Reliability diagram, with a calibration error of {quality.calibration_error:.4f}")


def roc(quality: Quality, threshold: float) -> Markup | None:
    if (curve := quality.roc()) is None:
        return None

    def draw(axes: Axes) -> None:
        axes.plot(*curve, color=BLUE, label=f"this model, AUC {quality.auc:.3f}", clip_on=False)
        used = quality.cuts[threshold] / quality.actual
        axes.plot(*used, "o", color=ORANGE, markersize=7, label=f"threshold {threshold:.3g}", clip_on=False)
        _unit_square(axes, "chance")
        axes.set(xlabel="False positive rate", ylabel="True positive rate (recall)")
        axes.legend(loc="lower right")

    return chart(draw, f"ROC curve, with an area of {quality.auc:.3f} under it")


def alpha_path(path: Sequence[AlphaTried], chosen: float) -> Markup | None:
    if len(path) < 2:
        return None
    losses = {step["alpha"]: step["log_loss"] for step in path if step["log_loss"] is not None}

    def draw(axes: Axes) -> None:
        axes.semilogx(list(losses), list(losses.values()), "o-", color=BLUE)
        axes.axvline(chosen, color=ORANGE, dashes=(3, 2), label=f"chosen: {chosen:.3g}")
        axes.set_xticks(list(losses)[:: 1 + len(losses) // 5])
        axes.xaxis.set_major_formatter("{x:.3g}")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel="Alpha (a stronger penalty to the right)", ylabel="Held-out log loss")
        axes.legend()

    return chart(draw, f"Held-out log loss for {len(path)} values of alpha, of which {chosen:.3g} was chosen")


def convergence(history: Sequence[float]) -> Markup | None:
    gaps: Array = np.array(history) - min(history, default=0)
    if len(steps := np.flatnonzero(gaps > 0)) < 2:
        return None

    def draw(axes: Axes) -> None:
        axes.semilogy(steps, gaps[steps], "o-" if len(steps) <= 40 else "-", color=BLUE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Iteration", ylabel="Objective, above its final value")

    return chart(draw, f"The objective over {len(history) - 1} iterations")


def _unit_square(axes: Axes, diagonal: str) -> Line2D:
    axes.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    return axes.plot([0, 1], [0, 1], color=MUTED, dashes=(4, 4), linewidth=1, label=diagonal)[0]
