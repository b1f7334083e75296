"""Loads and runs ONNX classifiers from other trainers.

Such a model takes either one matrix of numbers, or one input for each column, as skl2onnx writes a pipeline.
Its graph is changed to take any number of rows and to give only the probabilities.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.proto import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    INT_ATTRIBUTE,
    STRING,
    Message,
    ModelMessage,
)
from polylogit.artifact.session import Device, Session
from polylogit.errors import ModelFileError, PolylogitError, RowError, quoted
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.names import numbered
from polylogit.schema.schema import Schema
from polylogit.transforms.base import Raw
from polylogit.transforms.numeric import Numeric
from polylogit.values.table import Array

_FLOATS = (FLOAT, DOUBLE)
_CLASS_ATTRIBUTES = (b"classlabels_strings", b"classlabels_ints", b"classlabels_int64s")
_OUTPUT = b"polylogit_output"
_TRIAL_ROWS = 3
MAX_INPUT_WIDTH = 1_000_000
_DTYPES: dict[int, Any] = {
    FLOAT: "float32",
    DOUBLE: "float64",
    INT32: "int32",
    INT64: "int64",
    BOOL: "bool",
    STRING: "object",
}
_ENCODERS = (b"OneHotEncoder", b"LabelEncoder")
_FIRST_MARKER = -1_000_003  # no category is likely to be such a number, and float32 holds it


def open_foreign(model: Message, device: Device, threads: int) -> tuple[Session, Metadata]:
    """Return a session and inferred metadata for a model that has no polylogit metadata."""
    if model.producer_name == b"polylogit":
        # The metadata comes last, so a half-copied file can be a whole graph with the wrong classes.
        raise ModelFileError("it is cut short, or its metadata has been removed. Copy it again.")
    graph = model.graph
    inputs = _free_batch_size(graph)
    classes = _class_names(graph)
    _keep_probabilities(graph)
    session = Session(model.SerializeToString(), device, threads)
    columns: list[Any]
    if width := _matrix_width(inputs):
        columns = [Numeric(name=name) for name in numbered(width)]
        # Any varied values will do. Random ones would import numpy.random while a server waits.
        rows = 2 * np.sin(np.arange(1, _TRIAL_ROWS * width + 1)).reshape(_TRIAL_ROWS, width)
        feed = {inputs[0].name.decode(errors="replace"): rows.astype(session.dtype)}
    else:
        columns = _infer_columns(model, inputs, session)
        feed = _example_feed(columns, _TRIAL_ROWS)
    count = _count_classes(session, feed)
    if classes is not None and len(classes) != count:
        raise ModelFileError(f"it names {len(classes)} classes, and gives {count} probabilities")
    return session, Metadata(classes=classes or list(range(count)), columns=columns)


def _free_batch_size(graph: Message) -> list[Message]:
    """Let the inputs take any number of rows, as exporters often fix it at one, and return them."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if not inputs:
        raise ModelFileError("it is not a classifier of rows: it has no input")
    for value in inputs:
        dimensions = value.type.tensor_type.shape.dim
        if dimensions:
            dimensions[0].ClearField("dim_value")
            dimensions[0].dim_param = b"N"
    del graph.value_info[:]
    return inputs


def _matrix_width(inputs: list[Message]) -> int:
    """Return the number of columns if the only input is a matrix of floats, and otherwise 0."""
    tensor = inputs[0].type.tensor_type
    if len(inputs) != 1 or tensor.elem_type not in _FLOATS or len(tensor.shape.dim) != 2:
        return 0
    if not 0 < tensor.shape.dim[1].dim_value <= MAX_INPUT_WIDTH:
        raise ModelFileError(f"its input must have a fixed number of columns, at most {MAX_INPUT_WIDTH:,}")
    return int(tensor.shape.dim[1].dim_value)


def _class_names(graph: Message) -> list[Any] | None:
    """Return the class names nearest the output. Each classifier inside a one-vs-rest model has its own."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name in _CLASS_ATTRIBUTES and (attribute.strings or attribute.ints):
                return _decoded(attribute.strings) or list(attribute.ints)
        if _picks_label(node, graph) and node.input[0] in constants:
            labels = _tensor_labels(constants[node.input[0]])
            if labels:
                return labels
    return None


def _tensor_labels(tensor: Message) -> list[Any]:
    if tensor.string_data:
        return _decoded(tensor.string_data)
    integers = [*tensor.int32_data, *tensor.int64_data]
    if tensor.data_type == BOOL:
        return list(map(bool, integers or tensor.raw_data))
    return integers


def _decoded(names: Sequence[bytes]) -> list[str]:
    return [name.decode(errors="replace") for name in names]


def _nodes_of(graph: Message, *op_types: bytes) -> list[Message]:
    return [node for node in graph.node if node.op_type in op_types]


def _picks_label(node: Message, graph: Message) -> bool:
    """Whether a node looks up the label. A Gather may look up a category, unless it gives an output."""
    if node.op_type == b"Gather":
        return len(node.input) == 2 and any(value.name in node.output for value in graph.output)
    return bool(node.op_type == b"ArrayFeatureExtractor" and node.input)


def _keep_probabilities(graph: Message) -> None:
    """Make the last float output the only one, taking it from ahead of a ZipMap."""
    floats = [value.name for value in graph.output if value.type.tensor_type.elem_type in _FLOATS]
    zipped = []
    for node in _nodes_of(graph, b"ZipMap"):
        zipped.extend(node.input)
    softmaxes: list[bytes] = []
    for node in _nodes_of(graph, b"Softmax"):
        softmaxes.extend(name for name in node.output if name in floats)
    names = zipped or softmaxes or floats
    if not names:
        raise ModelFileError("it is not a classifier: it has no output of probabilities")
    cast = graph.node.add(op_type=b"Cast", input=[names[-1]], output=[_OUTPUT])
    cast.attribute.add(name=b"to", type=INT_ATTRIBUTE, i=FLOAT)
    del graph.output[:]
    graph.output.add(name=_OUTPUT).type.tensor_type.elem_type = FLOAT


def _count_classes(session: Session, feed: dict[str, Array]) -> int:
    try:
        found = session.outputs(feed)[0]
    except PolylogitError as error:
        raise ModelFileError("it cannot predict a batch of rows: ", *error.parts) from None
    is_matrix = found.ndim == 2 and len(found) == _TRIAL_ROWS and found.shape[1] >= 2
    if not (is_matrix and found.min() >= 0 and np.allclose(found.sum(axis=1), 1, atol=1e-3)):
        raise ModelFileError(
            "it is not a classifier: its output is not one probability vector per row. "
            "End the graph with a Softmax."
        )
    return int(found.shape[1])


def _infer_columns(model: Message, inputs: Sequence[Message], session: Session) -> list[Raw]:
    """Describe each input as a column, running the graph to find what it does not declare."""
    columns = list(map(_column, inputs))
    known = _categories(model, columns)
    columns = [column.model_copy(update={"known": known.get(column.name, [])}) for column in columns]
    example = _example_feed(columns, 1)
    return [
        column.model_copy(update={"required": _is_required(column, example, session)}) for column in columns
    ]


def _column(value: Message) -> Raw:
    name = value.name.decode(errors="replace")
    tensor = value.type.tensor_type
    shape = [dimension.dim_value for dimension in tensor.shape.dim]
    max_width = MAX_INPUT_WIDTH if tensor.elem_type in _FLOATS else 1
    is_column = len(shape) == 1 or (len(shape) == 2 and 0 < shape[1] <= max_width)
    if tensor.elem_type not in _DTYPES or not is_column:
        raise ModelFileError(
            f"it is not a classifier of rows: its input {quoted(name)} must be numbers or strings of shape "
            "[N] or [N, 1], or floats of shape [N, D]"
        )
    return Raw(name=name, dtype=_DTYPES[tensor.elem_type], shape=shape[1:])


def _example_feed(columns: Sequence[Raw], rows: int) -> dict[str, Array]:
    return {column.name: _filled(column, column.field().example, rows) for column in columns}


def _filled(column: Raw, value: Any, rows: int = 1) -> Array:
    return np.full((rows, *column.shape), value, column.dtype)


def _categories(model: Message, columns: Sequence[Raw]) -> dict[str, list[Any]]:
    """Find each column's known categories, by sending each input a marker and seeing where it goes."""
    trial = ModelMessage()
    trial.CopyFrom(model)
    del trial.graph.output[:]
    encoders = _nodes_of(trial.graph, *_ENCODERS)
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
                names = _decoded(attribute.strings)
                categories.setdefault(node.input[0], []).extend([*names, *attribute.ints])
    markers = {str(_FIRST_MARKER - index): column for index, column in enumerate(columns)}
    feed = {column.name: _filled(column, marker) for marker, column in markers.items()}
    try:
        reached = Session(trial.SerializeToString()).outputs(feed)
    except PolylogitError:
        return {}
    found: dict[str, list[Any]] = {}
    for output, cells in zip(trial.graph.output, reached, strict=True):
        if cells.size != 1:
            continue
        column = markers.get(str(cells.item()).removesuffix(".0"))
        if column:
            # A later encoder's come first, since an imputer ahead of it names only what is missing.
            found[column.name] = categories.get(output.name, []) + found.get(column.name, [])
    return {name: list(dict.fromkeys(known)) for name, known in found.items()}


def _is_required(column: Raw, example: dict[str, Array], session: Session) -> bool:
    """Whether the graph has no answer when this column is missing."""
    if not column.dtype.startswith("float"):
        return column.dtype != "object"
    try:
        probabilities = session.outputs(example | {column.name: _filled(column, np.nan)})[0]
    except PolylogitError:
        return True
    return not np.isfinite(probabilities).all()


def run_columns(session: Session, columns: Sequence[Raw], schema: Schema, rows: ValidatedBatch) -> Array:
    """Return the probabilities. A row that the graph refuses raises a `RowError` that names it."""
    return _run_or_bisect(
        session, {column.name: _input_values(column, schema, rows) for column in columns}, 0, len(rows)
    )


def _input_values(column: Raw, schema: Schema, rows: ValidatedBatch) -> Array:
    offset = schema.offsets[column.name]
    if column.dtype == "object":
        return np.array(rows.texts(offset), object).reshape(len(rows), *column.shape)
    values = rows.numbers[:, offset : offset + schema.field(column.name).size]
    with np.errstate(invalid="ignore"):
        cells = values.astype(column.dtype)
    if cells.dtype.kind in "ib" and (is_wrong := cells != values).any():
        row = int(is_wrong.argmax())
        raise RowError(
            row, column.name, f"expected a whole number of type {column.dtype}, got {values[row, 0]}"
        )
    return cells.reshape(len(rows), *column.shape)


def _run_or_bisect(session: Session, feed: dict[str, Array], start: int, stop: int) -> Array:
    """Run rows `start` to `stop`. If they fail, halve them until the faulty row stands alone."""
    try:
        return session.outputs({name: cells[start:stop] for name, cells in feed.items()})[0]
    except PolylogitError as error:
        if stop - start == 1:
            raise RowError(
                start, None, f"the model's own graph refuses it: {error.with_flags()}", error.code
            ) from None
    middle = (start + stop) // 2
    return np.concatenate(
        [_run_or_bisect(session, feed, start, middle), _run_or_bisect(session, feed, middle, stop)]
    )
