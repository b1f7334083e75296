"""Tells from a column's statistics whether it holds categories, text, identifiers or measurements.

Whole numbers may name a row, as a loan's number does, and measure nothing. A column's name may say so.
Otherwise its distribution does: a measurement thins out towards its ends, while serial numbers are as dense
there as in the middle.
"""

import re
from collections import Counter
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from polylogit.training.column_stats import FEW_ROWS, LongIntegerSample, NumberStats, StringStats
from polylogit.transforms import tokenization
from polylogit.values.table import Array

StringKind: TypeAlias = Literal["text", "categorical", "identifier"]

ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|index|key|no|nr|row|rownames|rownumber|rowid)\W*$|^id[\W_])|I[dD]$"
)
VERSION = re.compile(r"v?[0-9]{1,3}(?:\.[0-9]{1,3}){2}")
PROSE_WORDS = 3
PROSE_LEVELS = 50
_SEPARATED = re.compile(r"[\s|;,+*#]+")


MIN_DISTINCT_SHARE = 0.75
MIN_UNNAMED_VALUES = 100  # fewer show no shape
MIN_UNNAMED_MEDIAN = 100_000
MAX_END_WIDTH = 2.5  # of the outer tenths, against the usual tenth. A bell's is 4 or more
MAX_FALLING_SHARE = 0.05  # of the steps from row to row, in a column that counts up
LABEL_BINS = 5
MAX_P_VALUE = 1e-3

_EXACT_BELOW = 2.0**53  # a float merges the neighbours of a larger number
_YEAR = 365.25 * 86_400
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#")
_SERIAL_ENDING = re.compile(
    r"#|acct|account|code|identifier|invoice|num|number|nummer|phone|ref|reference|seq|serial|sku"
)
_MEASUREMENT_WORD = re.compile(
    r"(?:amount|amt|area|at|balance|byte|cent|cost|count|date|distance|duration|easting|epoch|income|lat"
    r"|latitude|lon|longitude|mileage|ms|northing|odometer|pop|population|price|revenue|salary|sale|second"
    r"|size|time|timestamp|total|ts|value|volume)s?"
)


def kind_of_strings(name: str, column: StringStats) -> StringKind:
    is_varied = column.distinct > min(PROSE_LEVELS, column.present / 2)
    if is_varied and column.words >= PROSE_WORDS * column.present:
        return "text"
    if column.present <= FEW_ROWS or all(map(VERSION.fullmatch, column.sample)):
        return "categorical"
    if column.distinct > column.present / 2 and not ID_NAME.search(name) and _share_words(column.sample):
        return "text"
    return "identifier" if column.distinct >= 0.95 * column.present else "categorical"


def _share_words(values: list[str]) -> bool:
    """Whether most have several parts, and a word that some others have: `BAKERY 48213`, or `a|b|c`.

    A word that all have tells nothing, as `INV` does not in `INV 48213`.
    """
    rows = []
    for value in values:
        if _SEPARATED.search(value):
            rows.append({word for word in tokenization.words(value) if word.isalpha()})
    counts = Counter(word for row in rows for word in row)
    shared = {word for word, count in counts.items() if 2 < count < 0.95 * len(rows)}
    return 2 * sum(not shared.isdisjoint(row) for row in rows) > len(values)


def is_serial(name: str, column: NumberStats, rows: int, unlabelled_rows: int) -> bool:
    """Whether a column of plain numbers holds serial numbers. `rows` counts the labelled rows."""
    if column.serial and column.present == rows:
        span = column.maximum[0] - column.minimum[0] + 1
        counts_rows = column.minimum[0] in (0, 1) and span <= 1.1 * (rows + unlabelled_rows)
        if span >= rows and (counts_rows or ID_NAME.search(name)):
            return True
    return column.long is not None and _is_long_serial(name, column.long, column.present)


def _is_long_serial(name: str, sample: LongIntegerSample, present: int) -> bool:
    values = np.unique(sample.values)
    if len(values) < MIN_DISTINCT_SHARE * len(sample.values) and values[0] < _EXACT_BELOW:
        return False
    words = [word.lower() for word in _WORD.findall(name)]
    if ID_NAME.search(name) or (words and _SERIAL_ENDING.fullmatch(words[-1])):
        return True
    if any(map(_MEASUREMENT_WORD.fullmatch, words)) or _are_unix_times(values) or _are_dates(values):
        return False
    if len(values) < MIN_UNNAMED_VALUES or np.median(values) < MIN_UNNAMED_MEDIAN or _has_tail(values):
        return False
    is_narrow = values[-1] < 2 * values[0]
    counts_up = sample.falls <= MAX_FALLING_SHARE * present
    # Numbers that are spread evenly and widely, in no order, could be either. They stay if they are of use.
    return bool(is_narrow or counts_up or not _tells_label(sample))


def _are_unix_times(values: Array) -> bool:
    """Whether they are times in seconds or fractions of one. Data that ends before 2015 must span a year."""
    for unit in (1, 1e3, 1e6, 1e9):
        first, last = 1970 + values[[0, -1]] / unit / _YEAR
        if 1980 <= first <= last < 2033 and (last >= 2015 or last - first >= 1):
            return True
    return False


def _are_dates(values: Array) -> bool:
    """Whether they are like 20240131, with or without the digits of a time after it."""
    days = values // 10 ** (np.floor(np.log10(values[0])) - 7)
    year = days // 10_000
    month = days // 100 % 100
    day = days % 100
    is_date = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return bool(is_date.all() and days[0] < days[-1])


def _has_tail(values: Array) -> bool:
    """Whether the values thin out at an end. The median ignores jumps between series, such as yearly ones."""
    widths = np.diff(np.quantile(values, np.linspace(0, 1, 11)))
    return bool(max(widths[0], widths[-1]) > MAX_END_WIDTH * np.median(widths))


def _tells_label(sample: LongIntegerSample) -> bool:
    """Whether the values predict the label, by Pearson's χ² test of the classes against equal bins."""
    classes, y = np.unique(sample.labels, return_inverse=True)
    bins = sample.values.argsort().argsort() * LABEL_BINS // len(y)
    observed = np.zeros((LABEL_BINS, len(classes)))
    np.add.at(observed, (bins, y), 1)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(y)
    statistic = ((observed - expected) ** 2 / expected).sum()
    return bool(special.chdtrc((LABEL_BINS - 1) * (len(classes) - 1), statistic) < MAX_P_VALUE)
