"""The one encoder behind training, `predict`, `evaluate` and the service."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate, groupby, pairwise
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema, TrainingFile
from polylogit.schema.serialization import schema_of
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


class Features(NamedTuple):
    """Encoded rows: the dense terms [N, dense width], then the sparse ones if the model has any."""

    dense: Array
    sparse: Sparse | None = None


class Featurizer:
    """The terms of the dense transforms, in their order, and then those of the sparse ones."""

    def __init__(
        self, schema: Schema, transforms: Sequence[Transform], splines: Sequence[Spline] = ()
    ) -> None:
        """The last of the `transforms` is that of the `splines`, if there are any."""
        self.schema = schema
        self._dense = [transform for transform in transforms if not transform.sparse]
        self._sparse = [transform for transform in transforms if transform.sparse]
        self.dense_width = sum(transform.width for transform in self._dense)
        *self._sparse_starts, self.sparse_width = accumulate((each.width for each in self._sparse), initial=0)
        self.row_terms = self.dense_width + sum(spline.corners for spline in splines)
        """How many a row has, apart from words and the like."""
        first = self.dense_width + self.sparse_width - sum(spline.width for spline in splines)
        bounds = pairwise(accumulate((spline.width for spline in splines), initial=first))
        self.spline_terms = {spline: slice(*own) for spline, own in zip(splines, bounds, strict=True)}

    @cached_property
    def terms(self) -> list[Term]:
        return [term for transform in self._dense + self._sparse for term in transform.terms()]

    @property
    def scaled(self) -> Array:
        """Which dense terms standardising applies to."""
        return np.array([term.scaled for term in self.terms[: self.dense_width]], bool)

    @property
    def signs(self) -> Array:
        """That each dense term's effect must have, or 0."""
        return np.array([term.sign for term in self.terms[: self.dense_width]], np.int8)

    @property
    def texts(self) -> list[tuple[int, TfIdf]]:
        """Each text's transform, after the place of its first term among the sparse ones."""
        runs = zip(self._sparse_starts, self._sparse, strict=True)
        return [(start, each) for start, each in runs if isinstance(each, TfIdf)]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """For each field, the places of the terms that are computed from it. A pair counts with its first."""
        places: dict[str, list[int]] = {name: [] for name in self.schema.names}
        for place, term in enumerate(self.terms):
            places[term.inputs[0]].append(place)
        return places

    @cached_property
    def term_indices(self) -> dict[str, list[int]]:
        return self.places

    @cached_property
    def centred_sparse(self) -> dict[str, list[int]]:
        """As `places`, of the sparse terms that are explained against their training mean: all but words."""
        places: dict[str, list[int]] = {}
        for place, term in enumerate(self.terms[self.dense_width :], self.dense_width):
            if not term.is_word:
                places.setdefault(term.inputs[0], []).append(place)
        return places

    def encode(self, rows: ValidatedBatch, dtype: Any = None) -> Features:
        """The dense terms are in `dtype` or, without one, in a type that holds them exactly."""
        return Features(self._dense_terms(rows, dtype), self._sparse_terms(rows) if self._sparse else None)

    def to_onnx(self, graph: GraphBuilder) -> tuple[Value | None, SparseValues | None]:
        """`encode` as ONNX nodes."""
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
        owners = np.concatenate([block.rows for block in blocks])
        order = owners.argsort(kind="stable")
        return Sparse(indptr, indices.take(order), values.take(order))


# The kinds of column that a model file may hold, and the order of their terms.

Column: TypeAlias = Annotated[
    Numeric | Date | Vector | Categorical | Text | Embedded | Picture | EmbeddedPicture | Indexed | Raw,
    Field(discriminator="kind"),
]


def featurizer_of(
    columns: Sequence[BaseColumn],
    training: TrainingFile | None = None,
    splines: Sequence[Spline] = (),
    spans: Mapping[str, tuple[float, float]] | None = None,
) -> Featurizer:
    """The terms are the numeric columns, their indicators, other dense columns, sparse ones, and grids.

    So the features of a complete, all-numeric table are its raw columns.
    """
    fields = [column.field() for column in columns]
    if spans:
        fields = [replace(field, span=spans.get(field.name)) for field in fields]
    schema = schema_of(fields, training or TrainingFile())
    transforms: list[Transform] = []
    for (kind, _), run in groupby(_in_order_of_terms(columns), lambda column: (type(column), column.sparse)):
        transforms += kind.transforms(list(run), schema)
    if splines:
        transforms.append(SplineBasis(splines, {column.name: column for column in columns}, schema))
    return Featurizer(schema, transforms, splines)


def first_terms(columns: Sequence[BaseColumn]) -> dict[str, int]:
    """The place of each column's first term, without the cost of naming every term."""
    leading = [column for column in columns if column.leads]
    places = {column.name: place for place, column in enumerate(leading)}
    place = sum(column.width for column in leading)  # past their indicators too
    for column in _in_order_of_terms(columns)[len(leading) :]:
        places[column.name] = place
        place += column.width
    return places


def _in_order_of_terms(columns: Sequence[BaseColumn]) -> list[BaseColumn]:
    with_terms = [column for column in columns if column.has_terms]
    return sorted(with_terms, key=lambda column: (not column.leads, column.sparse))
