"""One answered request as a line of the prediction log."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import numpy as np
import orjson

from polylogit.runtime.predictor import Predictor
from polylogit.schema.indexed import IndexedField
from polylogit.schema.logged import logged_schema
from polylogit.schema.schema import Schema
from polylogit.schema.shapes import RawRows, as_objects, as_records
from polylogit.table import Array
from polylogit_service.models.served import ServedModel

# Longer names than these would swell every line, so they are written only now and then.
MAX_NAME_BYTES = 1024
LONG_NAMES_SECONDS = 1.0
_MAX_FLOAT32 = b"3.4028235e"  # as it is spelled. Read as a float64 it is beyond float32, and is refused

Instances = Array | Sequence[Any]


def prediction_line(
    model: ServedModel,
    request_id: str | None,
    options: Mapping[str, object],
    rows: RawRows,
    outputs: Mapping[str, object],
) -> bytes:
    inputs = _instances(model.schema, rows)
    line = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": request_id,
        "model": model.name,
        "version": model.version,
        "digest": model.digest,
        "options": options,
        **(model.derived[_ListOrder].fields() if _has_lists(inputs) else {}),
        "inputs": inputs,
        "outputs": outputs,
    }
    text = _dumps(line)
    if isinstance(inputs, np.ndarray) and _MAX_FLOAT32 in text:
        return _dumps(line | {"inputs": inputs.astype(np.float64)})
    return text


def _dumps(line: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps(line, _as_list, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:  # an integer past 64 bits, or half of a surrogate pair
        return json.dumps(_plain(line), separators=(",", ":")).encode() + b"\n"


def schema_ending(predictor: Predictor) -> bytes:
    """What takes the place of a line's closing brace and line feed, to give it the model's schema."""
    return b',"schema":%b}\n' % orjson.dumps(logged_schema(predictor.schema))


def _has_lists(rows: Instances) -> bool:
    return isinstance(rows, np.ndarray) or any(type(row) is not dict for row in rows)


class _ListOrder:
    """What the values of a row that is a list stand for, so that a line can be read alone."""

    def __init__(self, predictor: Predictor) -> None:
        field = predictor.schema.fields[0]
        self._fields: dict[str, object]
        self._seconds = 0.0  # from one line that has the fields to the next
        self._due = -math.inf
        if isinstance(field, IndexedField):
            self._fields = {"first_index": field.first}
            return
        names = json.dumps(predictor.schema.names, separators=(",", ":"))
        self._fields = {"columns": orjson.Fragment(names)}
        if len(names) > MAX_NAME_BYTES:
            self._seconds = LONG_NAMES_SECONDS

    def fields(self) -> dict[str, object]:
        now = monotonic()
        if now < self._due:
            return {}
        self._due = now + self._seconds
        return self._fields


def _instances(schema: Schema, rows: RawRows) -> Instances:
    """The rows as /predict takes them, whatever protocol they came in."""
    if isinstance(rows, Mapping):
        return _from_columns(schema, rows)
    if isinstance(rows, np.ndarray):
        # The shortest spelling of a float32 may be another category's code.
        keeps_type = rows.itemsize <= 8 and (schema.takes_matrix or rows.dtype.kind != "f")
        return np.ascontiguousarray(rows, rows.dtype.newbyteorder("=") if keeps_type else np.float64)
    return rows


def _from_columns(schema: Schema, columns: Mapping[str, Any]) -> Sequence[Any]:
    if isinstance(schema.fields[0], IndexedField):
        for key, field in schema.locate(columns).items():
            if isinstance(field, IndexedField):  # its cells are whole rows
                return as_objects(columns[key])
    return as_records(columns)


def _as_list(array: Any) -> Any:
    return array.tolist()


def _plain(value: Any) -> Any:
    """The value in the types that `json` writes as orjson would."""
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case float() if not math.isfinite(value):
            return None
        case datetime():
            return value.isoformat()
        case orjson.Fragment():
            return orjson.loads(orjson.dumps(value))
    return value
