"""What a `GraphBuilder` holds, as the onnx package's messages."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, helper, numpy_helper

from polylogit.transforms.onnx_conversion.builder import GraphBuilder, LoopBody, Node, Value

ML_DOMAIN = "ai.onnx.ml"  # of LabelEncoder


def take_nodes(builder: GraphBuilder, renamed: Mapping[str, Value]) -> list[onnx.NodeProto]:
    """Those built since the last call, and then those that give some values the names that others expect."""
    nodes = list(map(_node, builder.nodes))
    builder.nodes.clear()
    builder.prefix += "then/"  # or the next nodes would be numbered as these were
    return nodes + [helper.make_node("Identity", [old], [new]) for new, old in renamed.items()]


def constants_of(builder: GraphBuilder) -> list[onnx.TensorProto]:
    return [numpy_helper.from_array(value, name) for name, value in builder.constants.items()]


def _node(node: Node) -> onnx.NodeProto:
    attributes = dict(node.attributes)
    if node.op == "Cast":
        attributes["to"] = helper.np_dtype_to_tensor_dtype(attributes["to"])
    if node.op == "Loop":
        attributes["body"] = _graph(attributes["body"])
    domain = ML_DOMAIN if node.op == "LabelEncoder" else ""
    return helper.make_node(node.op, node.inputs, node.outputs, domain=domain, **attributes)


def _graph(body: LoopBody) -> onnx.GraphProto:
    types = [(TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.STRING, [None])]
    inputs = [helper.make_tensor_value_info(name, *own) for name, own in zip(body.inputs, types, strict=True)]
    outputs = [
        helper.make_tensor_value_info(name, *own) for name, own in zip(body.outputs, types[1:], strict=True)
    ]
    return helper.make_graph(list(map(_node, body.nodes)), "loop", inputs, outputs)
