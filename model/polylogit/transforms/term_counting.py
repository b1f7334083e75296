"""Which of a model's words and word pairs each text holds, found for all the texts at once.

An occurrence of a term is one integer, its key: row × 2³² + the term's place. So one sort brings equal ones
together, row by row.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from polylogit.transforms.perfect_hash import PerfectHash
from polylogit.transforms.tokenization import BREAK, spaced_words
from polylogit.values.table import Array, Sparse

ROW_BITS = 32
SORT_BLOCK = 256  # keys that NumPy sorts in vector registers, with no partitioning
SHORT_WORD = 8  # bytes, which are one int64

_SPACE = ord(" ")
_BREAK, _UNKNOWN = 0, 1  # in place of a word's number
_NO_TERM, _UNKNOWN_WORD = 2**61, 2**62  # in place of a term. They are above every key

# By a word's length: the mask of its bytes and of the space after them. It is cut to 8 bytes.
_MASKS = np.array([b"\xff" * (length + 1) for length in range(SHORT_WORD + 1)], "S8").view("<i8")

Splitter = Callable[[Sequence[str]], bytes]  # as `spaced_words` is


class TermCounts(NamedTuple):
    """Each distinct key in ascending order, with its row, its term's place and how often it occurs."""

    keys: Array
    rows: Array
    terms: Array
    counts: Array


class Occurrences(NamedTuple):
    """The words `text[starts[i] : ends[i]]`, with the key of each word and of each pair of neighbours."""

    text: bytes
    starts: Array
    ends: Array
    word_keys: Array
    pair_keys: Array

    def unknown_words(self) -> dict[tuple[int, bytes], int]:
        """How often each row has each word that is no term, in the order of the texts."""
        counts: dict[tuple[int, bytes], int] = {}
        places = (self.word_keys >= _UNKNOWN_WORD).nonzero()[0]
        if len(places):
            keys = self.word_keys[places].tolist()
            words = _cut(self.text, self.starts[places], self.ends[places])
            for key, word in zip(keys, words, strict=True):
                row = (key - _UNKNOWN_WORD) >> ROW_BITS
                counts[row, word] = counts.get((row, word), 0) + 1
        return counts

    def tally(self, *more_keys: Array) -> TermCounts:
        """Of the keys that are terms, and of any others that are given."""
        keys = np.concatenate([self.word_keys, self.pair_keys, *more_keys])
        keys = keys.compress(keys < _NO_TERM)
        # Rows are in order already, so sorted blocks make a few long runs, which a stable sort only merges.
        if len(keys) >= SORT_BLOCK:
            keys[: len(keys) - len(keys) % SORT_BLOCK].reshape(-1, SORT_BLOCK).sort()
        keys.sort(kind="stable")
        is_edge = np.empty(len(keys) + 1, bool)
        is_edge[0] = is_edge[-1] = True
        np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        firsts = edges[:-1]
        keys = keys[firsts]
        return TermCounts(keys, keys >> ROW_BITS, keys & (2**ROW_BITS - 1), edges[1:] - firsts)


class Vocabulary:
    """Each word gets a number, and a pair of words is one integer: first × the count of words + second."""

    def __init__(self, terms: Sequence[str], split: Splitter = spaced_words) -> None:
        self._split = split
        numbers = {BREAK: _BREAK, b"": _UNKNOWN}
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
        # In a damaged vocabulary, a NUL could make a word's code 0, and a space could make it another word's.
        short = [word for word in numbers if len(word) <= SHORT_WORD and 0 not in word and _SPACE not in word]
        codes = np.array([word + b" " for word in short], "S8").view("<i8")
        self._short_numbers = PerfectHash(codes, np.array([numbers[word] for word in short]), _UNKNOWN)

        self._row_steps = np.zeros(len(numbers), np.int64)
        self._row_steps[_BREAK] = 2**ROW_BITS
        self._word_terms = np.full(len(numbers), _UNKNOWN_WORD)
        self._word_terms[_BREAK] = _NO_TERM
        self._word_terms[single_words] = single_places
        pairs = np.array(firsts, np.int64) * len(numbers) + np.array(seconds, np.int64)
        self._pair_terms = PerfectHash(pairs, np.array(pair_places, np.int64), _NO_TERM)

    def count(self, texts: Sequence[str]) -> Sparse:
        """How often each term occurs in each text."""
        tally = self.find(texts).tally()
        return Sparse.of(len(texts), tally.rows, tally.terms, tally.counts)

    def find(self, texts: Sequence[str]) -> Occurrences:
        text = self._split(texts) + b" " * SHORT_WORD  # so that 8 bytes can be read at the last word
        is_word = np.frombuffer(b" " + text, np.uint8) != _SPACE
        edges = (is_word[1:] != is_word[:-1]).nonzero()[0]
        starts = edges[::2]
        ends = edges[1::2]
        numbers = self._numbered(text, starts, ends)
        row_keys = np.add.accumulate(self._row_steps[numbers])
        word_keys = self._word_terms[numbers] + row_keys
        pairs = numbers[:-1] * len(self._numbers) + numbers[1:]
        return Occurrences(text, starts, ends, word_keys, self._pair_terms.get(pairs) + row_keys[1:])

    def _numbered(self, text: bytes, starts: Array, ends: Array) -> Array:
        """A short word is read as an integer, which costs far less than to make an object of it."""
        lengths = ends - starts
        windows: Array = np.ndarray(len(text) + 1 - SHORT_WORD, "<i8", text, strides=1)  # one at every byte
        numbers = self._short_numbers.get(windows[starts] & _MASKS.take(lengths, mode="clip"))
        long = (lengths > SHORT_WORD).nonzero()[0]
        if len(long):
            words = _cut(text, starts[long], ends[long])
            numbers[long] = [self._numbers.get(word, _UNKNOWN) for word in words]
        return numbers


def _cut(text: bytes, starts: Array, ends: Array) -> list[bytes]:
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
