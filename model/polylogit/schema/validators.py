"""Columns of cells, checked and converted to the blocks of a `ValidatedBatch`.

A field's `read` defines what a cell means. Each validator takes the usual cells of all its columns at once,
with no Python loop over the cells, and leaves every other cell to `read`. It raises a bare CellError for any
wrong cell, and `first_error` then finds which.
"""

import struct
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from polylogit.errors import RowError, quoted
from polylogit.schema.batches import ColumnCells, as_objects, concatenated
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import MISSING, UNSEEN, CategoryField, Field, VectorField
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import (
    CellError,
    all_plain,
    in_range,
    is_numeric,
    pack_floats,
    plain_numbers,
    too_large,
)
from polylogit.values.dates import days
from polylogit.values.missing import Missing
from polylogit.values.numerals import PERCENT
from polylogit.values.table import Array, Strings

_LISTS = frozenset({list, tuple})
_CODE = np.dtype(np.intp)
_as_bytes = struct.Struct("n").pack  # of a _CODE
_UNSEEN_BYTE = UNSEEN % 256  # UNSEEN's low byte. Few other codes have it, so it is a quick first test
_MANY_ROWS = 32  # from here on, it pays to look up each column apart


class NumberValidator:
    """Builds the block of numbers: the numeric columns, then the dates, then the vectors."""

    def __init__(self, fields: Sequence[Field], missing: Missing) -> None:
        self._fields = fields
        self._missing = missing
        self._number_count = sum(isinstance(field, NumberField) for field in fields)
        self._scalar_count = sum(not isinstance(field, VectorField) for field in fields)
        self._has_vectors = self._scalar_count < len(fields)
        self._required_positions: list[int] = []
        self._date_positions: list[int] = []
        self._unread_positions: list[int] = []
        self.percentages: dict[int, NumberField] = {}
        for position, field in enumerate(fields):
            if isinstance(field, NumberField):
                if field.required:
                    self._required_positions.append(position)
                if field.unit == PERCENT and field.span is not None:
                    self.percentages[position] = field
            if isinstance(field, DateField):
                self._date_positions.append(position)
            if not field.is_read:
                self._unread_positions.append(position)

    def read(self, columns: list[Any], count: int, is_typed: bool) -> tuple[Array, bool]:
        """Return the block, and whether it surely has no missing value. See `TypedRow` for `is_typed`."""
        if not columns:
            return np.empty((count, 0), np.float32), True
        for position in self._unread_positions:
            if type(columns[position]) in _LISTS:
                columns[position] = (0,) * count
            else:
                columns[position] = np.zeros(count, np.uint8)
        for position in self._date_positions:
            columns[position] = _days(self._fields[position], columns[position])
        for position, field in self.percentages.items():
            columns[position] = _fractions(field, columns[position])
        if self._has_vectors:
            block = self._with_vectors(columns, is_typed)
        else:
            block = self._scalar_block(columns, is_typed)
        if self._missing.numbers:
            numbers = self._missing.blanked(block[:, : self._number_count])
            block = np.hstack([numbers, block[:, self._number_count :]])
        complete = in_range(block)
        if not complete and not self.is_valid_with_missing(block):
            raise CellError
        return block, complete

    def is_valid_with_missing(self, block: Array) -> bool:
        """Whether a block that is not `in_range` fails only for its missing values, and those are allowed."""
        if self._required_positions and np.isnan(block[:, self._required_positions]).any():
            return False
        return not too_large(block).any()  # `fmax` would be quicker, but forgets all before a signalling NaN

    def _with_vectors(self, columns: list[Any], is_typed: bool) -> Array:
        scalars = self._scalar_count
        blocks = [self._scalar_block(columns[:scalars], is_typed)] if scalars else []
        blocks += map(_vectors, self._fields[scalars:], columns[scalars:])
        return np.hstack(blocks) if len(blocks) > 1 else blocks[0]

    def _scalar_block(self, columns: list[Any], is_typed: bool) -> Array:
        if is_typed:
            return pack_floats(columns, (len(columns), len(columns[0]))).T
        if not set(map(type, columns)) <= _LISTS:
            if all(is_numeric(cells) and cells.ndim == 1 for cells in columns):
                return np.array(columns).T
            columns = list(map(as_objects, columns))
        block = plain_numbers(columns)
        if block is None:
            try:
                block = np.array(list(map(_floats, self._fields, columns)), np.float64)
            except OverflowError:  # an integer that no float can hold
                raise CellError from None
        return block.T


def _days(field: Field, cells: Any) -> ColumnCells:
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        return field.missing.blanked_days(days(cells))
    return list(map(field.read, as_objects(cells)))


def _fractions(field: NumberField, cells: Any) -> ColumnCells:
    """Read a column of percentages. Once they are in a block, a bare 17.5 cannot be told from 1,750%."""
    if is_numeric(cells) and not field.lacks_percent_sign(cells).any():
        return np.asarray(cells)
    return list(map(field.read, as_objects(cells)))


def _floats(field: Field, cells: Sequence[Any]) -> Sequence[float]:
    if isinstance(field, DateField) or not field.is_read or all_plain(cells):
        return cells  # they are numbers already
    return list(map(field.read, cells))


def _vectors(field: Field, cells: Any) -> Array:
    block = _plain_vectors(field, cells)
    if block is None:
        block = np.array(list(map(field.read, as_objects(cells))), np.float64).reshape(-1, field.size)
    return block


def _plain_vectors(field: Field, cells: Any) -> Array | None:
    """Return [N, size] if every cell is a list of that many plain numbers, and otherwise None."""
    if is_numeric(cells) and cells.shape[1:] == (field.size,):
        return np.asarray(cells)
    cells = as_objects(cells)
    if set(map(type, cells)) <= _LISTS and set(map(len, cells)) == {field.size}:
        return plain_numbers(cells)
    return None


class _CodeBytes(dict[object, bytes]):
    """Maps each cell to the bytes of its code, since joining those is far faster than converting integers."""

    def __init__(self, field: CategoryField) -> None:
        super().__init__({cell: _as_bytes(code) for cell, code in field.codes.items()})
        self._field = field

    def __missing__(self, cell: object) -> bytes:
        return _as_bytes(self._field.read(cell))

    def of_column(self, cells: ColumnCells) -> bytes:
        if isinstance(cells, Strings):
            by_level = self.of_column(cells.levels) + _as_bytes(MISSING)
            return np.frombuffer(by_level, _CODE)[cells.codes].tobytes()
        cells = as_objects(cells)
        if len(cells) >= _MANY_ROWS:
            try:
                return struct.Struct(f"{len(cells)}n").pack(*itemgetter(*cells)(self._field.codes))
            except KeyError:
                pass  # `itemgetter` is the fastest way, but only through a plain dictionary
        return b"".join(map(self.__getitem__, cells))


class CategoryValidator:
    """Builds the block of codes, with one column for each category."""

    def __init__(self, fields: Sequence[CategoryField]) -> None:
        self._fields = fields
        self._codes = [_CodeBytes(field) for field in fields]
        self._lookups = [codes.__getitem__ for codes in self._codes]

    def read(self, columns: Sequence[Any], count: int, warns: bool) -> tuple[Array, list[RowError]]:
        """Return the block and, if it `warns`, a warning for each cell whose level training never saw."""
        try:
            if count < _MANY_ROWS and _LISTS.issuperset(map(type, columns)):
                content = b"".join(concatenated(map(map, self._lookups, columns)))
            else:
                content = b"".join(map(_CodeBytes.of_column, self._codes, columns))
        except TypeError:  # a list or a record, which cannot be looked up
            raise CellError from None
        block = np.ndarray((len(columns), count), _CODE, content).T
        if warns and _UNSEEN_BYTE in content:
            return block, self._warnings(block, columns)
        return block, []

    def _warnings(self, block: Array, columns: Sequence[Any]) -> list[RowError]:
        cells: dict[int, Sequence[Any]] = {}
        warnings = []
        for index in (block == UNSEEN).ravel().nonzero()[0].tolist():
            row, position = divmod(index, len(columns))
            if position not in cells:
                cells[position] = as_objects(columns[position])
            field = self._fields[position]
            problem = f"the category {quoted(field.spell(cells[position][row]))} was not seen in training"
            warnings.append(RowError(row, field.name, problem, "unseen_category"))
        return warnings


def first_error(fields: Iterable[Field], columns: Iterable[ColumnCells]) -> RowError:
    """Find the first wrong cell, row by row, in columns that are known to have one."""
    first: RowError | None = None
    for field, cells in zip(fields, columns, strict=True):
        for row, cell in _suspect_cells(field, cells):
            if first is not None and row >= first.row:
                break
            try:
                field.read(cell)
            except CellError as error:
                first = error.at(row, field.name)
    assert first is not None, "a validator refused cells that its fields accept"
    return first


def _suspect_cells(field: Field, cells: Any) -> Iterable[tuple[int, Any]]:
    """List rows and cells that include the column's first wrong one. NumPy finds it among plain numbers."""
    if not field.is_read:
        return ()
    values = _plain_column(field, cells)
    if values is None:
        return enumerate(as_objects(cells))
    is_wrong = too_large(values)
    if isinstance(field, NumberField) and field.required:
        is_wrong |= np.isnan(values)
    if not is_wrong.any():
        return ()
    row = int(is_wrong.any(axis=1).argmax())
    given = cells if is_numeric(cells) else list(as_objects(cells))
    return [(row, given[row])]


def _plain_column(field: Field, cells: Any) -> Array | None:
    """Return [N, size] if the field takes numbers and every cell is plain, and otherwise None."""
    if isinstance(field, VectorField):
        return _plain_vectors(field, cells)
    if not isinstance(field, NumberField) or field.unit == PERCENT:
        return None
    if is_numeric(cells) and cells.ndim == 1:
        return np.asarray(cells)[:, None]
    row = plain_numbers([as_objects(cells)])
    return None if row is None else row.T
