"""The report's aids to choosing a threshold on the probability of the second of two classes."""

from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from polylogit.metrics.quality import Quality
from polylogit.report.charts import BLUE, GREEN, MUTED, ORANGE, chart
from polylogit.schema.decision import Costs
from polylogit.values.table import Array

DECILES = 10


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
    """`positive` is the place of the class to flag. None unless the rows hold both of two classes."""
    if quality.ranks is None or not quality.actual.all():
        return None
    log_odds = quality.ranks.steps[::-1] * quality.ranks.width
    thresholds = np.append(1, 1 / (1 + np.exp(-log_odds)))
    charged = _mean_cost(quality, costs or (1, 1), _flagged(quality))
    in_use = float(_mean_cost(quality, costs or (1, 1), quality.cuts[threshold]))
    flagging = quality.flagging(positive)
    flagged = _flagged(flagging)
    return Decisions(
        _precision_recall(flagging, flagged[:, 1:], threshold),
        _deciles(flagged),
        _cost(thresholds, charged, threshold, in_use),
        float(thresholds[charged.argmin()]),
    )


def _flagged(quality: Quality) -> Array:
    """[2, points]: the weight of each class that is flagged, from no row to all."""
    return np.asarray(quality.actual[:, None] * quality.roc())


def _mean_cost(quality: Quality, costs: Costs, flagged: Array) -> Array:
    return np.asarray(
        (costs[0] * flagged[0] + costs[1] * (quality.actual[1] - flagged[1])) / quality.actual.sum()
    )


def _precision_recall(quality: Quality, flagged: Array, threshold: float) -> Markup:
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
    """The likeliest tenth of the rows first. Tied rows are shared out evenly."""
    rows = flagged.sum(axis=0)
    total = flagged[1, -1]
    found = np.interp(np.linspace(0, rows[-1], DECILES + 1), rows, flagged[1]) / total
    lifts = np.diff(found) * DECILES
    return [
        Decile(lift * total / rows[-1], lift, share) for lift, share in zip(lifts, found[1:], strict=True)
    ]


def _cost(thresholds: Array, charged: Array, threshold: float, in_use: float) -> Markup:
    best = charged.argmin()

    def draw(axes: Axes) -> None:
        axes.plot(
            np.append(thresholds, 0), np.append(charged, charged[-1]), color=BLUE, drawstyle="steps-pre"
        )
        axes.plot(threshold, in_use, "o", color=ORANGE, markersize=7, label=f"in use: {in_use:.4f}", zorder=3)
        axes.plot(
            thresholds[best], charged[best], "D", color=GREEN, label=f"least: {charged[best]:.4f}", zorder=3
        )
        # Flagging every row, or none, may cost so much that the rest would look flat.
        top = 1.05 * min(charged.max(), max(2 * min(charged[0], charged[-1]), in_use))
        axes.set(xlim=(0, 1), ylim=(0, top), xlabel="Threshold", ylabel="Mean cost of a row")
        axes.legend()

    return chart(draw, f"Cost against threshold, which is least at {thresholds[best]:.3g}")
