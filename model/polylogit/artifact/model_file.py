"""Opens a model file, trained or exported, and reads its weights back.

An exported file holds the trained graph whole, between the nodes that encode columns and those that choose
the label. polylogit runs only that part, so an exported model keeps all that the original has: every rule for
cells, errors by row, explanations and drift.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import KEY
from polylogit.artifact.proto import DOUBLE, FLOAT, Message, keep_only, parse, stored_property
from polylogit.errors import ModelFileError
from polylogit.values.table import Array

PREFIX_KEY = "polylogit.served"  # in an exported file, the prefix of every name in the trained graph
_INPUTS = (b"features", b"indices", b"values")
_OUTPUTS = (b"probabilities",)
_MATRICES = ("weights", "sparse_weights")
_DIMENSIONS = {"weights": 2, "sparse_weights": 2, "intercept": 1, "center": 1}
_DTYPES = {FLOAT: "<f4", DOUBLE: "<f8"}


class OpenedModel(NamedTuple):
    """The graph that polylogit runs, both parsed and serialised."""

    model: Message
    content: bytes


def is_exported(content: bytes) -> bool:
    return stored_property(parse(content), PREFIX_KEY) is not None


def open_model(content: bytes) -> OpenedModel:
    """Parse a model file. From an exported file, extract the trained graph."""
    model = parse(content)
    prefix = stored_property(model, PREFIX_KEY)
    if prefix is None:
        return OpenedModel(model, content)
    graph = model.graph
    keep_only(graph.node, lambda node: all(name.startswith(prefix) for name in [*node.input, *node.output]))
    keep_only(graph.initializer, lambda tensor: tensor.name.startswith(prefix))
    declared = {value.name: value for value in graph.value_info}
    del graph.input[:]
    del graph.output[:]
    graph.input.extend(declared[prefix + name] for name in _INPUTS if prefix + name in declared)
    graph.output.extend(declared[prefix + name] for name in _OUTPUTS if prefix + name in declared)
    del graph.value_info[:]
    if not (graph.node and graph.input and graph.output):
        raise ModelFileError("it was exported by polylogit, and its graph has been changed since")
    keep_only(model.metadata_props, lambda entry: entry.key != PREFIX_KEY.encode())
    for named in [*graph.initializer, *graph.input, *graph.output]:
        named.name = named.name.removeprefix(prefix)
    for node in graph.node:
        node.input[:] = [name.removeprefix(prefix) for name in node.input]
        node.output[:] = [name.removeprefix(prefix) for name in node.output]
    return OpenedModel(model, model.SerializeToString())


@dataclass(frozen=True)
class Weights:
    """The logits are `terms @ matrix + intercept`, in float64 and the user's units."""

    matrix: Array  # [terms, classes]
    intercept: Array | None  # [classes]


class WeightShape(NamedTuple):
    """The size of the weight matrix."""

    dense_terms: int
    sparse_terms: int
    classes: int


def stored_shape(model: Message) -> WeightShape | None:
    """Return the size of the stored weights, or None where `read_weights` would."""
    tensors = _weight_tensors(model)
    if not tensors:
        return None
    dense = tensors.get("weights")
    sparse = tensors.get("sparse_weights")
    return WeightShape(
        dense_terms=0 if dense is None else dense.dims[0],
        sparse_terms=0 if sparse is None else sparse.dims[0],
        classes=tensors["sparse_weights" if dense is None else "weights"].dims[1],
    )


def read_weights(content: bytes) -> Weights | None:
    """Return the stored weights, to the precision of the graph, or None for another trainer's model."""
    tensors = _weight_tensors(open_model(content).model)
    if not tensors:
        return None
    constants = {name: _values(tensor) for name, tensor in tensors.items()}
    matrix = np.vstack([constants[name] for name in _MATRICES if name in constants])
    intercept = constants.get("intercept")
    if "center" in constants:
        intercept = intercept - constants["center"] @ constants["weights"]
    return Weights(matrix, intercept)


def _weight_tensors(model: Message) -> dict[str, Message]:
    """Return the tensors that the trainer wrote, or none if another tool has since rewritten the matrices."""
    if stored_property(model, KEY) is None:
        return {}
    tensors = {}
    for tensor in model.graph.initializer:
        name = tensor.name.decode(errors="replace")
        is_readable = tensor.data_type in _DTYPES and tensor.HasField("raw_data")
        if is_readable and len(tensor.dims) == _DIMENSIONS.get(name):
            tensors[name] = tensor
    if tensors.keys().isdisjoint(_MATRICES):
        return {}
    return tensors


def _values(tensor: Message) -> Array:
    values = np.frombuffer(tensor.raw_data, _DTYPES[tensor.data_type])
    return values.reshape(tuple(tensor.dims)).astype(np.float64)
