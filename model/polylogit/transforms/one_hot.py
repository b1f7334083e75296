"""Categories: one term for each level, of which a row has at limit one."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.fields import UNSEEN, CategoryField
from polylogit.schema.schema import Schema
from polylogit.transforms.base import MISSING_TERM, BaseColumn, Term
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues, Value
from polylogit.transforms.onnx_conversion.category_ops import level_codes
from polylogit.values.table import Array, Sparse

RARE_TERM = "(rare)"
MAX_DENSE_LEVELS = 128  # past this a categorical column is gathered, so that a row costs one weight
NO_TERM = -1


class Categorical(BaseColumn):
    kind: Literal["categorical"] = "categorical"
    levels: list[str] = []  # the commonest first, which also stands in for a missing value
    rare: list[str] = []  # levels that share one term
    left_out: int | None = None  # how many further levels only one training row had. They count as unseen
    indicator: bool = False  # whether missing values have a term of their own
    base: str | None = None  # the level with no term, in a model without a penalty

    @property
    def sparse(self) -> bool:
        return len(self.levels) > MAX_DENSE_LEVELS

    @property
    def width(self) -> int:
        return len(self.term_levels)

    @cached_property
    def term_levels(self) -> list[str]:
        levels = [level for level in self.levels if level != self.base]
        if self.rare:
            levels.append(RARE_TERM)
        if self.indicator:
            levels.append(MISSING_TERM)
        return levels

    def terms_by_code(self) -> list[int]:
        """For each code from UNSEEN up, return its index among the column's terms, or NO_TERM."""
        indices = iter(range(self.width))
        terms = [NO_TERM if level == self.base else next(indices) for level in self.levels]
        if self.rare:
            terms.append(next(indices))
        missing = next(indices) if self.indicator else terms[0]
        return [NO_TERM, missing, *terms]

    def field(self) -> CategoryField:
        example = next(iter(self.levels), None)
        return CategoryField(
            name=self.name, ignored=self.ignored, example=example, levels=self.levels, rare=self.rare
        )

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list["OneHot"]:
        return [OneHot(columns, schema)]

    def notes(self) -> list[str]:
        notes = [f"{len(self.levels) + len(self.rare) + (self.left_out or 0):,} levels"]
        if self.rare:
            notes.append(f"{len(self.rare):,} rare and pooled")
        if self.left_out:
            notes.append(f"{self.left_out:,} seen only once and left out")
        if self.base is not None:
            notes.append(f"base {self.base}")
        if self.indicator:
            notes.append("some missing")
        return notes

    def common_values(self, limit: int) -> list[str]:
        """Return no pooled level, since so few rows have one that it may tell who they are."""
        return self.levels[:limit]


class ByCode:
    """Looks up the codes of several categories at once, each in a table of its own."""

    def __init__(self, offsets: Sequence[int], tables: Sequence[Sequence[float]]) -> None:
        """`offsets` are in a batch's block of codes. A table has an entry for each code from UNSEEN up."""
        self._offsets: slice | Array = np.array(offsets)
        if list(offsets) == list(range(offsets[0], offsets[-1] + 1)):
            self._offsets = slice(offsets[0], offsets[-1] + 1)  # which selects them without a copy
        self.entries = np.concatenate(tables)
        starts = np.cumsum([0, *map(len, tables[:-1])])
        self._zeros = starts[:, None] - UNSEEN  # where each table has the code 0

    def __call__(self, rows: ValidatedBatch) -> Array:
        """Return each row's entries, as [N, categories]."""
        entries: Array = self.entries.take(self.positions(rows))
        return entries.T

    def positions(self, rows: ValidatedBatch) -> Array:
        """Return where each row's entries are among `entries`, as [categories, N]."""
        assert rows.codes is not None
        positions: Array = rows.codes.T[self._offsets] + self._zeros
        return positions


class OneHot:
    """One-hot encodes columns that are either all dense or all sparse."""

    def __init__(self, columns: Sequence[Categorical], schema: Schema) -> None:
        self._columns = columns
        self._schema = schema
        self.sparse = columns[0].sparse
        *starts, self.width = accumulate((column.width for column in columns), initial=0)
        self._tables = []
        for column, start in zip(columns, starts, strict=True):
            # A code with no term gets the index after the last, which `apply` drops.
            terms = column.terms_by_code()
            self._tables.append([self.width if term == NO_TERM else start + term for term in terms])
        self._terms_of = ByCode([schema.offsets[column.name] for column in columns], self._tables)

    def terms(self) -> list[Term]:
        terms = []
        for column in self._columns:
            inputs = (column.name,)
            terms += [Term(f"{column.name}={level}", inputs, inputs) for level in column.term_levels]
        return terms

    def apply(self, rows: ValidatedBatch) -> Array | Sparse:
        terms = self._terms_of(rows)
        if self.sparse:
            has_term = terms < self.width
            indices = terms[has_term]
            starts = np.zeros(len(terms) + 1, np.intp)
            np.add.accumulate(np.add.reduce(has_term, axis=1), out=starts[1:])
            return Sparse(starts, indices, np.ones(len(indices)))
        stride = self.width + 1
        cells = np.zeros((len(terms), stride), np.uint8)
        cells.ravel()[terms.T + np.arange(0, cells.size, stride)] = 1
        return cells[:, :-1]

    def to_onnx(self, graph: GraphBuilder) -> Value | SparseValues:
        fields: list[Any] = [self._schema.field(column.name) for column in self._columns]
        terms = []  # for each column, [N, 1]
        for table, codes in zip(self._tables, level_codes(graph, fields), strict=True):
            term = graph.op("Gather", table, graph.op("Sub", codes, UNSEEN))
            terms.append(graph.column(term))
        if self.sparse:
            indices = graph.hstack(terms)
            has_term = graph.op("Less", indices, self.width)
            return SparseValues(graph.op("Where", has_term, indices, 0), graph.cast(has_term))
        blocks = []
        start = 0
        for column, term in zip(self._columns, terms, strict=True):
            blocks.append(graph.op("Equal", term, np.arange(start, start + column.width)))
            start += column.width
        return graph.cast(graph.hstack(blocks))
