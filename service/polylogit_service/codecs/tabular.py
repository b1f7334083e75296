"""Tables that are not JSON: CSV and NumPy's npy format.

CSV is RFC 4180 in UTF-8. Unlike a training file's, its dialect is never guessed. A reply in either format
holds only probabilities, so its warnings go in a header.
"""

import csv
import io
import json
import math
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.lib import format as npy

from polylogit.data.npy_header import read_npy_header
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

_NPY_HEADERS = content_type_header(NPY)
WARNINGS_HEADER = "x-warnings"
MAX_WARNINGS_BYTES = 2_000  # proxies refuse a reply whose headers pass 4 KB
SHORT_NAME_CHARACTERS = 40  # a column's name is cut to this, if the whole of it would never fit


def read_csv(request: Request) -> RawRows:
    """Return the rows of a CSV body. The first line is a header only if it holds the model's column names."""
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
    """Return up to `limit` lines as lists of cells.

    A blank line is skipped, unless there is just one column: then it is a missing value.
    """
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    first = next(reader, [])
    lines = chain([first], reader)
    if len(first) == width == 1:
        return [line or [""] for line in islice(lines, limit)]
    filled = (line for line in filter(None, lines) if len(line) > 1 or not line[0].isspace())
    return list(islice(filled, limit))


CSV_READER = Reader(read_csv, ParserSpeed.CELLS)


def read_npy(request: Request) -> RawRows:
    """Return the array as [rows, values], without a copy. Images, [rows, height, width], are flattened."""
    body = request.body
    if not body.startswith(npy.MAGIC_PREFIX):
        raise Unreadable("the body is not an npy file; write it with numpy.save")
    # The magic string and the version take 8 bytes. Then comes the header's length, which is short in version
    # 1.
    length_bytes = 2 if body[6:7] == b"\x01" else 4
    start = 8 + length_bytes + int.from_bytes(body[8 : 8 + length_bytes], "little")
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
    if not values.size:  # the other dimensions then say nothing, and may be more than NumPy can hold
        shape = (shape[0], 0)
    array = values.reshape(shape, order="F" if fortran_order else "C")
    return request.model.schema.flattened(array)


@lru_cache(maxsize=256)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a header. This is cached, since it takes NumPy longer than a small array takes the model."""
    try:
        shape, fortran_order, dtype = read_npy_header(io.BytesIO(header))
    except ValueError:
        raise Unreadable("the npy header is damaged; write the file with numpy.save") from None
    return tuple(map(int, shape)), fortran_order, dtype


def write_npy(result: Result) -> Reply:
    array = result.probabilities
    body = _npy_header_for(array.shape, array.dtype.str) + array.tobytes()
    return Reply(body, _NPY_HEADERS + warning_header(result))


@lru_cache(maxsize=256)
def _npy_header_for(shape: tuple[int, ...], dtype: str) -> bytes:
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


NPY_READER = Reader(read_npy, ParserSpeed.BINARY)
NPY_WRITER = Writer(partial(one_by_one, write_npy), BINARY_PROBABILITY)


def warning_header(result: Result) -> Headers:
    """Return the X-Warnings header, if the result has warnings.

    It is a JSON list in ASCII. For each kind of warning it has the first, and the number of `rows` that have
    one. The list is cut short if it would be too long.
    """
    if not result.warnings:
        return ()
    entries: list[str] = []
    bytes_left = MAX_WARNINGS_BYTES
    for first, *others in group_warnings(result.warnings).values():
        entry = warning_record(first) | {"rows": 1 + len(others)}
        text = _as_json(entry)
        if first.column and len(text) >= MAX_WARNINGS_BYTES:
            text = _as_json(entry | {"column": first.column[:SHORT_NAME_CHARACTERS]})
        bytes_left -= len(text) + 1
        if bytes_left < 0:
            break
        entries.append(text)
    return ((WARNINGS_HEADER, f"[{','.join(entries)}]"),)


def _as_json(entry: dict[str, object]) -> str:
    return json.dumps(entry, separators=(",", ":")).replace("\x7f", "\\u007f")
