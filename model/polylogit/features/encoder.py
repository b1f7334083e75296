"""The one encoder behind training, `predict`, `evaluate` and the service.

A model's terms are laid out as: the numeric columns, their missing-value indicators, the other dense
columns, then the sparse ones. So the features of a complete, all-numeric table are its raw columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polylogit.errors import RowError
from polylogit.features.batch import Batch, Cells, as_matrix, split_columns
from polylogit.features.columns import CONSTANT, Categorical, Column, Entries, Indexed, Numeric
from polylogit.features.numbers import in_range, is_numeric, number_matrix
from polylogit.table import Array, Sparse


class Features(NamedTuple):
    """Encoded rows: the dense terms [N, dense width], then the sparse ones if the model has any."""

    dense: Array
    sparse: Sparse | None = None

    def rows(self, kept: Array | slice) -> "Features":
        """The rows in a mask or a run."""
        return Features(self.dense[kept], None if self.sparse is None else self.sparse[kept])


@dataclass(frozen=True)
class Term:
    """One row of the weight matrix."""

    name: str
    column: int  # the place of its column among the model's columns
    scaled: bool  # whether standardising applies to it


class Encoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.names = [column.name for column in columns]
        self.optional = frozenset(column.name for column in columns if column.ignored)
        self._numeric = {place: c for place, c in enumerate(columns) if isinstance(c, Numeric)}
        others = [(place, c) for place, c in enumerate(columns) if not (isinstance(c, Numeric) or c.ignored)]
        self._dense = [(place, c, len(c.terms)) for place, c in others if not c.sparse]
        self._sparse = [(place, c, len(c.terms)) for place, c in others if c.sparse]
        self._numeric_names = [c.name for c in self._numeric.values()]
        # An identifier, or a column that training found empty, may come to hold anything.
        self._unread = [place for place, c in self._numeric.items() if c.ignored not in (None, CONSTANT)]
        self._fill = np.array([c.fill for c in self._numeric.values()], np.float64)
        self._flagged = np.flatnonzero([c.indicator for c in self._numeric.values()])
        self.sparse_width = sum(width for _, _, width in self._sparse)
        self.dense_width = len(self._numeric) + len(self._flagged) + sum(width for _, _, width in self._dense)
        self._raw = len(self._numeric) == len(columns) == self.dense_width

    @cached_property
    def terms(self) -> list[Term]:
        terms = [Term(c.name, place, True) for place, c in self._numeric.items()]
        terms += [Term(c.terms[1], place, False) for place, c in self._numeric.items() if c.indicator]
        for place, column, width in self._dense + self._sparse:
            numbers = 0 if column.sparse or isinstance(column, Categorical) else width - column.indicator  # type: ignore[union-attr]
            terms += [Term(name, place, index < numbers) for index, name in enumerate(column.terms)]
        return terms

    @cached_property
    def places(self) -> list[list[int]]:
        """For each column, the places of its terms."""
        places: list[list[int]] = [[] for _ in self.columns]
        for place, term in enumerate(self.terms):
            places[term.column].append(place)
        return places

    def encode(self, batch: Batch) -> tuple[Features, list[RowError]]:
        """The batch's features, and a warning for each category that training never saw."""
        if self._raw and isinstance(batch, np.ndarray) and is_numeric(batch):
            batch = as_matrix(batch, self.dense_width)
            if in_range(batch):
                return Features(batch), []
        cells = self._cells(batch)
        rows = len(cells[0])
        for place in self._unread:
            cells[place] = np.zeros(rows, np.uint8)
        warnings: list[RowError] = []
        blocks = self._numbers([cells[place] for place in self._numeric]) if self._numeric else []
        blocks += [
            _as_dense(c.encode(cells[place], warnings), rows, width) for place, c, width in self._dense
        ]
        entries = [(c.encode(cells[place], warnings), width) for place, c, width in self._sparse]
        dense = np.ascontiguousarray(np.hstack(blocks)) if blocks else np.empty((rows, 0), np.float32)
        warnings.sort(key=lambda warning: warning.row)
        return Features(dense, _as_sparse(entries, rows) if entries else None), warnings  # type: ignore[arg-type]

    def example(self) -> dict[str, object]:
        """A valid record, of typical values."""
        if isinstance(only := self.columns[0], Indexed):
            return dict(only.example())
        return {c.name: c.example() for c in self.columns if isinstance(c, Numeric) or not c.ignored}

    def _cells(self, batch: Batch) -> list[Cells]:
        if isinstance(self.columns[0], Indexed):  # each row is itself the one column's cell
            if not isinstance(batch, Mapping):
                return [batch if np.iterable(batch) else [batch]]
            if indices := [name for name in batch if str(name).isdecimal()]:
                rows = zip(*split_columns(batch, indices, ()), strict=True)
                return [[dict(zip(indices, row, strict=True)) for row in rows]]
        return split_columns(batch, self.names, self.optional)

    def _numbers(self, cells: list[Cells]) -> list[Array]:
        matrix = number_matrix(cells, self._numeric_names)
        missing = np.isnan(matrix)
        if missing.any():
            # A fill is rounded no further than the column's own values are.
            matrix = np.where(missing, self._fill.astype(np.result_type(matrix, np.float32)), matrix)
            for row, place in np.argwhere(np.isnan(matrix))[:1].tolist():
                problem = "the value is missing, and a model from another trainer cannot impute it"
                raise RowError(row, self._numeric_names[place], problem)
        return [matrix, missing[:, self._flagged]]


def _as_dense(block: Array | Entries, rows: int, width: int) -> Array:
    if not isinstance(block, Entries):
        return block
    one_hot = np.zeros((rows, width), np.uint8)
    one_hot[block.rows, block.terms] = 1
    return one_hot


def _as_sparse(columns: list[tuple[Entries, int]], rows: int) -> Sparse:
    starts = np.cumsum([0] + [width for _, width in columns[:-1]])
    row = np.concatenate([entries.rows for entries, _ in columns])
    terms = np.concatenate(
        [entries.terms + start for (entries, _), start in zip(columns, starts, strict=True)]
    )
    values = np.concatenate([entries.values for entries, _ in columns])
    order = np.argsort(row, kind="stable")
    return Sparse(np.searchsorted(row[order], np.arange(rows + 1)), terms[order], values[order])
