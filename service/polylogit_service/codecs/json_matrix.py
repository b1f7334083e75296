"""The fast way to read JSON numbers: with simdjson, straight into a buffer.

Nothing here refuses a request. What is not plainly valid gives None, and is left to the protocol's general
reader, which remains the one definition of a valid request. Without simdjson, every body is.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from polylogit.values.table import Array
from polylogit_service.engine.request import ParserSpeed, Reader, Request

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
_KEY_BYTES = len('{"instances":[')
_START_BYTES = 64
_U = ord("u")
# The sentinel is far beyond what any column takes. Its spaces keep it apart from a neighbouring digit or
# sign.
_NULL = 1e99
_NULL_TEXT = b" 1e99 "


def read_instances(request: Request) -> Array | None:
    """Return the matrix of a body that is just `{"instances": MATRIX}`, or else None."""
    body = request.body
    if _parse is None or body.find(b"{", _KEY_BYTES, _START_BYTES) > 0:  # records are not worth parsing here
        return None
    text, nulls = _without_nulls(body)
    try:
        document = _parse(text)
        rows = document["instances"]
        values = rows.as_buffer(of_type="d")
        count = len(rows)
        width = values.size // 8 // (count or 1)
        if len(document) != 1 or not width or count > request.options.limits.rows:
            return None
        if not _is_matrix(rows, text, count, width):
            return None
    except _NOT_PLAIN:
        return None
    matrix = np.ndarray((count, width), _FLOAT64, values)
    if nulls and not _restore_nulls(matrix, nulls):
        return None
    if request.options.is_logged:
        request.rows_json = body[body.find(b"[") : body.rfind(b"]") + 1]
    return matrix


def read_numbers(text: bytes, shape: Sequence[int]) -> Array | None:
    """Return a JSON list of numbers, flat or row by row, as a matrix of the given shape, or else None."""
    if _parse is None:
        return None
    count, width = shape
    text, nulls = _without_nulls(text)
    try:
        rows = _parse(text)
        values = rows.as_buffer(of_type="d")
        is_flat = _has_lists(text, 1)
        if not is_flat and not (len(rows) == count and _is_matrix(rows, text, count, width)):
            return None
    except _NOT_PLAIN:
        return None
    if not 0 < values.size == 8 * count * width:
        return None
    matrix = np.ndarray(shape, _FLOAT64, values)
    if nulls and not _restore_nulls(matrix, nulls):
        return None
    return matrix


def _without_nulls(text: bytes) -> tuple[bytes, int]:
    """Replace each null with a sentinel number, since a buffer holds only numbers.

    Also return their count.
    """
    # Finding one letter is twenty times as quick as finding the word, so that is sought only near a `u`.
    if _U not in text:
        return text, 0
    parts: list[bytes | memoryview] = []
    done = 0
    while (found := text.find(_U, done)) > done:
        start = found - 1
        stop = text.find(b",", start + _SHORT_BYTES) + 1 or len(text)
        parts += memoryview(text)[done:start], text[start:stop].replace(b"null", _NULL_TEXT)
        done = stop
    changed = b"".join([*parts, memoryview(text)[done:]])
    return changed, (len(changed) - len(text)) // (len(_NULL_TEXT) - len(b"null"))


def _restore_nulls(matrix: Array, nulls: int) -> bool:
    """Put NaN in place of each sentinel. Return False if the client also sent that number."""
    is_null = matrix == _NULL
    matrix[is_null] = np.nan
    return bool(np.count_nonzero(is_null) == nulls)


def _is_matrix(rows: Any, text: bytes, count: int, width: int) -> bool:
    """Return whether there were `count` flat rows of that width, since `as_buffer` flattens anything."""
    return _has_lists(text, 1 + count) and (count == 1 or all(len(row) == width for row in rows))


def _has_lists(text: bytes, count: int) -> bool:
    """Return whether `[` occurs exactly `count` times. Both ways are far faster than `bytes.count`."""
    if len(text) < _SHORT_BYTES:
        return len(text) - len(text.replace(b"[", b"")) == count
    after = 0
    for _ in range(count):
        after = text.find(b"[", after) + 1
        if not after:
            return False
    return text.find(b"[", after) < 0


READER = Reader(read_instances, ParserSpeed.BUFFER, needs_all_numbers=True)
