"""Decides from a column's type counts whether it holds numbers, dates, vectors or strings."""

import re
from collections import Counter
from typing import Literal, TypeAlias

from polylogit.data.type_counts import MAX_CATEGORY_CODES, TypeCounts
from polylogit.values.dates import order_of
from polylogit.values.numerals import is_currency_sign, is_plain_unit, is_same_unit

CellKind: TypeAlias = Literal["number", "date", "vector", "picture", "indexed", "words", "code", "string"]

_MAX_NOTE_WORDS = 3  # this many distinct words among measurements are notes, however often they appear
_MAX_UNIT_CATEGORIES = (
    10  # up to here, whole numbers with a unit are categories, such as 36 months and 60 months
)
_EXACT_DIGITS = 15  # the most that a float holds
_DOTTED = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{2})")


def kind_of_cells(column: TypeCounts, date_format: str | None) -> CellKind:
    """Return what nearly all of the cells are. The few that are not are later refused by name."""
    if column.sparse_rows:
        return "indexed"
    if _nearly_all(column.word_lists, column.present, one_in=2):
        return "words"
    if date_format and _nearly_all(column.iso + column.formats[date_format], column.present, one_in=10):
        return "date"
    if _holds_numbers(column):
        return "code" if _holds_codes(column) else "number"
    dates = column.iso + max(column.formats.values(), default=0)
    seem_dates = _nearly_all(dates, column.present, one_in=10) or _has_mixed_orders(column)
    if seem_dates and not _holds_versions(column):
        return "date"
    vectors = max(column.sizes.values(), default=0)
    if _nearly_all(vectors, column.present, one_in=10):
        return "vector"
    return "string"


def unit_of(units: Counter[str]) -> str:
    """Return the commonest unit. A currency sign holds for the bare numbers beside it too."""
    counted = [unit for unit, count in units.items() if count > 0]
    if not counted:
        return ""
    ranked = sorted(counted, key=lambda unit: (-units[unit], unit))
    if ranked[0]:
        return ranked[0]
    return next(filter(is_currency_sign, ranked), "")


def _nearly_all(count: int, total: int, one_in: int) -> bool:
    """Return whether `count` is most of `total`, and lacks at most one, or one in `one_in`."""
    return 2 * count > total and total - count <= max(1, total // one_in)


def _holds_numbers(column: TypeCounts) -> bool:
    unit = unit_of(column.units)
    if is_currency_sign(unit):  # amounts in another currency are numbers too, and are refused as strays
        alike = sum(count for each, count in column.units.items() if not each or is_currency_sign(each))
    else:
        alike = sum(count for each, count in column.units.items() if is_same_unit(each, unit))
    distinct = len(column.some_numbers)
    has_fractions = column.separators.total() > 0 or bool(column.unclear)
    if unit and distinct <= _MAX_UNIT_CATEGORIES:
        are_measurements = alike >= column.present and (has_fractions or is_plain_unit(unit))
        if not are_measurements:
            return False
    # A check letter, as in 160721575V, is no unit.
    if len(unit) == 1 and unit.isupper() and not has_fractions and not column.repeats:
        return False
    if column.bracketed == column.numbers:  # (1,25) alone could as well be a pair
        return False
    if _nearly_all(alike, column.present, one_in=50):
        return True
    is_mostly_numbers = (
        _nearly_all(alike, column.present, one_in=10) or len(column.some_words) <= _MAX_NOTE_WORDS
    )
    return (
        distinct > MAX_CATEGORY_CODES and is_mostly_numbers and _nearly_all(alike, column.numbers, one_in=10)
    )


def _holds_codes(column: TypeCounts) -> bool:
    """Return whether the numbers are codes: padded as in 00501, or few and too long for a float."""
    sample = [str(number).removeprefix('="').removesuffix('"') for number in column.some_numbers]
    if not sample or column.separators.total() or column.unclear or not all(map(str.isdigit, sample)):
        return False
    are_few = len(sample) <= MAX_CATEGORY_CODES < column.present
    are_long = min(map(len, sample)) > _EXACT_DIGITS
    of_padded_width = sum(len(digits) == len(column.padded) for digits in sample)
    padded = sum(digits.startswith("0") and len(digits) > 2 for digits in sample)
    return 10 * of_padded_width >= 9 * len(sample) or 5 * padded > len(sample) or (are_few and are_long)


def _has_mixed_orders(column: TypeCounts) -> bool:
    """Return whether the cells are dates, some with the day first and some with the month."""
    counts: dict[str, int] = {}
    for pattern, count in column.formats.items():
        order = order_of(pattern)
        counts[order] = max(count, counts.get(order, 0))
    if not {"dmy", "mdy"} <= counts.keys():
        return False
    return column.iso + counts["dmy"] + counts["mdy"] >= column.present


def _holds_versions(column: TypeCounts) -> bool:
    """Return whether cells that fit a date, such as 3.10.10, are version numbers.

    Dates differ in their days, and most often have a zero before some part.
    """
    matches = [_DOTTED.fullmatch(str(word)) for word in column.some_words]
    dotted = [match.groups() for match in matches if match]
    if not dotted:
        return False
    days, months, years = map(set, zip(*dotted, strict=True))
    are_monthly = days == {"1"} and len(months) >= 8 and len(years) <= 8
    is_padded = any(part.startswith("0") and part != "0" for part in days | months)
    return not (is_padded or are_monthly) and len(days) < 8 and max(map(int, days)) < 25
