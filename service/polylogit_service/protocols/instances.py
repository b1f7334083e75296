"""`instances` in and `predictions` out, which TensorFlow Serving began and most platforms took up."""

from collections.abc import Collection
from typing import Any

from pydantic import Field

from polylogit.errors import DataError, quoted
from polylogit.schema.fields import Field as InputField
from polylogit.schema.shapes import RawRows
from polylogit_service.inference import Result
from polylogit_service.messages import Reply, Request, json_reply
from polylogit_service.protocols.native import RowWarning
from polylogit_service.routes import Schema


class PredictionsReply(Schema):
    predictions: list[list[float]] = Field(description="The probabilities of each row, in class order.")
    warnings: list[RowWarning] | None = Field(None, description="Categories that training never saw, if any.")


def sole_key(body: Schema) -> str:
    """Which of its alternative fields a body has."""
    keys = list(type(body).model_fields)
    given = [key for key in keys if getattr(body, key) is not None]
    if len(given) != 1:
        raise DataError(f"the body must have exactly one of {quoted(keys)}, and it has {given or 'none'}")
    return given[0]


def from_rows(request: Request, rows: list[Any]) -> RawRows:
    """As /predict's rows, which may also be `{"features": ROW}`, or the bare value of a lone column."""
    schema = request.model.schema
    rows = [row["features"] if _is_wrapped(row, schema.record_keys) else row for row in rows]
    if field := schema.sole_field:
        return [{field.name: row} if _is_value(row, field, schema.row_width) else row for row in rows]
    return rows


def _is_wrapped(row: Any, record_keys: Collection[str]) -> bool:
    """Beside a column's name, `features` is one more key of a record."""
    return isinstance(row, dict) and "features" in row and not any(key in record_keys for key in row)


def _is_value(row: Any, field: InputField, width: int) -> bool:
    if isinstance(row, list):
        return field.holds_list and not (len(row) == width and any(isinstance(cell, list) for cell in row))
    return not isinstance(row, dict)


def from_inputs(request: Request, inputs: list[Any] | dict[str, Any]) -> RawRows:
    """`inputs` holds the rows, the rows under the name `features`, or a list for each column."""
    if isinstance(inputs, list):
        return from_rows(request, inputs)
    columns = {name: cells if isinstance(cells, list) else [cells] for name, cells in inputs.items()}
    return from_rows(request, columns["features"]) if list(columns) == ["features"] else columns


def additions(result: Result) -> dict[str, Any]:
    """What /predict would say beside the probabilities and labels."""
    warnings = [{"row": w.row, "column": w.column, "message": w.problem} for w in result.warnings]
    return result.extras | ({"warnings": warnings} if warnings else {})


def encode(request: Request, result: Result, key: str = "predictions") -> Reply:
    return json_reply({key: result.probabilities, **additions(result)})
