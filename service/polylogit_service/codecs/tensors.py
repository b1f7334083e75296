"""The tensors of the Open Inference Protocol: their description, and their values as JSON or as bytes."""

import base64
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StrictInt

from polylogit.errors import DataError, RowError, quoted
from polylogit.schema.batches import concatenated
from polylogit.values.table import Array
from polylogit_service.codecs.json_body import JsonShape
from polylogit_service.errors import Unreadable

Datatype = Literal[
    "FP16", "FP32", "FP64",
    "INT8", "INT16", "INT32", "INT64",
    "UINT8", "UINT16", "UINT32", "UINT64",
    "BOOL", "BYTES",
]  # fmt: skip
# MLServer's content types that leave the values as they are. An empty one is none.
PlainContentType = Literal["np", "pd", "str", "datetime", ""]
Count = Annotated[StrictInt, Field(ge=0, lt=2**31)]

DTYPES: dict[str, np.dtype[Any]] = {
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(object),
}
# What JSON may hold, by the kind of the dtype. null is a missing value in all of them.
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}, "O": {str}}


class InputParameters(JsonShape):
    binary_data_size: Count | None = Field(None, description="The values follow the JSON, in so many bytes.")
    content_type: Literal[PlainContentType, "base64"] | None = Field(
        None,
        description="With `base64`, each value is decoded first. The others change nothing.",
    )


class Input(JsonShape):
    name: str = Field(description="A column's name, or any other for a sole matrix in column order.")
    shape: list[Count] = Field(min_length=1, max_length=8, description="The first dimension is the rows.")
    datatype: Datatype
    data: list[Any] | None = Field(None, description="Row-major, flat or nested. null is a missing value.")
    parameters: InputParameters | None = None

    def __str__(self) -> str:
        return f"the input {quoted(self.name)}"

    @property
    def is_base64(self) -> bool:
        return self.parameters is not None and self.parameters.content_type == "base64"


def read_tensors(inputs: list[Input], binary: memoryview, holds_files: bool) -> list[Array]:
    """Return each input's values, in its shape.

    `binary` is what follows the JSON. BYTES elements are text, or with `holds_files` the files of pictures.
    """
    arrays = []
    for tensor in inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            raise DataError(f"{tensor} must have either `data` or the parameter `binary_data_size`")
        if size is None:
            values = _from_json(tensor)
        elif size > len(binary):
            raise Unreadable(
                f"{tensor} is truncated: its binary_data_size is {size}, and {len(binary)} bytes follow"
            )
        else:
            values = _from_bytes(tensor, binary[:size], holds_files)
            binary = binary[size:]
        if tensor.is_base64:
            values = _from_base64(tensor, values, holds_files)
        # With no values the other dimensions say nothing, and may be more than NumPy can hold.
        arrays.append(values.reshape(tensor.shape if values.size else (tensor.shape[0], 0)))
    if len(binary):
        raise Unreadable(f"{len(binary)} bytes follow the JSON that no input's binary_data_size accounts for")
    return arrays


def _from_json(tensor: Input) -> Array:
    """Return the values as Python objects, so that they keep every digit, as in any other protocol."""
    values: list[Any] = tensor.data or []
    shape = tensor.shape
    if values and type(values[0]) is list:
        values = _flatten(tensor, values)
    if len(values) != math.prod(shape):
        raise DataError(
            f"{tensor} has the shape {shape}, which takes {math.prod(shape)} values, and its data has "
            f"{len(values)}"
        )
    dtype = DTYPES[tensor.datatype]
    types = _JSON_TYPES[dtype.kind] | {type(None)}
    int_range = None
    if dtype.kind in "iu":
        int_range = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    if int_range or not set(map(type, values)) <= types:
        for index, value in enumerate(values):
            if type(value) not in types or (int_range and value is not None and value not in int_range):
                problem = f"{quoted(value)} does not fit the datatype {tensor.datatype}"
                raise _element_error(tensor, index, problem)
    return np.array(values, object)


def _flatten(tensor: Input, nested: list[Any]) -> list[Any]:
    values = flatten_lists(nested, tensor.shape)
    if values is None:
        raise DataError(f"{tensor} has the shape {tensor.shape}, and its data is nested in another")
    return values


def flatten_lists(nested: Any, shape: Sequence[int]) -> list[Any] | None:
    """Return the values of nested lists in row-major order, or None if they do not have that shape."""
    values = [nested]
    for size in shape:
        if any(type(part) is not list or len(part) != size for part in values):
            return None
        values = concatenated(values)
    return values


def _element_error(tensor: Input, index: int, problem: str) -> RowError:
    """Return the error for one element, by its index among all of the tensor's."""
    return RowError(index // math.prod(tensor.shape[1:]), tensor.name, problem)


def _from_bytes(tensor: Input, content: memoryview, holds_files: bool) -> Array:
    count = math.prod(tensor.shape)
    dtype = DTYPES[tensor.datatype]
    if tensor.datatype == "BYTES":
        elements = _elements(tensor, content, count)
        return np.array(elements if holds_files else _as_text(tensor, elements), object)
    if len(content) != count * dtype.itemsize:
        raise Unreadable(
            f"{tensor} has the shape {tensor.shape} and the datatype {tensor.datatype}, which take "
            f"{count * dtype.itemsize} bytes, and it has {len(content)}",
        )
    return np.frombuffer(content, dtype)


def _elements(tensor: Input, content: memoryview, count: int) -> list[bytes]:
    """Split a raw BYTES tensor. Each element is a length in four bytes, and then that many bytes."""
    elements: list[bytes] = []
    stop = 0
    while stop < len(content) and len(elements) < count:
        start = stop + 4
        stop = start + int.from_bytes(content[stop:start], "little")
        if stop > len(content):
            raise Unreadable(f"{tensor} is truncated in element {len(elements)}")
        elements.append(content[start:stop].tobytes())
    if len(elements) < count or stop < len(content):
        found = "more" if stop < len(content) else len(elements)
        raise Unreadable(
            f"{tensor} has the shape {tensor.shape}, which takes {count} elements, and it has {found}"
        )
    return elements


def _as_text(tensor: Input, elements: list[bytes]) -> list[str]:
    texts: list[str] = []
    try:
        texts.extend(map(bytes.decode, elements))
    except UnicodeDecodeError:
        raise Unreadable(f"element {len(texts)} of {tensor} is not UTF-8") from None
    return texts


def _from_base64(tensor: Input, values: Array, holds_files: bool) -> Array:
    if tensor.datatype != "BYTES":
        raise DataError(
            f"{tensor} has the content_type 'base64', which needs the datatype BYTES, not {tensor.datatype}",
            column=tensor.name,
        )
    texts = values.copy()
    for index, value in enumerate(values):
        if value is None:
            continue
        unwrapped = value[:0].join(value.split())  # many encoders break their lines
        try:
            content = base64.b64decode(unwrapped, validate=True)
            texts[index] = content if holds_files else content.decode()
        except ValueError:
            expected = "a picture" if holds_files else "UTF-8 text"
            problem = f"the content_type is 'base64', and {quoted(value)} is not the base64 of {expected}"
            raise _element_error(tensor, index, problem) from None
    return texts


def to_bytes(values: Any, datatype: str) -> bytes:
    """Return the raw form of a tensor's values."""
    if datatype == "BYTES":
        return with_lengths(map(str.encode, values))
    return np.asarray(values, DTYPES[datatype]).tobytes()


def with_lengths(elements: Iterable[bytes]) -> bytes:
    """Return the raw form of a BYTES tensor."""
    return b"".join(len(element).to_bytes(4, "little") + element for element in elements)
