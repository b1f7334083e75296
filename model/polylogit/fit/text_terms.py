"""A text's terms in a fit: the prior that ties words to their subwords, and how a fold reads held-out texts.

A subword is a character n-gram. With G [words, n-grams] saying which of them each word has, a word's weights
are its own part plus its n-grams', and the penalty is on the parts:

    W_word = own + G W_ngram        ‖own‖² + ‖W_ngram‖²

So a row needs only one term for a known word, in training as in serving.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.chunk import Array, Chunk
from polylogit.rows import Rows

MIN_ROWS = 2  # a model keeps a term only if this many rows have it
MIN_SQUARED_LENGTH = 1e-6  # what rounding leaves of a text that has lost every term is less


@dataclass(frozen=True, eq=False)
class TextTerms:
    """A run of the sparse terms: words and pairs, then n-grams. A row has unit length over its words."""

    start: int
    ngrams: Any
    """G, as a SciPy CSR matrix [words and pairs, n-grams]. Without subwords it has no columns."""

    @property
    def words(self) -> slice:
        return slice(self.start, self.start + self.ngrams.shape[0])

    @property
    def subwords(self) -> slice:
        return slice(self.words.stop, self.words.stop + self.ngrams.shape[1])

    def tie(self, first: int) -> "SubwordTie":
        """Return the tie for a θ in which this text's terms begin at the row `first`."""
        words_with_ngrams = np.flatnonzero(np.diff(self.ngrams.indptr))
        word_count, ngram_count = self.ngrams.shape
        first_ngram = first + word_count
        return SubwordTie(
            words=first + words_with_ngrams,
            ngrams=slice(first_ngram, first_ngram + ngram_count),
            matrix=self.ngrams[words_with_ngrams].astype(np.float32),
        )


@dataclass(frozen=True, eq=False)
class SubwordTie:
    """The rows of θ of the words that have n-grams, those of the n-grams, and G between the two."""

    words: Array
    ngrams: slice
    matrix: Any

    @cached_property
    def transposed(self) -> Any:
        return self.matrix.T.tocsr()


@dataclass(frozen=True, eq=False)
class HeldOutTexts:
    """Reads held-out texts as a model would whose vocabulary came from the training rows alone.

    Otherwise they would keep each term that they share with just one training row, which no new row does.
    """

    texts: Sequence[TextTerms]
    is_lost: Array
    """By sparse term: whether that model would not read it at all."""
    term_map: Any
    """[sparse terms, sparse terms]: what each would be read as: itself, its n-grams or nothing."""

    @classmethod
    def of(cls, texts: Sequence[TextTerms], training: Rows[Chunk]) -> "HeldOutTexts":
        if not texts:
            return cls(texts, np.zeros(0, bool), None)
        counts = training.reduce(_rows_with_each_term)
        is_known = np.ones(len(counts), bool)
        by_ngrams = sparse.csr_array((len(counts), len(counts)))
        for text in texts:
            is_known[text.words] = counts[text.words] >= MIN_ROWS
            ngram_counts = counts[text.subwords] + counts[text.words] @ text.ngrams.sign()
            is_known[text.subwords] = ngram_counts >= MIN_ROWS
            ngrams = text.ngrams.tocoo()
            kept = ~is_known[text.words][ngrams.row] & is_known[text.subwords][ngrams.col]
            rows = text.words.start + ngrams.row[kept]
            columns = text.subwords.start + ngrams.col[kept]
            by_ngrams += sparse.csr_array((ngrams.data[kept], (rows, columns)), by_ngrams.shape)
        is_lost = ~is_known & (np.diff(by_ngrams.indptr) == 0)
        return cls(texts, is_lost, by_ngrams + sparse.diags_array(is_known.astype(np.float64)))

    def __call__(self, chunk: Chunk) -> Chunk:
        if not self.texts:
            return chunk
        x = chunk.sparse.astype(np.float64)
        owners = np.arange(len(chunk)).repeat(np.diff(x.indptr))
        for text in self.texts:  # each is scaled back to unit length, without its lost words
            entries = (x.indices >= text.start) & (x.indices < text.subwords.stop)
            lost = entries & (x.indices < text.words.stop) & self.is_lost[x.indices]
            squares = 1 - np.bincount(owners[lost], x.data[lost] ** 2, len(chunk))
            x.data[entries] /= np.sqrt(np.maximum(squares, MIN_SQUARED_LENGTH))[owners[entries]]
        return replace(chunk, sparse=x @ self.term_map)


def _rows_with_each_term(chunk: Chunk) -> Array:
    x = chunk.sparse
    is_counted = np.repeat(chunk.weights > 0, np.diff(x.indptr))
    return np.bincount(x.indices[is_counted], minlength=x.shape[1])
