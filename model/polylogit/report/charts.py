"""Matplotlib charts as inline SVG, in the colours of `style.css`."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

INK = "#1b2430"
MUTED = "#5b6675"
RULE = "#e3e7ed"
BLUE = "#2360c9"
ORANGE = "#c9601a"
GREEN = "#1c7c4d"
RED = "#bd2c2c"
SIGNED = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE])
_CSS_VARIABLES = {
    INK: "ink",
    MUTED: "muted",
    RULE: "rule",
    BLUE: "blue",
    ORANGE: "orange",
    GREEN: "green",
    RED: "red",
}

_STYLE: Any = {
    # The browser sets the text, so that every script shows, and a `$` is a dollar and not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, RED, MUTED]})",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "legend.frameon": False,
}


def chart(
    draw: Callable[[Axes], object], description: str, inches: tuple[float, float] = (4.8, 3.3), salt: str = ""
) -> Markup:
    """Return what `draw` puts on a pair of axes, as SVG. A screen reader says `description` instead.

    The default size suits one cell of a `.grid`, and stays legible at a phone's width. `salt` tells apart
    the charts of one description in one page.
    """
    # A user's own matplotlibrc is set aside. The salt makes the IDs repeatable, and apart between charts.
    style = matplotlib.rcParamsDefault | _STYLE | {"svg.hashsalt": salt + description}
    del style["backend"]
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # Matplotlib's font only measures
        figure = Figure(inches, layout="constrained")
        axes = figure.add_subplot()
        draw(axes)
        for axis, scale in ((axes.xaxis, axes.get_xscale()), (axes.yaxis, axes.get_yscale())):
            if scale == "log" and axis.isDefault_majfmt:  # whose own labels are mathematics
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        file = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=no_metadata, transparent=True)
    attributes, _, body = file.getvalue().partition("<svg ")[2].partition(">")
    view_box = attributes.partition('viewBox="')[2].partition('"')[0]
    opening_tag = Markup('<svg class="chart" role="img" aria-label="{}" viewBox="{}">')
    return opening_tag.format(description, view_box) + Markup(_inline(body))


def _inline(svg: str) -> str:
    """Fit an SVG to share a page: no style sheet, no IDs that every chart has, and the page's colours."""
    svg = re.sub(r"<style.*?</style>", "", svg)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    return re.sub(r"<[^>]*>", lambda tag: _themed(tag[0]), svg)


def _themed(tag: str) -> str:
    for colour, name in _CSS_VARIABLES.items():
        tag = tag.replace(f": {colour}", f": var(--{name})")
    return tag
