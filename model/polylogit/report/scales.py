"""Where values lie along a curve's axis: evenly or, if that would crowd the rows, on an asinh scale.

    position = asinh((value − centre) / unit)

That is even within a `unit` of the centre and logarithmic beyond, on both sides. So it takes zeros and
negative values, and suits a long tail as well as one outlier.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polylogit.values.table import Array

# These are shares of the axis that the middle 80% of the rows fill. A normal sample fills about a third.
MIN_FILLED = 0.2
FAIRLY_FILLED = 0.25
WELL_FILLED = 0.4
NEARLY = 0.85  # as a share of the best fill of any scale
LEVELS = np.linspace(0.1, 0.9, 5)  # the quantiles are few, so that clumps of rows do not count
# A unit below this share of the quantiles' range splits one hump of rows in two, so it is used sparingly.
MIN_MIDDLE_UNIT = 0.35
MAX_COUNTED = 30  # a range of whole numbers that has room for each
UNITS = np.logspace(-0.5, -9, 35)  # that are tried, as shares of the range
TICKS = 6
ROUND_MULTIPLES = (10, 5, 2, 1)


@dataclass(frozen=True)
class Scale:
    centre: float = 0
    unit: float | None = None  # None for an even scale

    @classmethod
    def of(cls, knots: Array, shares: Array) -> "Scale":
        """Choose the most even scale that the rows fill well or, failing that, nearly as well as any."""
        span = knots[-1] - knots[0]
        if (is_whole(knots) and span <= MAX_COUNTED) or np.count_nonzero(shares) < 2:
            return cls()
        # A value that most rows have needs no more room than any other.
        shares = np.minimum(shares, np.sort(shares)[-2])
        quantiles = np.interp(LEVELS, (shares.cumsum() - shares / 2) / shares.sum(), knots)
        if cls().filled(knots, quantiles) >= MIN_FILLED:
            return cls()
        median = float(np.median(quantiles))
        scales = []
        wanted = []
        for unit in span * UNITS:
            splits_hump = unit < MIN_MIDDLE_UNIT * np.ptp(quantiles)
            scales += [cls(knots[0], unit), cls(knots[-1], unit), cls(median, unit)]
            wanted += [WELL_FILLED, WELL_FILLED, FAIRLY_FILLED if splits_hump else WELL_FILLED]
        filled = np.array([scale.filled(knots, quantiles) for scale in scales])
        return scales[int(np.argmax(filled >= np.minimum(wanted, NEARLY * filled.max())))]

    def filled(self, knots: Array, quantiles: Array) -> float:
        """Return the share of the axis that the quantiles would span if all their gaps were typical."""
        gaps = np.diff(np.unique(self.positions(quantiles)))
        return float(np.exp(np.log(gaps).mean()) * len(gaps) / np.ptp(self.positions(knots)))

    def positions(self, values: Array) -> Array:
        return values if self.unit is None else np.arcsinh((values - self.centre) / self.unit)

    def values(self, positions: Array) -> Array:
        return positions if self.unit is None else np.sinh(positions) * self.unit + self.centre

    def spaced(self, knots: Array, count: int) -> Array:
        """Return `count` evenly spaced positions, from the first knot's to the last's."""
        first, last = self.positions(knots[[0, -1]])
        return np.linspace(first, last, count)

    def ticks(self, knots: Array, is_date: bool) -> dict[float, str]:
        """Return round values, about evenly spaced along the axis, with their labels."""
        targets = self.spaced(knots, TICKS)
        gap = targets[1] - targets[0]
        labels = {}
        for target in targets:
            low, near, high = self.values(target + gap * np.array([-0.2, 0, 0.2]))
            candidates = _round_dates(near) if is_date else _round_numbers(near)
            for value, label in candidates:
                if low <= value <= high:
                    labels[value] = label
                    break
        return labels


def is_whole(knots: Array) -> bool:
    return bool((knots == knots.round()).all())


def _round_numbers(near: float) -> Iterator[tuple[float, str]]:
    """Yield round numbers near a value with their labels, the roundest first."""
    yield 0, "0"
    first = math.floor(math.log10(abs(near) or 1))
    for power in range(first, first - 9, -1):
        for multiple in ROUND_MULTIPLES:
            step = multiple * 10.0**power
            value = round(near / step) * step
            yield value, _number_label(value)


def _number_label(value: float) -> str:
    """Return a label that is short enough to stand beside its neighbours."""
    label = f"{value:.9g}"
    for suffix, size in (("k", 1e3), ("M", 1e6), ("bn", 1e9)):
        if max(size, 1e4) <= abs(value) < 1000 * size and value % (size / 10) == 0:
            label = f"{value / size:g}{suffix}"
    return "−" + label[1:] if value < 0 else label


def _round_dates(near: float) -> Iterator[tuple[float, str]]:
    """Yield the starts of the years, months and days on either side, in days from 1970."""
    day = np.datetime64(math.floor(near), "D")
    for unit in ("Y", "M", "D"):
        start = day.astype(f"datetime64[{unit}]")
        for each in (start, start + np.timedelta64(1, unit)):
            yield float(each.astype("datetime64[D]").astype(np.int64)), str(each)
