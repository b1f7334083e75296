"""Chooses the words, word pairs and n-grams that a text column keeps. None occurs in one row alone."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.text_terms import MIN_ROWS
from polylogit.training.column_stats import commonest_first, row_frequencies
from polylogit.training.roles import Roles
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column
from polylogit.transforms.tf_idf import Text
from polylogit.transforms.tokenization import Subwords, ngrams
from polylogit.values.merging import merge
from polylogit.values.table import Array, Strings, Table

KEPT_WORDS = 200  # of an embedded text, for examples
_MAX_TERMS = 2_000_000  # past this, a count forgets the rarer half of its terms
NO_SHARED_WORD = "text with no word that two rows share"


@dataclass(frozen=True)
class DocumentCounts:
    """In how many rows each term occurs."""

    rows: dict[str, float]
    weighted: dict[str, float] | None  # the same with a weight of 3 as three rows, where rows have weights

    def __add__(self, other: "DocumentCounts") -> "DocumentCounts":
        rows = merge(self.rows, other.rows)
        weighted = merge(self.weighted, other.weighted)
        if len(rows) > _MAX_TERMS:
            rows = dict(Counter(rows).most_common(_MAX_TERMS // 2))
            if weighted is not None:
                weighted = {term: weighted[term] for term in rows}
        return DocumentCounts(rows, weighted)

    @property
    def frequencies(self) -> Mapping[str, float]:
        return self.rows if self.weighted is None else self.weighted

    def with_rows_of(self, distinct: "DocumentCounts") -> "DocumentCounts":
        """Take the row counts from `distinct`, so that the copies of a row count as its weight does."""
        frequencies = self.frequencies
        return DocumentCounts(
            distinct.rows, {term: frequencies.get(term, n) for term, n in distinct.rows.items()}
        )

    def shared(self) -> list[str]:
        """Return the terms that several rows have, the commonest first."""
        frequencies = self.frequencies
        return commonest_first({term: frequencies[term] for term, n in self.rows.items() if n >= MIN_ROWS})

    def idf(self, terms: Iterable[str], rows: float) -> list[float]:
        frequencies = self.frequencies
        return [_idf(frequencies[term], rows) for term in terms]


@dataclass(frozen=True)
class TextCounts:
    """The document frequencies of one text column."""

    words: DocumentCounts  # and pairs
    ngrams: DocumentCounts | None

    def __add__(self, other: "TextCounts") -> "TextCounts":
        return TextCounts(self.words + other.words, merge(self.ngrams, other.ngrams))

    def with_rows_of(self, distinct: "TextCounts") -> "TextCounts":
        ngrams = None
        if self.ngrams and distinct.ngrams:
            ngrams = self.ngrams.with_rows_of(distinct.ngrams)
        return TextCounts(self.words.with_rows_of(distinct.words), ngrams)


def count_terms(
    roles: Roles, subwords: bool, split: Callable[[str], list[str]], names: list[str], table: Table
) -> dict[str, TextCounts]:
    table = roles.training_rows(table)
    weights = roles.weights(table)
    found = {}
    for name in names:
        texts = table.columns[name]
        assert isinstance(texts, Strings)
        found[name] = count_texts(texts, weights, split, subwords)
    return found


def count_texts(
    texts: Strings, weights: Array | None, split: Callable[[str], list[str]], subwords: bool
) -> TextCounts:
    rows = texts.value_counts()
    tallies = [rows]
    if weights is not None:
        tallies.append(texts.value_counts(row_frequencies(weights, len(texts))))
    sizes = np.array([list(value_counts.values()) for value_counts in tallies], np.float64)
    terms, text_terms = _incidence(map(split, rows))
    if not subwords:
        return TextCounts(_counts(terms, text_terms, sizes), None)
    parts, term_parts = _incidence([] if " " in term else ngrams(term) for term in terms)
    return TextCounts(_counts(terms, text_terms, sizes), _counts(parts, text_terms @ term_parts, sizes))


def _incidence(lists: Iterable[list[str]]) -> tuple[list[str], Any]:
    """Return the distinct items, and which of them each list has, as a SciPy CSR matrix of booleans."""
    columns: dict[str, int] = {}
    rows = []
    for items in lists:
        rows.append([columns.setdefault(item, len(columns)) for item in dict.fromkeys(items)])
    starts = np.cumsum([0, *map(len, rows)])
    indices = np.fromiter(chain.from_iterable(rows), np.int64, starts[-1])
    matrix = sparse.csr_array((np.ones(len(indices), bool), indices, starts), (len(rows), len(columns)))
    return list(columns), matrix


def _counts(terms: list[str], incidence: Any, sizes: Array) -> DocumentCounts:
    """`sizes` has each text's rows and, with weights, its weighted rows."""
    totals = (sizes @ incidence).tolist()
    rows = dict(zip(terms, totals[0], strict=True))
    if len(totals) == 1:
        return DocumentCounts(rows, None)
    return DocumentCounts(rows, dict(zip(terms, totals[1], strict=True)))


def text_column(
    name: str, terms: TextCounts, rows: float, max_terms: int, embedding_size: int | None
) -> Column:
    words = terms.words.shared()
    if embedding_size:
        return Embedded(name=name, size=embedding_size, words=words[:KEPT_WORDS])
    if not words:
        return Text(name=name, folds_i=True, ignored=NO_SHARED_WORD)
    subwords = None
    if terms.ngrams and (kept := terms.ngrams.shared()[: max_terms // 2]):
        subwords = Subwords(ngrams=kept, idf=terms.ngrams.idf(kept, rows), unknown_idf=_idf(1, rows))
        max_terms -= len(kept)
    words = words[:max_terms]
    return Text(
        name=name, vocabulary=words, idf=terms.words.idf(words, rows), folds_i=True, subwords=subwords
    )


def _idf(count: float, rows: float) -> float:
    return round(1 + math.log((1 + rows) / (1 + count)), 4)
