"""Readers for the formats that protocols share. Each keeps the limits, and spends before it works."""

import io
import json
import math
import zlib
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import orjson
from numpy.lib import format as npy
from pydantic import BaseModel, ValidationError

from polylogit.errors import DataError, quoted
from polylogit.table import Array
from polylogit_service.messages import Refusal, Request
from polylogit_service.settings import Settings

CSV, NPY = "text/csv", "application/x-npy"

# Rough costs in nanoseconds a byte, which include what the encoder then does with the values.
OBJECTS_COST, INFLATE_COST, BINARY_COST = 150, 10, 3

_SHORT_BYTES = 2048  # below this, a call to NumPy costs more than it saves

Body = TypeVar("Body", bound=BaseModel)


def is_json(media_type: str) -> bool:
    """A missing type counts, and so does the form type that plain `curl -d` sends."""
    return media_type in ("application/json", "", "application/x-www-form-urlencoded") or media_type.endswith(
        "+json"
    )


def too_large(settings: Settings) -> Refusal:
    return Refusal(413, f"the body is over the limit of {settings.max_body} bytes: split the request")


def too_many_rows(settings: Settings) -> Refusal:
    return Refusal(413, f"the rows are over the limit of {settings.max_rows}: split the request")


def decompress(request: Request) -> bytes:
    """The body without its Content-Encoding. No more than the limit is ever inflated."""
    coding = request.head.headers["content-encoding"].lower()
    if coding in ("", "identity"):
        return request.received
    if coding not in ("gzip", "deflate"):
        raise Refusal(415, f"the Content-Encoding must be gzip or deflate, not {quoted(coding)}")
    settings = request.head.settings
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    request.spend(len(request.received) * INFLATE_COST)
    try:
        most = min(settings.max_body, request.allowance / INFLATE_COST)
        body = inflater.decompress(request.received, int(most) + 1)
    except zlib.error as error:
        raise Refusal(400, f"the body is not valid {coding} data: {error}") from None
    if len(body) > settings.max_body:
        raise Refusal(413, f"decompressed, {too_large(settings)}")
    request.spend(len(body) * INFLATE_COST)
    if not inflater.eof or inflater.unused_data:
        raise Refusal(400, f"the body is not one whole {coding} stream")
    return body


def read_json(request: Request, text: bytes) -> Any:
    """Any JSON document. NaN and Infinity are let through here, to be refused by row and column later."""
    request.spend(len(text) * OBJECTS_COST)
    try:
        document = orjson.loads(text)  # it stops by itself, far deeper than any limit here
    except orjson.JSONDecodeError:
        check_depth(request, text)
    else:
        check_depth(request, text, _count_rows(document))
        return document

    def note(literal: str) -> float:
        request.has_nan_literal = True
        return float(literal)

    # orjson cannot say in which row it met NaN or 1e999, and it refuses a byte-order mark.
    try:
        return json.loads(text.decode("utf-8-sig"), parse_constant=note, parse_int=_integer)
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON: {error}") from None


def _integer(digits: str) -> int | float:
    """Python will not read thousands of digits. As infinity they are refused by row and column."""
    return int(digits) if len(digits) < 500 else float(digits)


def check_depth(request: Request, text: bytes, siblings: int = 1) -> None:
    """Refuse JSON that is nested too deeply. It is known to hold `siblings` lists or objects side by side."""
    limit = request.head.settings.max_depth
    if len(text) < _SHORT_BYTES:
        opened = text.count(b"[") + text.count(b"{")
    else:  # the two differ in one bit
        opened = int(np.count_nonzero(np.frombuffer(text, np.uint8) | 0x20 == ord("{")))
    # Only one of the siblings can be on the way to the deepest value.
    if opened - (siblings - 1) > limit and _depth(text) > limit:
        raise Refusal(400, f"the JSON is nested more than {limit} levels deep")


def _count_rows(document: Any) -> int:
    """How many rows an object such as {"instances": ROWS} holds, or 1."""
    rows = next(iter(document.values()), None) if type(document) is dict else None
    return len(rows) if type(rows) is list and rows and set(map(type, rows)) <= {list, dict} else 1


def _depth(text: bytes) -> int:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_MARKS), np.uint8)
    steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    return int(np.cumsum(steps[~in_string], dtype=np.int32).max(initial=0))


_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


def validate(schema: type[Body], document: Any) -> Body:
    """The document as `schema`, or a 422 that names the first fault."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
    if not isinstance(document, dict):
        keys = ", ".join(schema.model_fields)
        raise DataError(f"the body must be a JSON object ({keys}), not {quoted(document)}")
    place = quoted(".".join(map(str, fault["loc"]))) if fault["loc"] else "the body"
    found = "" if fault["type"] == "missing" else f", got {quoted(fault['input'])}"
    raise DataError(f"{place}: {fault['msg']}{found}")


def read_npy(request: Request) -> Array:
    """The array as [rows, values], without a copy. Images, [rows, height, width], are flattened."""
    body = request.body
    request.spend(len(body) * BINARY_COST)
    if not body.startswith(npy.MAGIC_PREFIX):
        raise Refusal(400, "the body is not an npy file; write it with numpy.save")
    field = 2 if body[6:7] == b"\x01" else 4
    start = 8 + field + int.from_bytes(body[8 : 8 + field], "little")
    shape, fortran_order, dtype = _npy_header(body[: min(start, 4096)])
    if dtype.hasobject:
        raise Refusal(
            400, "the npy file holds pickled objects, which are never read; send an array of numbers"
        )
    if dtype.kind not in "iuf":
        raise DataError(f"the array must hold numbers, not {dtype.name}; send text as JSON or CSV")
    expected = math.prod(shape) * dtype.itemsize
    if len(body) - start != expected or not all(0 <= size < 2**31 for size in shape):
        raise Refusal(400, f"an npy array of shape {shape} takes {expected} bytes, not {len(body) - start}")
    if not 2 <= len(shape) <= 8 and shape != (0,):
        raise DataError(f"the array must have the shape (rows, columns), not {shape}")
    values = np.frombuffer(body, dtype, offset=start)
    if fortran_order and values.size:
        values = values.reshape(shape, order="F")
    return values.reshape(shape[0], values.size // max(shape[0], 1))


@lru_cache(maxsize=256)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Cached, since NumPy takes longer over the header than the model takes over a small array."""
    stream = io.BytesIO(header)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
    except Exception:  # the header is Python source, and fails in as many ways
        raise Refusal(400, "the npy header is damaged; write the file with numpy.save") from None
    return tuple(map(int, shape)), fortran_order, dtype


def write_npy(array: Array) -> bytes:
    return _npy_header_for(array.shape, array.dtype.str) + array.tobytes()


@lru_cache(maxsize=256)
def _npy_header_for(shape: tuple[int, ...], dtype: str) -> bytes:
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()
