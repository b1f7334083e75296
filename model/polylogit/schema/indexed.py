"""LIBSVM rows: numbers by index, where an absent index is zero. A row is then the one field's cell."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.errors import DataError, RowError, listed, quoted
from polylogit.schema.batches import RawRows, ValidatedBatch, as_objects, as_records
from polylogit.schema.fields import Field, is_list
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import CellError, number, too_large
from polylogit.schema.schema import Schema, TrainingFile
from polylogit.values.table import Sparse, Values

_MAX_INDEX_DIGITS = 18  # so that an index fits in 64 bits


@dataclass(frozen=True, kw_only=True)
class IndexedField(Field):
    """A row that is written out in full has `size` numbers, from the index `first`."""

    kind = "indexed"
    is_numeric = True

    first: int = 1
    used: Sequence[int] = ()  # the indices that training had, where they are known


class IndexedSchema(Schema):
    """Rows are records of index and value, lists written out in full, or columns that are named by index."""

    def __init__(self, field: IndexedField, training: TrainingFile | None = None) -> None:
        super().__init__([field], training)
        self._field = field
        self.offsets = {field.name: 0}

    @property
    def row_width(self) -> int:
        return self._field.size

    @property
    def takes_matrix(self) -> bool:
        return True

    @property
    def record_keys(self) -> Collection[str]:
        return ()

    @property
    def sole_field(self) -> None:
        return None

    @property
    def fields_in_order(self) -> Sequence[Field]:
        return [NumberField(name=self._field.name)] * self._field.size

    def example(self) -> dict[str, Any]:
        return dict(self._field.example)

    def instances(self, columns: Mapping[str, Values]) -> list[Any]:
        if self._field.name in columns:
            return list(as_objects(columns[self._field.name]))
        return as_records(columns)

    def locate(self, keys: Collection[Any]) -> dict[Any, Field]:
        indices: dict[Any, Field] = {key: NumberField(name=str(key)) for key in keys if is_index(key)}
        return indices or super().locate(keys)

    def absent(self, located: Mapping[Any, Field]) -> Field | None:
        return None if located else self._field

    def names_in_order(self, count: int) -> None:
        return None

    def disregards(self, header: Iterable[str]) -> bool:
        return False

    def explain_absence(self, field: Field, names: Sequence[str]) -> str:
        return (
            "The model was trained on LIBSVM rows. It takes lines of index:value pairs, or columns that "
            f"are named by index, and the input has {listed(names)}."
        )

    def validate(self, rows: RawRows, warns: bool = True) -> ValidatedBatch:
        entries = self._sparse(rows)
        is_wrong = too_large(entries.values)
        if is_wrong.any():
            first = is_wrong.argmax()
            # Reading that entry alone raises its error.
            _read_entry(entries.values[first].item(), int(entries.rows[first]), int(entries.indices[first]))
        return ValidatedBatch(np.empty((len(entries), 0), np.float32), complete=True, ragged=[entries])

    def _sparse(self, rows: Any) -> Sparse:
        if hasattr(rows, "tocsr"):
            return self._from_scipy(rows)
        if isinstance(rows, Mapping):
            by_index = {key: cells for key, cells in rows.items() if is_index(key)}
            if by_index:
                return self._from_cells(as_records(by_index))
            [rows], _ = self._columns(rows)
        if isinstance(rows, Sparse):
            return rows
        if not np.iterable(rows):
            raise DataError(f"expected a list of rows, got {quoted(rows)}")
        return self._from_cells(as_objects(rows))

    def _from_scipy(self, matrix: Any) -> Sparse:
        size = self._field.size
        if matrix.shape[1:] != (size,):
            raise RowError(0, None, f"expected a matrix of {size} columns, got shape {matrix.shape}")
        rows = matrix.tocsr()
        indices = rows.indices.astype(np.int64) + self._field.first
        return Sparse(rows.indptr, indices, rows.data.astype(np.float64))

    def _from_cells(self, cells: Iterable[Any]) -> Sparse:
        ends = [0]
        indices: list[int] = []
        values: list[float] = []
        for row, cell in enumerate(cells):
            for index, value in self._entries(cell, row):
                values.append(_read_entry(value, row, index))
                indices.append(index)
            ends.append(len(indices))
        return Sparse(np.array(ends), np.array(indices, np.int64), np.array(values, np.float64))

    def _entries(self, cell: Any, row: int) -> Iterable[tuple[int, Any]]:
        field = self._field
        if is_list(cell) and len(cell) == field.size:
            return enumerate(cell, field.first)
        example_index = next(iter(field.example))
        if not isinstance(cell, Mapping):
            wanted = f'a record such as {{"{example_index}": 1.0}} or a list of {field.size} numbers'
            raise RowError(row, None, f"expected {wanted}, got {quoted(cell)}")
        entries = [(int(key), value) for key, value in cell.items() if is_index(key)]
        if cell and not entries:  # it would pass for a row of zeros
            raise RowError(row, None, f'expected an index such as "{example_index}" among {listed(cell)}')
        return entries


def _read_entry(value: object, row: int, index: int) -> float:
    try:
        return number(value)
    except CellError as error:
        raise error.at(row, str(index)) from None


def is_index(key: object) -> bool:
    text = str(key).strip()
    return text.isdecimal() and len(text) <= _MAX_INDEX_DIGITS
