"""Text as the TF-IDF of its words and word pairs: (1 + ln count) · idf, scaled to unit length.

With `subwords`, an unknown word that has a known n-gram counts too, and gives its value to the terms of its
n-grams. Those terms follow the vocabulary's.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.fields import TextField
from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.schema import Schema
from polylogit.transforms.base import BaseColumn, Term
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues
from polylogit.transforms.onnx_conversion.text_ops import GraphTokenizer, choose_delimiters, term_counts
from polylogit.transforms.term_counting import ROW_BITS, TermCounts, Vocabulary
from polylogit.transforms.tokenization import NgramReader, Subwords, spaced_words, words
from polylogit.values.table import Array, Sparse

MIN_IDF = 1e-150  # so that its square is above zero in float64
_TINY = 1e-300  # in place of the length of a text with no terms


class Text(BaseColumn):
    kind: Literal["text"] = "text"
    vocabulary: list[str] = []  # the commonest first
    idf: list[Annotated[float, Field(ge=MIN_IDF, le=FLOAT32_MAX)]] = []
    folds_i: bool = False  # whether İ, I, ı and i are one letter. In formats 1 to 4 they are not
    subwords: Subwords | None = None
    graph_marks: str | None = None  # in an exported file, the characters at which its graph splits

    @property
    def sparse(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return len(self.vocabulary) + len(self.ngrams)

    @property
    def ngrams(self) -> list[str]:
        return self.subwords.ngrams if self.subwords else []

    @cached_property
    def counter(self) -> Vocabulary:
        if self.graph_marks is None:
            return Vocabulary(self.vocabulary, partial(spaced_words, folds_i=self.folds_i))
        return Vocabulary(self.vocabulary, partial(_spaced_as_graph, self.graph_tokenizer))

    @cached_property
    def graph_tokenizer(self) -> GraphTokenizer:
        assert self.graph_marks is not None
        return GraphTokenizer(self.vocabulary, self.graph_marks, self.folds_i)

    def words(self, text: str) -> list[str]:
        if self.graph_marks is None:
            return words(text, self.folds_i)
        return [word.decode() for word in self.graph_tokenizer.all_words([text])]

    def for_graph(self) -> "Text":
        """Return the column as an exported file holds it. No graph can read a word by its n-grams."""
        delimiters = choose_delimiters(self.name, self.vocabulary)
        return Text.model_validate(self.model_dump() | {"subwords": None, "graph_marks": delimiters})

    def field(self) -> TextField:
        example = " ".join(self.common_values(20)[:6])
        return TextField(name=self.name, ignored=self.ignored, example=example)

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list["TfIdf"]:
        return [TfIdf(column, schema) for column in columns]

    def notes(self) -> list[str]:
        notes = [f"{len(self.vocabulary):,} words and pairs"]
        if self.ngrams:
            notes.append(f"{len(self.ngrams):,} subwords")
        return notes

    def common_values(self, limit: int) -> list[str]:
        single_words = [term for term in self.vocabulary[: 5 * limit] if " " not in term]
        return single_words[:limit]


def _spaced_as_graph(graph_tokenizer: GraphTokenizer, texts: Sequence[str]) -> bytes:
    """Split as an exported graph does. An empty unknown word must still stand between its neighbours."""
    return b" ".join([word or b"?" for word in graph_tokenizer.all_words(texts)])


class UnknownWords(NamedTuple):
    """Row `rows[i]` has the word `words[i]`, with the weight `weights[i]` and the n-grams `ngrams[i]`."""

    rows: Array
    words: list[bytes]
    weights: Array
    ngrams: Sparse


class NgramEntries(NamedTuple):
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
        self._offset = schema.offsets[column.name]
        self._field = schema.field(column.name)
        self._counter = column.counter
        self._known = len(column.vocabulary)
        # An n-gram's term has no idf: its value comes from its words.
        self._idf = np.append(column.idf, np.zeros(len(column.ngrams)))
        self._ngram_reader = NgramReader(column.subwords) if column.subwords else None

    def terms(self) -> list[Term]:
        name = self.column.name
        inputs = (name,)
        terms = []
        for term in self.column.vocabulary:
            features = tuple(map(self.feature, term.split(" ")))
            terms.append(Term(f"{name}={term}", inputs, features, is_word=True))
        for ngram in self.column.ngrams:
            terms.append(Term(f"{name}~{ngram}", inputs, (), is_word=True))
        return terms

    def feature(self, word: str) -> str:
        """Return the name that explanations give a word."""
        return f"{self.column.name}={word}"

    def word_ngrams(self) -> Sparse:
        """Return [vocabulary, n-grams]: what training folds into each word. A pair has no n-grams."""
        vocabulary = self.column.vocabulary
        if self._ngram_reader is None:
            return Sparse(np.zeros(len(vocabulary) + 1, np.int64), np.empty(0, np.int64), np.empty(0))
        return self._ngram_reader.read([b"" if " " in term else term.encode() for term in vocabulary])

    def apply(self, rows: ValidatedBatch) -> Sparse:
        texts = rows.texts(self._offset)
        found = self._counter.find(texts)
        if self._ngram_reader and (counts := found.unknown_words()):
            unknown = self._read_unknown(counts)
            sizes = unknown.ngrams.lengths
            ngram_keys = ((unknown.rows << ROW_BITS) + self._known).repeat(sizes) + unknown.ngrams.indices
            counted = found.term_counts(ngram_keys)
            weights, lengths = self._weigh(len(texts), counted, unknown)
            ngram_weights = unknown.weights.repeat(sizes) * unknown.ngrams.values
            # Words may share an n-gram.
            np.add.at(weights, counted.keys.searchsorted(ngram_keys), ngram_weights)
        else:
            counted = found.term_counts()
            weights, lengths = self._weigh(len(texts), counted)
        weights /= lengths[counted.rows]
        return Sparse.of(len(texts), counted.rows, counted.terms, weights)

    def unknown_words(self, rows: ValidatedBatch) -> tuple[list[bytes], NgramEntries]:
        """Return each row's unknown words, and what each adds to `apply`. The column must have subwords."""
        found = self._counter.find(rows.texts(self._offset))
        unknown = self._read_unknown(found.unknown_words())
        _, lengths = self._weigh(len(rows), found.term_counts(), unknown)
        words = unknown.ngrams.rows
        values = (unknown.weights / lengths[unknown.rows])[words] * unknown.ngrams.values
        terms = self._known + unknown.ngrams.indices
        return unknown.words, NgramEntries(unknown.rows[words], words, terms, values)

    def _read_unknown(self, counts: dict[tuple[int, bytes], int]) -> UnknownWords:
        """Find the n-grams and weights of unknown words. A word with no known n-gram has no weight."""
        assert self._ngram_reader is not None
        rows = np.array([row for row, _ in counts], np.int64)
        words = [word for _, word in counts]
        ngrams = self._ngram_reader.read(words)
        idf = self._ngram_reader.unknown_idf
        weights = np.array([(1 + math.log(count)) * idf for count in counts.values()])
        weights[ngrams.lengths == 0] = 0
        return UnknownWords(rows, words, weights, ngrams)

    def _weigh(
        self, texts: int, counted: TermCounts, unknown: UnknownWords | None = None
    ) -> tuple[Array, Array]:
        """Return each term's weight, and the Euclidean norm of each text's weights."""
        weights = (1 + np.log(counted.counts)) * self._idf[counted.terms]
        squares = np.bincount(counted.rows, weights * weights, texts)
        if unknown is not None:
            squares = squares + np.bincount(unknown.rows, unknown.weights * unknown.weights, texts)
        return weights, np.maximum(np.sqrt(squares), _TINY)

    def to_onnx(self, graph: GraphBuilder) -> SparseValues:
        """Add the nodes that compute `apply`. The column must be one that `for_graph` returned."""
        indices, counts = term_counts(graph, self._field, self.column.vocabulary, self.column.graph_tokenizer)
        logs = graph.op("Log", graph.op("Max", graph.cast(counts, np.float64), 1.0))
        weights = graph.op("Mul", graph.op("Add", logs, 1.0), graph.op("Gather", self._idf, indices))
        weights = graph.op("Where", graph.op("Greater", counts, 0), weights, 0.0)
        lengths = graph.op("Sqrt", graph.op("ReduceSum", graph.op("Mul", weights, weights), [1]))
        return SparseValues(indices, graph.cast(graph.op("Div", weights, graph.op("Max", lengths, _TINY))))
