"""One value, spelled in several ways: `1`, `1.0` and `01`; `True`, `yes` and `1`; `north` and `'North'`.

A spelling is matched in steps, each more lenient than the one before. A step counts only if it leaves one
candidate, so values that training saw as different stay different.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Generic, TypeVar

from polylogit.schema.accents import normalised

V = TypeVar("V")
Key = Callable[[str], Hashable]

TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_TRUTH_WORDS = {"yes": "true", "no": "false"}
# An exponent needs its sign, as programs write one. `2E3` is more often a code than a number.
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})(e[+-][0-9]{1,3})?")
_ZERO_FRACTION = re.compile(r"([+-]?[0-9]+)\.0*")
_MOST_WRAPPING = 16  # quotes, and the spaces inside them


def folded(text: str) -> str:
    """Without regard to letter case, surrounding spaces or how accents are encoded."""
    return normalised("NFC", text.strip().casefold())


def level_key(text: str) -> str:
    """As `folded`, and with one word for true and one for false."""
    key = folded(text)
    return _TRUTH_WORDS.get(key, key)


def _bare(text: str) -> str:
    """As `level_key`, and without single quotes around it or a `.0` after it."""
    text = text.strip()
    if len(text) > 2 and text[0] == text[-1] == "'":
        text = text[1:-1]
    key = level_key(text)
    whole = _ZERO_FRACTION.fullmatch(key)
    return whole[1] if whole else key


def _value(text: str) -> Decimal | str:
    """A number by its exact value, so that `00501` is `501` and long codes keep every digit."""
    key = _bare(text)
    return Decimal(key) if _NUMBER.fullmatch(key) else key


def _value_or_truth(text: str) -> Hashable:
    value = _value(text)
    return TRUTHS.get(value, value) if isinstance(value, str) else value


class Spellings(Generic[V]):
    """Finds the exact spelling, or else the only entry that the first of `keys` to fit makes equal to it."""

    def __init__(self, entries: Iterable[tuple[str, V]], keys: Sequence[Key] = (folded,)) -> None:
        self.exact = dict(entries)
        self._keys = keys

    def get(self, text: str) -> V | None:
        found = self.exact.get(text.strip(), self.exact.get(text))
        return self.get_loosely(text) if found is None else found

    def get_loosely(self, text: str) -> V | None:
        for key_of, entries in self._steps:
            key = key_of(text)
            if key in entries:
                return entries[key]
        return None

    @cached_property
    def _steps(self) -> list[tuple[Key, dict[Hashable, V | None]]]:
        """For each step, the entries by their key. None marks a key that different entries share."""
        steps = []
        for key_of in self._keys:
            entries: dict[Hashable, V | None] = {}
            for text, value in self.exact.items():
                key = key_of(text)
                entries[key] = value if entries.get(key, value) == value else None
            steps.append((key_of, entries))
        return steps


class LevelSpellings(Spellings[V]):
    """The levels of a category, or a model's classes."""

    def __init__(self, entries: Iterable[tuple[str, V]]) -> None:
        entries = list(entries)
        values = {_value(text) for text, _ in entries}
        numbers = {value for value in values if isinstance(value, Decimal)}
        truths = values & TRUTHS.keys()
        # Beside a 2, a 1 is a count or a code, and does not mean true.
        is_flag = bool(numbers or truths) and numbers <= {0, 1}
        self.takes_numbers = bool(numbers or truths)
        self.takes_booleans = is_flag or bool(truths)
        keys: list[Key] = [folded, level_key, _bare, _value]
        if is_flag:
            keys.append(_value_or_truth)
        super().__init__(entries, keys)

    def get(self, text: str) -> V | None:
        """Folding accents is slow, so a text that is too long to be any level is not folded."""
        if not text.isascii() and len(text.strip()) > self._longest:
            return None
        return super().get(text)

    @cached_property
    def _longest(self) -> int:
        """No spelling of a level has more characters than its decomposed form, with quotes around it."""
        decomposed = (unicodedata.normalize("NFD", folded(level)) for level in self.exact)
        return max(map(len, decomposed), default=0) + _MOST_WRAPPING
