"""The JSON bodies of MLflow's scoring server. They come to /invocations, which `sagemaker` declares."""

from typing import Any

from pydantic import Field, StrictInt

from polylogit.errors import DataError, RowError, quoted
from polylogit.schema.shapes import RawRows
from polylogit_service.bodies import validate
from polylogit_service.messages import Request
from polylogit_service.protocols import instances
from polylogit_service.routes import Schema


class SplitFrame(Schema):
    columns: list[str | StrictInt] | None = Field(None, description="Without them, the model's order.")
    data: list[list[Any]]


class InvocationsRequest(Schema):
    """Exactly one of these."""

    dataframe_split: SplitFrame | None = None
    dataframe_records: list[dict[str, Any]] | None = None
    instances: list[Any] | None = Field(None, description="The rows, as for /predict.")
    inputs: list[Any] | dict[str, Any] | None = Field(
        None, description="The rows, or a list for each column."
    )


def read_body(request: Request, document: Any) -> RawRows:
    body = validate(InvocationsRequest, document)
    key = instances.sole_key(body)
    if not key.startswith("dataframe"):
        return instances.from_inputs(request, getattr(body, key))
    # `json.dumps(frame.to_dict(...))` is how these bodies are made, and it writes a missing value as NaN.
    request.has_nan_literal = False
    return (
        _from_split(request, body.dataframe_split) if body.dataframe_split else body.dataframe_records or []
    )


def _from_split(request: Request, frame: SplitFrame) -> RawRows:
    given, known = frame.columns, request.model.schema.names
    # A frame that was made from an array has its columns numbered from 0.
    if given is None or (given == list(range(len(given))) and "0" not in known):
        return frame.data
    names = list(map(str, given))
    if len(set(names)) < len(names):
        twice = next(
            name for last, name in zip(sorted(names), sorted(names)[1:], strict=False) if name == last
        )
        raise DataError(f"`columns` has {quoted(twice)} twice")
    for index, row in enumerate(frame.data):
        if len(row) != len(names):
            raise RowError(index, None, f"expected {len(names)} values, as in `columns`, got {len(row)}")
    return [dict(zip(names, row, strict=True)) for row in frame.data]
