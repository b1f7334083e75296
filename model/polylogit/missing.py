"""What stands for a missing value. Files and requests are read by the same lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polylogit.numerals import PLAIN_NUMBER
from polylogit.table import Array

_EMPTY = frozenset({""})
_NO_STRING = _EMPTY | {"?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", r"\N"}
# The further ones can be a category's name, but among numbers, dates or vectors they mean that there is none.
_NO_NUMBER = _NO_STRING | {".", "na", "NAN", "NaT", "None"}


@dataclass(frozen=True)
class Missing:
    """By default, what people and programs usually write."""

    stated: tuple[str, ...] | None = None  # the user's own spellings, which replace the usual ones
    among_strings: frozenset[str] = _NO_STRING
    among_numbers: frozenset[str] = _NO_NUMBER
    among_labels: frozenset[str] = _EMPTY
    numbers: tuple[float, ...] = ()  # such as -999, which is missing however it is written or typed

    @classmethod
    def of(cls, stated: Sequence[str] | None) -> "Missing":
        if stated is None:
            return USUAL
        words = _EMPTY.union(stated)
        numbers = tuple(float(word) for word in stated if re.fullmatch(PLAIN_NUMBER, word))
        return cls(tuple(stated), words, words, words, numbers)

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


USUAL = Missing()
