"""A model's weights, and reading them back from its file.

The file is read as a bare protobuf message: importing the onnx package would hold up a server for a second.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from google.protobuf.unknown_fields import UnknownFieldSet  # type: ignore[import-untyped]

from polylogit.artifact.metadata import KEY
from polylogit.table import Array

# Numbers from onnx.proto, which never change.
_MODEL_GRAPH, _MODEL_PROPERTIES, _PROPERTY_KEY, _GRAPH_INITIALIZERS = 7, 14, 1, 5
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_BYTES = 1, 2, 8, 9
_DTYPES = {1: "<f4", 7: "<i8", 11: "<f8"}


@dataclass(frozen=True)
class Weights:
    """The logits are `terms @ matrix + intercept`, in float64 and the user's units."""

    matrix: Array  # [terms, classes]
    intercept: Array | None  # [classes]


def read_weights(content: bytes) -> Weights | None:
    """The weights that `build` stored, to the precision of the graph. None for another trainer's model."""
    model = _fields(content)
    if not any(_fields(entry)[_PROPERTY_KEY] == [KEY.encode()] for entry in model[_MODEL_PROPERTIES]):
        return None
    constants = dict(map(_tensor, _fields(model[_MODEL_GRAPH][0])[_GRAPH_INITIALIZERS]))
    matrix = np.vstack([constants[name] for name in ("weights", "sparse_weights") if name in constants])
    intercept = constants.get("intercept")
    if "center" in constants:
        intercept = constants["intercept"] - constants["center"] @ constants["weights"]
    return Weights(matrix, intercept)


def _tensor(message: bytes) -> tuple[str, Array]:
    fields = _fields(message)
    values = np.frombuffer(fields[_TENSOR_BYTES][0], _DTYPES[fields[_TENSOR_TYPE][0]])
    return fields[_TENSOR_NAME][0].decode(), values.reshape(fields[_TENSOR_DIMS]).astype(np.float64)


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields
