"""One value, spelled in several ways: `1`, `1.0` and `01`; `True`, `yes` and `1`; `north` and `'North'`.

A spelling is matched in steps, each more lenient than the one before. A step counts only if it leaves one
candidate, so values that training saw as different stay different.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import chain, groupby, product
from typing import Generic, Literal, TypeVar

import numpy as np

V = TypeVar("V")
KeyFunction = Callable[[str], Hashable]

BOOLEANS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_BOOLEAN_WORDS = {"yes": "true", "no": "false"}
# An exponent needs its sign, as programs write one. `2E3` is more often a code than a number.
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})(e[+-][0-9]{1,3})?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]{1,40},([0-9]{1,2}|[0-9]{4,40})|[+-]?0,[0-9]{3}")
_ZERO_FRACTION = re.compile(r"([+-]?[0-9]+)\.0*")
# How files of formats 1 to 4 store a level that was an interval of pandas, without its brackets.
_STORED_INTERVAL = re.compile(r'\{"left": ([^,]+), "right": ([^,]+)\}')
# No step changes more of such a text than its letter case, unless it is a boolean.
_PLAIN_WORDS = re.compile(r"[A-Za-z][ -~]*(?<! )")
_MAX_PADDING = 16  # quotes, the spaces inside them, and invisible characters
_FLOAT32_DIGITS = 9  # which tell any two apart

# Joiners shape the letters or emoji on both sides, so they mean nothing only at a cell's ends.
_JOINERS = "\u200c\u200d"
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"))
_TO_VISIBLE = _INVISIBLE | dict.fromkeys(map(ord, "\u00a0\u2009\u202f"), " ")

PIECE = 256  # characters, which are quick to normalise in any order


def normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Return what `unicodedata.normalize` does, in linear time.

    That function orders each run of accents by insertion, which is quadratic: 60,000 of them on one letter
    take seconds. It is linear on accents that are already in order, so long text is put in order first.
    """
    if len(text) > PIECE:
        if unicodedata.is_normalized(form, text):
            return text
        text = _decomposed("NFD" if form == "NFC" else "NFKD", text)
    return unicodedata.normalize(form, text)


def _decomposed(form: Literal["NFD", "NFKD"], text: str) -> str:
    """Decompose the text piece by piece, and put each run of accents in order."""
    starts = range(0, len(text), PIECE)
    pieces = [text[start : start + PIECE] for start in starts]
    text = "".join(unicodedata.normalize(form, piece) for piece in pieces)
    if unicodedata.is_normalized(form, text):
        return text
    # A run of accents lies across two pieces. All else has the combining class 0, and stays in its place.
    runs = groupby(text, _is_accent)
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)


def _is_accent(char: str) -> bool:
    return unicodedata.combining(char) != 0


def visible(text: str) -> str:
    """Remove what no reader can see: outer spaces, zero-width characters, and how accents are encoded."""
    if not text.isascii():
        text = normalised("NFC", text.translate(_TO_VISIBLE)).strip().strip(_JOINERS)
    return text.strip().strip("\0")


def folded(text: str) -> str:
    """Return the `visible` text without regard to letter case."""
    return visible(text.casefold())


def _turkish_folded(text: str) -> str:
    """Fold letter case for Turkish too, where the capital of i is İ and that of ı is I."""
    return folded(text).replace("i\u0307", "i").replace("ı", "i")


def level_key(text: str) -> str:
    """Return the `folded` text, with one word for true and one for false."""
    key = folded(text)
    return _BOOLEAN_WORDS.get(key, key)


def _unquoted_key(text: str) -> str:
    """Return the `level_key` without single quotes around it or a `.0` after it."""
    text = text.strip()
    if len(text) > 2 and text[0] == text[-1] == "'":
        text = text[1:-1]
    key = _turkish_folded(level_key(text))
    if _DECIMAL_COMMA.fullmatch(key):
        key = key.replace(",", ".")
    whole = _ZERO_FRACTION.fullmatch(key)
    return whole[1] if whole else key


def _numeric_key(text: str) -> Decimal | str:
    """Return a number's exact value, so that `00501` is `501` and long codes keep every digit."""
    key = _unquoted_key(text)
    if not _NUMBER.fullmatch(key):
        return key
    value = Decimal(key)
    is_long_fraction = len(value.as_tuple().digits) > _FLOAT32_DIGITS and value != value.to_integral_value()
    if is_long_fraction and abs(value) < 2**24 and float(np.float32(key)) == float(key):
        return Decimal(str(np.float32(key)))  # 0.10000000149011612 is float32's 0.1
    return value


def _written_numeric_key(text: str) -> Hashable:
    """Return a number's value and the zeros that end its fraction, since version 3.10 is not 3.1."""
    value = _numeric_key(text)
    if isinstance(value, str) or value == value.to_integral_value():
        return value
    return value, value.as_tuple().exponent


def _boolean_key(text: str) -> Hashable:
    """Return one key for `true` and `1`, and one for `false` and `0`."""
    value = _numeric_key(text)
    if isinstance(value, str):
        return BOOLEANS.get(value, value)
    return _written_numeric_key(text)


class Spellings(Generic[V]):
    """A look-up by spelling. If none is exact, it tries each of the `keys` in turn.

    The first key that matches decides. If it matches different entries, nothing is found.
    """

    def __init__(
        self, entries: Iterable[tuple[str, V]], keys: Sequence[KeyFunction] = (folded, _turkish_folded)
    ) -> None:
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
    def _steps(self) -> list[tuple[KeyFunction, dict[Hashable, V | None]]]:
        """For each step, the entries by their key. None stands for a key that different entries share."""
        steps = []
        for key_of in self._keys:
            entries: dict[Hashable, V | None] = {}
            for text, value in self.exact.items():
                key = key_of(text)
                is_shared = key in entries and entries[key] != value
                entries[key] = None if is_shared else value
            steps.append((key_of, entries))
        return steps


class LevelSpellings(Spellings[V]):
    """The levels of a category, or a model's classes. Unless it is `by_value`, `3.10` is not `3.1`."""

    def __init__(self, entries: Iterable[tuple[str, V]], by_value: bool = True) -> None:
        entries = _with_intervals(entries)
        values = {_numeric_key(text) for text, _ in entries}
        numbers = {value for value in values if isinstance(value, Decimal)}
        booleans = values & BOOLEANS.keys()
        # Beside a 2, a 1 is a count or a code, and does not mean true.
        is_flag = bool(numbers or booleans) and numbers <= {0, 1}
        self.takes_numbers = bool(numbers or booleans)
        self.takes_booleans = is_flag or bool(booleans)
        numeric_key = _numeric_key if by_value else _written_numeric_key
        keys: list[KeyFunction] = [visible, folded, level_key, _unquoted_key, numeric_key]
        if is_flag:
            keys.append(_boolean_key)
        super().__init__(entries, keys)

    def get(self, text: str) -> V | None:
        """Folding accents is slow, so a text that is too long to be any level is not folded."""
        if not text.isascii() and len(text.strip()) > self._longest:
            return None
        return super().get(text)

    def get_loosely(self, text: str) -> V | None:
        """Most unseen levels are plain words, for which one look-up stands for all the steps."""
        if _PLAIN_WORDS.fullmatch(text) and text.lower() not in self._lower_keys:
            return None
        return super().get_loosely(text)

    @cached_property
    def _lower_keys(self) -> set[str]:
        """The keys of every step that are texts, and the words that stand for other keys."""
        keys = chain(BOOLEANS, *(entries for _, entries in self._steps))
        return {key.lower() for key in keys if isinstance(key, str)}

    @cached_property
    def _longest(self) -> int:
        """No spelling of a level has more characters than its decomposed form, with quotes around it."""
        decomposed = (unicodedata.normalize("NFD", folded(level)) for level in self.exact)
        return max(map(len, decomposed), default=0) + _MAX_PADDING


def _with_intervals(entries: Iterable[tuple[str, V]]) -> list[tuple[str, V]]:
    """Add the spellings with brackets, such as `(1, 2]`, of each interval that an old file stores without."""
    given = list(entries)
    added = []
    for text, entry in given:
        if ends := _STORED_INTERVAL.fullmatch(text):
            for left, right in product("([", ")]"):
                added.append((f"{left}{ends[1]}, {ends[2]}{right}", entry))
    return given + added
