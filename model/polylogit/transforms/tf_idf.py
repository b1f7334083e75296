"""Text as the TF-IDF of its words and word pairs: (1 + ln count) · idf, scaled to unit length.

With `subwords`, an unknown word that has a known gram counts too, and gives its value to its grams' terms.
Those follow the vocabulary's.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import numpy as np

from polylogit.schema.bound import Bound
from polylogit.schema.fields import TextField
from polylogit.schema.schema import Schema
from polylogit.table import Array, Sparse
from polylogit.transforms.base import BaseColumn, Term
from polylogit.transforms.lowering.builder import Entries, GraphBuilder
from polylogit.transforms.lowering.graph_words import GraphWords, choose_marks
from polylogit.transforms.lowering.tokens import term_counts
from polylogit.transforms.subwords import GramReader, Subwords
from polylogit.transforms.vocabulary import Vocabulary
from polylogit.transforms.words import all_words, words

_TINY = 1e-300  # in place of the length of a text with no terms


class Text(BaseColumn):
    kind: Literal["text"] = "text"
    vocabulary: list[str] = []  # the commonest first
    idf: list[float] = []
    folds_i: bool = False  # whether İ, I, ı and i are one letter. In formats 1 to 4 they are not
    subwords: Subwords | None = None
    graph_marks: str | None = None  # in an exported file, the characters at which its graph splits

    @property
    def sparse(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return len(self.vocabulary) + len(self.grams)

    @property
    def grams(self) -> list[str]:
        return self.subwords.grams if self.subwords else []

    @cached_property
    def counter(self) -> Vocabulary:
        if self.graph_marks is None:
            return Vocabulary(self.vocabulary, partial(all_words, folds_i=self.folds_i))
        return Vocabulary(self.vocabulary, self.graph_words.all_words)

    @cached_property
    def graph_words(self) -> GraphWords:
        assert self.graph_marks is not None
        return GraphWords(self.vocabulary, self.graph_marks, self.folds_i)

    def words(self, text: str) -> list[str]:
        if self.graph_marks is None:
            return words(text, self.folds_i)
        return [word.decode() for word in self.graph_words.all_words([text])]

    def for_graph(self) -> "Text":
        """As an exported file holds it. No graph can read a word by its parts."""
        marks = choose_marks(self.name, self.vocabulary)
        return Text.model_validate(self.model_dump() | {"subwords": None, "graph_marks": marks})

    def field(self) -> TextField:
        example = " ".join(self.common_values(20)[:6])
        return TextField(name=self.name, ignored=self.ignored, example=example)

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list["TfIdf"]:
        return [TfIdf(column, schema) for column in columns]

    def notes(self) -> list[str]:
        notes = [f"{len(self.vocabulary):,} words and pairs"]
        if self.grams:
            notes.append(f"{len(self.grams):,} subwords")
        return notes

    def common_values(self, most: int) -> list[str]:
        return [term for term in self.vocabulary[: 5 * most] if " " not in term][:most]


class GramEntries(NamedTuple):
    """In row `rows[i]`, the unknown word `words[i]` gives the term `terms[i]` the value `values[i]`."""

    rows: Array
    words: Array
    terms: Array
    values: Array


class TfIdf:
    sparse = True

    def __init__(self, column: Text, schema: Schema) -> None:
        self.column = column
        self.width = column.width
        self._place = schema.places[column.name]
        self._field = schema.field(column.name)
        self._counter = column.counter
        self._known = len(column.vocabulary)
        self._idf = np.array(column.idf)
        self._gram_reader = None
        if column.subwords:
            self._gram_reader = GramReader(column.subwords)
            self._idf = np.append(self._idf, column.subwords.unknown_idf)

    def terms(self) -> list[Term]:
        name = self.column.name
        inputs = (name,)
        words = [
            Term(f"{name}={term}", inputs, tuple(map(self.feature, term.split(" "))), is_word=True)
            for term in self.column.vocabulary
        ]
        return words + [Term(f"{name}~{gram}", inputs, (), is_word=True) for gram in self.column.grams]

    def feature(self, word: str) -> str:
        """What explanations call it."""
        return f"{self.column.name}={word}"

    def word_grams(self) -> Sparse:
        """[the vocabulary, the grams]: what training folds into each word. A pair has none."""
        vocabulary = self.column.vocabulary
        if self._gram_reader is None:
            return Sparse(np.zeros(len(vocabulary) + 1, np.int64), np.empty(0, np.int64), np.empty(0))
        return self._gram_reader.read([b"" if " " in term else term.encode() for term in vocabulary])

    def apply(self, rows: Bound) -> Sparse:
        texts = rows.texts(self._place)
        if self._gram_reader is None:
            return self._weighted(self._counter.count(texts))
        counts, unknown = self._counter.count_all(texts)
        if not unknown:
            return self._weighted(counts)
        weighted, grams = self._with_grams(counts, unknown)
        is_known = counts.indices < self._known
        keys = (counts.rows * self.width + counts.indices)[is_known]
        keys = np.concatenate([keys, grams.rows * self.width + grams.terms])
        values = np.concatenate([weighted.values[is_known], grams.values])
        keys, places = np.unique(keys, return_inverse=True)  # two words of a text may share a gram
        return Sparse.of(len(texts), *np.divmod(keys, self.width), np.bincount(places, values))

    def unknown_words(self, rows: Bound) -> tuple[list[bytes], GramEntries]:
        """Of a column with subwords: those in the rows, and what each adds to `apply`."""
        counts, unknown = self._counter.count_all(rows.texts(self._place))
        return unknown, self._with_grams(counts, unknown)[1]

    def _with_grams(self, counts: Sparse, unknown: list[bytes]) -> tuple[Sparse, GramEntries]:
        assert self._gram_reader is not None
        grams = self._gram_reader.read(unknown)
        entries = (counts.indices >= self._known).nonzero()[0]
        words = counts.indices[entries] - self._known
        sizes = grams.lengths[words]
        weighted = self._weighted(counts, left_out=entries[sizes == 0])

        places = np.arange(sizes.sum()) + (grams.indptr[words + 1] - sizes.cumsum()).repeat(sizes)
        entries = entries.repeat(sizes)
        values = weighted.values[entries] * grams.values[places]
        terms = self._known + grams.indices[places]
        return weighted, GramEntries(counts.rows[entries], words.repeat(sizes), terms, values)

    def _weighted(self, counts: Sparse, left_out: Array | None = None) -> Sparse:
        """Every unknown word takes the last idf, but for the entries that are `left_out`."""
        weights = (1 + np.log(counts.values)) * self._idf.take(counts.indices, mode="clip")
        if left_out is not None:
            weights[left_out] = 0
        owners = counts.rows
        lengths = np.maximum(np.sqrt(np.bincount(owners, weights * weights)), _TINY)
        return Sparse(counts.indptr, counts.indices, weights / lengths[owners])

    def lower(self, graph: GraphBuilder) -> Entries:
        """Of a column that is `for_graph`."""
        indices, counts = term_counts(graph, self._field, self.column.vocabulary, self.column.graph_words)
        logs = graph.op("Log", graph.op("Max", graph.cast(counts, np.float64), 1.0))
        weights = graph.op("Mul", graph.op("Add", logs, 1.0), graph.op("Gather", self._idf, indices))
        weights = graph.op("Where", graph.op("Greater", counts, 0), weights, 0.0)
        lengths = graph.op("Sqrt", graph.op("ReduceSum", graph.op("Mul", weights, weights), [1]))
        return Entries(indices, graph.cast(graph.op("Div", weights, graph.op("Max", lengths, _TINY))))
