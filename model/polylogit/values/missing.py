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
_NO_STRING = _EMPTY | {"?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", r"\N"}
# The further ones can be a category's name, but among numbers, dates or vectors they mean that there is none.
_NO_NUMBER = _NO_STRING | {".", "na", "NAN", "-nan", "-NaN", "-NAN", "+nan", "Nan", "NaT", "None"}


@dataclass(frozen=True)
class Missing:
    """By default, what people and programs usually write."""

    stated: tuple[str, ...] | None = None  # the user's own spellings, which replace the usual ones
    among_strings: frozenset[str] = _NO_STRING
    among_numbers: frozenset[str] = _NO_NUMBER
    numbers: tuple[float, ...] = ()  # such as -999, which is missing however it is written or typed
    days: tuple[int, ...] = ()  # the same for a date such as 9999-12-31, counted from 1970

    @classmethod
    def of(cls, stated: Sequence[str] | None) -> "Missing":
        if stated is None:
            return USUAL
        words = _EMPTY.union(stated)
        numbers = tuple(float(word) for word in stated if re.fullmatch(PLAIN_NUMBER, word))
        dates = filter(None, (parse_date(word) for word in stated if len(word) == len("9999-12-31")))
        days = tuple((date - datetime(1970, 1, 1)).days for date in dates)
        return cls(tuple(stated), words, words, numbers, days)

    def of_labels(self) -> "Missing":
        """NA may be a class, so a label is missing only if it is empty or as the user states."""
        return self if self.stated is not None else replace(self, among_strings=_EMPTY)

    def has_number(self, text: str) -> bool:
        """Whether the text is one of `numbers`, as -999.0 is -999."""
        return bool(self.numbers and re.fullmatch(PLAIN_NUMBER, text)) and float(text) in self.numbers

    def blanked(self, values: Array) -> Array:
        """The values with NaN in place of each of `numbers`."""
        if not self.numbers:
            return values
        floats = values if values.dtype.kind == "f" else values.astype(np.float64)
        with np.errstate(over="ignore"):
            codes = np.array(self.numbers, floats.dtype)  # rounded as the values were
        return np.where(np.isin(floats, codes), np.nan, floats)

    def blanked_days(self, days: Array) -> Array:
        """Days since 1970, with NaN for every moment on one of the missing `days`."""
        return np.where(np.isin(np.floor(days), self.days), np.nan, days) if self.days else days


USUAL = Missing()
