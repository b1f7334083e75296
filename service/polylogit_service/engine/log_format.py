"""The answered requests of a batch, as lines of the prediction log."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import numpy as np
import orjson

from polylogit.runtime.predictor import Predictor
from polylogit.schema.batches import RawRows, as_objects, as_records
from polylogit.schema.indexed import IndexedField
from polylogit.schema.picture_field import IMAGE
from polylogit.schema.schema import Schema
from polylogit.values.table import Array
from polylogit_service.engine.pixels import digests_json
from polylogit_service.engine.request import Request
from polylogit_service.engine.result import Result, to_json

# Longer names than these would swell every line, so they are written only now and then.
MAX_NAME_BYTES = 1024
LONG_NAMES_SECONDS = 1.0
_MAX_FLOAT32 = b"3.4028235e"  # read back as a float64, this spelling is beyond float32 and is refused

_OUTPUTS = b',"outputs":{"labels":%b,"probabilities":%b%b}}\n'

Instances = Array | Sequence[Any]


def log_lines(requests: list[Request], result: Result) -> list[bytes]:
    """Return a line for each request. The lines reuse the JSON of the requests and replies where they can."""
    model = result.model
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    opening = b'{"time":"%b","request_id":' % now.encode()
    shared = {
        "model": model.name,
        "version": model.version,
        "digest": model.digest,
        "options": requests[0].options.query.given,
    }
    middle = b",%b" % orjson.dumps(shared)[1:-1]
    labels = result.labels_json()
    probabilities = result.probabilities_json()
    extras = result.additions_json(_extras)
    lines = []
    for index, request in enumerate(requests):
        request_id = orjson.dumps(None if request.id is None else request.id.decode("latin-1"))
        trace = b"" if request.trace_id is None else b',"trace_id":"%b"' % request.trace_id
        order, inputs = _inputs(request)
        outputs = _OUTPUTS % (labels[index], probabilities[index], extras[index])
        lines.append(b"".join((opening, request_id, trace, middle, order, b',"inputs":', inputs, outputs)))
    return lines


def _extras(result: Result) -> dict[str, Any]:
    return result.extras


def _inputs(request: Request) -> tuple[bytes, bytes]:
    """Return the JSON member that names the values of rows that are lists, if one is needed, and the rows."""
    model = request.model
    rows = request.rows
    assert rows is not None
    text = request.rows_json
    if model.schema.is_picture:
        return b"", text or _pictures(model.predictor, np.ascontiguousarray(rows))
    if text is None:
        rows = _instances(model.schema, rows)
        has_lists = _has_lists(rows)
        text = _dumps(rows)
    else:
        has_lists = type(rows) is np.ndarray
        text = text.replace(b"\n", b"").replace(b"\r", b"")  # in JSON these can only be white space
    order = model.derived[_ListOrder].member() if has_lists else b""
    return order, text


def _pictures(predictor: Predictor, pixels: Array) -> bytes:
    """Return the pixels that the model saw, as JSON. With a pretrained encoder, return their digests."""
    if predictor.embedder:
        return digests_json([row.tobytes() for row in pixels])
    native = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return _dumps([{IMAGE: row} for row in native])


def _dumps(rows: Instances) -> bytes:
    try:
        text = orjson.dumps(rows, _as_list, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # an integer past 64 bits, or half of a surrogate pair
        return json.dumps(_plain(rows), separators=(",", ":")).encode()
    if isinstance(rows, np.ndarray) and _MAX_FLOAT32 in text:
        return to_json(rows.astype(np.float64))
    return text


def _has_lists(rows: Instances) -> bool:
    return isinstance(rows, np.ndarray) or any(type(row) is not dict for row in rows)


class _ListOrder:
    """Says what the values of a row that is a list stand for, so that a line can be read alone."""

    def __init__(self, predictor: Predictor) -> None:
        field = predictor.schema.fields[0]
        self._seconds = 0.0  # from one line that has the member to the next
        self._due = -math.inf
        if isinstance(field, IndexedField):
            self._member = b',"first_index":%d' % field.first
            return
        names = json.dumps(predictor.schema.names, separators=(",", ":")).encode()
        self._member = b',"columns":%b' % names
        if len(names) > MAX_NAME_BYTES:
            self._seconds = LONG_NAMES_SECONDS

    def member(self) -> bytes:
        """Return the JSON member, or nothing if it is long and was written lately."""
        now = monotonic()
        if now < self._due:
            return b""
        self._due = now + self._seconds
        return self._member


def _instances(schema: Schema, rows: RawRows) -> Instances:
    """Return the rows as /predict takes them, whatever protocol they came in."""
    if isinstance(rows, Mapping):
        return _from_columns(schema, rows)
    if isinstance(rows, np.ndarray):
        # The shortest spelling of a float32 may be another category's code.
        keeps_type = rows.itemsize <= 8 and (schema.takes_matrix or rows.dtype.kind != "f")
        dtype = rows.dtype.newbyteorder("=") if keeps_type else np.float64
        return np.ascontiguousarray(rows, dtype)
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
    """Convert a value to the types that `json` writes as orjson would."""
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
    return value
