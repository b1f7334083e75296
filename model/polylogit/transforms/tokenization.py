"""Text as terms: its words and their adjacent pairs, in any script.

Saved vocabularies depend on these rules, so a change to them needs a marker on the stored column, as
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


# Words by their parts: the character 3- and 4-grams of each, with a mark at both ends of the word.
#
# A word's known grams get their idf, and are scaled together to LENGTH, times the root of the share of its
# grams that are known. Training folds a known word's grams into its own weights. So a model reads by their
# grams only the words that its vocabulary lacks.
#
# Saved models depend on these rules, so a change to them needs a marker on `Subwords`.

NGRAM_NORM = 2.0  # of a word's grams together, where the word's own term has 1
MAX_CHARACTERS = 32  # a longer word is a code or a hash, and has no grams
MAX_CACHED_WORDS = 2**14

_ENTRY = struct.Struct("=id")  # a gram's place and value, as they are cached
_ENTRIES = np.dtype([("place", "i4"), ("value", "f8")])

Idf = Annotated[float, Field(ge=1, le=FLOAT32_MAX)]


class Subwords(BaseModel):
    """As the model file stores them."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    ngrams: list[str] = Field(alias="grams", min_length=1)  # the commonest first
    idf: list[Idf]
    unknown_idf: Idf  # of a word that is read by its grams: that of a word of one row

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if not len(self.idf) == len(self.ngrams) == len(set(self.ngrams)):
            raise ValueError("expected distinct grams, and an idf for each")
        return self


def ngrams(word: str) -> list[str]:
    """Each once. A single character has no parts."""
    if not 1 < len(word) <= MAX_CHARACTERS:
        return []
    marked = f"<{word}>"
    found = [marked[start : start + size] for size in (3, 4) for start in range(len(marked) + 1 - size)]
    return list(dict.fromkeys(found))


class NgramReader:
    """It is safe to share between threads."""

    def __init__(self, subwords: Subwords) -> None:
        self._places = {gram: place for place, gram in enumerate(subwords.ngrams)}
        self._idf = subwords.idf
        self.unknown_idf = subwords.unknown_idf
        # A dict, since encoders are pickled and `lru_cache` cannot be.
        self._cache: dict[bytes, bytes] = {}

    def read(self, words: Sequence[bytes]) -> Sparse:
        """[words, grams], of words in UTF-8."""
        distinct = {word: self._cache.get(word) or self._read_word(word) for word in set(words)}
        packed = list(map(distinct.__getitem__, words))
        entries = np.frombuffer(b"".join(packed), _ENTRIES)
        starts = np.fromiter(accumulate(map(len, packed), initial=0), np.int64) // _ENTRY.size
        return Sparse(starts, entries["place"].astype(np.int64), entries["value"].copy())

    def _read_word(self, word: bytes) -> bytes:
        every = ngrams(word.decode())
        places = [self._places[gram] for gram in every if gram in self._places]
        if not places:
            return b""
        idf = [self._idf[place] for place in places]
        scale = NGRAM_NORM * math.sqrt(len(places) / len(every)) / math.hypot(*idf)
        packed = b"".join(map(_ENTRY.pack, places, [each * scale for each in idf]))
        if len(self._cache) >= MAX_CACHED_WORDS:
            self._cache.clear()
        self._cache[word] = packed
        return packed
