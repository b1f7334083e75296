"""Strings that look like numbers or dates, as against identifiers and words."""

import calendar
import re
from collections import Counter

from polylogit.numerals import quantity

_FEWEST = 11  # distinct values. Fewer lose little as categories.
_MOST = 2 / 3
_SHAPES = 3  # one, and its variants with and without a sign or a unit
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_WORD = re.compile(r"[^\W\d_]+")
_FRACTION = re.compile(r"(?<![0-9.])[0-9]+[.,][0-9]+(?![0-9.])")
_YEAR = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?:(?:0[1-9]|1[0-2])[0-3][0-9](?:T[0-9]+)?)?(?![0-9])")
_LONG = re.compile(r"[0-9]{4}|(?:[0-9]+\W+){2}[0-9]{3}|(?:[0-9]+\.){3}")  # also as phones and addresses are
_FILE_OR_HOST = re.compile(r"\.[A-Za-z][A-Za-z0-9]+$")
_MONTH = re.compile("|".join(calendar.month_abbr[1:]), re.IGNORECASE)


def unread_figure(values: list[str]) -> str | None:
    """One of a column's distinct values, if most are digits of one shape and are no codes."""
    if len(values) < _FEWEST:
        return None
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
        return not re.fullmatch("[0-9]+[A-Z]", value)  # a seat or a flat
    if _FILE_OR_HOST.search(value) or len(_WORD.findall(value)) > len(_NUMBER.findall(value)):
        return False
    if _FRACTION.search(value):
        return not re.match(r"[^\W\d_][0-9]", value)  # E11.9 is a diagnosis
    if _LONG.search(_YEAR.sub("", value)):
        return False
    return not value[0].isalpha() or bool(_YEAR.search(value) or _MONTH.match(value))
