"""Words by their parts: the character 3- and 4-grams of each, with a mark at both ends of the word.

A word's known grams get their idf, and are scaled together to LENGTH, times the root of the share of its
grams that are known. Training folds a known word's grams into its own weights. So a model reads by their
grams only the words that its vocabulary lacks.

Saved models depend on these rules, so a change to them needs a marker on `Subwords`.
"""

import math
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from polylogit.schema.numbers import LARGEST
from polylogit.table import Sparse

LENGTH = 2.0  # of a word's grams together, where the word's own term has 1
MAX_CHARACTERS = 32  # a longer word is a code or a hash, and has no grams
MAX_CACHED_WORDS = 2**14

_ENTRY = struct.Struct("=id")  # a gram's place and value, as they are cached
_ENTRIES = np.dtype([("place", "i4"), ("value", "f8")])

Idf = Annotated[float, Field(ge=1, le=LARGEST)]


class Subwords(BaseModel):
    """As the model file stores them."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    grams: list[str] = Field(min_length=1)  # the commonest first
    idf: list[Idf]
    unknown_idf: Idf  # of a word that is read by its grams: that of a word of one row

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if not len(self.idf) == len(self.grams) == len(set(self.grams)):
            raise ValueError("expected distinct grams, and an idf for each")
        return self


def grams(word: str) -> list[str]:
    """Each once. A single character has no parts."""
    if not 1 < len(word) <= MAX_CHARACTERS:
        return []
    marked = f"<{word}>"
    found = [marked[start : start + size] for size in (3, 4) for start in range(len(marked) + 1 - size)]
    return list(dict.fromkeys(found))


class GramReader:
    """It is safe to share between threads."""

    def __init__(self, subwords: Subwords) -> None:
        self._places = {gram: place for place, gram in enumerate(subwords.grams)}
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
        every = grams(word.decode())
        places = [self._places[gram] for gram in every if gram in self._places]
        if not places:
            return b""
        idf = [self._idf[place] for place in places]
        scale = LENGTH * math.sqrt(len(places) / len(every)) / math.hypot(*idf)
        packed = b"".join(map(_ENTRY.pack, places, [each * scale for each in idf]))
        if len(self._cache) >= MAX_CACHED_WORDS:
            self._cache.clear()
        self._cache[word] = packed
        return packed
