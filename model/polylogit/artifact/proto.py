"""The ONNX messages that loading a model needs, declared without the onnx package.

A server does without that package. Its generated `onnx_ml_pb2` would be enough here, but importing that
imports the whole package. For onnx 1.24 this costs each worker 5 MB and 0.04 s, and with ml_dtypes it takes
20 MB of disk, for which the `serve` image has no room under its limit of 300 MB. Code that only the trainer
runs uses the package, and a test compares these declarations with its own.

Only the fields that are read or changed are declared. Protobuf keeps the others, and writes them back.
Names are bytes, as a file need not hold valid UTF-8.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from polylogit.errors import ModelFileError

Message: TypeAlias = Any  # protobuf makes the classes at run time

FLOAT, UINT8, INT32, INT64, STRING, BOOL, DOUBLE = 1, 2, 6, 7, 8, 9, 11  # of TensorProto.DataType
INT_ATTRIBUTE, INTS_ATTRIBUTE = 2, 7  # of AttributeProto.AttributeType
_EXTERNAL = 1  # of TensorProto.DataLocation

# Each field's number and type in onnx.proto, which never change. A type in brackets is repeated.
# Every path to a tensor is here, so that one which names a side file is found.
FIELDS = {
    "Model": {
        "ir_version": (1, "int64"),
        "producer_name": (2, "bytes"),
        "graph": (7, "Graph"),
        "opset_import": (8, "[OperatorSet]"),
        "metadata_props": (14, "[Entry]"),
        "training_info": (20, "[TrainingInfo]"),
        "functions": (25, "[Function]"),
    },
    "OperatorSet": {"version": (2, "int64")},
    "Entry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "TrainingInfo": {"initialization": (1, "Graph"), "algorithm": (2, "Graph")},
    "Function": {"node": (7, "[Node]"), "attribute_proto": (11, "[Attribute]")},
    "Graph": {
        "node": (1, "[Node]"),
        "initializer": (5, "[Tensor]"),
        "input": (11, "[ValueInfo]"),
        "output": (12, "[ValueInfo]"),
        "value_info": (13, "[ValueInfo]"),
        "sparse_initializer": (15, "[SparseTensor]"),
    },
    "Node": {
        "input": (1, "[bytes]"),
        "output": (2, "[bytes]"),
        "op_type": (4, "bytes"),
        "attribute": (5, "[Attribute]"),
    },
    "Attribute": {
        "name": (1, "bytes"),
        "i": (3, "int64"),
        "t": (5, "Tensor"),
        "g": (6, "Graph"),
        "ints": (8, "[int64]"),
        "strings": (9, "[bytes]"),
        "tensors": (10, "[Tensor]"),
        "graphs": (11, "[Graph]"),
        "type": (20, "int32"),
        "sparse_tensor": (22, "SparseTensor"),
        "sparse_tensors": (23, "[SparseTensor]"),
    },
    "Tensor": {
        "dims": (1, "[int64]"),
        "data_type": (2, "int32"),
        "int32_data": (5, "[int32]"),
        "string_data": (6, "[bytes]"),
        "int64_data": (7, "[int64]"),
        "name": (8, "bytes"),
        "raw_data": (9, "bytes"),
        "data_location": (14, "int32"),
    },
    "SparseTensor": {"values": (1, "Tensor"), "indices": (2, "Tensor")},
    "ValueInfo": {"name": (1, "bytes"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "[Dimension]")},
    "Dimension": {"dim_value": (1, "int64"), "dim_param": (2, "bytes")},
}


def add_field(message: Message, name: str, number: int, type_name: str) -> Message:
    """Declare a field in a message's descriptor. A type with a capital is a message or an enum."""
    item_type = type_name.strip("[]")
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_OPTIONAL if item_type == type_name else field.LABEL_REPEATED
    if item_type[0].isupper():
        field.type_name = item_type
    else:
        field.type = field.Type.Value(f"TYPE_{item_type.upper()}")
    return field


def _declare_model() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto")
    for message_name, fields in FIELDS.items():
        message = file.message_type.add(name=message_name)
        for name, (number, type_name) in fields.items():
            add_field(message, name, number, type_name)
    pool = descriptor_pool.DescriptorPool()  # apart from the one that the onnx package fills
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


ModelMessage = _declare_model()


def parse(content: bytes) -> Message:
    """Parse a model, or raise `ModelFileError` if it is not complete and self-contained."""
    try:
        model = ModelMessage.FromString(content)
    except DecodeError:
        model = ModelMessage()
    if not model.graph.node:
        raise ModelFileError("it is not an ONNX model, or it is cut short")
    if any(tensor.data_location == _EXTERNAL for tensor in _tensors(model)):
        raise ModelFileError("it points at external data. Export it with its weights inside the one file.")
    return model


def stored_property(model: Message, key: str) -> bytes | None:
    """Return the value under this key of the model's `metadata_props`, or None."""
    for entry in model.metadata_props:
        if entry.key == key.encode():
            value: bytes = entry.value
            return value
    return None


def keep_only(items: Message, is_kept: Callable[[Message], bool]) -> None:
    """Remove from a repeated field, in place, the items for which `is_kept` is false."""
    for index in reversed(range(len(items))):
        if not is_kept(items[index]):
            del items[index]


def _tensors(message: Message) -> Iterator[Message]:
    """Yield every tensor in a message, at any depth."""
    for field, value in message.ListFields():
        if field.message_type is None or field.message_type.name in ("Entry", "OperatorSet", "ValueInfo"):
            continue  # none of these holds a tensor
        children = [value] if hasattr(value, "ListFields") else value
        if field.message_type.name == "Tensor":
            yield from children
        else:
            for child in children:
                yield from _tensors(child)
