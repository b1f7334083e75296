"""The JSON bodies of MLflow's scoring server. They come to /invocations, which `sagemaker` declares."""

from typing import Any

from pydantic import Field, StrictInt

from polylogit.errors import DataError, RowError, quoted
from polylogit.schema.schema import Schema
from polylogit.schema.shapes import RawRows
from polylogit_service.codecs.json_body import Document, JsonShape, validate
from polylogit_service.protocols import instances


class SplitFrame(JsonShape):
    columns: list[str | StrictInt] | None = Field(None, description="Without them, the model's order.")
    data: list[list[Any]]


class InvocationsRequest(JsonShape):
    """Exactly one of these."""

    dataframe_split: SplitFrame | None = None
    dataframe_records: list[dict[str, Any]] | None = None
    instances: list[Any] | None = Field(None, description="The rows, as for /predict.")
    inputs: list[Any] | dict[str, Any] | None = Field(
        None, description="The rows, or a list for each column."
    )


def read_body(schema: Schema, document: Document) -> RawRows:
    body = validate(InvocationsRequest, document.value)
    key = instances.sole_key(body)
    if not key.startswith("dataframe"):
        return document.finite(schema, instances.from_inputs(schema, getattr(body, key)))
    # NaN is let through: `json.dumps(frame.to_dict(...))` makes these bodies, and writes a missing value so.
    if body.dataframe_split:
        return _from_split(body.dataframe_split, schema.names)
    return body.dataframe_records or []


def _from_split(frame: SplitFrame, known: list[str]) -> RawRows:
    given = frame.columns
    # A frame that was made from an array has its columns numbered from 0.
    if given is None or (given == list(range(len(given))) and "0" not in known):
        return frame.data
    names = list(map(str, given))
    if len(set(names)) < len(names):
        twice = next(
            name for last, name in zip(sorted(names), sorted(names)[1:], strict=False) if name == last
        )
        raise DataError(f"`columns` has {quoted(twice)} twice", code="invalid_body", column=twice)
    for index, row in enumerate(frame.data):
        if len(row) != len(names):
            raise RowError(index, None, f"expected {len(names)} values, as in `columns`, got {len(row)}")
    return [dict(zip(names, row, strict=True)) for row in frame.data]
