"""The ONNX graph: features → [Sub] → MatMul → [Add] → Softmax → probabilities.

Sparse terms add Gather → MatMul over the `indices` and `values` of each row's non-zeros.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.weights import Weights
from polylogit.values.table import Array

IR_VERSION, OPSET = 7, 13  # old enough for every runtime in use


def build(metadata: Metadata, weights: Weights, dense_width: int, *, centred: bool, dtype: type) -> bytes:
    """The model file's content, computing in `dtype`."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    dense, sparse = np.split(weights.matrix, [dense_width])
    intercept = weights.intercept
    inputs = []
    nodes: list[onnx.NodeProto] = []
    constants: dict[str, Array] = {}

    def node(op: str, *operands: str, to_name: str = "", **attributes: int) -> str:
        output = to_name or f"{op.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(op, operands, [output], name=output, **attributes))  # type: ignore[arg-type]
        return output

    addends = []
    if len(dense):
        inputs.append(helper.make_tensor_value_info("features", element, ["N", len(dense)]))
        constants["weights"] = dense.astype(dtype)
        rows = "features"
        if centred:
            constants["center"] = np.array(metadata.means, dtype)
            intercept = (0 if intercept is None else intercept) + constants["center"] @ dense
            rows = node("Sub", rows, "center")
        addends.append(node("MatMul", rows, "weights"))
    if len(sparse):
        inputs.append(helper.make_tensor_value_info("indices", TensorProto.INT64, ["N", "L"]))
        inputs.append(helper.make_tensor_value_info("values", element, ["N", "L"]))
        constants |= {"sparse_weights": sparse.astype(dtype), "axis": np.array([1], np.int64)}
        product = node(
            "MatMul", node("Unsqueeze", "values", "axis"), node("Gather", "sparse_weights", "indices")
        )
        addends.append(node("Squeeze", product, "axis"))
    if intercept is not None:
        constants["intercept"] = intercept.astype(dtype)
        addends.append("intercept")
    logits = addends[0]
    for addend in addends[1:]:
        logits = node("Add", logits, addend)
    if element == TensorProto.FLOAT:
        node("Softmax", logits, to_name="probabilities", axis=1)
    else:
        node("Cast", node("Softmax", logits, axis=1), to_name="probabilities", to=TensorProto.FLOAT)

    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["N", len(metadata.classes)])
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "softmax_regression", inputs, [output], tensors),
        producer_name="polylogit",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(model, {KEY: metadata.to_json()})
    content: bytes = model.SerializeToString()
    return content
