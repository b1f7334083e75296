"""Divides each `--by` column into segments. They depend on the rows, and never on how those are chunked."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from functools import partial
from typing import NamedTuple

import numpy as np

from polylogit.artifact.training_info import SegmentKind
from polylogit.errors import DataError, Option, quoted
from polylogit.metrics.classification import Ranks
from polylogit.rows import Rows
from polylogit.values.dates import days
from polylogit.values.table import Array, Strings, Values

MIN_ROWS = 20  # smaller segments are pooled
MAX_SEGMENTS = 1_000  # of a column of text: its commonest values
MAX_COUNTED = 10_000  # of its distinct values at a time
MAX_DISTINCT_NUMBERS = 2**17  # past these, neighbours are counted together
FEW_NUMBERS = 24  # up to so many distinct ones are a segment each, and so are years
FIRST_YEAR = 1900
LAST_YEAR = 2100
MAX_RANGES = 10
ROWS_IN_RANGE = 100
ENOUGH_PERIODS = 5
POOLED, MISSING, FIRST_NAMED = range(3)  # the numbers of the segments

SegmentValues = Mapping[str, Values]  # by column: strings, float64 numbers, or dates as datetime64[D]


class SegmentName(NamedTuple):
    value: str
    kind: SegmentKind = "value"
    bounds: list[float | None] | None = None


@dataclass(frozen=True)
class Segmenter:
    """Assigns the values of one column to numbered segments."""

    column: str
    names: Sequence[SegmentName]
    levels: Mapping[str, int] = field(default_factory=dict)  # of strings: the number of each one's segment
    cuts: Sequence[float] = ()  # of numbers and days: the greatest of each segment but the last

    def name(self, segment: int) -> SegmentName:
        if segment == POOLED:
            return SegmentName("(pooled)", "pooled")
        if segment == MISSING:
            return SegmentName("(missing)", "missing")
        return self.names[segment - FIRST_NAMED]

    def segments(self, cells: Values) -> Array:
        if isinstance(cells, Strings):
            by_code = [self.levels.get(level, POOLED) for level in cells.levels]
            return np.array([*by_code, MISSING])[cells.codes]
        numbers = _as_numbers(cells)
        return np.where(np.isnan(numbers), MISSING, FIRST_NAMED + np.searchsorted(self.cuts, numbers))


def assign_segments(segmenters: Sequence[Segmenter], cells: SegmentValues) -> Array:
    """Return each row's segment in each column, [rows, columns]."""
    return np.column_stack([each.segments(cells[each.column]) for each in segmenters]).astype(np.int16)


def plan_segments(rows: Rows[SegmentValues]) -> list[Segmenter]:
    """Choose each column's segments, in one pass and another for each column of very many strings."""
    segmenters = []
    for (column, is_date), counted in rows.reduce(_count).items():
        if isinstance(counted, _FrequentStrings):
            segmenters.append(_by_string(column, counted, rows))
            continue
        numbers = _from_ordered_ints(counted.steps * round(counted.width))
        if not len(numbers):
            segmenters.append(Segmenter(column, []))
        elif is_date:
            segmenters.append(_by_period(column, numbers, counted.weights[0]))
        else:
            segmenters.append(_by_number(column, numbers, counted.weights[0]))
    return segmenters


def _count(cells: SegmentValues) -> dict[tuple[str, bool], "_FrequentStrings | Ranks"]:
    """Count each column's values. The keys are the column's name, and whether it holds dates."""
    counted: dict[tuple[str, bool], _FrequentStrings | Ranks] = {}
    for column, values in cells.items():
        if isinstance(values, Strings):
            counted[column, False] = _FrequentStrings.of(Counter(values.value_counts()), len(values))
        else:
            numbers = _as_numbers(values)
            steps = _to_ordered_ints(numbers[~np.isnan(numbers)])
            is_date = np.asarray(values).dtype.kind == "M"
            counted[column, is_date] = Ranks.of(1, steps, np.ones((1, len(steps))), MAX_DISTINCT_NUMBERS)
    return counted


# Strings


@dataclass(frozen=True)
class _FrequentStrings:
    """Misra and Gries's summary. It has every string of more than one in MAX_COUNTED of the rows."""

    counts: Counter[str]
    rows: int
    is_exact: bool  # if not, the counts are too low

    @classmethod
    def of(cls, counts: Counter[str], rows: int, is_exact: bool = True) -> "_FrequentStrings":
        if len(counts) <= MAX_COUNTED:
            return cls(counts, rows, is_exact)
        cut = sorted(counts.values())[-MAX_COUNTED - 1]
        return cls(Counter({text: count - cut for text, count in counts.items() if count > cut}), rows, False)

    def __add__(self, other: "_FrequentStrings") -> "_FrequentStrings":
        return _FrequentStrings.of(
            self.counts + other.counts, self.rows + other.rows, self.is_exact and other.is_exact
        )


def _by_string(column: str, frequent: _FrequentStrings, rows: Rows[SegmentValues]) -> Segmenter:
    counts = frequent.counts
    min_rows = MIN_ROWS
    if not frequent.is_exact:
        counts = rows.reduce(partial(_recount, column, frozenset(counts)))
        min_rows = max(MIN_ROWS, 1 + frequent.rows // MAX_COUNTED)  # which rarer ones it has is chance
    large = [text for text, count in counts.items() if count >= min_rows]
    if not large and (not frequent.is_exact or len(counts) > MAX_SEGMENTS):
        raise DataError(
            Option("by"),
            f": column {quoted(column)} has over {MAX_SEGMENTS:,} values, and none is in {min_rows:,} rows. "
            "Choose a column whose values many rows share.",
            code="too_few_rows",
            column=column,
        )
    kept = sorted(large, key=lambda text: (-counts[text], text))[:MAX_SEGMENTS]
    levels = {text: segment for segment, text in enumerate(kept, FIRST_NAMED)}
    return Segmenter(column, list(map(SegmentName, kept)), levels)


def _recount(column: str, wanted: frozenset[str], cells: SegmentValues) -> Counter[str]:
    strings = cells[column]
    assert isinstance(strings, Strings)
    return Counter({text: int(count) for text, count in strings.value_counts().items() if text in wanted})


# Numbers


def _as_numbers(cells: Values) -> Array:
    assert isinstance(cells, np.ndarray)
    return days(cells) if cells.dtype.kind == "M" else cells


def _flip_negatives(bits: Array) -> Array:
    """A negative float's bits fall as it rises, unless all but its sign are flipped."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def _to_ordered_ints(numbers: Array) -> Array:
    """Return floats as integers in the same order. Adding 0 makes −0 the same as 0."""
    return _flip_negatives((numbers + 0.0).view(np.int64))


def _from_ordered_ints(steps: Array) -> Array:
    return _flip_negatives(steps).view(np.float64)


def _by_number(column: str, numbers: Array, counts: Array) -> Segmenter:
    """Make a segment of each distinct number, or else of each range. `numbers` are distinct and sorted."""
    are_years = numbers[0] >= FIRST_YEAR and numbers[-1] <= LAST_YEAR and not (numbers % 1).any()
    if len(numbers) <= FEW_NUMBERS or are_years:
        return Segmenter(
            column, [SegmentName(_format_number(each)) for each in numbers], cuts=numbers[:-1].tolist()
        )
    ranges = min(MAX_RANGES, max(2, int(counts.sum()) // ROWS_IN_RANGE))
    shares = counts.cumsum()[:-1] / counts.sum()
    # Equal numbers stay together, so each cut goes in the gap that is nearest to its quantile.
    gaps = sorted({int(np.abs(shares - step / ranges).argmin()) for step in range(1, ranges)})
    cuts = [_roundest(float(numbers[gap]), float(numbers[gap + 1])) for gap in gaps]
    names = [_range_name(low, high) for low, high in zip([None, *cuts], [*cuts, None], strict=True)]
    return Segmenter(column, names, cuts=cuts)


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits from `low` to below `high`."""
    rounded = (float(Context(digits, ROUND_CEILING).create_decimal(repr(low))) for digits in range(1, 18))
    return next(number for number in rounded if number < high)


def _range_name(low: float | None, high: float | None) -> SegmentName:
    limits = []
    if low is not None:
        limits.append(f"over {_format_number(low)}")
    if high is not None:
        limits.append(f"up to {_format_number(high)}")
    return SegmentName(", ".join(limits), "range", [low, high])


def _format_number(number: float) -> str:
    """Write a number with no more digits than tell it apart, also where it was once a float32."""
    if number % 1 == 0 and abs(number) < 1e16:
        return str(int(number))
    with np.errstate(over="ignore"):
        single = np.float32(number)
    return str(single) if math.isclose(single, number, rel_tol=1e-15) else str(number)


# Dates


def _year(day: np.datetime64) -> str:
    return str(day.astype("datetime64[Y]"))


def _quarter(day: np.datetime64) -> str:
    return f"{_year(day)}-Q{1 + day.astype('datetime64[M]').astype(int) % 12 // 3}"


def _month(day: np.datetime64) -> str:
    return str(day.astype("datetime64[M]"))


def _week(day: np.datetime64) -> str:
    return f"week of {np.busday_offset(day, 0, 'backward', weekmask='Mon')}"


_PERIODS: list[Callable[[np.datetime64], str]] = [_year, _quarter, _month, _week, str]


def _by_period(column: str, dates: Array, counts: Array) -> Segmenter:
    """Segment dates by the longest period that gives enough segments or, where none does, the most."""
    best = Segmenter(column, [])
    best_count = -1
    for period in _PERIODS:
        names = np.array([period(day) for day in dates.astype(np.int64).astype("datetime64[D]")])
        starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))
        large = int(np.count_nonzero(np.add.reduceat(counts, starts) >= MIN_ROWS))
        if large > best_count:
            periods = [SegmentName(name, "period") for name in names[starts].tolist()]
            best = Segmenter(column, periods, cuts=dates[starts[1:] - 1].tolist())
            best_count = large
        if best_count >= ENOUGH_PERIODS:
            break
    return best
