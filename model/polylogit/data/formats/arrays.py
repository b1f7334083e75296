"""NumPy arrays, in memory or as npy or IDX files. The first axis is the rows, and the rest are flattened."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import IO, Any

import numpy as np
import pyarrow as pa

from polylogit.data.arrow_cells import from_python
from polylogit.data.formats import ArrowBlock, Content
from polylogit.data.input_file import InputFile
from polylogit.data.limits import CHUNK_BYTES, check_width, chunk_rows
from polylogit.data.npy_header import ArrayHeader, read_npy_header
from polylogit.errors import DataError
from polylogit.schema.names import numbered
from polylogit.schema.numbers import CellError
from polylogit.schema.schema import Schema
from polylogit.values.table import Array

_NPY_MAGIC = b"\x93NUMPY"

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
MAGIC = (_NPY_MAGIC, *(bytes([0, 0, code]) for code in _IDX_TYPES))


def open_array(array: Array) -> Content:
    return _content("the array", array.shape, array.dtype, [partial(_blocks, array)])


def open_file(file: InputFile) -> Content:
    with file.binary() as stream:
        shape, fortran_order, dtype = _header(file, stream)
    if dtype.hasobject:
        raise DataError(f"{file.name} holds pickled objects, which are unsafe to load. Save numbers or text.")
    content = _content(file.name, shape, dtype, [])
    rows = range(shape[0])
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if file.is_compressed:  # it can only be read forwards, so one that is stored by column is read at once
        step = max(len(rows), 1) if fortran_order else chunk_rows(row_bytes)
        return replace(content, parts=[partial(_read, file, rows, step)])
    if file.size < len(rows) * row_bytes:
        raise _cut_short(file, len(rows))
    step = chunk_rows(row_bytes)
    return replace(
        content, parts=[partial(_read, file, rows[start : start + step], step) for start in rows[::step]]
    )


def for_model(content: Content, schema: Schema | None) -> Content:
    """Check the rows' shape against a model's picture. If that is its only field, each row is one cell."""
    if schema is None or schema.picture is None:
        return content
    if content.image_shape or schema.is_picture:
        try:
            schema.picture.check_shape(content.image_shape or [len(content.names)])
        except CellError as error:
            raise DataError(f"For each row of {content.origin}, {error}.", code=error.code) from None
    if not schema.is_picture:
        return content
    parts = [partial(_as_lists, part) for part in content.parts]
    return replace(content, names=[schema.picture.name], parts=parts, header_rows=1)


def _as_lists(part: Callable[[], Iterable[ArrowBlock]]) -> Iterator[ArrowBlock]:
    for block in part():
        pixels = np.column_stack([column.to_numpy(zero_copy_only=False) for column in block.columns])
        yield ArrowBlock(
            [pa.FixedSizeListArray.from_arrays(pixels.ravel(), pixels.shape[1])], block.positions
        )


def _content(
    origin: str, shape: tuple[int, ...], dtype: np.dtype[Any], parts: list[Callable[[], Iterable[ArrowBlock]]]
) -> Content:
    if not shape or min(shape[1:], default=1) < 1 or dtype.kind not in "biufMOSU" or not dtype.itemsize:
        raise DataError(f"{origin} is not rows of numbers or text: it has shape {shape} and type {dtype}.")
    width = math.prod(shape[1:])
    check_width(width, origin)
    image_shape = shape[1:] if len(shape) > 2 else None
    names = numbered(width)
    return Content(origin, names, parts, header_rows=0, typed=True, is_table=False, image_shape=image_shape)


def _header(file: InputFile, stream: IO[bytes]) -> ArrayHeader:
    """Read an npy or IDX header, and leave the stream at the first value."""
    try:
        first_byte, _, type_code, axes = stream.read(4)
        if first_byte == _NPY_MAGIC[0]:
            stream.seek(0)
            return read_npy_header(stream)
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        return ArrayHeader(shape, fortran_order=False, dtype=np.dtype(_IDX_TYPES[type_code]))
    except (ValueError, struct.error):
        raise DataError(f"The array header of {file.name} is damaged. Save the file again.") from None


def _read(file: InputFile, rows: range, step: int) -> Iterator[ArrowBlock]:
    with file.binary() as stream:
        (length, *row_shape), fortran_order, dtype = _header(file, stream)
        data_offset = stream.tell()
        width = math.prod(row_shape)

        def read_cells(start: int, count: int) -> bytes:
            stream.seek(data_offset + start * dtype.itemsize)
            size = count * dtype.itemsize  # read in pieces, since a damaged header may promise any size
            pieces = (stream.read(min(size - offset, CHUNK_BYTES)) for offset in range(0, size, CHUNK_BYTES))
            data = b"".join(takewhile(bool, pieces))
            if len(data) < size:
                raise _cut_short(file, length)
            return data

        for start in rows[::step]:
            count = min(step, rows.stop - start)
            if fortran_order:
                data = b"".join(read_cells(column * length + start, count) for column in range(width))
            else:
                data = read_cells(start * width, count * width)
            array = np.ndarray((count, *row_shape), dtype, data, order="F" if fortran_order else "C")
            yield from _blocks(array, start)


def _cut_short(file: InputFile, rows: int) -> DataError:
    return DataError(f"{file.name} is cut short: its header promises {rows:,} rows.")


def _blocks(array: Array, first: int = 0) -> Iterator[ArrowBlock]:
    step = chunk_rows(array[:1].nbytes)
    for start in range(0, len(array), step):
        rows = array[start : start + step]
        positions = range(first + start + 1, first + start + len(rows) + 1)
        yield ArrowBlock(arrow_columns(rows), positions)


def arrow_columns(rows: Array) -> list[pa.Array]:
    """Return the columns of some rows, each of which is flattened."""
    columns = np.ascontiguousarray(rows.reshape(len(rows), -1).T, rows.dtype.newbyteorder("="))
    if columns.dtype.kind in "biuf":
        return [pa.array(column) for column in columns]
    return [from_python(_python_values(column)) for column in columns]


def _python_values(column: Array) -> list[Any]:
    # NumPy would give a date in nanoseconds as an integer.
    in_microseconds = {"M": "M8[us]", "m": "m8[us]"}.get(column.dtype.kind, column.dtype)
    return list(column.astype(in_microseconds, copy=False).tolist())
