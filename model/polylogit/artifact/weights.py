"""A model's weights, and reading them back from its file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import KEY
from polylogit.artifact.proto import DOUBLE, FLOAT, Message, stored_property
from polylogit.artifact.served import open_model
from polylogit.values.table import Array

_MATRICES = ("weights", "sparse_weights")
_DIMENSIONS = {"weights": 2, "sparse_weights": 2, "intercept": 1, "center": 1}
_DTYPES = {FLOAT: "<f4", DOUBLE: "<f8"}


@dataclass(frozen=True)
class Weights:
    """The logits are `terms @ matrix + intercept`, in float64 and the user's units."""

    matrix: Array  # [terms, classes]
    intercept: Array | None  # [classes]


class Shape(NamedTuple):
    """Of the weight matrix."""

    dense_terms: int
    sparse_terms: int
    classes: int


def stored_shape(model: Message) -> Shape | None:
    """None where `read_weights` gives None."""
    tensors = _stored(model)
    if not tensors:
        return None
    sizes = {name: tensors[name].dims for name in _MATRICES if name in tensors}
    dense_terms, sparse_terms = (sizes[name][0] if name in sizes else 0 for name in _MATRICES)
    return Shape(dense_terms, sparse_terms, classes=next(iter(sizes.values()))[1])


def read_weights(content: bytes) -> Weights | None:
    """The weights that `build` stored, to the precision of the graph. None for another trainer's model."""
    constants = {name: _values(tensor) for name, tensor in _stored(open_model(content).model).items()}
    if not constants:
        return None
    matrix = np.vstack([constants[name] for name in _MATRICES if name in constants])
    intercept = constants.get("intercept")
    if "center" in constants:
        intercept = intercept - constants["center"] @ constants["weights"]
    return Weights(matrix, intercept)


def _stored(model: Message) -> dict[str, Message]:
    """The tensors that `build` wrote. There are none if another tool has since rewritten the matrices."""
    if stored_property(model, KEY) is None:
        return {}
    tensors = {
        name: tensor
        for tensor in model.graph.initializer
        if (name := tensor.name.decode(errors="replace")) in _DIMENSIONS
        and len(tensor.dims) == _DIMENSIONS[name]
        and tensor.data_type in _DTYPES
        and tensor.HasField("raw_data")
    }
    return tensors if tensors.keys() & _MATRICES else {}


def _values(tensor: Message) -> Array:
    values = np.frombuffer(tensor.raw_data, _DTYPES[tensor.data_type])
    return values.reshape(tuple(tensor.dims)).astype(np.float64)
