"""One answered request as a line of the prediction log."""

import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import numpy as np
import orjson

from polylogit.runtime.predictor import Predictor
from polylogit.schema.indexed import IndexedField
from polylogit.schema.shapes import RawRows, as_records
from polylogit_service.models.served import ServedModel

# Longer names than these would swell every line, so they are written only now and then.
MOST_NAME_BYTES = 1024
LONG_NAMES_SECONDS = 1.0


def prediction_line(
    model: ServedModel,
    request_id: str | None,
    options: Mapping[str, object],
    rows: RawRows,
    outputs: Mapping[str, object],
) -> bytes:
    line = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": request_id,
        "model": model.name,
        "version": model.version,
        "digest": model.digest,
        "options": options,
        **(model.derived[_ListOrder].fields() if _has_lists(rows) else {}),
        "inputs": _instances(rows),
        "outputs": outputs,
    }
    try:
        return orjson.dumps(line, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:  # an integer past 64 bits, or half of a surrogate pair
        return json.dumps(line, default=_plain).encode() + b"\n"


def _has_lists(rows: RawRows) -> bool:
    if isinstance(rows, Mapping):
        return False
    return isinstance(rows, np.ndarray) or any(type(row) is not dict for row in rows)


class _ListOrder:
    """What the values of a row that is a list stand for, so that a model can be trained from the log."""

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
        if len(names) > MOST_NAME_BYTES:
            self._seconds = LONG_NAMES_SECONDS

    def fields(self) -> dict[str, object]:
        now = monotonic()
        if now < self._due:
            return {}
        self._due = now + self._seconds
        return self._fields


def _instances(rows: RawRows) -> object:
    """The rows as /predict takes them, whatever protocol they came in."""
    if isinstance(rows, Mapping):
        return as_records(rows)
    if isinstance(rows, np.ndarray):
        dtype = np.float64 if rows.itemsize > 8 else rows.dtype.newbyteorder("=")
        return np.ascontiguousarray(rows, dtype)
    return rows


def _plain(value: Any) -> Any:
    if isinstance(value, orjson.Fragment):
        return orjson.loads(orjson.dumps(value))
    return value.tolist()
