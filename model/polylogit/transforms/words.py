"""Text as terms: its words and their adjacent pairs, in any script.

Saved vocabularies depend on these rules, so a change to them needs a marker on the stored column, as
`folds_i` is.
"""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise

from polylogit.schema.accents import normalised

# Scripts written without spaces. Each character is a word, so that pairs become two-character words.
_UNSPACED = ("CJK ", "HIRAGANA", "KATAKANA", "THAI ", "LAO ", "KHMER ", "MYANMAR ", "TIBETAN ")


class _Spacing(dict[int, str]):
    """A `str.translate` table, filled as characters are met, that leaves words between spaces."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if category in ("Cn", "Co", "Cs"):
            return " "  # unassigned or private: too many to remember
        if category[0] not in "LMN":
            self[code] = f" {char} " if category in ("So", "Sc") else " "  # emoji and currency are words
        else:
            self[code] = f" {char} " if unicodedata.name(char, "").startswith(_UNSPACED) else char
        return self[code]


_SPACING = _Spacing()


def words(text: str, folds_i: bool = True) -> list[str]:
    """With `folds_i`, İ, I, ı and i are one letter, since languages differ on which is whose capital."""
    folded = normalised("NFKC", text).casefold()
    if folds_i:
        folded = folded.replace("ı", "i").replace("i\u0307", "i")  # İ folds to an i and a combining dot
    return folded.translate(_SPACING).split()


BREAK = b"\xff"  # stands between two texts. No UTF-8 holds it.
_BETWEEN_TEXTS = b" %b " % BREAK
# What `words` does to ASCII, as a `bytes.translate` table. `$` is a word by itself, which no table can say.
_ASCII = "".join(_SPACING[code].strip().lower() or " " for code in range(128))
_BYTES = _ASCII.encode() + bytes(range(128, 256))


def spaced_words(texts: Iterable[str], folds_i: bool = True) -> bytes:
    """The `words` of each text in turn, in UTF-8 and between spaces, with a BREAK between two texts."""
    spaced = [(text if text.isascii() else " ".join(words(text, folds_i))).encode() for text in texts]
    return _BETWEEN_TEXTS.join(spaced).translate(_BYTES).replace(b"$", b" $ ")


def terms(text: str) -> list[str]:
    found = words(text)
    return found + [f"{first} {second}" for first, second in pairwise(found)]


def length_in_words(text: str) -> float:
    """How much prose the text is. A code, address or URL is one word, however it is punctuated."""
    if text.isascii():
        return len(text.split())
    return max(len(text.split()), sum(char.isalpha() and _SPACING[ord(char)] != char for char in text) / 2)
