"""`SoftmaxRegression` as the last step of a scikit-learn pipeline that skl2onnx converts."""

from typing import Any

import numpy as np
from onnx import TensorProto
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, Int64TensorType, StringTensorType

from polylogit.table import Array


def shapes(classes: list[int] | list[str], operator: Any) -> None:
    label, probabilities = operator.outputs
    label.type = (StringTensorType if isinstance(classes[0], str) else Int64TensorType)([None])
    probabilities.type = (DoubleTensorType if _is_double(operator) else FloatTensorType)([None, len(classes)])


def convert(classes: list[int] | list[str], means: Array, scope: Any, operator: Any, container: Any) -> None:
    """The rows are centred first, since weights in the users' units cancel badly in float32."""
    estimator = operator.raw_operator
    element = TensorProto.DOUBLE if _is_double(operator) else TensorProto.FLOAT
    center = means.astype(np.float64 if _is_double(operator) else np.float32)

    def constant(values: Any, kind: int = element) -> str:
        name: str = scope.get_unique_variable_name("constant")
        container.add_initializer(name, kind, list(np.shape(values)), np.ravel(values).tolist())
        return name

    def node(op: str, *inputs: str, output: str = "", **attributes: int) -> str:
        output = output or scope.get_unique_variable_name(op)
        container.add_node(op, list(inputs), [output], name=scope.get_unique_operator_name(op), **attributes)
        return output

    label, probabilities = (each.full_name for each in operator.outputs)
    rows = node("Sub", node("Cast", operator.inputs[0].full_name, to=element), constant(center))
    intercept = estimator.intercept_ + estimator.coef_ @ center
    logits = node("Add", node("MatMul", rows, constant(estimator.coef_.T)), constant(intercept))
    if container.get_options(estimator, {"raw_scores": False})["raw_scores"]:
        node("Identity", logits, output=probabilities)
    else:
        node("Softmax", logits, output=probabilities, axis=1)
    names = constant(classes, TensorProto.STRING if isinstance(classes[0], str) else TensorProto.INT64)
    node("Gather", names, node("ArgMax", logits, axis=1, keepdims=0), output=label)


def _is_double(operator: Any) -> bool:
    return isinstance(operator.inputs[0].type, DoubleTensorType)
