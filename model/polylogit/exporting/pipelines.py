"""`SoftmaxRegression` as the last step of a scikit-learn pipeline that skl2onnx converts."""

from typing import Any

import numpy as np
from onnx import TensorProto
from skl2onnx.common.data_types import (
    BooleanTensorType,
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)

from polylogit.schema.labels import Classes
from polylogit.values.table import Array

# By the type of the classes. scikit-learn takes no fractions as classes.
_LABEL_TYPES = {bool: BooleanTensorType, int: Int64TensorType, str: StringTensorType}
_LABEL_ELEMENTS = {bool: TensorProto.BOOL, int: TensorProto.INT64, str: TensorProto.STRING}


def shapes(classes: Classes, operator: Any) -> None:
    label, probabilities = operator.outputs
    label.type = _LABEL_TYPES[type(classes[0])]([None])
    probabilities.type = (DoubleTensorType if _is_double(operator) else FloatTensorType)([None, len(classes)])


def convert(classes: Classes, means: Array, scope: Any, operator: Any, container: Any) -> None:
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
    names = constant(classes, _LABEL_ELEMENTS[type(classes[0])])
    node("Gather", names, node("ArgMax", logits, axis=1, keepdims=0), output=label)


def _is_double(operator: Any) -> bool:
    return isinstance(operator.inputs[0].type, DoubleTensorType)
