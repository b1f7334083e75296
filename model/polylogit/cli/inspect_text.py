"""What `inspect` prints of a model with curves and pairs."""

from collections.abc import Iterator, Sequence

import numpy as np

from polylogit.artifact.sections import Importance
from polylogit.cli.output import aligned
from polylogit.runtime.effects import MOST_CURVES, MOST_PAIRS, Effect, most_important, short_label

MAX_RANKED = 40
MAX_KNOTS, MAX_CURVE_CLASSES = 16, 8  # of a curve
MAX_HEADING = 10  # characters of a level


def effect_lines(importance: Sequence[Importance], effects: Sequence[Effect], against: str) -> Iterator[str]:
    rows = [[each.feature, f"{each.importance:.3f}"] for each in importance[:MAX_RANKED]]
    yield from ("", *aligned([["Column or pair", "Importance"], *rows], [1]))
    yield from ("", "Importance is the mean absolute contribution to the log-odds.")
    yield f"Each table below has what is added to a class's log-odds against {against}."
    curves, pairs = most_important(effects)
    if any(effect.errors is not None for effect in curves):
        yield "A curve's 95% band follows each ±."
    for effect in curves:
        yield from ("", f"Curve of {effect.grid.title}", *_curve(effect))
    for effect in pairs:
        yield from _pair(effect)
    yield from (
        "",
        f"At most {MOST_CURVES} curves and {MOST_PAIRS} pairs are shown. --json has all, with every knot.",
    )


def _curve(effect: Effect) -> list[str]:
    [axis] = effect.grid.axes
    [names] = effect.cell_names
    knots = np.unique(np.linspace(0, len(axis.knots) - 1, MAX_KNOTS).round().astype(int))
    classes = effect.strongest(MAX_CURVE_CLASSES)
    rows = [
        [names[cell], *(_with_band(effect, place, cell) for place in classes)]
        for cell in [*knots, *range(len(axis.knots), axis.width)]
    ]
    heading = ["Value", *(str(effect.classes[place]) for place in classes)]
    return aligned([heading, *rows], range(len(heading)))


def _with_band(effect: Effect, place: int, cell: int) -> str:
    value = _signed(effect.values[place, cell])
    margins = effect.margins
    return value if margins is None else f"{value} ±{margins[place, cell]:.2f}"


def _pair(effect: Effect) -> list[str]:
    down, across = (axis.quantity.name for axis in effect.grid.axes)
    [strongest] = effect.strongest(1)
    names, heading = effect.cell_names
    if not effect.grid.axes[1].knots:
        heading = [short_label(level, MAX_HEADING) for level in heading]
    rows = [[name, *map(_signed, row)] for name, row in zip(names, effect.values[strongest], strict=True)]
    title = f"Pair {effect.grid.title}, for class {effect.classes[strongest]}: {down} down, {across} across"
    return ["", title, *aligned([["", *heading], *rows], range(len(heading) + 1))]


def _signed(value: float) -> str:
    return f"{value:+.2f}"
