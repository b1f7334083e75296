"""`instances` in and `predictions` out, which TensorFlow Serving began and most platforms took up."""

from collections.abc import Collection
from functools import partial
from typing import Any

from pydantic import Field

from polylogit.errors import DataError, RowError, quoted
from polylogit.schema.batches import RawRows
from polylogit.schema.fields import Field as InputField
from polylogit.schema.picture_schema import PictureSchema
from polylogit.schema.schema import Schema
from polylogit_service.codecs.json_body import JSON_HEADERS, JsonShape
from polylogit_service.codecs.tensors import flatten_lists
from polylogit_service.engine.request import Reply, Writer
from polylogit_service.engine.result import Result
from polylogit_service.protocols.native import RowWarning, additions
from polylogit_service.reply_size import TEXT_PROBABILITY

FEATURES = "features"


class PredictionsReply(JsonShape):
    predictions: list[list[float]] = Field(description="The probabilities of each row, in class order.")
    warnings: list[RowWarning] | None = Field(
        None, description="Unseen categories and unfamiliar cells, if any."
    )


def sole_key(body: JsonShape) -> str:
    """Return which of its alternative fields a body has, and refuse it unless that is exactly one."""
    keys = list(type(body).model_fields)
    given = [key for key in keys if getattr(body, key) is not None]
    if len(given) != 1:
        raise DataError(
            f"the body must have exactly one of {quoted(keys)}, and it has {given or 'none'}",
            code="invalid_body",
        )
    return given[0]


def from_rows(schema: Schema, rows: list[Any]) -> RawRows:
    """Read rows as /predict takes them, or as the tensors that TensorFlow Serving and KServe take.

    So a row may be `{"features": ROW}`, an image, or the bare value of a lone column, and a record's value
    may be in a list of one.
    """
    rows = [row[FEATURES] if isinstance(row, dict) and _is_wrapped(schema, row) else row for row in rows]
    if isinstance(schema, PictureSchema) and (pictures := schema.pictures_in(rows)) is not None:
        return pictures
    if not any(field.holds_list for field in schema.fields):
        rows = _flattened(rows)
    if field := schema.sole_field:
        rows = [{field.name: row} if _is_value(row, field, schema.row_width) else row for row in rows]
    return [_plain_record(schema, row) if isinstance(row, dict) else row for row in rows]


def from_inputs(schema: Schema, inputs: list[Any] | dict[str, Any]) -> RawRows:
    """Read `inputs`, which holds the rows, the rows under the name `features`, or a list for each column."""
    if isinstance(inputs, list):
        return from_rows(schema, inputs)
    columns = {name: cells if isinstance(cells, list) else [cells] for name, cells in inputs.items()}
    if list(columns) == [FEATURES] or _is_wrapped(schema, columns):
        return from_rows(schema, columns[FEATURES])
    for name, field in schema.locate(columns).items():
        columns[name] = [_plain_cell(field, cell) for cell in columns[name]]
    return columns


def _is_wrapped(schema: Schema, keys: Collection[str]) -> bool:
    """Return whether `features` holds the rows.

    Beside a column's name, it is just one more key of a record.
    """
    if FEATURES not in keys or FEATURES in schema.record_keys:
        return False
    return not schema.locate(set(keys) - {FEATURES})


def _is_value(row: Any, field: InputField, width: int) -> bool:
    """Return whether a row is the bare value of the model's only column."""
    if not isinstance(row, list):
        return not isinstance(row, dict)
    if not field.holds_list:
        return False
    is_list_of_cells = len(row) == width and any(isinstance(cell, list) for cell in row)
    return not is_list_of_cells


def _flattened(rows: list[Any]) -> list[Any]:
    """Flatten rows that are images, such as [8, 8]. All must have the shape of the first."""
    shape = []
    part = rows[0] if rows else None
    while isinstance(part, list) and part:
        shape.append(len(part))
        part = part[0]
    if len(shape) < 2:
        return rows
    flat = []
    for index, row in enumerate(rows):
        values = flatten_lists(row, shape)
        if values is None:
            raise RowError(index, None, f"expected evenly nested lists of the shape {shape}")
        flat.append(values)
    return flat


def _plain_record(schema: Schema, record: dict[str, Any]) -> dict[str, Any]:
    if list not in map(type, record.values()):
        return record
    return record | {key: _plain_cell(field, record[key]) for key, field in schema.locate(record).items()}


def _plain_cell(field: InputField, cell: Any) -> Any:
    """Unwrap a cell that is in a list of one, unless that list is a vector."""
    if type(cell) is not list or len(cell) != 1:
        return cell
    is_vector_of_one = field.holds_list and type(cell[0]) is not list
    return cell if is_vector_of_one else cell[0]


def _write(opening: bytes, result: Result) -> list[Reply]:
    parts = zip(result.probabilities_json(), result.additions_json(additions), strict=True)
    return [
        Reply(b"".join((opening, probabilities, more, b"}")), JSON_HEADERS) for probabilities, more in parts
    ]


PREDICTIONS = Writer(partial(_write, b'{"predictions":'), TEXT_PROBABILITY)
OUTPUTS = Writer(partial(_write, b'{"outputs":'), TEXT_PROBABILITY)
