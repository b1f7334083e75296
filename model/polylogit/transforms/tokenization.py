"""Text as terms: its words and their adjacent pairs, in any script, and the subwords of a word.

The subwords are a word's character 3- and 4-grams, with < and > at its ends. Its known n-grams get their idf,
and are scaled together to NGRAM_NORM, times the root of the share of its n-grams that are known. Training
folds a known word's n-grams into its own weights. So a model reads a word by its n-grams only if the
vocabulary lacks it.

Saved models depend on these rules, so a change to them needs a flag on the stored column or on `Subwords`, as
`folds_i` is.
"""

import math
import struct
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.spelling import normalised
from polylogit.values.table import Sparse

# Scripts written without spaces. Each character is a word, so that pairs become two-character words.
_UNSPACED = ("CJK ", "HIRAGANA", "KATAKANA", "THAI ", "LAO ", "KHMER ", "MYANMAR ", "TIBETAN ")

NGRAM_NORM = 2.0  # of a word's n-grams together, where the word's own term has 1
MAX_WORD_CHARACTERS = 32  # a longer word is a code or a hash, and has no n-grams
MAX_CACHED_WORDS = 2**14

_ENTRY = struct.Struct("=id")  # an n-gram's index and value, as they are cached
_ENTRIES = np.dtype([("index", "i4"), ("value", "f8")])

Idf = Annotated[float, Field(ge=1, le=FLOAT32_MAX)]


class _Spacing(dict[int, str]):
    """A `str.translate` table, filled as characters are met, that leaves words between spaces."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if category in ("Cn", "Co", "Cs"):
            return " "  # unassigned or private: too many to remember
        if category[0] in "LMN":  # letters, accents and digits
            stands_alone = unicodedata.name(char, "").startswith(_UNSPACED)
            self[code] = f" {char} " if stands_alone else char
        elif category in ("So", "Sc"):  # emoji and currency signs are words
            self[code] = f" {char} "
        else:
            self[code] = " "
        return self[code]


_SPACING = _Spacing()


def words(text: str, folds_i: bool = True) -> list[str]:
    """Split a text into its words, case-folded.

    With `folds_i`, İ, I, ı and i are one letter, since languages differ on which is whose capital.
    """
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
    """Join the `words` of all the texts with spaces, in UTF-8, with a BREAK between two texts."""
    spaced = [(text if text.isascii() else " ".join(words(text, folds_i))).encode() for text in texts]
    return _BETWEEN_TEXTS.join(spaced).translate(_BYTES).replace(b"$", b" $ ")


def terms(text: str) -> list[str]:
    """Return a text's words, and then its pairs of neighbouring words."""
    found = words(text)
    return found + [f"{first} {second}" for first, second in pairwise(found)]


def length_in_words(text: str) -> float:
    """Measure how much prose a text is. A code, address or URL is one word, however it is punctuated."""
    if text.isascii():
        return len(text.split())
    unspaced = sum(char.isalpha() and _SPACING[ord(char)] != char for char in text)
    return max(len(text.split()), unspaced / 2)


class Subwords(BaseModel):
    """A text column's n-grams, as the model file stores them."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    ngrams: list[str] = Field(alias="grams", min_length=1)  # the commonest first
    idf: list[Idf]
    unknown_idf: Idf  # of a word that is read by its n-grams: that of a word of one row

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.idf) == len(self.ngrams) == len(set(self.ngrams)):
            raise ValueError("expected distinct n-grams, and an idf for each")
        return self


def ngrams(word: str) -> list[str]:
    """Return a word's distinct n-grams. A single character has none."""
    if not 1 < len(word) <= MAX_WORD_CHARACTERS:
        return []
    wrapped = f"<{word}>"
    found = []
    for size in (3, 4):
        found += [wrapped[start : start + size] for start in range(len(wrapped) + 1 - size)]
    return list(dict.fromkeys(found))


class NgramReader:
    """Finds the known n-grams of words, with their values. It is safe to share between threads."""

    def __init__(self, subwords: Subwords) -> None:
        self._indices = {ngram: index for index, ngram in enumerate(subwords.ngrams)}
        self._idf = subwords.idf
        self.unknown_idf = subwords.unknown_idf
        # A dict, since featurizers are pickled and `lru_cache` cannot be.
        self._cache: dict[bytes, bytes] = {}

    def read(self, words: Sequence[bytes]) -> Sparse:
        """Return the values as [words, n-grams], for words in UTF-8."""
        distinct = {word: self._cache.get(word) or self._read_word(word) for word in set(words)}
        packed = list(map(distinct.__getitem__, words))
        entries = np.frombuffer(b"".join(packed), _ENTRIES)
        starts = np.fromiter(accumulate(map(len, packed), initial=0), np.int64) // _ENTRY.size
        return Sparse(starts, entries["index"].astype(np.int64), entries["value"].copy())

    def _read_word(self, word: bytes) -> bytes:
        all_ngrams = ngrams(word.decode())
        indices = [self._indices[ngram] for ngram in all_ngrams if ngram in self._indices]
        if not indices:
            return b""
        idf = [self._idf[index] for index in indices]
        scale = NGRAM_NORM * math.sqrt(len(indices) / len(all_ngrams)) / math.hypot(*idf)
        packed = b"".join(map(_ENTRY.pack, indices, [weight * scale for weight in idf]))
        if len(self._cache) >= MAX_CACHED_WORDS:
            self._cache.clear()
        self._cache[word] = packed
        return packed
