"""A caller's rows as request bodies: an array of numbers as npy, and anything else as JSON."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import orjson

from polylogit.errors import DataError, RowError, quoted
from polylogit.schema.batches import as_records
from polylogit.schema.fields import is_list
from polylogit.schema.numbers import CellError, is_missing, is_numeric
from polylogit.schema.picture_field import IMAGE, as_json
from polylogit.schema.picture_files import is_file, is_pillow_image
from polylogit.schema.schema import Schema
from polylogit.values.table import Array, Origin
from polylogit_service.client.endpoint import ServiceError

Rows: TypeAlias = Array | list[Any]


@dataclass(frozen=True)
class SentRows:
    """The rows of one call.

    Those from a frame or a file keep their origins, so that errors name them as `Model` does.
    """

    rows: Rows
    origins: Sequence[Origin] = ()

    def place(self, row: int) -> str:
        """Return where a row came from, such as its line in a file."""
        for origin in self.origins:
            if row < len(origin.positions):
                return origin.place(row)
            row -= len(origin.positions)
        return f"row {row}"

    def describe(self, warning: RowError) -> str:
        """Return a warning's message, with its row named by its origin."""
        return self._renamed(str(warning), warning.row, warning.row)

    def locate(self, error: ServiceError, start: int) -> ServiceError:
        """Return the error with its row counted from the first of all.

        The server counts from a piece's `start`.
        """
        if error.row is None:
            return error
        row = start + error.row
        message = self._renamed(str(error), error.row, row)
        return ServiceError(message, error.status, code=error.code, row=row, column=error.column)

    def _renamed(self, message: str, named: int, row: int) -> str:
        """Return the message with "row `named`" replaced by the origin of `row`."""
        if self.origins and not self.origins[0].unit:  # a file of its own has no columns
            message = message.replace(f", column {quoted(IMAGE)}", "", 1)
        return message.replace(f"row {named}", self.place(row), 1)


def as_rows(rows: Any) -> Rows:
    """Return any input but a path or a data frame as rows. Their values are left for the server to check."""
    if hasattr(rows, "toarray"):
        rows = rows.toarray()
    if isinstance(rows, bytes) or not np.iterable(rows):
        raise DataError(f"expected an array, a data frame or a list of rows, not {quoted(rows)}")
    if isinstance(rows, Mapping):
        return as_records(rows)
    return np.asarray(rows) if is_numeric(rows) else list(rows)


def read_rows(data: Any, schema: Schema, *, as_matrix: bool) -> SentRows:
    """Read a path or a data frame as `Model` does.

    With `as_matrix`, rows of plain numbers become a matrix.
    """
    from polylogit.data.inputs import ModelInput  # with Arrow, which arrays and records do not need

    given = ModelInput(schema, data)
    tables = [table for table, _ in given.pieces()]
    origins = [table.origin for table in tables]
    if as_matrix and schema.all_numbers and tables and not given.source.first.examples:
        matrix = np.concatenate([schema.matrix(table.columns) for table in tables])
        if is_numeric(matrix):
            return SentRows(matrix, origins)
    rows: list[Any] = []
    for table in tables:
        rows += schema.instances(table.columns)
    if given.names != given.source.names:  # matched by position, which the server may have to refuse
        rows = [[row.get(name) for name in schema.names] for row in rows]
    return SentRows(rows, origins)


def write_body(rows: Rows, names: list[str]) -> tuple[bytes, str]:
    """Return a request's body and its Content-Type. `names` are the model's columns."""
    if isinstance(rows, np.ndarray):
        file = io.BytesIO()
        np.save(file, rows)
        return file.getvalue(), "application/x-npy"
    try:
        body = orjson.dumps({"instances": rows}, as_plain, orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        if isinstance(error.__cause__, CellError):  # of a picture, whose row is not known here
            _refuse_pictures(rows)
        raise DataError(f"the rows cannot be written as JSON: {error}") from None
    if b"null" in body:
        _refuse_infinity(rows, names)
    return body, "application/json"


def as_plain(value: Any) -> Any:
    """Convert a value that orjson cannot write.

    A picture's file is read only now, so that few are in memory.
    """
    if is_file(value) or is_pillow_image(value):
        return as_json(value)
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")  # nanoseconds would become an integer
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Decimal):
        whole = value.to_integral_value()  # perhaps a category's code, which must keep every digit
        if value.is_finite() and value == whole:
            return orjson.Fragment(str(whole))
        return float(value)
    if isinstance(value, tuple):  # orjson leaves named ones to us
        return list(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def _refuse_pictures(rows: list[Any]) -> None:
    """Raise the error of the first row whose picture cannot be read."""
    for index, row in enumerate(rows):
        try:
            orjson.dumps(row, as_plain, orjson.OPT_NON_STR_KEYS)
        except orjson.JSONEncodeError as error:
            cause = error.__cause__
            raise RowError(index, IMAGE, str(cause), getattr(cause, "code", None)) from None


def _refuse_infinity(rows: list[Any], names: list[str]) -> None:
    """Refuse an infinite value. orjson writes it as null, which would pass for a missing value."""
    for index, row in enumerate(rows):
        cells: Iterable[tuple[Any, Any]]
        if isinstance(row, Mapping):
            cells = row.items()
        elif is_list(row):
            cells = zip(names, row, strict=False)
        else:
            continue
        for name, cell in cells:
            values = cell if is_list(cell) else [cell]
            for value in values:
                if isinstance(value, float | np.floating | Decimal) and math.isinf(value):
                    raise RowError(index, name, f"{value} is not a finite number", code="not_finite")
