"""Which of a model's words and word pairs each text holds, found for all the texts at once."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from polylogit.table import Sparse
from polylogit.transforms.words import BREAK, all_words

_UNKNOWN, _BREAK = 0, 1  # in place of a word's number


class Vocabulary:
    """Each word gets a number, and a pair of words is one integer: first × the count of words + second."""

    def __init__(self, terms: Sequence[str]) -> None:
        self._size = len(terms)
        numbers = {b"": _UNKNOWN, BREAK: _BREAK}
        split = [
            [numbers.setdefault(word, len(numbers)) for word in term.encode().split(b" ")] for term in terms
        ]
        self._numbers = numbers

        # The terms' places, or -1.
        self._word_terms = np.full(len(numbers), -1)
        singles = [place for place, words in enumerate(split) if len(words) == 1]
        self._word_terms[[split[place][0] for place in singles]] = singles

        pairs = {words[0] * len(numbers) + words[1]: at for at, words in enumerate(split) if len(words) == 2}
        pairs[len(numbers) ** 2] = -1  # above every pair, so that a search always ends on an entry
        self._pairs = np.array(sorted(pairs))
        self._pair_terms = np.array([pairs[pair] for pair in self._pairs.tolist()])

    def count(self, texts: Sequence[str]) -> Sparse:
        """How often each term occurs in each text."""
        words = all_words(texts)
        numbers = np.fromiter(map(self._numbers.get, words, repeat(_UNKNOWN)), np.int64, len(words))
        pairs = numbers[:-1] * len(self._numbers) + numbers[1:]
        nearest = self._pairs.searchsorted(pairs)
        pair_terms = np.where(self._pairs[nearest] == pairs, self._pair_terms[nearest], -1)
        terms = np.concatenate([self._word_terms[numbers], pair_terms])

        # An occurrence is one integer too, so that one sort brings equal ones together, row by row.
        row_starts = (numbers == _BREAK).cumsum() * self._size
        found = (np.concatenate([row_starts, row_starts[:-1]]) + terms)[terms >= 0]
        found.sort()
        is_edge = np.ones(len(found) + 1, bool)
        is_edge[1:-1] = found[1:] != found[:-1]
        edges = is_edge.nonzero()[0]
        rows, indices = np.divmod(found[edges[:-1]], self._size)
        return Sparse.of(len(texts), rows, indices, edges[1:] - edges[:-1])
