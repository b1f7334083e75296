"""Other trainers' classifiers that take one input for each column, as skl2onnx writes a pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polylogit.artifact.proto import BOOL, DOUBLE, FLOAT, INT32, INT64, STRING, Message, ModelMessage
from polylogit.artifact.session import Session
from polylogit.errors import ModelFileError, PolylogitError, RowError, quoted
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.transforms.base import Raw
from polylogit.values.table import Array

_DTYPES: dict[int, Any] = {
    FLOAT: "float32",
    DOUBLE: "float64",
    INT32: "int32",
    INT64: "int64",
    BOOL: "bool",
    STRING: "object",
}
_ENCODERS = (b"OneHotEncoder", b"LabelEncoder")
_MOST_VECTOR = 1_000_000
_FIRST_MARKER = -1_000_003  # no category is likely to be such a number, and float32 holds it


def columns_of(model: Message, inputs: Sequence[Message], session: Session) -> list[Raw]:
    """What each input takes. The graph is tried for what it does not declare."""
    columns = list(map(_column, inputs))
    known = _categories(model, columns)
    columns = [column.model_copy(update={"known": known.get(column.name, [])}) for column in columns]
    example = example_feed(columns, 1)
    return [
        column.model_copy(update={"required": _is_required(column, example, session)}) for column in columns
    ]


def _column(value: Message) -> Raw:
    name = value.name.decode(errors="replace")
    tensor = value.type.tensor_type
    shape = [dimension.dim_value for dimension in tensor.shape.dim]
    most = _MOST_VECTOR if tensor.elem_type in (FLOAT, DOUBLE) else 1
    if (
        tensor.elem_type not in _DTYPES
        or len(shape) not in (1, 2)
        or not all(0 < n <= most for n in shape[1:])
    ):
        raise ModelFileError(
            f"it is not a classifier of rows: its input {quoted(name)} must be numbers or strings of shape "
            "[N] or [N, 1], or floats of shape [N, D]"
        )
    return Raw(name=name, dtype=_DTYPES[tensor.elem_type], shape=shape[1:])


def example_feed(columns: Sequence[Raw], rows: int) -> dict[str, Array]:
    return {column.name: _filled(column, column.field().example, rows) for column in columns}


def _filled(column: Raw, value: Any, rows: int = 1) -> Array:
    return np.full((rows, *column.shape), value, column.dtype)


def _categories(model: Message, columns: Sequence[Raw]) -> dict[str, list[Any]]:
    """By column, the categories of its encoders. Each input is sent a marker, to see where it goes."""
    trial = ModelMessage()
    trial.CopyFrom(model)
    del trial.graph.output[:]
    encoders = [node for node in trial.graph.node if node.op_type in _ENCODERS]
    if not encoders:
        return {}
    for name in dict.fromkeys(node.input[0] for node in encoders):
        trial.graph.output.add(name=name)
    categories: dict[bytes, list[Any]] = {}
    for node in encoders:
        for attribute in node.attribute:
            if attribute.name == b"zeros":
                attribute.i = 1  # or a marker would be refused, as an unknown category
            elif attribute.name.startswith((b"cats_", b"keys_")):
                names = [name.decode(errors="replace") for name in attribute.strings]
                categories.setdefault(node.input[0], []).extend([*names, *attribute.ints])
    markers = {str(_FIRST_MARKER - at): column for at, column in enumerate(columns)}
    feed = {column.name: _filled(column, marker) for marker, column in markers.items()}
    try:
        reached = Session(trial.SerializeToString()).outputs(feed)
    except PolylogitError:
        return {}
    found: dict[str, list[Any]] = {}
    for output, cells in zip(trial.graph.output, reached, strict=True):
        if cells.size == 1 and (column := markers.get(str(cells.item()).removesuffix(".0"))):
            # A later encoder's come first, since an imputer ahead of it names only what is missing.
            found[column.name] = categories.get(output.name, []) + found.get(column.name, [])
    return {name: list(dict.fromkeys(known)) for name, known in found.items()}


def _is_required(column: Raw, example: dict[str, Array], session: Session) -> bool:
    if not column.dtype.startswith("float"):
        return column.dtype != "object"
    try:
        return not np.isfinite(session.outputs(example | {column.name: _filled(column, np.nan)})[0]).all()
    except PolylogitError:
        return True


def run_columns(session: Session, columns: Sequence[Raw], schema: Schema, rows: ValidatedBatch) -> Array:
    """The probabilities. A row that the graph refuses is a RowError, so that it fails no other."""
    return _run(session, {column.name: _cells(column, schema, rows) for column in columns}, 0, len(rows))


def _cells(column: Raw, schema: Schema, rows: ValidatedBatch) -> Array:
    place = schema.places[column.name]
    if column.dtype == "object":
        return np.array(rows.texts(place), object).reshape(len(rows), *column.shape)
    values = rows.numbers[:, place : place + schema.field(column.name).size]
    with np.errstate(invalid="ignore"):
        cells = values.astype(column.dtype)
    if cells.dtype.kind in "ib" and (is_wrong := cells != values).any():
        row = int(is_wrong.argmax())
        raise RowError(
            row, column.name, f"expected a whole number of type {column.dtype}, got {values[row, 0]}"
        )
    return cells.reshape(len(rows), *column.shape)


def _run(session: Session, feed: dict[str, Array], start: int, stop: int) -> Array:
    try:
        return session.outputs({name: cells[start:stop] for name, cells in feed.items()})[0]
    except PolylogitError as error:
        if stop - start == 1:
            raise RowError(
                start, None, f"the model's own graph refuses it: {error.with_flags()}", error.code
            ) from None
    middle = (start + stop) // 2
    return np.concatenate([_run(session, feed, start, middle), _run(session, feed, middle, stop)])
