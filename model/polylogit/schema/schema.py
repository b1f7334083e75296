"""A model's fields, and how rows of any shape are matched to them."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec.structs import astuple
from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.errors import DataError, RowError, alternatives, quoted
from polylogit.schema.batches import (
    ColumnCells,
    Ragged,
    RawRows,
    TypedRow,
    ValidatedBatch,
    as_matrix,
    as_objects,
    as_records,
    column_length,
    wrong_width,
)
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CategoryField, Field, TextField, VectorField, is_list
from polylogit.schema.labels import Classes, ClassFinder
from polylogit.schema.names import numbered
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import CellError, in_range
from polylogit.schema.picture_field import PictureField
from polylogit.schema.spelling import Spellings
from polylogit.schema.validators import CategoryValidator, NumberValidator, first_error
from polylogit.values.table import Array, Values

_ABSENT = object()  # the key of a field that a record leaves out


class SavedReadOptions(TypedDict, total=False):
    """The read options that the user gave in training, which then hold for later inputs too.

    `unquoted` is the delimiter of a file that was read with --no-quotes.
    """

    missing: list[str]
    date_format: str
    quotes: bool
    unquoted: str


@dataclass(frozen=True)
class TrainingFile:
    """How the training file was laid out, by which later inputs are read."""

    columns: Sequence[str] = ()
    label: str | None = None  # the labels' column among them
    # 0 if it had no names, more than 1 if it had rows of units, and None if that is unknown.
    header_rows: int | None = None
    read_options: SavedReadOptions = dataclasses.field(default_factory=SavedReadOptions)
    classes: Classes = dataclasses.field(default_factory=list[str])
    picture: PictureField | None = None  # if it was an array of pictures, whose pixels are the columns
    whole_files: bool = False  # if it was a folder of texts, with one row in each file


class Schema:
    """A model's fields. It finds them among an input's columns, and validates rows against them."""

    picture: PictureField | None = None
    """How a picture becomes a row, if the model takes one."""

    def __init__(self, fields: Iterable[Field], training: TrainingFile | None = None) -> None:
        self.fields = tuple(fields)
        self.missing = self.fields[0].missing
        self.training = training or TrainingFile()
        self.label = self.training.label
        self.names = [field.name for field in self.fields]
        self.used = [field for field in self.fields if not field.ignored]
        self.all_numbers = all(isinstance(field, NumberField) for field in self.fields)

        # The positions of each block's fields. An ignored number stays in its block, so that a matrix of
        # numbers can be taken as it is.
        numbers = [position for position, field in enumerate(self.fields) if isinstance(field, NumberField)]
        self._number_positions = numbers + self._positions(DateField) + self._positions(VectorField)
        self._code_positions = self._positions(CategoryField)
        self._text_positions = self._positions(TextField)
        self.texts = [self.names[position] for position in self._text_positions]

        self.offsets: dict[str, int] = {}
        """Where each field starts in its block of a `ValidatedBatch`."""
        for block in (self._number_positions, self._code_positions, self._text_positions):
            start = 0
            for position in block:
                self.offsets[self.names[position]] = start
                start += self.fields[position].size

        self._number_columns = _sequence_getter(self._number_positions)
        self._code_columns = _sequence_getter(self._code_positions)
        self._numbers = NumberValidator(
            [self.fields[position] for position in self._number_positions], self.missing
        )
        self._categories = CategoryValidator(
            [field for field in self.used if isinstance(field, CategoryField)]
        )

    def field(self, name: str) -> Field:
        return self._by_name[name]

    def _positions(self, kind: type[Field]) -> list[int]:
        """Find the fields of one kind that the model uses."""
        fields = enumerate(self.fields)
        return [position for position, field in fields if isinstance(field, kind) and not field.ignored]

    # What may be sent

    @property
    def row_width(self) -> int:
        """How many values a row has, as a list."""
        return len(self.fields)

    @property
    def is_picture(self) -> bool:
        """Whether its only field is a picture."""
        return self.picture is self.fields[0]

    @property
    def takes_matrix(self) -> bool:
        """Whether every value of a row is a number."""
        return self.all_numbers

    @property
    def record_keys(self) -> Collection[str]:
        """The names that a record holds its values under."""
        return self._by_name

    @property
    def sole_field(self) -> Field | None:
        """The only field in use, whose bare value is taken for a row."""
        return self.used[0] if len(self.used) == 1 else None

    @property
    def fields_in_order(self) -> Sequence[Field]:
        """The field of each value, in a row that is a list."""
        return self.fields

    def example(self) -> dict[str, Any]:
        """Return a valid record of typical values."""
        return {field.name: field.example for field in self.fields if field.name in self.offsets}

    def instances(self, columns: Mapping[str, Values]) -> list[Any]:
        """Convert columns under their fields' names to the rows of a JSON request."""
        return as_records(columns)

    def matrix(self, columns: Mapping[str, Values]) -> Array:
        """Stack named columns for a model of `all_numbers`. The matrix holds objects if a cell is text."""
        in_order, _ = self._columns(columns)
        return np.column_stack([np.asarray(cells) for cells in in_order])

    def flattened(self, array: Array) -> Array:
        """Reshape an array of rows to a matrix. Images, [N, height, width], are flattened."""
        return array.reshape(len(array), array.size // max(len(array), 1))

    # Which of an input's columns is which field

    def locate(self, keys: Collection[Any]) -> dict[Any, Field]:
        """Map each key that names a field to that field. If no key is exact, case and spaces are ignored."""
        located = {name: field for name, field in self._by_name.items() if name in keys}
        if len(located) < len(self.fields) and len(located) < len(keys):
            spare = Spellings((str(key), key) for key in keys if key not in located)
            unfound = [field for field in self.fields if field.name not in located]
            for field in unfound:
                key = spare.get(field.name)
                if key is not None:
                    located[key] = field
        return located

    def absent(self, located: Mapping[Any, Field]) -> Field | None:
        """Return the first field that the model uses and that is not among those located."""
        found = {field.name for field in located.values()}
        return next((field for field in self.used if field.name not in found), None)

    def names_in_order(self, count: int) -> list[str] | None:
        """Name `count` columns that have no header, as the model's or else as the training file's."""
        columns = list(self.training.columns)
        without_label = [name for name in columns if name != self.label]
        choices = [self.names, without_label, columns]
        if self.sole_field:
            choices.append([self.sole_field.name])
        return next((names for names in choices if len(names) == count), None)

    def disregards(self, header: Iterable[str]) -> bool:
        """Whether to ignore a header, because training had none and it lacks the model's c1, c2, …."""
        placeholders = set(numbered(max(len(self.fields), len(self.training.columns))))
        is_unnamed = not self.training.header_rows and placeholders >= set(self.names)
        return is_unnamed and set(self.names).isdisjoint(map(str.casefold, header))

    def refuse_repeats(self, written: Mapping[str, str], located: Collection[str]) -> None:
        """Refuse a repeated column that the model uses, unless training had the repeat too.

        `written` maps each column's name to what it was before repeats were numbered.
        """
        for name, repeated in written.items():
            if name == repeated or repeated not in located:
                continue
            if name not in self.training.columns and name not in located:
                raise DataError(
                    f"The input has more than one column {quoted(repeated)}. Remove or rename the others.",
                    code="repeated_column",
                    column=repeated,
                )

    def is_class(self, label: str) -> bool:
        return self._classes.index(label) >= 0

    def explain_absence(self, field: Field, names: Sequence[str]) -> str:
        """Say why a file or a frame with these columns cannot be used."""
        others = [name for name in names if name not in self._by_name and name != self.label]
        hint = alternatives(field.name, others or names)
        return f"The model needs a column {quoted(field.name)}, and the input has none. {hint}"

    @cached_property
    def _classes(self) -> ClassFinder:
        return ClassFinder(self.training.classes)

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return dict(zip(self.names, self.fields, strict=True))

    # Validation

    def validate(self, rows: RawRows, warns: bool = True) -> ValidatedBatch:
        """Match the rows to the fields and check them. The first wrong cell, row by row, is a RowError.

        `warns` is whether to warn of unseen categories, which training has no use for.
        """
        if self.all_numbers and isinstance(rows, np.ndarray) and rows.dtype.kind in "iuf":
            matrix = self.missing.blanked(as_matrix(rows, len(self.fields)))
            complete = in_range(matrix)
            if (complete or self._numbers.is_valid_with_missing(matrix)) and not self._numbers.percentages:
                return ValidatedBatch(matrix, complete)
        is_typed = _are_typed(rows)
        if is_typed:
            columns, count = _typed_columns(rows)
        else:
            columns, count = self._columns(rows)
        try:
            return self._read(columns, count, is_typed, warns)
        except CellError:
            raise first_error(self.fields, columns) from None

    def _read(
        self, columns: Sequence[ColumnCells], count: int, is_typed: bool, warns: bool
    ) -> ValidatedBatch:
        numbers, complete = self._numbers.read(list(self._number_columns(columns)), count, is_typed)
        batch = ValidatedBatch(numbers, complete)
        if self._code_positions:
            batch.codes, batch.warnings = self._categories.read(self._code_columns(columns), count, warns)
        if self._text_positions:
            batch.ragged = [self._texts(position, columns[position]) for position in self._text_positions]
        return batch

    def _texts(self, position: int, cells: ColumnCells) -> Ragged:
        return list(map(self.fields[position].read, as_objects(cells)))

    def _columns(self, rows: Any) -> tuple[Sequence[ColumnCells], int]:
        """Return the cells of each field, and the number of rows."""
        if type(rows) is not list:
            if hasattr(rows, "toarray"):  # SciPy's sparse matrices
                return self._columns(rows.toarray())
            if isinstance(rows, np.ndarray) and rows.ndim == 1 and self.sole_field:
                return self._columns({self.sole_field.name: rows})
            if isinstance(rows, np.ndarray):
                return list(as_matrix(rows, len(self.fields)).T), len(rows)
            if isinstance(rows, Mapping):
                count = column_length(rows)
                zeros = np.zeros(count, np.uint8)
                return [zeros if key is _ABSENT else rows[key] for key in self._keys(rows, 0)], count
            if not np.iterable(rows):
                raise DataError(f"expected a list of rows, got {quoted(rows)}")
            rows = list(rows)
        if not rows:
            return [()] * len(self.fields), 0
        return list(zip(*self._ordered_rows(rows), strict=True)), len(rows)

    def _ordered_rows(self, rows: list[Any]) -> Sequence[Sequence[Any]]:
        """Return each row's cells in the order of the fields."""
        shapes = set(map(type, rows))
        if shapes == {dict}:
            with suppress(KeyError):
                return self._exact_records(rows)
        elif shapes <= {list, tuple} and set(map(len, rows)) == {len(self.fields)}:
            return rows
        known_keys: dict[tuple[Any, ...], list[Any]] = {}
        return [self._ordered_row(row, index, known_keys) for index, row in enumerate(rows)]

    def _exact_records(self, records: list[dict[str, Any]]) -> list[tuple[Any, ...]]:
        rows = list(map(self._cells_of, records))
        if len(self.fields) == 1:  # `itemgetter` then gives bare cells
            return list(zip(rows, strict=True))
        return rows

    @cached_property
    def _cells_of(self) -> "itemgetter[Any]":
        """Gets a record's cells. An unread field takes another's cell, so that a record may leave it out."""
        stand_in = next((field.name for field in self.fields if field.is_read), None)
        return itemgetter(*(field.name if field.is_read else stand_in for field in self.fields))

    def _ordered_row(self, row: Any, index: int, known_keys: dict[tuple[Any, ...], list[Any]]) -> Any:
        if isinstance(row, TypedRow):
            return astuple(row)
        if self.sole_field and not isinstance(row, Mapping) and not is_list(row):
            row = {self.sole_field.name: row}
        if isinstance(row, Mapping):
            given = tuple(row)
            if given not in known_keys:
                known_keys[given] = self._keys(row, index)
            return list(map(row.get, known_keys[given]))
        if not is_list(row):
            raise RowError(index, None, f"expected a list of values or a record, got {quoted(row)}")
        if len(row) != len(self.fields):
            raise wrong_width(index, len(row), len(self.fields))
        return row

    def _keys(self, given: Collection[Any], row: int) -> list[Any]:
        """Find the key of each field among those `given` in this row."""
        located = self.locate(given)
        if field := self.absent(located):
            spare = [str(key) for key in given if key not in self._by_name]
            hint = f" {alternatives(field.name, spare)}" if spare else ""
            problem = f"it is absent (a missing value is written null).{hint}"
            raise RowError(row, field.name, problem, "absent_column")
        keys = {field.name: key for key, field in located.items()}
        return [keys.get(name, _ABSENT) for name in self.names]


def _sequence_getter(positions: Sequence[int]) -> "itemgetter[Any]":
    """Build a getter that always gives a sequence, which `itemgetter` does only for two positions or more."""
    if len(positions) > 1:
        return itemgetter(*positions)
    if positions:
        return itemgetter(slice(positions[0], positions[0] + 1))
    return itemgetter(slice(0))


def _are_typed(rows: RawRows) -> bool:
    if type(rows) is not list or not rows or not isinstance(rows[0], TypedRow):
        return False
    return len(rows) == 1 or all(issubclass(shape, TypedRow) for shape in set(map(type, rows)))


def _typed_columns(rows: Any) -> tuple[Sequence[ColumnCells], int]:
    return list(zip(*map(astuple, rows))), len(rows)  # noqa: B905, since all are of one length
