"""NumPy's file format, as a body and as a reply."""

import io
import math
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from polylogit.errors import DataError
from polylogit.schema.shapes import RawRows
from polylogit_service.codecs.media import NPY, typed
from polylogit_service.codecs.warning_header import warning_header
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer, one_by_one
from polylogit_service.engine.result import Result
from polylogit_service.errors import Unreadable
from polylogit_service.reply_size import BINARY_PROBABILITY

_HEADERS = typed(NPY)


def read_npy(request: Request) -> RawRows:
    """The array as [rows, values], without a copy. Images, [rows, height, width], are flattened."""
    body = request.body
    if not body.startswith(npy.MAGIC_PREFIX):
        raise Unreadable("the body is not an npy file; write it with numpy.save")
    field = 2 if body[6:7] == b"\x01" else 4
    start = 8 + field + int.from_bytes(body[8 : 8 + field], "little")
    shape, fortran_order, dtype = _npy_header(body[: min(start, 4096)])
    if dtype.hasobject:
        raise Unreadable("the npy file holds pickled objects, which are never read; send an array of numbers")
    if dtype.kind not in "iuf":
        raise DataError(
            f"the array must hold numbers, not {dtype.name}; send text as JSON or CSV", code="invalid_body"
        )
    expected = math.prod(shape) * dtype.itemsize
    if len(body) - start != expected or not all(0 <= size < 2**31 for size in shape):
        raise Unreadable(f"an npy array of shape {shape} takes {expected} bytes, not {len(body) - start}")
    if not 2 <= len(shape) <= 8 and shape != (0,):
        raise DataError(f"the array must have the shape (rows, columns), not {shape}", code="invalid_body")
    values = np.frombuffer(body, dtype, offset=start)
    array = values.reshape(shape if values.size else (shape[0], 0), order="F" if fortran_order else "C")
    return request.model.schema.flattened(array)


@lru_cache(maxsize=256)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Cached, since NumPy takes longer over the header than the model takes over a small array."""
    stream = io.BytesIO(header)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
    except Exception:  # the header is Python source, and fails in as many ways
        raise Unreadable("the npy header is damaged; write the file with numpy.save") from None
    return tuple(map(int, shape)), fortran_order, dtype


def write_npy(result: Result) -> Reply:
    array = result.probabilities
    return Reply(
        _npy_header_for(array.shape, array.dtype.str) + array.tobytes(), _HEADERS + warning_header(result)
    )


@lru_cache(maxsize=256)
def _npy_header_for(shape: tuple[int, ...], dtype: str) -> bytes:
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


READER = Reader(read_npy, ParserSpeed.BINARY)
WRITER = Writer(partial(one_by_one, write_npy), BINARY_PROBABILITY)
