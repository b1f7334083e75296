"""Lets skl2onnx convert `SoftmaxRegression`, alone or as the last step of a scikit-learn pipeline."""

from typing import Any

import numpy as np
from onnx import helper
from skl2onnx.common.data_types import (
    BooleanTensorType,
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)

from polylogit.artifact.serialization import take_nodes
from polylogit.schema.labels import Classes
from polylogit.transforms.onnx_conversion.builder import GraphBuilder
from polylogit.values.table import Array

# By the type of the classes. scikit-learn takes no fractions as classes.
_LABEL_TYPES = {bool: BooleanTensorType, int: Int64TensorType, str: StringTensorType}


def shapes(classes: Classes, operator: Any) -> None:
    """Declare the types and shapes of the outputs. This is skl2onnx's shape calculator."""
    label, probabilities = operator.outputs
    label.type = _LABEL_TYPES[type(classes[0])]([None])
    tensor_type = DoubleTensorType if _is_double(operator) else FloatTensorType
    probabilities.type = tensor_type([None, len(classes)])


def convert(classes: Classes, means: Array, scope: Any, operator: Any, container: Any) -> None:
    """Add the estimator's nodes to skl2onnx's container. This is skl2onnx's converter."""
    estimator = operator.raw_operator
    builder = GraphBuilder([], np.float64 if _is_double(operator) else np.float32)
    builder.prefix = scope.get_unique_variable_name("softmax_regression") + "_"

    # The rows are centred first, since weights in the users' units cancel badly in float32.
    center = builder.number(means)
    rows = builder.op("Sub", builder.cast(operator.inputs[0].full_name), center)
    products = builder.op("MatMul", rows, builder.number(estimator.coef_.T))
    logits = builder.op("Add", products, builder.number(estimator.intercept_ + estimator.coef_ @ center))
    label = builder.op("Gather", np.array(classes), builder.op("ArgMax", logits, axis=1, keepdims=0))
    if container.get_options(estimator, {"raw_scores": False})["raw_scores"]:
        scores = logits
    else:
        scores = builder.op("Softmax", logits, axis=1)

    for name, values in builder.constants.items():
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        container.add_initializer(name, element, list(values.shape), values.ravel().tolist())
    label_output, scores_output = (output.full_name for output in operator.outputs)
    for node in take_nodes(builder, {scores_output: scores}):
        # The Gather gives the label with no Identity after it, since that is how loading finds the classes.
        outputs = [label_output if output == label else output for output in node.output]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        name = scope.get_unique_operator_name(node.op_type)
        container.add_node(node.op_type, list(node.input), outputs, name=name, **attributes)


def _is_double(operator: Any) -> bool:
    return isinstance(operator.inputs[0].type, DoubleTensorType)
