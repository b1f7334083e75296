"""Which of a model's words and word pairs each text holds, found for all the texts at once."""

from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from polylogit.table import Array, Sparse
from polylogit.transforms.words import BREAK, all_words

_UNKNOWN, _BREAK = 0, 1  # in place of a word's number

Splitter = Callable[[Sequence[str]], list[bytes]]  # as `all_words` is


class Vocabulary:
    """Each word gets a number, and a pair of words is one integer: first × the count of words + second."""

    def __init__(self, terms: Sequence[str], split: Splitter = all_words) -> None:
        self._split = split
        self._size = len(terms)
        numbers = {b"": _UNKNOWN, BREAK: _BREAK}
        # Flat lists of integers: a list for each term sets off garbage collections that stop every thread.
        single_words: list[int] = []
        single_places: list[int] = []
        firsts: list[int] = []
        seconds: list[int] = []
        pair_places: list[int] = []
        for place, term in enumerate(terms):
            first, space, second = term.encode().partition(b" ")
            number = numbers.setdefault(first, len(numbers))
            if space:
                firsts.append(number)
                seconds.append(numbers.setdefault(second, len(numbers)))
                pair_places.append(place)
            else:
                single_words.append(number)
                single_places.append(place)
        self._numbers = numbers

        # The terms' places, or -1.
        self._word_terms = np.full(len(numbers), -1)
        self._word_terms[single_words] = single_places

        pairs = np.array(firsts, np.int64) * len(numbers) + np.array(seconds, np.int64)
        order = pairs.argsort()
        # The last entry is above every pair, so that a search always ends on one.
        self._pairs = np.append(pairs[order], len(numbers) ** 2)
        self._pair_terms = np.append(np.array(pair_places, np.int64)[order], -1)

    def count(self, texts: Sequence[str]) -> Sparse:
        """How often each term occurs in each text."""
        numbers = self._numbered(self._split(texts))
        return self._count(len(texts), numbers, self._word_terms[numbers], self._size)

    def count_all(self, texts: Sequence[str]) -> tuple[Sparse, list[bytes]]:
        """The same, with the unknown words as further terms, and those words in their order."""
        words = self._split(texts)
        numbers = self._numbered(words)
        word_terms = self._word_terms[numbers]
        unknown: dict[bytes, int] = {}
        places = ((word_terms < 0) & (numbers != _BREAK)).nonzero()[0].tolist()
        if places:
            word_terms[places] = [unknown.setdefault(words[at], self._size + len(unknown)) for at in places]
        return self._count(len(texts), numbers, word_terms, self._size + len(unknown)), list(unknown)

    def _numbered(self, words: list[bytes]) -> Array:
        return np.fromiter(map(self._numbers.get, words, repeat(_UNKNOWN)), np.int64, len(words))

    def _count(self, texts: int, numbers: Array, word_terms: Array, size: int) -> Sparse:
        pairs = numbers[:-1] * len(self._numbers) + numbers[1:]
        nearest = self._pairs.searchsorted(pairs)
        pair_terms = np.where(self._pairs[nearest] == pairs, self._pair_terms[nearest], -1)
        terms = np.concatenate([word_terms, pair_terms])

        # An occurrence is one integer too, so that one sort brings equal ones together, row by row.
        row_starts = (numbers == _BREAK).cumsum() * size
        found = (np.concatenate([row_starts, row_starts[:-1]]) + terms)[terms >= 0]
        found.sort()
        is_edge = np.ones(len(found) + 1, bool)
        is_edge[1:-1] = found[1:] != found[:-1]
        edges = is_edge.nonzero()[0]
        rows, indices = np.divmod(found[edges[:-1]], size)
        return Sparse.of(texts, rows, indices, edges[1:] - edges[:-1])
