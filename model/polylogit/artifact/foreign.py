"""ONNX classifiers from other trainers: rows in, and a matrix of probabilities out."""

from typing import Any

import numpy as np

from polylogit.artifact.foreign_columns import columns_of, example_feed
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.proto import BOOL, DOUBLE, FLOAT, INT_ATTRIBUTE, Message
from polylogit.artifact.session import Device, Session
from polylogit.errors import ModelFileError, PolylogitError
from polylogit.schema.names import numbered
from polylogit.transforms.numeric import Numeric
from polylogit.values.table import Array

_FLOATS = (FLOAT, DOUBLE)
_CLASS_ATTRIBUTES = (b"classlabels_strings", b"classlabels_ints", b"classlabels_int64s")
_OUTPUT = b"polylogit_output"
_TRIED_ROWS = 3
MOST_INPUTS = 1_000_000


def adopt(model: Message, device: Device, threads: int) -> tuple[Session, Metadata]:
    """For a model with no metadata of ours: a session that gives its probabilities, and a description."""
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
        rows = 2 * np.sin(np.arange(1, _TRIED_ROWS * width + 1)).reshape(_TRIED_ROWS, width)
        feed = {inputs[0].name.decode(errors="replace"): rows.astype(session.dtype)}
    else:
        columns = columns_of(model, inputs, session)
        feed = example_feed(columns, _TRIED_ROWS)
    count = _count_classes(session, feed)
    if classes is not None and len(classes) != count:
        raise ModelFileError(f"it names {len(classes)} classes, and gives {count} probabilities")
    return session, Metadata(classes=classes or list(range(count)), columns=columns)


def _free_batch_size(graph: Message) -> list[Message]:
    """Let the inputs take any number of rows, as exporters often fix it at one. Returns them."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if not inputs:
        raise ModelFileError("it is not a classifier of rows: it has no input")
    for value in inputs:
        for rows in value.type.tensor_type.shape.dim[:1]:
            rows.ClearField("dim_value")
            rows.dim_param = b"N"
    del graph.value_info[:]
    return inputs


def _matrix_width(inputs: list[Message]) -> int:
    """How many columns a sole input of whole rows has. It is 0 for any other inputs."""
    tensor = inputs[0].type.tensor_type
    if len(inputs) != 1 or tensor.elem_type not in _FLOATS or len(tensor.shape.dim) != 2:
        return 0
    if not 0 < tensor.shape.dim[1].dim_value <= MOST_INPUTS:
        raise ModelFileError(f"its input must have a fixed number of columns, at most {MOST_INPUTS:,}")
    return int(tensor.shape.dim[1].dim_value)


def _class_names(graph: Message) -> list[Any] | None:
    """The names nearest the output. Each classifier inside a one-vs-rest model has its own, 0 and 1."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        lists = [(each.strings, each.ints) for each in node.attribute if each.name in _CLASS_ATTRIBUTES]
        if _picks_label(node, graph) and node.input[0] in constants:
            labels = constants[node.input[0]]  # from which the winner's is picked
            integers = [*labels.int32_data, *labels.int64_data]
            if labels.data_type == BOOL:
                integers = list(map(bool, integers or labels.raw_data))
            lists.append((labels.string_data, integers))
        for strings, integers in lists:
            if names := [name.decode(errors="replace") for name in strings] or list(integers):
                return names
    return None


def _picks_label(node: Message, graph: Message) -> bool:
    """A Gather may as well look up a category, so it counts only if it gives one of the graph's outputs."""
    if node.op_type == b"Gather":
        return len(node.input) == 2 and any(value.name in node.output for value in graph.output)
    return bool(node.op_type == b"ArrayFeatureExtractor" and node.input)


def _keep_probabilities(graph: Message) -> None:
    """Make the last float output the only one, taking it from ahead of a ZipMap."""
    zipped = [name for node in graph.node if node.op_type == b"ZipMap" for name in node.input]
    floats = [value.name for value in graph.output if value.type.tensor_type.elem_type in _FLOATS]
    softmaxes = [name for node in graph.node if node.op_type == b"Softmax" for name in node.output]
    names = zipped or [name for name in softmaxes if name in floats] or floats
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
    shaped = found.ndim == 2 and len(found) == _TRIED_ROWS and found.shape[1] >= 2
    if not (shaped and found.min() >= 0 and np.allclose(found.sum(axis=1), 1, atol=1e-3)):
        raise ModelFileError(
            "it is not a classifier: its output is not one probability vector per row. "
            "End the graph with a Softmax."
        )
    return int(found.shape[1])
