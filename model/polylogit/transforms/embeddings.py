"""Text as the vector that a pretrained encoder gives it. The rows come with their vectors: see `Embedder`."""

from collections.abc import Sequence
from typing import Literal, Self

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.fields import TextField
from polylogit.schema.schema import Schema
from polylogit.transforms.base import BaseColumn, Term
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value
from polylogit.values.table import Array


class Embedded(BaseColumn):
    """A text column that a pretrained encoder reads."""

    kind: Literal["embedding"] = "embedding"
    size: int
    words: list[str] = []  # the commonest in training, from which to make up texts

    @property
    def width(self) -> int:
        return self.size

    def field(self) -> TextField:
        return TextField(name=self.name, ignored=self.ignored, example=" ".join(self.words[:6]))

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list["Embedding"]:
        return [Embedding(column.name, column.size, schema) for column in columns]

    def notes(self) -> list[str]:
        return [f"{self.size:,} numbers from the encoder"]

    def common_values(self, limit: int) -> list[str]:
        return self.words[:limit]


class Embedding:
    """Passes on an encoder's vector.

    It is not standardised, since its elements are on one scale, and some of them are only noise.
    """

    sparse = False

    def __init__(self, name: str, size: int, schema: Schema) -> None:
        self._name = name
        self._offset = schema.offsets[name]
        self.width = size

    def terms(self) -> list[Term]:
        column = (self._name,)
        return [Term(f"{self._name}[{element}]", column, column) for element in range(self.width)]

    def apply(self, rows: ValidatedBatch) -> Array:
        return rows.vectors(self._offset)

    def to_onnx(self, graph: GraphBuilder) -> Value:
        return graph.cast(graph.field_values[self._name])
