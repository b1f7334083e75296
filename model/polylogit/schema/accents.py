"""Unicode normalisation in linear time.

`unicodedata.normalize` orders each run of accents by insertion, which is quadratic: 60,000 of them on one
letter take seconds. On accents that are already in order it is linear, so long text is put in order first.
"""

import unicodedata
from itertools import groupby
from typing import Literal

PIECE = 256  # characters that are quick to normalise in any order


def normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    """What `unicodedata.normalize` gives."""
    if len(text) > PIECE:
        if unicodedata.is_normalized(form, text):
            return text
        text = _decomposed("NFD" if form == "NFC" else "NFKD", text)
    return unicodedata.normalize(form, text)


def _decomposed(form: Literal["NFD", "NFKD"], text: str) -> str:
    starts = range(0, len(text), PIECE)
    text = "".join(unicodedata.normalize(form, text[start : start + PIECE]) for start in starts)
    if unicodedata.is_normalized(form, text):
        return text
    # A run of accents lies across two pieces. All else has the combining class 0, and stays in its place.
    runs = groupby(text, _is_accent)
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)


def _is_accent(char: str) -> bool:
    return unicodedata.combining(char) != 0
