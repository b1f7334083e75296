"""The fast way to read JSON that is plainly a matrix of numbers: straight into a buffer, with no objects.

Nothing here refuses a request. What is not plainly valid gives None, and the protocol then reads it with
`bodies.read_json` and its pydantic schema, which remain the one definition of a valid request.
"""

from typing import Any

import numpy as np
import simdjson

from polylogit.table import Array
from polylogit_service.messages import Request

COST = 4  # nanoseconds a byte, roughly

# What simdjson raises for bad JSON, a missing key, a value of another type, or an integer past 64 bits.
NOT_PLAIN = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)

# The parser keeps its buffers, and so raises RuntimeError while any part of its last document is alive:
# keep such parts in the locals of a function that returns, and never raises.
parse: Any = simdjson.Parser().parse

_FLOAT64 = np.dtype(np.float64)


def read_matrix(request: Request, key: str) -> Array | None:
    """The rows of a body that is just `{key: [[number, ...], ...]}`."""
    if not request.model.schema.all_numbers:  # a category's code must keep every digit
        return None
    body = request.body
    request.spend(len(body) * COST)
    try:
        document = parse(body)
        rows = document[key]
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
