"""What stands for a missing value. Files and requests are read by the same lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from polylogit.values.dates import parse_date
from polylogit.values.numerals import PLAIN_NUMBER
from polylogit.values.table import Array

_EMPTY = frozenset({""})
_AMONG_STRINGS = _EMPTY | {"?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", r"\N"}
# The further ones can be a category's name, but among numbers, dates or vectors they mean that there is none.
_AMONG_NUMBERS = _AMONG_STRINGS | {".", "na", "NAN", "-nan", "-NaN", "-NAN", "+nan", "Nan", "NaT", "None"}


@dataclass(frozen=True)
class Missing:
    """The spellings of a missing value. The defaults are those that people and programs usually write."""

    spellings: tuple[str, ...] | None = None  # the user's own spellings, which replace the usual ones
    among_strings: frozenset[str] = _AMONG_STRINGS
    among_numbers: frozenset[str] = _AMONG_NUMBERS
    numbers: tuple[float, ...] = ()  # such as -999, which is missing however it is written or typed
    days: tuple[int, ...] = ()  # the same for a date such as 9999-12-31, counted from 1970

    @classmethod
    def of(cls, spellings: Sequence[str] | None) -> "Missing":
        """Build the rules from the user's own spellings, or return the usual ones if there are none."""
        if spellings is None:
            return USUAL
        words = _EMPTY.union(spellings)
        numbers = tuple(float(word) for word in spellings if re.fullmatch(PLAIN_NUMBER, word))
        days = []
        for word in spellings:
            if len(word) == len("9999-12-31") and (date := parse_date(word)):
                days.append((date - datetime(1970, 1, 1)).days)
        return cls(
            tuple(spellings), among_strings=words, among_numbers=words, numbers=numbers, days=tuple(days)
        )

    def of_labels(self) -> "Missing":
        """Return the rules for labels. NA may be a class, so by default only an empty label is missing."""
        if self.spellings is not None:
            return self
        return replace(self, among_strings=_EMPTY)

    def has_number(self, text: str) -> bool:
        """Whether the text is one of `numbers`, as -999.0 is -999."""
        if not self.numbers or not re.fullmatch(PLAIN_NUMBER, text):
            return False
        return float(text) in self.numbers

    def blanked(self, values: Array) -> Array:
        """Return the values with NaN in place of each of `numbers`."""
        if not self.numbers:
            return values
        floats = values if values.dtype.kind == "f" else values.astype(np.float64)
        with np.errstate(over="ignore"):
            codes = np.array(self.numbers, floats.dtype)  # rounded as the values were
        return np.where(np.isin(floats, codes), np.nan, floats)

    def blanked_days(self, days: Array) -> Array:
        """Return days since 1970, with NaN for every moment on one of the missing `days`."""
        if not self.days:
            return days
        return np.where(np.isin(np.floor(days), self.days), np.nan, days)


USUAL = Missing()
