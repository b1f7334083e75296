"""A column that another trainer's graph takes as it is, and encodes by itself. No model file stores one."""

from typing import Any, Literal

from polylogit.schema.fields import Field, StringField, VectorField
from polylogit.schema.number_field import NumberField
from polylogit.transforms.base import BaseColumn


class Raw(BaseColumn):
    kind: Literal["raw"] = "raw"
    dtype: Literal["float32", "float64", "int32", "int64", "bool", "object"]  # object is strings
    shape: list[int]  # of a row: none for [N], and [1] for [N, 1]
    required: bool = False  # whether the graph has no answer for a missing number
    known: list[Any] = []  # its categories, where the graph shows them

    @property
    def has_terms(self) -> bool:
        return False

    def field(self) -> Field:
        if self.dtype == "object":
            return StringField(name=self.name, example=next(iter(self.known), ""), known=self.known)
        if self.shape not in ([], [1]):
            return VectorField(name=self.name, example=[0.0] * self.shape[0], size=self.shape[0])
        example = next(iter(self.known), 1)  # not 0, whose logarithm a graph may take
        return NumberField(name=self.name, example=example, required=self.required, flag=self.dtype == "bool")

    def common_values(self, most: int) -> list[Any]:
        return self.known[:most] or super().common_values(most)
