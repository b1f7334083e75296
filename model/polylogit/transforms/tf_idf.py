"""Text as the TF-IDF of its words and word pairs: (1 + ln count) · idf, scaled to unit length."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np

from polylogit.schema.bound import Bound
from polylogit.schema.fields import TextField
from polylogit.schema.schema import Schema
from polylogit.table import Sparse
from polylogit.transforms.base import BaseColumn, Term
from polylogit.transforms.lowering.builder import Entries, GraphBuilder
from polylogit.transforms.lowering.tokens import term_counts
from polylogit.transforms.vocabulary import Vocabulary

_TINY = 1e-300  # in place of the length of a text with no terms


class Text(BaseColumn):
    kind: Literal["text"] = "text"
    vocabulary: list[str] = []  # the commonest first
    idf: list[float] = []
    folds_i: bool = False  # whether İ, I, ı and i are one letter. In formats 1 to 4 they are not

    @property
    def sparse(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def counter(self) -> Vocabulary:
        return Vocabulary(self.vocabulary, self.folds_i)

    def field(self) -> TextField:
        example = " ".join(self.common_values(20)[:6])
        return TextField(name=self.name, ignored=self.ignored, example=example)

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list["TfIdf"]:
        return [TfIdf(column, schema) for column in columns]

    def notes(self) -> list[str]:
        return [f"{len(self.vocabulary):,} words and pairs"]

    def common_values(self, most: int) -> list[str]:
        return [term for term in self.vocabulary[: 5 * most] if " " not in term][:most]


class TfIdf:
    sparse = True

    def __init__(self, column: Text, schema: Schema) -> None:
        self._column = column
        self._place = schema.places[column.name]
        self._field = schema.field(column.name)
        self._counter = column.counter
        self._idf = np.array(column.idf)
        self.width = column.width

    def terms(self) -> list[Term]:
        inputs = (self._column.name,)
        prefix = f"{self._column.name}="
        return [
            Term(prefix + term, inputs, tuple(prefix + word for word in term.split(" ")), is_word=True)
            for term in self._column.vocabulary
        ]

    def apply(self, rows: Bound) -> Sparse:
        counts = self._counter.count(rows.texts(self._place))
        weights = (1 + np.log(counts.values)) * self._idf[counts.indices]
        owners = counts.rows
        lengths = np.sqrt(np.bincount(owners, weights * weights))
        return Sparse(counts.indptr, counts.indices, weights / lengths[owners])

    def lower(self, graph: GraphBuilder) -> Entries:
        indices, counts = term_counts(graph, self._field, self._column.vocabulary, self._column.folds_i)
        logs = graph.op("Log", graph.op("Max", graph.cast(counts, np.float64), 1.0))
        weights = graph.op("Mul", graph.op("Add", logs, 1.0), graph.op("Gather", self._idf, indices))
        weights = graph.op("Where", graph.op("Greater", counts, 0), weights, 0.0)
        lengths = graph.op("Sqrt", graph.op("ReduceSum", graph.op("Mul", weights, weights), [1]))
        return Entries(indices, graph.cast(graph.op("Div", weights, graph.op("Max", lengths, _TINY))))
