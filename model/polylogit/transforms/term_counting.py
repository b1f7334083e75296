"""Which of a model's words and word pairs each text holds, found for all the texts at once.

An occurrence of a term is one integer, its key: row × 2³² + the term's index. So one sort brings equal ones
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

# These stand for a word's number.
_BREAK = 0
_UNKNOWN = 1

# These stand for a term. They are above every key.
_NO_TERM = 2**61
_UNKNOWN_WORD = 2**62

# By a word's length: the mask of its bytes and of the space after them. It is cut to 8 bytes.
_MASKS = np.array([b"\xff" * (length + 1) for length in range(SHORT_WORD + 1)], "S8").view("<i8")

Splitter = Callable[[Sequence[str]], bytes]  # as `spaced_words` is


class TermCounts(NamedTuple):
    """Each distinct key in ascending order, with its row, its term's index and how often it occurs."""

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
        """Count how often each row has each word that is not a term, in the order of the texts."""
        counts: dict[tuple[int, bytes], int] = {}
        positions = (self.word_keys >= _UNKNOWN_WORD).nonzero()[0]
        if len(positions):
            keys = self.word_keys[positions].tolist()
            words = _slices(self.text, self.starts[positions], self.ends[positions])
            for key, word in zip(keys, words, strict=True):
                row = (key - _UNKNOWN_WORD) >> ROW_BITS
                counts[row, word] = counts.get((row, word), 0) + 1
        return counts

    def term_counts(self, *more_keys: Array) -> TermCounts:
        """Count the keys that are terms, together with any others that are given."""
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
    """Finds terms in texts. Each word has a number, and a pair is first × the count of words + second."""

    def __init__(self, terms: Sequence[str], split: Splitter = spaced_words) -> None:
        self._split = split
        numbers = {BREAK: _BREAK, b"": _UNKNOWN}
        # Flat lists of integers: a list for each term sets off garbage collections that stop every thread.
        single_words: list[int] = []
        single_terms: list[int] = []
        firsts: list[int] = []
        seconds: list[int] = []
        pair_terms: list[int] = []
        for index, term in enumerate(terms):
            first, space, second = term.encode().partition(b" ")
            number = numbers.setdefault(first, len(numbers))
            if space:
                firsts.append(number)
                seconds.append(numbers.setdefault(second, len(numbers)))
                pair_terms.append(index)
            else:
                single_words.append(number)
                single_terms.append(index)
        self._numbers = numbers
        # In a damaged vocabulary, a NUL could make a word's code 0, and a space could make it another word's.
        short = [word for word in numbers if len(word) <= SHORT_WORD and 0 not in word and _SPACE not in word]
        codes = np.array([word + b" " for word in short], "S8").view("<i8")
        self._short_numbers = PerfectHash(codes, np.array([numbers[word] for word in short]), _UNKNOWN)

        self._row_steps = np.zeros(len(numbers), np.int64)
        self._row_steps[_BREAK] = 2**ROW_BITS
        self._word_terms = np.full(len(numbers), _UNKNOWN_WORD)
        self._word_terms[_BREAK] = _NO_TERM
        self._word_terms[single_words] = single_terms
        pairs = np.array(firsts, np.int64) * len(numbers) + np.array(seconds, np.int64)
        self._pair_terms = PerfectHash(pairs, np.array(pair_terms, np.int64), _NO_TERM)

    def count(self, texts: Sequence[str]) -> Sparse:
        """Count how often each term occurs in each text."""
        counted = self.find(texts).term_counts()
        return Sparse.of(len(texts), counted.rows, counted.terms, counted.counts)

    def find(self, texts: Sequence[str]) -> Occurrences:
        text = self._split(texts) + b" " * SHORT_WORD  # so that 8 bytes can be read at the last word
        is_word = np.frombuffer(b" " + text, np.uint8) != _SPACE
        edges = (is_word[1:] != is_word[:-1]).nonzero()[0]
        starts = edges[::2]
        ends = edges[1::2]
        numbers = self._word_numbers(text, starts, ends)
        row_keys = np.add.accumulate(self._row_steps[numbers])
        word_keys = self._word_terms[numbers] + row_keys
        pairs = numbers[:-1] * len(self._numbers) + numbers[1:]
        return Occurrences(text, starts, ends, word_keys, self._pair_terms.get(pairs) + row_keys[1:])

    def _word_numbers(self, text: bytes, starts: Array, ends: Array) -> Array:
        """Look up each word. A short one is read as an integer, which costs far less than an object."""
        lengths = ends - starts
        windows: Array = np.ndarray(len(text) + 1 - SHORT_WORD, "<i8", text, strides=1)  # one at every byte
        numbers = self._short_numbers.get(windows[starts] & _MASKS.take(lengths, mode="clip"))
        long = (lengths > SHORT_WORD).nonzero()[0]
        if len(long):
            words = _slices(text, starts[long], ends[long])
            numbers[long] = [self._numbers.get(word, _UNKNOWN) for word in words]
        return numbers


def _slices(text: bytes, starts: Array, ends: Array) -> list[bytes]:
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
