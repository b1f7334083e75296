"""A model's weights, and reading them back from its file."""

from dataclasses import dataclass

import numpy as np

from polylogit.artifact.metadata import KEY
from polylogit.artifact.proto import DOUBLE, FLOAT, Message, parse, stored_property
from polylogit.table import Array

_NAMES = (b"weights", b"sparse_weights", b"intercept", b"center")
_DTYPES = {FLOAT: "<f4", DOUBLE: "<f8"}


@dataclass(frozen=True)
class Weights:
    """The logits are `terms @ matrix + intercept`, in float64 and the user's units."""

    matrix: Array  # [terms, classes]
    intercept: Array | None  # [classes]


def read_weights(content: bytes) -> Weights | None:
    """The weights that `build` stored, to the precision of the graph. None for another trainer's model."""
    model = parse(content)
    if stored_property(model, KEY) is None:
        return None
    constants = {name: _values(tensor) for name, tensor in _stored(model).items()}
    matrix = np.vstack([constants[name] for name in ("weights", "sparse_weights") if name in constants])
    intercept = constants.get("intercept")
    if "center" in constants:
        intercept = constants["intercept"] - constants["center"] @ constants["weights"]
    return Weights(matrix, intercept)


def _stored(model: Message) -> dict[str, Message]:
    return {tensor.name.decode(): tensor for tensor in model.graph.initializer if tensor.name in _NAMES}


def _values(tensor: Message) -> Array:
    values = np.frombuffer(tensor.raw_data, _DTYPES[tensor.data_type])
    return values.reshape(tuple(tensor.dims)).astype(np.float64)
