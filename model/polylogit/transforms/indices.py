"""LIBSVM rows: one term for each index that training saw. Any other index is zero."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.indexed import IndexedField
from polylogit.schema.schema import Schema
from polylogit.transforms.base import BaseColumn, Term
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues
from polylogit.values.table import Sparse


class Indexed(BaseColumn):
    """The one column of a model that was trained on LIBSVM rows."""

    kind: Literal["indexed"] = "indexed"
    indices: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]] = []  # ascending

    @property
    def sparse(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return len(self.indices)

    def field(self) -> IndexedField:
        first = min(self.indices[0], 1)
        example = {str(index): 1.0 for index in self.indices[:3]}
        return IndexedField(
            name=self.name, example=example, first=first, used=self.indices, size=self.indices[-1] + 1 - first
        )

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list["Indices"]:
        return [Indices(column.name, column.indices, schema) for column in columns]

    @property
    def shown_kind(self) -> str:
        return "numeric"

    @property
    def shown_names(self) -> list[str]:
        return list(map(str, self.indices))

    def notes(self) -> list[str]:
        return [f"{len(self.indices):,} indices, sparse"]

    def common_values(self, limit: int) -> list[int]:
        step = 1 + len(self.indices) // (5 * limit)
        return self.indices[::step]


class Indices:
    sparse = True

    def __init__(self, name: str, indices: Sequence[int], schema: Schema) -> None:
        self._name = name
        self._offset = schema.offsets[name]
        self._indices = np.array(indices, np.int64)
        self._first = min(indices[0], 1)
        self.width = len(indices)

    def terms(self) -> list[Term]:
        return [Term(index, (self._name,), (index,)) for index in map(str, self._indices.tolist())]

    def apply(self, rows: ValidatedBatch) -> Sparse:
        given = rows.sparse(self._offset)
        terms = self._indices.searchsorted(given.indices).clip(max=self.width - 1)
        kept = (self._indices[terms] == given.indices) & ~np.isnan(given.values)
        return Sparse.of(len(given), given.rows[kept], terms[kept], given.values[kept])

    def to_onnx(self, graph: GraphBuilder) -> SparseValues:
        """Add the nodes for rows that are written out in full."""
        graph.add_limitation(f"A row of {self._name} is written out in full, from the index {self._first}.")
        values = graph.op("Gather", graph.inputs[self._name], self._indices - self._first, axis=1)
        terms = graph.op("Expand", np.arange(self.width), graph.op("Shape", values))
        return SparseValues(terms, graph.fill_nan(values, graph.number(0)))
