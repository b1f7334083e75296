"""The fast way to read JSON numbers: with simdjson, straight into a buffer.

Nothing here refuses a request. What is not plainly valid gives None, and is left to the protocol's general
reader, which remains the one definition of a valid request. Without simdjson, every body is.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from polylogit.table import Array
from polylogit_service.engine.values import Admitted, Job, Pace, Reader

# The parser keeps its buffers, and so raises RuntimeError while any part of its last document is alive:
# keep such parts in the locals of a function that returns, and never raises. Only one thread may use it.
_parse: Callable[[bytes], Any] | None = None
with suppress(ImportError):  # it has no wheel for some versions of Python
    import simdjson

    _parse = simdjson.Parser().parse

# What simdjson raises for bad JSON, a missing key, a value of another type, or an integer past 64 bits.
_NOT_PLAIN = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)
_FLOAT64 = np.dtype(np.float64)
_SHORT_BYTES = 8192


def read_instances(request: Admitted) -> Job | None:
    """A body that is just `{"instances": MATRIX}`."""
    matrix = _instances(request.body)
    return None if matrix is None else request.job(matrix)


def _instances(body: bytes) -> Array | None:
    if _parse is None:
        return None
    try:
        document = _parse(body)
        rows = document["instances"]
        values = rows.as_buffer(of_type="d")
        count = len(rows)
        width = values.size // 8 // (count or 1)
        if len(document) != 1 or not width or not _is_matrix(rows, body, count, width):
            return None
    except _NOT_PLAIN:
        return None
    return np.ndarray((count, width), _FLOAT64, values)


def read_numbers(text: bytes, shape: Sequence[int]) -> Array | None:
    """A list of numbers, flat or row by row, as a matrix of the given shape."""
    if _parse is None:
        return None
    count, width = shape
    try:
        rows = _parse(text)
        values = rows.as_buffer(of_type="d")
        if not (_has_lists(text, 1) or (len(rows) == count and _is_matrix(rows, text, count, width))):
            return None
    except _NOT_PLAIN:
        return None
    if not 0 < values.size == 8 * count * width:
        return None
    return np.ndarray(shape, _FLOAT64, values)


def _is_matrix(rows: Any, text: bytes, count: int, width: int) -> bool:
    """`as_buffer` flattens anything, so it takes these checks to know that its `count` rows were even."""
    return _has_lists(text, 1 + count) and (count == 1 or all(len(row) == width for row in rows))


def _has_lists(text: bytes, count: int) -> bool:
    """Whether `[` occurs exactly `count` times. Both ways are far faster than `bytes.count`."""
    if len(text) < _SHORT_BYTES:
        return len(text) - len(text.replace(b"[", b"")) == count
    after = 0
    for _ in range(count):
        after = text.find(b"[", after) + 1
        if not after:
            return False
    return text.find(b"[", after) < 0


READER = Reader(read_instances, Pace.BUFFER, needs_all_numbers=True)
