"""The report's charts of calibration, of training, and of the choice of a threshold for two classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from polylogit.artifact.training_info import AlphaScore
from polylogit.metrics.classification import Quality
from polylogit.report.charts import BLUE, GREEN, MUTED, ORANGE, chart
from polylogit.schema.decision import Costs
from polylogit.scoring.intervals import wilson
from polylogit.values.table import Array

ONE_ROW_LEGEND: Any = {"ncols": 3, "borderaxespad": 0.2, "columnspacing": 1.2, "handletextpad": 0.4}
DECILES = 10


def reliability(quality: Quality) -> Markup:
    weight, confidence, outcome = quality.reliability
    used = weight > 0
    share = weight / (weight.sum() or 1)

    def draw(axes: Axes) -> None:
        middles = (np.arange(len(weight)) + 0.5) / len(weight)
        bars = axes.bar(middles, share, 0.85 / len(weight), color=BLUE, alpha=0.16, label="share of the rows")
        diagonal = _unit_square(axes, "perfect")
        given = confidence[used] / weight[used]
        came_true = outcome[used] / weight[used]
        axes.vlines(given, *wilson(came_true, share[used] * quality.scores.rows), color=BLUE, alpha=0.35)
        (dots,) = axes.plot(given, came_true, "o", color=BLUE, label="this model", clip_on=False)
        axes.set(xlabel="Probability given", ylabel="How often it came true")
        axes.legend(handles=[dots, diagonal, bars], loc="lower left", bbox_to_anchor=(0, 1), **ONE_ROW_LEGEND)

    return chart(draw, f"Reliability diagram, with a calibration error of {quality.calibration_error:.4f}")


def roc(quality: Quality, threshold: float) -> Markup | None:
    curve = quality.roc()
    if curve is None:
        return None

    def draw(axes: Axes) -> None:
        axes.plot(*curve, color=BLUE, label=f"this model, AUC {quality.auc:.3f}", clip_on=False)
        used = quality.cuts[threshold] / quality.actual
        axes.plot(*used, "o", color=ORANGE, markersize=7, label=f"threshold {threshold:.3g}", clip_on=False)
        _unit_square(axes, "chance")
        axes.set(xlabel="False positive rate", ylabel="True positive rate (recall)")
        axes.legend(loc="lower right")

    return chart(draw, f"ROC curve, with an area of {quality.auc:.3f} under it")


def alpha_path(path: Sequence[AlphaScore], chosen: float) -> Markup | None:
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
    steps = np.flatnonzero(gaps > 0)
    if len(steps) < 2:
        return None

    def draw(axes: Axes) -> None:
        axes.semilogy(steps, gaps[steps], "o-" if len(steps) <= 40 else "-", color=BLUE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Iteration", ylabel="Objective, above its final value")

    return chart(draw, f"The objective over {len(history) - 1} iterations")


def _unit_square(axes: Axes, diagonal: str) -> Line2D:
    """Set both axes to run from 0% to 100%, and draw the diagonal with this label."""
    axes.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    return axes.plot([0, 1], [0, 1], color=MUTED, dashes=(4, 4), linewidth=1, label=diagonal)[0]


class Decile(NamedTuple):
    rate: float  # the share of its rows that are of the class to flag
    lift: float  # that, over the share of all rows
    found: float  # the share of that class which it and those before it hold


class Decisions(NamedTuple):
    precision_recall: Markup
    deciles: list[Decile]
    cost: Markup
    cheapest: float  # the threshold of the least cost on these rows


def decisions(quality: Quality, threshold: float, costs: Costs | None, positive: int = 1) -> Decisions | None:
    """Return the aids to choosing a threshold, or None unless the rows hold both of two classes.

    `positive` is the index of the class to flag.
    """
    if quality.ranks is None or not quality.actual.all():
        return None
    log_odds = quality.ranks.steps[::-1] * quality.ranks.width
    thresholds = np.append(1, 1 / (1 + np.exp(-log_odds)))
    mean_costs = _mean_cost(quality, costs or (1, 1), _flagged(quality))
    in_use = float(_mean_cost(quality, costs or (1, 1), quality.cuts[threshold]))
    positive_quality = quality.with_positive(positive)
    flagged = _flagged(positive_quality)
    return Decisions(
        _precision_recall_chart(positive_quality, flagged[:, 1:], threshold),
        _deciles(flagged),
        _cost_chart(thresholds, mean_costs, threshold, in_use),
        float(thresholds[mean_costs.argmin()]),
    )


def _flagged(quality: Quality) -> Array:
    """Return the weight of each class that is flagged [2, points], from no row to all."""
    return np.asarray(quality.actual[:, None] * quality.roc())


def _mean_cost(quality: Quality, costs: Costs, flagged: Array) -> Array:
    false_positives = flagged[0]
    false_negatives = quality.actual[1] - flagged[1]
    return np.asarray((costs[0] * false_positives + costs[1] * false_negatives) / quality.actual.sum())


def _precision_recall_chart(quality: Quality, flagged: Array, threshold: float) -> Markup:
    flagged = flagged[:, flagged.any(axis=0)]
    recall = flagged[1] / quality.actual[1]
    precision = flagged[1] / flagged.sum(axis=0)
    average = float(np.diff(recall, prepend=0) @ precision)
    used = quality.cuts[threshold]

    def draw(axes: Axes) -> None:
        axes.plot(recall, precision, color=BLUE, label=f"average precision {average:.3f}", clip_on=False)
        if used.any():
            point = used[1] / quality.actual[1], used[1] / used.sum()
            axes.plot(
                *point, "o", color=ORANGE, markersize=7, label=f"threshold {threshold:.3g}", clip_on=False
            )
        chance = quality.actual[1] / quality.actual.sum()
        axes.axhline(chance, color=MUTED, dashes=(4, 4), linewidth=1, label="chance")
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, 0))
        axes.legend(loc="upper right" if average < 0.5 else "lower left")

    return chart(draw, f"Precision-recall curve, with an average precision of {average:.3f}")


def _deciles(flagged: Array) -> list[Decile]:
    """Return the lift of each tenth of the rows, the likeliest first. Tied rows are shared out evenly."""
    rows = flagged.sum(axis=0)
    total = flagged[1, -1]
    found = np.interp(np.linspace(0, rows[-1], DECILES + 1), rows, flagged[1]) / total
    lifts = np.diff(found) * DECILES
    return [
        Decile(lift * total / rows[-1], lift, share) for lift, share in zip(lifts, found[1:], strict=True)
    ]


def _cost_chart(thresholds: Array, mean_costs: Array, threshold: float, in_use: float) -> Markup:
    best = mean_costs.argmin()

    def draw(axes: Axes) -> None:
        axes.plot(
            np.append(thresholds, 0), np.append(mean_costs, mean_costs[-1]), color=BLUE, drawstyle="steps-pre"
        )
        axes.plot(threshold, in_use, "o", color=ORANGE, markersize=7, label=f"in use: {in_use:.4f}", zorder=3)
        axes.plot(
            thresholds[best],
            mean_costs[best],
            "D",
            color=GREEN,
            label=f"least: {mean_costs[best]:.4f}",
            zorder=3,
        )
        # Flagging every row, or none, may cost so much that the rest would look flat.
        top = 1.05 * min(mean_costs.max(), max(2 * min(mean_costs[0], mean_costs[-1]), in_use))
        axes.set(xlim=(0, 1), ylim=(0, top), xlabel="Threshold", ylabel="Mean cost of a row")
        axes.legend()

    return chart(draw, f"Cost against threshold, which is least at {thresholds[best]:.3g}")
