"""The report's charts of curves and pairs."""

from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from polylogit.report.charts import MUTED, RULE, SIGNED, chart
from polylogit.report.scales import Scale, is_whole
from polylogit.runtime.effects import Effect, short_label
from polylogit.transforms.axes import VALUE_NAMES
from polylogit.values.table import Array

MAX_LINES = 5  # one for each colour
BARS = 30
MAX_BAR_RATIO = 4  # of the tallest bar to the next
SPIKE = 0.15  # a knot with more of the rows than this has them at its very value
POINTS = 80  # of a line on an uneven axis, besides its knots
TAIL = 0.01  # of the rows at either end, where a line may leave the chart
MAX_LABEL_LENGTH = 16  # characters
_TIGHT_LEGEND: Any = {"borderaxespad": 0.2, "columnspacing": 1.0, "handlelength": 1.2, "handletextpad": 0.4}


class Curve(NamedTuple):
    """A chart, and what its caption must say of it."""

    effect: Effect
    chart: Markup
    is_compressed: bool  # whether its axis is uneven
    off_chart: list[float]  # the least and the greatest value of its lines, each if it is off the chart
    clipped_share: float | None  # the share of the rows in a bar that is cut short


def curve(effect: Effect, salt: str = "") -> Curve:
    """Draw the curve and its band over its column's histogram. `salt` is as for `chart`."""
    [axis] = effect.spline.axes
    knots = np.array(axis.knots)
    shares = effect.shares[: len(knots)]
    classes = effect.strongest(MAX_LINES)
    values = effect.values[classes, : len(knots)]
    margins = np.zeros_like(values) if effect.margins is None else effect.margins[classes, : len(knots)]
    scale = Scale.of(knots, shares)
    bottom, top = _limits(values, margins, shares)
    edges, heights = _row_histogram(knots, shares, scale)
    tallest = MAX_BAR_RATIO * np.sort(heights)[-2] or 1  # since one towering bar would hide the others

    def draw(axes: Axes) -> None:
        _draw_bars(axes.twinx(), edges, heights.clip(max=tallest))
        axes.set_zorder(1)
        axes.axhline(0, color=MUTED, linewidth=0.8)
        points = _points(knots, scale)
        x = scale.positions(points)
        lines = []
        for line_values, margin in zip(values, margins, strict=True):
            y = np.interp(points, knots, line_values)
            lines += axes.plot(x, y)
            if margin.any():
                half_width = np.interp(points, knots, margin)
                opacity = 0.2 if len(classes) == 1 else 0.12
                axes.fill_between(
                    x, y - half_width, y + half_width, color=lines[-1].get_color(), alpha=opacity, lw=0
                )
        axes.set_xmargin(0.02)
        axes.set(ylim=(bottom, top), ylabel="Contribution to the log-odds")
        _label_values(axes, effect, scale)
        if len(effect.classes) > 1:
            labels = [short_label(effect.classes[index], MAX_LABEL_LENGTH) for index in classes]
            columns = len(labels) if sum(map(len, labels)) < 25 else 3
            axes.legend(
                lines, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **_TIGHT_LEGEND
            )

    drawn = chart(draw, f"The curve of {effect.spline.title}", (4.4, 2.9), salt)
    off_chart = [float(value) for value in (values.min(), values.max()) if not bottom <= value <= top]
    clipped_share = float(heights.max()) if heights.max() > tallest else None
    return Curve(effect, drawn, scale.unit is not None, off_chart, clipped_share)


def _points(knots: Array, scale: Scale) -> Array:
    """Between knots a curve is straight in the column's own units, so on an uneven axis it bends."""
    if scale.unit is None:
        return knots
    return np.union1d(knots, scale.values(scale.spaced(knots, POINTS)[1:-1]))


def _limits(values: Array, margins: Array, shares: Array) -> tuple[float, float]:
    """Return limits that hold all lines and bands, unless a few rows at the ends would flatten the rest."""
    below = shares.cumsum() / (shares.sum() or 1)
    first, last = below.searchsorted([TAIL, 1 - TAIL]).clip(max=len(shares) - 1)
    lows = np.minimum(values - margins, 0)
    highs = np.maximum(values + margins, 0)
    low = lows[:, first : last + 1].min()
    high = highs[:, first : last + 1].max()
    # Where one value has nearly all the rows, the ends are all that there is to see.
    slack = (high - low) / 2 if first < last and high > low else np.inf
    low = max(lows.min(), low - slack)
    high = min(highs.max(), high + slack)
    padding = (high - low) / 20 or 1
    return low - padding, high + padding


def _label_values(axes: Axes, effect: Effect, scale: Scale) -> None:
    [axis] = effect.spline.axes
    [is_date] = effect.is_date
    knots = np.array(axis.knots)
    if axis.part in VALUE_NAMES:
        axes.set_xticks(knots, effect.cell_names[0][: len(knots)], fontsize=8)
    elif scale.unit is not None:
        ticks = scale.ticks(knots, is_date)
        axes.set_xticks(scale.positions(np.array(list(ticks))), list(ticks.values()))
        if is_date:
            axes.tick_params("x", labelsize=7.5)
    elif is_date:  # Matplotlib counts days from 1970 too
        days = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(days)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(days))  # type: ignore[no-untyped-call]
    else:
        axes.locator_params("x", nbins=6, integer=is_whole(knots))


def _row_histogram(knots: Array, shares: Array, scale: Scale) -> tuple[Array, Array]:
    """Return the edges and heights. A knot's rows are spread over the part of the axis nearest to it."""
    points = scale.positions(knots)
    has_own_bars = scale.unit is None and is_whole(knots) and points[-1] - points[0] <= 2 * BARS
    if has_own_bars:
        edges = np.arange(points[0] - 0.5, points[-1] + 1)
    else:
        edges = np.linspace(points[0], points[-1], BARS + 1)
    # But the rows of a very common value, or of a whole number in a run of them, are at the value itself.
    is_exact = shares > SPIKE
    if is_whole(knots):
        is_exact |= np.convolve(np.diff(knots) > 1, [1, 1]) == 0
    bounds = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    heights = np.diff(np.interp(edges, bounds, np.append(0, (shares * ~is_exact).cumsum())))
    heights += np.histogram(points[is_exact], edges, weights=shares[is_exact])[0]
    return edges, heights


def _draw_bars(axes: Any, edges: Array, heights: Array) -> None:
    widths = np.diff(edges)
    axes.bar(edges[:-1] + widths / 2, heights, widths * 0.9, color=MUTED, alpha=0.2)
    axes.set_xmargin(0.02)
    axes.set_ylim(0, 2.5 * (heights.max() or 1))
    axes.set_axis_off()


def heat_map(effect: Effect) -> Markup:
    """Draw a pair for the class that it moves most. A cell that no training row is near is grey."""
    [strongest] = effect.strongest(1)
    values: Any = np.ma.masked_where(effect.shares == 0, effect.values[strongest]).T
    limit = np.abs(values).max() or 1
    across = [short_label(name, MAX_LABEL_LENGTH) for name in effect.cell_names[0]]
    up = [short_label(name, MAX_LABEL_LENGTH) for name in effect.cell_names[1]]

    def draw(axes: Axes) -> None:
        colours = SIGNED.with_extremes(bad=RULE)
        mesh = axes.pcolormesh(values, cmap=colours, vmin=-limit, vmax=limit)
        axes.figure.colorbar(mesh, fraction=0.05, pad=0.03).outline.set_visible(False)
        axes.set_xticks(np.arange(len(across)) + 0.5, across, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(np.arange(len(up)) + 0.5, up)
        axes.tick_params(labelsize=8, length=0)
        axes.set_xlabel(short_label(effect.spline.axes[0].quantity.name, 40))
        axes.set_ylabel(short_label(effect.spline.axes[1].quantity.name, 32))
        axes.grid(False)

    return chart(draw, f"A heat map of {effect.spline.title}", (4.4, 3.6))
