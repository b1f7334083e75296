"""The last nodes of an exported graph, which choose the label from the probabilities."""

from collections.abc import Iterable

import numpy as np
import onnx

from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.model_file import PREFIX_KEY
from polylogit.artifact.proto import keep_only
from polylogit.artifact.serialization import constants_of, take_nodes
from polylogit.transforms.onnx_conversion.builder import OUTPUTS, GraphBuilder, Value

_PROBABILITIES, _LABEL = OUTPUTS


def add_label(builder: GraphBuilder, probabilities: Value, metadata: Metadata) -> Value:
    """Add the nodes that choose the label, as `decide` does."""
    if metadata.costs:
        probabilities = builder.op("Mul", probabilities, np.array(metadata.costs, np.float32))
    if metadata.threshold is None:
        chosen = builder.op("ArgMax", probabilities, axis=1, keepdims=0)
    else:
        second = builder.op("Gather", probabilities, 1, axis=1)
        is_second = builder.op("GreaterOrEqual", second, np.array(metadata.threshold, np.float32))
        chosen = builder.cast(is_second, np.int64)
    return builder.op("Gather", np.array(metadata.classes), chosen)


def with_label_rule(content: bytes, metadata: Metadata) -> bytes:
    """Return an exported file with this metadata, and with label nodes that follow its rule.

    The other nodes stay as they are. To export it anew could change how an older file splits its texts.
    """
    model = onnx.load_from_string(content)
    properties = {entry.key: entry for entry in model.metadata_props}
    properties[KEY].value = metadata.to_json()
    graph = model.graph
    [probabilities] = next(node.input for node in graph.node if _PROBABILITIES in node.output)
    _remove_label_nodes(graph, probabilities)

    builder = GraphBuilder([], np.float32)
    # Beside the trained graph's prefix, which no input starts with.
    builder.prefix = properties[PREFIX_KEY].value.removesuffix("/") + "_label/"
    label = add_label(builder, probabilities, metadata)
    graph.node.extend(take_nodes(builder, {_LABEL: label}))
    graph.initializer.extend(constants_of(builder))
    rewritten: bytes = model.SerializeToString()
    return rewritten


def _remove_label_nodes(graph: onnx.GraphProto, probabilities: Value) -> None:
    """Remove the nodes that lead from the probabilities to the label, and the constants of those alone."""
    downstream = {probabilities}
    for node in graph.node:
        if not downstream.isdisjoint(node.input) and _PROBABILITIES not in node.output:
            downstream.update(node.output)
    downstream.remove(probabilities)
    read_before = _inputs_of(graph.node)
    keep_only(graph.node, lambda node: downstream.isdisjoint(node.output))
    unused = read_before - _inputs_of(graph.node)
    keep_only(graph.initializer, lambda tensor: tensor.name not in unused)


def _inputs_of(nodes: Iterable[onnx.NodeProto]) -> set[Value]:
    """Return the tensors that the nodes read, also inside a Loop's body."""
    names: set[Value] = set()
    for node in nodes:
        names.update(node.input)
        for attribute in node.attribute:
            names |= _inputs_of(attribute.g.node)
    return names
