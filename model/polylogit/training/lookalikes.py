"""Strings that look like numbers or dates, as against identifiers and words."""

import calendar
import re
from collections import Counter

from polylogit.numerals import quantity
from polylogit.schema.accents import normalised

_FEWEST = 11  # distinct values. Fewer lose little as categories.
_MOST = 2 / 3
_SHAPES = 3  # one, and its variants with and without a sign or a unit
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_WORD = re.compile(r"[^\W\d_]+")
_FRACTION = re.compile(r"(?<![0-9.])[0-9]+[.,][0-9]+(?![0-9.])")
_YEAR = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?:(?:0[1-9]|1[0-2])[0-3][0-9](?:T[0-9]+)?)?(?![0-9])")
_LONG = re.compile(r"[0-9]{4}|(?:[0-9]+\W+){2}[0-9]{3}|(?:[0-9]+\.){3}")  # also as phones and addresses are
_FILE_OR_HOST = re.compile(r"\.[A-Za-z][A-Za-z0-9]+$")
_MONTH = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(calendar.month_abbr[1:])})[-/ .]+[0-9]")
_DIAGNOSIS = re.compile(r"[A-Z][0-9]{1,2}\.[0-9]$")  # such as E11.9
_BAND = re.compile("[0-9]{1,3}-[0-9]{1,3}")  # or a score


def unread_figure(values: list[str]) -> str | None:
    """One of a column's distinct values, if most are digits of one shape and are no codes."""
    bands = sum(bool(_BAND.fullmatch(value)) for value in values)
    if len(values) < _FEWEST or (bands > len(values) / 2 and len(values) < 3 * _FEWEST):
        return None
    values = [normalised("NFKC", value) for value in values]
    # Whole numbers could be either, so the cells beside them decide.
    whole = [value for value in values if value.isdigit()]
    others = [value for value in values if _NUMBER.search(value) and not value.isdigit()]
    figures = [value for value in others if _is_figure(value)]
    shapes = Counter(_WORD.sub("a", _NUMBER.sub("9", value)) for value in figures)
    alike = sum(count for _, count in shapes.most_common(_SHAPES))
    if alike < _MOST * len(others) or alike + len(whole) < _MOST * len(values):
        return None
    return (figures or whole)[0]


def _is_figure(value: str) -> bool:
    found = quantity(value)
    if found and not found.is_named and " " not in found.unit:
        return not re.fullmatch("[0-9]+[A-Z]", value)  # a seat, or a check letter
    if _FILE_OR_HOST.search(value):
        return False
    spare_words = len(_WORD.findall(value)) - len(_NUMBER.findall(value))
    if _MONTH.search(value):
        return spare_words <= 2
    if _FRACTION.search(value):
        return spare_words <= 2 and not _DIAGNOSIS.match(value)
    if _LONG.search(_YEAR.sub("", value)):
        return False
    return spare_words <= 1 if _YEAR.search(value) else spare_words <= 0 and not value[0].isalpha()
