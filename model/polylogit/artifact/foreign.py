"""ONNX classifiers from other trainers: one matrix of numbers in, one of probabilities out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from onnx import TensorProto, helper

from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.session import Device, Session
from polylogit.errors import ModelFileError
from polylogit.schema.names import numbered
from polylogit.transforms.encoder import Features
from polylogit.transforms.numbers import Numeric

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
_CLASS_ATTRIBUTES = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
MOST_INPUTS = 1_000_000


def parse(content: bytes) -> onnx.ModelProto:
    """The graph, unless the content is no whole, self-contained ONNX model."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise ModelFileError("it is not an ONNX model, or it is cut short")
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in _tensors(model)):
        raise ModelFileError("it points at external data. Export it with its weights inside the one file.")
    return model


def adopt(content: bytes, device: Device, threads: int) -> tuple[Session, Metadata]:
    """A session that gives the model's probabilities, and metadata that describes it."""
    model = parse(content)
    if model.producer_name == "polylogit" and not any(entry.key == KEY for entry in model.metadata_props):
        # The metadata comes last, so a half-copied file can be a whole graph with the wrong classes.
        raise ModelFileError("it is cut short, or its metadata has been removed. Copy it again.")
    graph = model.graph
    width = _free_batch_size(graph)
    classes = _class_names(graph)
    _keep_probabilities(graph)
    session = Session(model.SerializeToString(), device, threads)
    count = _count_classes(session, width)
    if classes is not None and len(classes) != count:
        raise ModelFileError(f"it names {len(classes)} classes, and gives {count} probabilities")
    columns = [Numeric(name=name) for name in numbered(width)]
    return session, Metadata(classes=classes or list(range(count)), columns=list(columns))


def _tensors(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def _free_batch_size(graph: onnx.GraphProto) -> int:
    """Let the input take any number of rows, as exporters often fix it at one. Returns its width."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value.type.tensor_type for value in graph.input if value.name not in constants]
    if len(inputs) != 1 or inputs[0].elem_type not in _FLOATS or len(inputs[0].shape.dim) != 2:
        raise ModelFileError("it is not a classifier of rows: it must take one float input of shape [N, D]")
    rows, columns = inputs[0].shape.dim
    if not 0 < columns.dim_value <= MOST_INPUTS:
        raise ModelFileError(f"its input must have a fixed number of columns, at most {MOST_INPUTS:,}")
    rows.dim_param = "N"
    del graph.value_info[:]
    return int(columns.dim_value)


def _class_names(graph: onnx.GraphProto) -> list[Any] | None:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in _CLASS_ATTRIBUTES and (values := helper.get_attribute_value(attribute)):
                return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
    return None


def _keep_probabilities(graph: onnx.GraphProto) -> None:
    """Make the last float output the only one, taking it from ahead of a ZipMap."""
    zipped = [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
    floats = [value.name for value in graph.output if value.type.tensor_type.elem_type in _FLOATS]
    softmaxes = [
        node.output[0] for node in graph.node if node.op_type == "Softmax" and node.output[0] in floats
    ]
    if not (names := zipped or softmaxes or floats):
        raise ModelFileError("it is not a classifier: it has no output of probabilities")
    graph.node.append(helper.make_node("Cast", [names[-1]], ["polylogit_output"], to=TensorProto.FLOAT))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("polylogit_output", TensorProto.FLOAT, None))


def _count_classes(session: Session, width: int) -> int:
    rows = np.random.default_rng(0).normal(size=(3, width))
    try:
        found = session.run(Features(rows))
    except Exception as error:  # onnxruntime's errors share no base class
        raise ModelFileError(f"it cannot predict a batch of rows: {error}") from None
    shaped = found.ndim == 2 and len(found) == len(rows) and found.shape[1] >= 2
    if not (shaped and found.min() >= 0 and np.allclose(found.sum(axis=1), 1, atol=1e-3)):
        raise ModelFileError(
            "it is not a classifier: its output is not one probability vector per row. "
            "End the graph with a Softmax."
        )
    return int(found.shape[1])
