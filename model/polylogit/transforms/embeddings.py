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

    def common_values(self, most: int) -> list[str]:
        return self.words[:most]


class Embedding:
    """It is not standardised: an encoder's numbers are on one scale, and some of them are only noise."""

    sparse = False

    def __init__(self, name: str, size: int, schema: Schema) -> None:
        self._name = name
        self._place = schema.places[name]
        self.width = size

    def terms(self) -> list[Term]:
        column = (self._name,)
        return [Term(f"{self._name}[{place}]", column, column) for place in range(self.width)]

    def apply(self, rows: ValidatedBatch) -> Array:
        return rows.vectors(self._place)

    def to_onnx(self, graph: GraphBuilder) -> Value:
        return graph.cast(graph.field_values[self._name])
