"""The report's charts of curves and pairs."""

from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from polylogit.report.charts import MUTED, RULE, SIGNED, chart
from polylogit.runtime.effects import Effect, short_label
from polylogit.table import Array
from polylogit.transforms.quantities import VALUE_NAMES

MOST_LINES = 5  # one for each colour
BARS = 30
TAIL = 0.005  # of the rows at either end, which are left out if they would squeeze the rest
MOST_LABEL = 16  # characters
_TIGHT: Any = {"borderaxespad": 0.2, "columnspacing": 1.0, "handlelength": 1.2, "handletextpad": 0.4}


def curve(effect: Effect) -> Markup:
    """The curve over its column's histogram."""
    [axis] = effect.grid.axes
    knots = np.array(axis.knots)
    shares = effect.shares[: len(knots)]
    low, high = _span(knots, shares)
    classes = effect.strongest(MOST_LINES)

    def draw(axes: Axes) -> None:
        _histogram(axes.twinx(), knots, shares, low, high)
        axes.set_zorder(1)
        axes.axhline(0, color=MUTED, linewidth=0.8)
        x = np.unique(knots.clip(low, high))
        lines = [axes.plot(x, np.interp(x, knots, effect.values[at, : len(knots)]))[0] for at in classes]
        margin = (high - low) / 50
        axes.set(xlim=(low - margin, high + margin), ylabel="Contribution to the log-odds")
        if effect.is_date[0]:  # Matplotlib counts days from 1970 too
            days = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(days)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(days))  # type: ignore[no-untyped-call]
        elif axis.part in VALUE_NAMES:
            axes.set_xticks(knots, effect.cell_names[0][: len(knots)], fontsize=8)
        else:
            axes.locator_params("x", nbins=5)
        if len(effect.classes) > 1:
            labels = [short_label(effect.classes[at], MOST_LABEL) for at in classes]
            columns = len(labels) if sum(map(len, labels)) < 25 else 3
            axes.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **_TIGHT)

    return chart(draw, f"The curve of {effect.grid.title}", (4.4, 2.9))


def _span(knots: Array, shares: Array) -> tuple[float, float]:
    below = shares.cumsum() / (shares.sum() or 1)
    low, high = knots[below.searchsorted([TAIL, 1 - TAIL]).clip(max=len(knots) - 1)]
    return (low, high) if 0 < high - low < (knots[-1] - knots[0]) / 2 else (knots[0], knots[-1])


def _histogram(axes: Any, knots: Array, shares: Array, low: float, high: float) -> None:
    """A knot's rows are spread over the values that are nearest to it. Whole numbers get a bar each."""
    is_whole = (knots == knots.round()).all() and high - low <= 2 * BARS
    edges = np.arange(low - 0.5, high + 1) if is_whole else np.linspace(low, high, BARS + 1)
    margin = 0.5 * is_whole
    bounds = np.concatenate([[knots[0] - margin], (knots[1:] + knots[:-1]) / 2, [knots[-1] + margin]])
    heights = np.diff(np.interp(edges, bounds, np.append(0, shares.cumsum())))
    axes.bar(edges[:-1], heights, np.diff(edges) * 0.9, align="edge", color=MUTED, alpha=0.2)
    axes.set_ylim(0, 2.5 * (heights.max() or 1))
    axes.set_axis_off()


def heat_map(effect: Effect) -> Markup:
    """For the class that the pair moves most. A cell that no training row is near is grey."""
    [strongest] = effect.strongest(1)
    values: Any = np.ma.masked_where(effect.shares == 0, effect.values[strongest]).T
    limit = np.abs(values).max() or 1
    across, up = ([short_label(name, MOST_LABEL) for name in names] for names in effect.cell_names)

    def draw(axes: Axes) -> None:
        colours = SIGNED.with_extremes(bad=RULE)
        mesh = axes.pcolormesh(values, cmap=colours, vmin=-limit, vmax=limit)
        axes.figure.colorbar(mesh, fraction=0.05, pad=0.03).outline.set_visible(False)
        axes.set_xticks(np.arange(len(across)) + 0.5, across, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(np.arange(len(up)) + 0.5, up)
        axes.tick_params(labelsize=8, length=0)
        axes.set_xlabel(short_label(effect.grid.axes[0].quantity.name, 40))
        axes.set_ylabel(short_label(effect.grid.axes[1].quantity.name, 32))
        axes.grid(False)

    return chart(draw, f"A heat map of {effect.grid.title}", (4.4, 3.6))
