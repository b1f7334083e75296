"""A faster sparse product for a model of few classes, put into its graph when it is loaded on the CPU.

There Gather makes a call for each term, which costs far more than copying its few weights. GatherElements, on
a row of weights for each class, does not. The products are still added in order by a MatMul, since the
rounding of ReduceSum depends on a row's place in its batch.
"""

import numpy as np

from polylogit.artifact.proto import FLOAT, INT64, INT_ATTRIBUTE, INTS_ATTRIBUTE, Message
from polylogit.transforms.onnx_conversion.builder import GraphBuilder

MAX_CLASSES = 4  # with more, there is little to gain
_STORED_OPS = [b"Unsqueeze", b"Gather", b"MatMul", b"Squeeze"]  # as `build_softmax_graph` writes the product


def rewrite_product(model: Message) -> bool:
    """Replace the stored sparse product in place, and return whether the graph was changed."""
    graph = model.graph
    weights = next((tensor for tensor in graph.initializer if tensor.name == b"sparse_weights"), None)
    if weights is None or weights.data_type != FLOAT or len(weights.dims) != 2:
        return False
    classes = weights.dims[1]
    start = _find_product(graph)
    if classes > MAX_CLASSES or start is None:
        return False
    stop = start + len(_STORED_OPS)
    output = graph.node[stop - 1].output[0]
    later_nodes = graph.node[stop:]
    del graph.node[start:]
    _append(graph, _build_product(classes))
    graph.node[-1].output[0] = output
    graph.node.extend(later_nodes)
    return True


def _find_product(graph: Message) -> int | None:
    """Return the index of the product's first node, or None if another tool has changed the graph."""
    for start in range(len(graph.node)):
        nodes = graph.node[start : start + len(_STORED_OPS)]
        if [node.op_type for node in nodes] != _STORED_OPS:
            continue
        if any(len(node.output) != 1 for node in nodes):
            continue
        values, weights, product, _ = (node.output[0] for node in nodes)
        inputs = [
            [b"values", b"axis"],
            [b"sparse_weights", b"indices"],
            [values, weights],
            [product, b"axis"],
        ]
        if [node.input[:] for node in nodes] == inputs:
            return start
    return None


def _build_product(classes: int) -> GraphBuilder:
    """Build the product for C classes and N rows of L terms each. The last node gives the logits."""
    builder = GraphBuilder([], np.float32)
    builder.prefix = "by_class/"
    indices = builder.op("Expand", "indices", [classes, 1, 1])  # [C, N, L]
    shape = builder.op("Shape", indices)
    by_class = builder.op("Transpose", "sparse_weights")
    weights = builder.op("GatherElements", by_class, builder.op("Flatten", indices), axis=1)
    products = builder.op("Mul", builder.op("Reshape", weights, shape), "values")
    products = builder.op("Transpose", products, perm=[2, 0, 1])  # [L, C, N]
    ones = builder.op("Expand", builder.number(1), builder.op("Gather", shape, [2]))  # [L]
    sums = builder.op("MatMul", ones, builder.op("Flatten", products))  # [C × N]
    builder.op("Transpose", builder.op("Reshape", sums, [classes, -1]))  # [N, C]
    return builder


def _append(graph: Message, builder: GraphBuilder) -> None:
    """Add the builder's nodes and constants. `serialization.take_nodes` would import the onnx package."""
    for name, values in builder.constants.items():
        tensor = graph.initializer.add(name=name.encode(), dims=values.shape)
        tensor.data_type = FLOAT if values.dtype == np.float32 else INT64
        tensor.raw_data = values.astype(values.dtype.newbyteorder("<")).tobytes()
    for node in builder.nodes:
        added = graph.node.add(op_type=node.op.encode())
        added.input.extend(map(str.encode, node.inputs))
        added.output.extend(map(str.encode, node.outputs))
        for name, value in node.attributes.items():
            if isinstance(value, int):
                added.attribute.add(name=name.encode(), type=INT_ATTRIBUTE, i=value)
            else:
                added.attribute.add(name=name.encode(), type=INTS_ATTRIBUTE, ints=value)
