"""Numbers, dates and vectors as they are, where a missing one is replaced by the training mean."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
import pydantic

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import Field, VectorField
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.schema import Schema
from polylogit.transforms.base import MISSING_TERM, BaseColumn, Term, Transform
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value
from polylogit.transforms.onnx_conversion.date_ops import days_of
from polylogit.values.dates import ISO, STRPTIME_FIRST_YEAR, day_text
from polylogit.values.numerals import CLOCK, PERCENT, SHORT_CLOCK
from polylogit.values.table import Array

MAX_DAYS = 1e9  # from 1970, which is beyond any timestamp

Float32: TypeAlias = Annotated[float, pydantic.Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]
Days: TypeAlias = Annotated[float, pydantic.Field(ge=-MAX_DAYS, le=MAX_DAYS)]
FirstYear: TypeAlias = Annotated[int, pydantic.Field(ge=1, le=9900)]
UtcOffset: TypeAlias = Annotated[int, pydantic.Field(ge=-1439, le=1439)]  # in minutes
DecimalSeparator: TypeAlias = Annotated[str, pydantic.Field(pattern=r"^[.,]$")]
Monotone: TypeAlias = Literal["increasing", "decreasing"]

_SIGNS = {"increasing": 1, "decreasing": -1, None: 0}
NO_TREND = (0.0, 0.0)  # as a date's limits, which keep its own term at 0
_CONVERTED = {PERCENT: "50% is 0.5", CLOCK: "h:mm:ss in seconds", SHORT_CLOCK: "h:mm in seconds"}


class ImputedColumn(BaseColumn):
    """A column of numbers, dates or vectors, whose missing values are filled in."""

    indicator: bool = False  # whether a further term marks the missing ones
    monotone: Monotone | None = None  # of two classes, the second's probability as the value rises

    @property
    def sign(self) -> int:
        return _SIGNS[self.monotone]

    @property
    def fills(self) -> Sequence[float | None]:
        """What replaces each of its values, where that is missing."""
        raise NotImplementedError

    @property
    def value_names(self) -> list[str]:
        return [self.name]

    @property
    def term_limits(self) -> tuple[float, float] | None:
        return None

    @property
    def width(self) -> int:
        return len(self.fills) + self.indicator

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list[Transform]:
        """The numeric columns' indicators follow all their values. Another's follows its own values."""
        transforms: list[Transform] = []
        groups = [columns] if cls.leads else [[column] for column in columns]
        for group in groups:
            transforms.append(Imputed(group, schema))
            with_indicator = [column for column in group if column.indicator]
            if with_indicator:
                transforms.append(Indicators(with_indicator, schema))
        return transforms

    def notes(self) -> list[str]:
        notes: list[str] = [self.monotone] if self.monotone else []
        if self.indicator:
            notes.append("some missing")
        return notes


class Numeric(ImputedColumn):
    leads = True

    kind: Literal["numeric"] = "numeric"
    fill: Float32 | None = None  # None in a model from another trainer, which cannot impute
    format: DecimalSeparator = "."  # the training file's decimal separator
    fractions: bool | None = None  # true if training had numbers that are not whole
    grouped: bool | None = None  # with a decimal comma: whether training wrote 1.234 for a thousand
    flag: bool | None = None  # true if training had only 0 and 1
    unit: str | None = None  # what training's numbers had before or after them

    @property
    def fills(self) -> list[float | None]:
        return [self.fill]

    def field(self) -> NumberField:
        mean = self.fill or 0
        example = f"{mean:.10g}" if abs(mean) > 1e3 else f"{mean:.4g}"
        has_separator = self.fractions or self.format == ","
        return NumberField(
            name=self.name,
            ignored=self.ignored,
            example=float(example),
            decimal=self.format if has_separator else "",
            grouped=self.grouped,
            flag=bool(self.flag),
            unit=self.unit or "",
            required=self.fill is None,
            monotone=self.monotone,
        )

    def unit_note(self) -> str:
        if not self.unit:
            return ""
        return _CONVERTED.get(self.unit, f"in {self.unit}")

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.unit:
            notes.insert(0, self.unit_note())
        return notes


class Date(ImputedColumn):
    """A date or time, as days since 1970 in UTC."""

    kind: Literal["date"] = "date"
    fill: Days = 0.0
    format: str = ISO  # how the training file wrote it; ISO 8601 is always understood
    first_year: FirstYear | None = None  # of the century window for years of two digits
    utc_offsets: list[UtcOffset] | None = None  # in minutes: those that training's times gave
    limits: tuple[Days, Days] | None = None  # of its own term, which stays level past them

    @property
    def fills(self) -> list[float]:
        return [self.fill]

    @property
    def term_limits(self) -> tuple[float, float] | None:
        return self.limits

    @property
    def has_trend(self) -> bool:
        return self.limits != NO_TREND

    def notes(self) -> list[str]:
        notes = super().notes()
        if not self.has_trend:
            notes.insert(0, "no trend")
        return notes

    def field(self) -> DateField:
        offset, *other_offsets = self.utc_offsets or [0]
        first_year = None
        if "%y" in self.format:
            first_year = self.first_year or STRPTIME_FIRST_YEAR
        return DateField(
            name=self.name,
            ignored=self.ignored,
            example=day_text(self.fill),
            format=self.format,
            first_year=first_year,
            utc_offset=None if other_offsets else offset,
            monotone=self.monotone,
        )


class Vector(ImputedColumn):
    kind: Literal["vector"] = "vector"
    fill: list[Float32] = []

    @property
    def fills(self) -> list[float]:
        return self.fill

    @property
    def value_names(self) -> list[str]:
        return [f"{self.name}[{element}]" for element in range(len(self.fill))]

    def field(self) -> VectorField:
        example = [float(f"{value:.4g}") for value in self.fill]
        return VectorField(name=self.name, ignored=self.ignored, example=example, size=len(self.fill))

    def notes(self) -> list[str]:
        return [f"{len(self.fill):,} numbers", *super().notes()]


class Imputed:
    """Fills in the missing values of neighbouring columns. Complete ones are passed on without a copy."""

    sparse = False

    def __init__(self, columns: Sequence[ImputedColumn], schema: Schema) -> None:
        self._columns = columns
        self._fills = np.array([fill for column in columns for fill in column.fills], np.float64)
        self.width = len(self._fills)
        start = schema.offsets[columns[0].name]
        self._span = slice(start, start + self.width)
        self._schema = schema
        self._limits = columns[0].term_limits  # only a date has any, and it stands alone

    def terms(self) -> list[Term]:
        terms = []
        for column in self._columns:
            inputs = (column.name,)
            features = () if column.ignored else inputs
            for name in column.value_names:
                terms.append(Term(name, inputs, features, scaled=True, sign=column.sign))
        return terms

    def apply(self, rows: ValidatedBatch) -> Array:
        values = rows.numbers
        if values.shape[1] > self.width:
            values = values[:, self._span]
        if not rows.complete:
            # A fill is rounded no further than the column's own values are.
            values = values.astype(np.promote_types(values.dtype, np.float32))
            np.copyto(values, self._fills.astype(values.dtype, copy=False), where=np.isnan(values))
        return values.clip(*self._limits) if self._limits else values

    def to_onnx(self, graph: GraphBuilder) -> Value:
        fields = [self._schema.field(column.name) for column in self._columns]
        values = graph.hstack([_field_values(graph, field) for field in fields])
        values = graph.fill_nan(values, graph.number(self._fills))
        if not self._limits:
            return values
        low, high = map(graph.number, self._limits)
        return graph.op("Min", graph.op("Max", values, low), high)


class Indicators:
    """Gives 1 where a column's value is missing. The columns must be of one size."""

    sparse = False

    def __init__(self, columns: Sequence[ImputedColumn], schema: Schema) -> None:
        self._names = [column.name for column in columns]
        self._schema = schema
        self.width = len(columns)
        starts = np.array([schema.offsets[name] for name in self._names])
        self._offsets = starts[:, None] + np.arange(len(columns[0].fills))

    def terms(self) -> list[Term]:
        return [Term(f"{name}={MISSING_TERM}", (name,), (name,)) for name in self._names]

    def apply(self, rows: ValidatedBatch) -> Array:
        if rows.complete:
            return np.zeros((len(rows), self.width), bool)
        return np.asarray(np.isnan(rows.numbers[:, self._offsets]).all(axis=2))

    def to_onnx(self, graph: GraphBuilder) -> Value:
        counts = []  # of each column's values that are present
        for name in self._names:
            values = _field_values(graph, self._schema.field(name))
            counts.append(graph.op("ReduceSum", graph.cast(graph.not_nan(values)), [1]))
        return graph.cast(graph.op("Equal", graph.hstack(counts), graph.number(0)))


def _field_values(graph: GraphBuilder, field: Field) -> Value:
    """Return the field's numbers as [N, size], with NaN for a missing one."""
    if field.ignored:
        return graph.rows_of(np.zeros(field.size))
    if field.holds_list:
        return graph.inputs[field.name]
    if field.name not in graph.field_values:
        if isinstance(field, DateField):
            values = days_of(graph, field)
        else:
            values = _missing_as_nan(graph, field)
        graph.field_values[field.name] = graph.column(values)
    values = graph.field_values[field.name]
    if isinstance(field, DateField):  # it is kept in float64, from which its hour is read
        return graph.cast(values)
    return values


def _missing_as_nan(graph: GraphBuilder, field: Field) -> Value:
    """Return the field's input, with NaN for each number that stands for a missing value."""
    values = graph.inputs[field.name]
    for code in field.missing.numbers:
        is_missing = graph.op("Equal", values, graph.number(code))
        values = graph.op("Where", is_missing, graph.number(np.nan), values)
    return values
