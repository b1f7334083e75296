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
    """Rows to send. Those of a frame or a file have each chunk's origin, to name them as `Model` does."""

    rows: Rows
    origins: Sequence[Origin] = ()

    def place(self, row: int) -> str:
        for origin in self.origins:
            if row < len(origin.positions):
                return origin.place(row)
            row -= len(origin.positions)
        return f"row {row}"

    def describe(self, warning: RowError) -> str:
        return self._renamed(str(warning), warning.row, warning.row)

    def locate(self, error: ServiceError, start: int) -> ServiceError:
        """The server counts rows from a piece's `start`, and the caller from the first of all."""
        if error.row is None:
            return error
        row = start + error.row
        message = self._renamed(str(error), error.row, row)
        return ServiceError(message, error.status, code=error.code, row=row, column=error.column)

    def _renamed(self, message: str, named: int, row: int) -> str:
        """The message, with the place of `row` where it has the number `named`."""
        if self.origins and not self.origins[0].unit:  # a file of its own has no columns
            message = message.replace(f", column {quoted(IMAGE)}", "", 1)
        return message.replace(f"row {named}", self.place(row), 1)


def as_rows(rows: Any) -> Rows:
    """Anything but a path or a data frame. It is for the server to judge the values."""
    if hasattr(rows, "toarray"):
        rows = rows.toarray()
    if isinstance(rows, bytes) or not np.iterable(rows):
        raise DataError(f"expected an array, a data frame or a list of rows, not {quoted(rows)}")
    if isinstance(rows, Mapping):
        return as_records(rows)
    return np.asarray(rows) if is_numeric(rows) else list(rows)


def read_rows(data: Any, schema: Schema, *, as_matrix: bool) -> SentRows:
    """A path or a data frame, read as `Model` reads it: as rows or, with `as_matrix`, perhaps a matrix."""
    from polylogit.data.inputs import ModelInput  # with Arrow, which arrays and records do not need

    given = ModelInput(schema, data)
    tables = [table for table, _ in given.pieces()]
    origins = [table.origin for table in tables]
    if as_matrix and schema.all_numbers and tables and not given.source.first.examples:
        matrix = np.concatenate([schema.matrix(table.columns) for table in tables])
        if is_numeric(matrix):
            return SentRows(matrix, origins)
    rows = [row for table in tables for row in schema.instances(table.columns)]
    if given.names != given.source.names:  # matched by position, which the server may have to refuse
        rows = [[row.get(name) for name in schema.names] for row in rows]
    return SentRows(rows, origins)


def write_body(rows: Rows, names: list[str]) -> tuple[bytes, str]:
    """The body and its Content-Type. `names` are the model's columns."""
    if isinstance(rows, np.ndarray):
        np.save(file := io.BytesIO(), rows)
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
    """What orjson cannot write, as what it can. A picture's file is read only now, so that few are held."""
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
        return orjson.Fragment(str(whole)) if value.is_finite() and value == whole else float(value)
    if isinstance(value, tuple):  # orjson leaves named ones to us
        return list(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def _refuse_pictures(rows: list[Any]) -> None:
    for index, row in enumerate(rows):
        try:
            orjson.dumps(row, as_plain, orjson.OPT_NON_STR_KEYS)
        except orjson.JSONEncodeError as error:
            raise RowError(
                index, IMAGE, str(error.__cause__), getattr(error.__cause__, "code", None)
            ) from None


def _refuse_infinity(rows: list[Any], names: list[str]) -> None:
    """orjson writes it as null, which would pass for a missing value."""
    for index, row in enumerate(rows):
        cells: Iterable[tuple[Any, Any]] = zip(names, row, strict=False) if is_list(row) else ()
        for name, cell in row.items() if isinstance(row, Mapping) else cells:
            for value in cell if is_list(cell) else [cell]:
                if isinstance(value, float | np.floating | Decimal) and math.isinf(value):
                    raise RowError(index, name, f"{value} is not a finite number", code="not_finite")
