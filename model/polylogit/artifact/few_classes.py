"""A faster sparse product for a model of few classes, put into its graph when it is loaded on the CPU.

There Gather makes a call for each term, which costs far more than copying its few weights. GatherElements, on
a row of weights for each class, does not. The products are still added in order by a MatMul, since the
rounding of ReduceSum depends on a row's place in its batch.
"""

import struct

from polylogit.artifact.proto import FLOAT, INT64, INT_ATTRIBUTE, INTS_ATTRIBUTE, Message

MAX_CLASSES = 4  # with more, there is little to gain
_STORED_OPS = [b"Unsqueeze", b"Gather", b"MatMul", b"Squeeze"]  # as `graph.build` writes the product


def rewrite_product(model: Message) -> bool:
    """Returns whether the graph was changed."""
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
    _add_product(graph, classes)
    graph.node[-1].output[0] = output
    graph.node.extend(later_nodes)
    return True


def _find_product(graph: Message) -> int | None:
    """The index of the product's first node, or None if the graph was changed after it was saved."""
    for start in range(len(graph.node)):
        nodes = graph.node[start : start + len(_STORED_OPS)]
        if [node.op_type for node in nodes] != _STORED_OPS or any(len(node.output) != 1 for node in nodes):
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


def _add_product(graph: Message, classes: int) -> None:
    """The shapes are of C classes, and N rows of L terms each."""

    def node(op: bytes, *inputs: bytes) -> bytes:
        name = b"by_class/node_%d" % len(graph.node)
        graph.node.add(op_type=op, input=inputs, output=[name])
        return name

    def integers(*values: int) -> bytes:
        name = b"by_class/constant_%d" % len(graph.initializer)
        graph.initializer.add(name=name, data_type=INT64, dims=[len(values)], int64_data=values)
        return name

    indices = node(b"Expand", b"indices", integers(classes, 1, 1))  # [C, N, L]
    shape = node(b"Shape", indices)
    weights = node(b"GatherElements", node(b"Transpose", b"sparse_weights"), node(b"Flatten", indices))
    graph.node[-1].attribute.add(name=b"axis", type=INT_ATTRIBUTE, i=1)
    products = node(b"Mul", node(b"Reshape", weights, shape), b"values")
    products = node(b"Transpose", products)  # [L, C, N]
    graph.node[-1].attribute.add(name=b"perm", type=INTS_ATTRIBUTE, ints=[2, 0, 1])
    graph.initializer.add(name=b"by_class/one", data_type=FLOAT, raw_data=struct.pack("<f", 1))
    ones = node(b"Expand", b"by_class/one", node(b"Gather", shape, integers(2)))  # [L]
    sums = node(b"MatMul", ones, node(b"Flatten", products))  # [C × N]
    node(b"Transpose", node(b"Reshape", sums, integers(classes, -1)))  # [N, C]
