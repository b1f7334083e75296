"""CSV bodies: RFC 4180, in UTF-8. Unlike a training file's, their dialect is never guessed."""

import csv
import io
import json
import math
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.lib import format as npy

from polylogit.errors import DataError
from polylogit.runtime.row_warnings import group_warnings, warning_record
from polylogit.schema.batches import RawRows
from polylogit.schema.csv_rows import read_lines
from polylogit.schema.layout import holds_names
from polylogit_service.codecs.json_body import UTF_8
from polylogit_service.codecs.media import NPY, content_type_header
from polylogit_service.engine.request import Headers, ParserSpeed, Reader, Reply, Request, Writer, one_by_one
from polylogit_service.engine.result import Result
from polylogit_service.errors import Unreadable
from polylogit_service.reply_size import BINARY_PROBABILITY

csv.field_size_limit(2**31 - 1)  # the limit on a body is the only one on a cell


def read_csv(request: Request) -> RawRows:
    """The first line is a header only if it holds the model's column names."""
    model = request.model
    limits = request.options.limits
    try:
        lines = _lines(request.body.decode(UTF_8), model.schema.row_width, limits.rows + 2)
    except (UnicodeDecodeError, csv.Error) as error:
        raise Unreadable(f"the body is not valid CSV in UTF-8: {error}") from None
    if len(lines) > limits.rows + 1:
        raise limits.too_many_rows()
    if request.options.ambiguity and lines and not holds_names(model.schema, lines[0]):
        request.options.ambiguity.check_columns()
    return read_lines(model.schema, lines)


def _lines(text: str, width: int, limit: int) -> list[list[str]]:
    """A blank line is no row, unless there is just one column: then it is a missing value."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    first = next(reader, [])
    lines = chain([first], reader)
    if len(first) == width == 1:
        return [line or [""] for line in islice(lines, limit)]
    return list(islice((line for line in filter(None, lines) if line[1:] or not line[0].isspace()), limit))


CSV_READER = Reader(read_csv, ParserSpeed.CELLS)


# NumPy's file format, as a body and as a reply.

_NPY_HEADERS = content_type_header(NPY)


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
        _npy_header_for(array.shape, array.dtype.str) + array.tobytes(), _NPY_HEADERS + warning_header(result)
    )


@lru_cache(maxsize=256)
def _npy_header_for(shape: tuple[int, ...], dtype: str) -> bytes:
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


NPY_READER = Reader(read_npy, ParserSpeed.BINARY)
NPY_WRITER = Writer(partial(one_by_one, write_npy), BINARY_PROBABILITY)


# Warnings of rows as a header, for a reply whose body holds only probabilities.

WARNINGS_HEADER = "x-warnings"
MAX_WARNINGS_BYTES = 2_000  # proxies refuse a reply whose headers pass 4 KB
SHORT_NAME_CHARACTERS = (
    40  # the characters that are kept of a column's name, if the whole of it would never fit
)


def warning_header(result: Result) -> Headers:
    """A JSON list in ASCII: each topic's first warning, and how many `rows` have one. It may be cut."""
    if not result.warnings:
        return ()
    entries: list[str] = []
    room = MAX_WARNINGS_BYTES
    for first, *others in group_warnings(result.warnings).values():
        entry = warning_record(first) | {"rows": 1 + len(others)}
        text = _as_json(entry)
        if first.column and len(text) >= MAX_WARNINGS_BYTES:
            text = _as_json(entry | {"column": first.column[:SHORT_NAME_CHARACTERS]})
        room -= len(text) + 1
        if room < 0:
            break
        entries.append(text)
    return ((WARNINGS_HEADER, f"[{','.join(entries)}]"),)


def _as_json(entry: dict[str, object]) -> str:
    return json.dumps(entry, separators=(",", ":")).replace("\x7f", "\\u007f")
