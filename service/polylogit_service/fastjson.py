"""The fast ways to read JSON rows: a matrix straight into a buffer, and records straight into column order.

Nothing here refuses a request. What is not plainly valid gives None, and the protocol then reads it with
`bodies.read_json` and its pydantic schema, which remain the one definition of a valid request.
"""

from typing import Any

import numpy as np
import simdjson
from msgspec.structs import astuple

from polylogit.schema.shapes import RawRows
from polylogit.table import Array
from polylogit_service.bodies import check_depth
from polylogit_service.messages import Request
from polylogit_service.records import RecordDecoders

COST = 4  # nanoseconds a byte, roughly

# What simdjson raises for bad JSON, a missing key, a value of another type, or an integer past 64 bits.
NOT_PLAIN = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)

# The parser keeps its buffers, and so raises RuntimeError while any part of its last document is alive:
# keep such parts in the locals of a function that returns, and never raises.
parse: Any = simdjson.Parser().parse

_FLOAT64 = np.dtype(np.float64)


def read_instances(request: Request) -> RawRows | None:
    """The rows of a body that is just `{"instances": ROWS}`."""
    model, body = request.model, request.body
    # Only numbers go through a matrix, since a category's code must keep every digit.
    if model.schema.all_numbers and (matrix := _read_matrix(request)) is not None:
        return matrix
    decoders = model.record_decoders
    # The prediction log keeps each record as it was sent.
    if decoders is None or request.head.settings.prediction_log:
        return None
    request.spend(len(body) * model.records_cost)
    try:
        return list(map(astuple, decoders.usual(body).instances))
    except ValueError:
        return _read_unusual_records(request, decoders)


def _read_unusual_records(request: Request, decoders: RecordDecoders) -> list[tuple[Any, ...]] | None:
    body = request.body
    try:
        records = decoders.lenient(body).instances
        if not body.isascii():
            body.decode()  # msgspec does not check the values that it skips
    except (ValueError, RecursionError):
        request.cost -= len(body) * request.model.records_cost  # the general reader announces its own work
        return None
    check_depth(request, body, max(1, len(records)))
    return list(map(astuple, records))


def _read_matrix(request: Request) -> Array | None:
    body = request.body
    request.spend(len(body) * COST)
    try:
        document = parse(body)
        rows = document["instances"]
        values, count = rows.as_buffer(of_type="d"), len(rows)
        width = values.size // 8 // (count or 1)
        # `as_buffer` flattens anything, so it takes these checks to know that the rows were a matrix.
        if len(document) != 1 or not width or not has_lists(body, 1 + count):
            return None
        if count > 1 and any(len(row) != width for row in rows):
            return None
    except NOT_PLAIN:
        return None
    return np.ndarray((count, width), _FLOAT64, values)


def has_lists(text: bytes, count: int) -> bool:
    """Whether `[` occurs exactly `count` times. Skipping to each is far faster than `bytes.count`."""
    if len(text) < 256:
        return text.count(b"[") == count
    after = 0
    for _ in range(count):
        after = text.find(b"[", after) + 1
        if not after:
            return False
    return text.find(b"[", after) < 0
