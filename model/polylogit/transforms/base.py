"""What every kind of term has in common."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.fields import Field, StringField, VectorField
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues, Value
from polylogit.values.table import Array, Sparse

MISSING_TERM = "(missing)"


class Term(NamedTuple):
    """One row of the weight matrix."""

    name: str
    inputs: tuple[str, ...]  # the fields that it is computed from
    # What an explanation credits it to: one feature, the two words of a pair, or none if it is ignored.
    # An n-gram has none either: it is credited to the unknown word that it is a part of.
    features: tuple[str, ...]
    scaled: bool = False  # whether standardising applies to it
    is_word: bool = False  # if so, it is explained only where it occurs, and against its absence
    sign: int = 0  # the sign that its effect on the second class must have, or 0


class Transform(Protocol):
    """Turns some fields of a validated batch into `width` terms. It prepares all that it can in advance."""

    @property
    def width(self) -> int: ...

    @property
    def sparse(self) -> bool: ...

    def terms(self) -> list[Term]: ...

    def apply(self, rows: ValidatedBatch) -> Array | Sparse:
        """Return the terms, as [N, width]. This changes nothing, and cannot fail."""
        ...

    def to_onnx(self, graph: GraphBuilder) -> Value | SparseValues:
        """Add nodes that compute `apply` from the raw inputs. What no graph can do is a PolylogitError."""
        ...


class BaseColumn(BaseModel):
    """A column as the model file stores it: one field, and how that becomes terms."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    leads: ClassVar[bool] = False  # whether its terms come first, and are there even if it is ignored

    name: str
    ignored: Annotated[str, StringConstraints(min_length=1)] | None = None  # why the trainer left it out

    @property
    def sparse(self) -> bool:
        return False

    @property
    def sign(self) -> int:
        """1 if it is constrained to be increasing, −1 if decreasing, and otherwise 0."""
        return 0

    @property
    def has_terms(self) -> bool:
        return self.leads or not self.ignored

    @property
    def width(self) -> int:
        """How many terms it has."""
        raise NotImplementedError

    def field(self) -> Field:
        raise NotImplementedError

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> Sequence[Transform]:
        """Build the transforms of a run of such columns. One for them all saves calls for each column."""
        raise NotImplementedError

    @property
    def shown_kind(self) -> str:
        return self.field().kind

    @property
    def shown_names(self) -> list[str]:
        """The features that `inspect` lists for it."""
        return [self.name]

    def notes(self) -> list[str]:
        """Return the remarks that a summary shows beside the column."""
        return []

    def unit_note(self) -> str:
        """Say what its numbers measure, if its cells had a unit."""
        return ""

    def common_values(self, limit: int) -> list[Any]:
        """Return about `limit` values, or parts of one, for making up rows. The commonest come first."""
        return [self.field().example]


class Raw(BaseColumn):
    """A column that another trainer's graph takes as it is, and encodes itself. No model file stores one."""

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

    def common_values(self, limit: int) -> list[Any]:
        return self.known[:limit] or super().common_values(limit)
