"""The `Featurizer` behind training, `predict`, `evaluate` and the service, and the order of its terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate, groupby
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.descriptions import schema_of
from polylogit.schema.schema import Schema, TrainingFile
from polylogit.transforms.base import BaseColumn, Raw, Term, Transform
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numeric import Date, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues, Value
from polylogit.transforms.picture_columns import EmbeddedPicture, Picture, Pixels
from polylogit.transforms.splines import Spline, SplineBasis
from polylogit.transforms.tf_idf import Text, TfIdf
from polylogit.values.table import Array, Sparse

Column: TypeAlias = Annotated[
    Numeric | Date | Vector | Categorical | Text | Embedded | Picture | EmbeddedPicture | Indexed | Raw,
    Field(discriminator="kind"),
]


class Features(NamedTuple):
    """Featurized rows: the dense terms [N, dense width], then the sparse ones if the model has any."""

    dense: Array
    sparse: Sparse | None = None


class Featurizer:
    """Turns a validated batch into terms: those of the dense transforms in order, then the sparse ones."""

    def __init__(
        self, schema: Schema, transforms: Sequence[Transform], splines: Sequence[Spline] = ()
    ) -> None:
        """If there are `splines`, the last of the `transforms` must be their basis."""
        self.schema = schema
        self._dense = [transform for transform in transforms if not transform.sparse]
        self._sparse = [transform for transform in transforms if transform.sparse]
        self.dense_width = sum(transform.width for transform in self._dense)
        sparse_widths = [transform.width for transform in self._sparse]
        *self._sparse_starts, self.sparse_width = accumulate(sparse_widths, initial=0)
        self.row_terms = self.dense_width + sum(spline.corners for spline in splines)
        """How many terms a row has, apart from words and the like."""
        self.spline_terms: dict[Spline, slice] = {}
        """The terms of each curve and pair."""
        start = self.dense_width + self.sparse_width - sum(spline.width for spline in splines)
        for spline in splines:
            self.spline_terms[spline] = slice(start, start + spline.width)
            start += spline.width

    @cached_property
    def terms(self) -> list[Term]:
        terms = []
        for transform in self._dense + self._sparse:
            terms += transform.terms()
        return terms

    @property
    def scaled(self) -> Array:
        """Which dense terms standardising applies to."""
        return np.array([term.scaled for term in self.terms[: self.dense_width]], bool)

    @property
    def signs(self) -> Array:
        """The sign that each dense term's effect must have, or 0."""
        return np.array([term.sign for term in self.terms[: self.dense_width]], np.int8)

    @property
    def texts(self) -> list[tuple[int, TfIdf]]:
        """For each text, the index of its first term among the sparse ones, and its transform."""
        runs = zip(self._sparse_starts, self._sparse, strict=True)
        return [(start, transform) for start, transform in runs if isinstance(transform, TfIdf)]

    @cached_property
    def term_indices(self) -> dict[str, list[int]]:
        """For each field, the indices of the terms computed from it. A pair counts with its first field."""
        indices: dict[str, list[int]] = {name: [] for name in self.schema.names}
        for index, term in enumerate(self.terms):
            indices[term.inputs[0]].append(index)
        return indices

    @cached_property
    def centred_sparse(self) -> dict[str, list[int]]:
        """The `term_indices` of the sparse terms that are explained against their mean: all but words."""
        indices: dict[str, list[int]] = {}
        for index, term in enumerate(self.terms[self.dense_width :], self.dense_width):
            if not term.is_word:
                indices.setdefault(term.inputs[0], []).append(index)
        return indices

    def encode(self, rows: ValidatedBatch, dtype: Any = None) -> Features:
        """Compute the terms. The dense ones are in `dtype`, or else in a type that holds them exactly."""
        dense = self._dense_terms(rows, dtype)
        sparse = self._sparse_terms(rows) if self._sparse else None
        return Features(dense, sparse)

    def to_onnx(self, graph: GraphBuilder) -> tuple[Value | None, SparseValues | None]:
        """Add the nodes that compute `encode`, and return the dense terms and the sparse ones."""
        blocks: list[Any] = [transform.to_onnx(graph) for transform in self._dense]
        dense = graph.hstack(blocks) if blocks else None
        blocks = [transform.to_onnx(graph) for transform in self._sparse]
        if not blocks:
            return dense, None
        starts = zip(blocks, self._sparse_starts, strict=True)
        indices = graph.hstack([graph.op("Add", block.indices, start) for block, start in starts])
        return dense, SparseValues(indices, graph.hstack([block.values for block in blocks]))

    @property
    def is_identity(self) -> bool:
        """Whether the terms of complete rows are their raw columns."""
        if any(isinstance(transform, Pixels) for transform in self._dense):
            return True
        as_given = self.schema.all_numbers and self.dense_width == len(self.schema.fields)
        return as_given and not self.schema.missing.numbers

    def _dense_terms(self, rows: ValidatedBatch, dtype: Any) -> Array:
        if len(self._dense) == 1:
            return np.ascontiguousarray(self._dense[0].apply(rows), dtype)
        blocks: list[Any] = [transform.apply(rows) for transform in self._dense]
        dtype = dtype or np.result_type(np.uint8, *{block.dtype for block in blocks})
        dense = np.empty((len(rows), self.dense_width), dtype)
        return np.concatenate(blocks, axis=1, out=dense) if blocks else dense

    def _sparse_terms(self, rows: ValidatedBatch) -> Sparse:
        blocks: list[Any] = [transform.apply(rows) for transform in self._sparse]
        if len(blocks) == 1:
            sole: Sparse = blocks[0]
            return sole
        starts = zip(blocks, self._sparse_starts, strict=True)
        indices = np.concatenate([block.indices + start for block, start in starts])
        values = np.concatenate([block.values for block in blocks])
        indptr = reduce(np.add, [block.indptr for block in blocks])
        if len(rows) == 1:  # whose entries are in order already
            return Sparse(indptr, indices, values)
        entry_rows = np.concatenate([block.rows for block in blocks])
        order = entry_rows.argsort(kind="stable")
        return Sparse(indptr, indices.take(order), values.take(order))


def featurizer_of(
    columns: Sequence[BaseColumn],
    training: TrainingFile | None = None,
    splines: Sequence[Spline] = (),
    spans: Mapping[str, tuple[float, float]] | None = None,
) -> Featurizer:
    """Build the featurizer of a model's columns.

    The terms are the numeric columns, their indicators, other dense columns, sparse ones, and then splines.
    So the features of a complete, all-numeric table are its raw columns.
    """
    fields = [column.field() for column in columns]
    if spans:
        fields = [replace(field, span=spans.get(field.name)) for field in fields]
    schema = schema_of(fields, training or TrainingFile())
    transforms: list[Transform] = []
    runs = groupby(_in_order_of_terms(columns), lambda column: (type(column), column.sparse))
    for (kind, _), run in runs:
        transforms += kind.transforms(list(run), schema)
    if splines:
        transforms.append(SplineBasis(splines, {column.name: column for column in columns}, schema))
    return Featurizer(schema, transforms, splines)


def first_terms(columns: Sequence[BaseColumn]) -> dict[str, int]:
    """Find the index of each column's first term, without the cost of naming every term."""
    leading = [column for column in columns if column.leads]
    indices = {column.name: index for index, column in enumerate(leading)}
    index = sum(column.width for column in leading)  # past their indicators too
    for column in _in_order_of_terms(columns)[len(leading) :]:
        indices[column.name] = index
        index += column.width
    return indices


def _in_order_of_terms(columns: Sequence[BaseColumn]) -> list[BaseColumn]:
    with_terms = [column for column in columns if column.has_terms]
    return sorted(with_terms, key=lambda column: (not column.leads, column.sparse))
