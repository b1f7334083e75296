"""One answered request as a line of the prediction log."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from polylogit.schema.shapes import RawRows, as_records
from polylogit_service.models.served import ServedModel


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
        "inputs": _instances(rows),
        "outputs": outputs,
    }
    try:
        return orjson.dumps(line, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:  # an integer past 64 bits, or half of a surrogate pair
        return json.dumps(line, default=_plain).encode() + b"\n"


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
