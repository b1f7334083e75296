"""Whether a column holds numbers, dates, vectors or strings, as its type counts tell."""

import re
from collections import Counter
from typing import Literal, TypeAlias

from polylogit.data.type_counts import MAX_CATEGORY_CODES, TypeCounts
from polylogit.values.dates import order_of
from polylogit.values.numerals import is_currency_sign, is_plain_unit, is_same_unit

CellKind: TypeAlias = Literal["number", "date", "vector", "picture", "indexed", "words", "code", "string"]

_FEW_WORDS = 3  # this many distinct words among measurements are notes, however often they appear
_STEPS = 10  # up to here, whole numbers with a unit are categories, such as 36 months and 60 months
_EXACT_DIGITS = 15  # which a float holds
_DOTTED = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{2})")


def kind_of_cells(column: TypeCounts, date_format: str | None) -> CellKind:
    """What nearly all of the cells are. The few that are not are then refused by name, as stray cells."""
    if column.sparse_rows:
        return "indexed"
    if _nearly_all(column.word_lists, column.present, 2):
        return "words"
    if date_format and _nearly_all(column.iso + column.formats[date_format], column.present, 10):
        return "date"
    if _holds_numbers(column):
        return "code" if _holds_codes(column) else "number"
    dates = column.iso + max(column.formats.values(), default=0)
    if (_nearly_all(dates, column.present, 10) or _has_mixed_orders(column)) and not _holds_versions(column):
        return "date"
    return "vector" if _nearly_all(max(column.sizes.values(), default=0), column.present, 10) else "string"


def unit_of(units: Counter[str]) -> str:
    """The commonest. A currency sign holds for the bare numbers beside it too."""
    ranked = sorted(+units, key=lambda unit: (-units[unit], unit))
    if ranked[:1] == [""]:
        return next((unit for unit in ranked if is_currency_sign(unit)), "")
    return ranked[0] if ranked else ""


def _nearly_all(count: int, total: int, one_in: int) -> bool:
    return 2 * count > total and total - count <= max(1, total // one_in)


def _holds_numbers(column: TypeCounts) -> bool:
    unit = unit_of(column.units)
    if is_currency_sign(unit):  # amounts in another currency are numbers too, and are refused as strays
        alike = sum(count for each, count in column.units.items() if not each or is_currency_sign(each))
    else:
        alike = sum(count for each, count in column.units.items() if is_same_unit(each, unit))
    distinct = len(column.some_numbers)
    has_fractions = column.separators.total() > 0 or bool(column.unclear)
    if unit and distinct <= _STEPS and (alike < column.present or not (has_fractions or is_plain_unit(unit))):
        return False
    # A check letter, as in 160721575V, is no unit.
    if len(unit) == 1 and unit.isupper() and not has_fractions and not column.repeats:
        return False
    if column.bracketed == column.numbers:  # (1,25) alone could as well be a pair
        return False
    if _nearly_all(alike, column.present, 50):
        return True
    is_mostly_numbers = _nearly_all(alike, column.present, 10) or len(column.some_words) <= _FEW_WORDS
    return distinct > MAX_CATEGORY_CODES and is_mostly_numbers and _nearly_all(alike, column.numbers, 10)


def _holds_codes(column: TypeCounts) -> bool:
    """Digits with zeros before them, as in 00501, or a few values with more digits than a number keeps."""
    some = [str(number).removeprefix('="').removesuffix('"') for number in column.some_numbers]
    if column.separators.total() or column.unclear or not all(map(str.isdigit, some)):
        return False
    are_long = 0 < len(some) <= MAX_CATEGORY_CODES < column.present and min(map(len, some)) > _EXACT_DIGITS
    have_one_width = 10 * sum(len(digits) == len(column.padded) for digits in some) >= 9 * len(some) > 0
    many_are_padded = 5 * sum(digits.startswith("0") and len(digits) > 2 for digits in some) > len(some)
    return have_one_width or many_are_padded or are_long


def _has_mixed_orders(column: TypeCounts) -> bool:
    """Whether the cells are dates, some with the day first and some with the month."""
    counts: dict[str, int] = {}
    for pattern, count in column.formats.items():
        counts[order_of(pattern)] = max(count, counts.get(order_of(pattern), 0))
    if not {"dmy", "mdy"} <= counts.keys():
        return False
    return column.iso + counts["dmy"] + counts["mdy"] >= column.present


def _holds_versions(column: TypeCounts) -> bool:
    """3.10.10 fits a date. Dates differ in their days, and most often have a zero before some part."""
    dotted = [found.groups() for word in column.some_words if (found := _DOTTED.fullmatch(str(word)))]
    if not dotted:
        return False
    days, months, years = map(set, zip(*dotted, strict=True))
    are_monthly = days == {"1"} and len(months) >= 8 >= len(years)
    is_padded = any(part.startswith("0") and part != "0" for part in days | months)
    return not (is_padded or are_monthly) and len(days) < 8 and max(map(int, days)) < 25
