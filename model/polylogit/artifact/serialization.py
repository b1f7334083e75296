"""Writes a fitted model as an ONNX graph, and checks that onnxruntime gives the same probabilities.

    features → [Sub] → MatMul → [Add] → Softmax → probabilities

Sparse terms add Gather → MatMul over the `indices` and `values` of each row's non-zeros. This module also
converts a `GraphBuilder`'s nodes to ONNX messages. It imports the onnx package, so a server never imports it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.model_file import Weights
from polylogit.artifact.session import Session
from polylogit.errors import MessagePart, ModelFileError, Option, quoted
from polylogit.transforms.featurizer import Features
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, LoopBody, Node, Value
from polylogit.values.table import Array, Sparse

# These are old enough for every runtime in use.
IR_VERSION = 7
OPSET = 13
ML_DOMAIN = "ai.onnx.ml"  # of LabelEncoder

# The promise is 1e-5 per probability. The check sees only a sample of the rows, so it asks for better.
TOLERANCE = 5e-6
# Whether the graph centres its input, and the type that it computes in, from the simplest to the most exact.
# Folded scaling cancels badly for a column far from zero, and float32 cannot hold a timestamp at all.
PRECISIONS = ((False, np.float32), (True, np.float32), (True, np.float64))
# A column that is this many times its own spread has lost half of float64's digits to its offset.
FAR_FROM_ZERO = 1e8
SATURATING_SPREAD = 30.0  # a standard deviation of a logit at which nearly every row is certain
MODERATE_SPREAD = 3.0  # one at which many rows are in doubt


def serialize_model(metadata: Metadata, weights: Weights, dense: Array, sparse: Any = None) -> bytes:
    """Return a model file's content: the simplest graph that reproduces the probabilities.

    The graph is checked on sample rows, given as their `dense` terms and their `sparse` ones (SciPy CSR).
    """
    width = dense.shape[1]
    logits = dense.astype(np.float64) @ weights.matrix[:width]
    if sparse is not None:
        logits += sparse @ weights.matrix[width:]
    if weights.intercept is not None:
        logits += weights.intercept
    expected = np.exp(logits - logits.max(axis=1, keepdims=True))
    expected /= expected.sum(axis=1, keepdims=True)
    sparse_terms = None if sparse is None else Sparse(sparse.indptr, sparse.indices, sparse.data)
    sample = Features(dense, sparse_terms)
    # In float32, the sums and the softmax can fall by a last digit where the true probability does not.
    is_monotone = any(column.sign for column in metadata.columns)
    precisions = PRECISIONS[-1:] if is_monotone else PRECISIONS
    for centred, dtype in precisions:
        with np.errstate(over="ignore"):  # a weight beyond float32 fails the check like any other error
            content = build_softmax_graph(metadata, weights, width, centred=centred, dtype=dtype)
            error = np.abs(Session(content).run(sample) - expected).max()
        if error <= TOLERANCE:
            return content
    raise _inexact_graph_error(metadata, weights, dense, sparse, error)


def synthetic_rows(count: int, means: Array, deviations: Array, density: float, weights: Weights) -> Array:
    """Generate rows to check a graph on, from the terms' moments and the share of non-zero cells."""
    random = np.random.default_rng(0)
    shape = (count, len(means))
    # A term's mean and deviation set a floor to the share of rows that hold it. For a 0/1 term it is exact.
    squares = means**2 + deviations**2
    shares = np.divide(means**2, squares, out=np.ones(len(means)), where=squares > 0)
    shares = shares.clip(max(density, 1 / (count * len(means))), 1)
    shares[shares > 0.5] = 1  # or a term far from zero would owe all its spread to a few zeros
    # The cells that are not 0 have the mean and variance that give the whole column its own.
    centres = means / shares
    variances = (deviations**2 - means * centres * (1 - shares)) / shares
    rows: Array = random.normal(centres, np.sqrt(variances.clip(0)), shape)
    rows[random.random(shape) >= shares] = 0

    # Correlated terms may have large weights that cancel in real rows. Drawn apart, they make every row
    # certain, which hides any error. So half of the rows are drawn in along those directions.
    logit_weights = weights.matrix - weights.matrix.mean(axis=1, keepdims=True)
    directions, spreads, _ = np.linalg.svd(deviations[:, None] * logit_weights, full_matrices=False)
    is_steep = spreads > SATURATING_SPREAD
    steep = directions[:, is_steep]
    standardised = (rows[::2] - means) / np.where(deviations > 0, deviations, 1)
    excess = (standardised @ steep) * (1 - MODERATE_SPREAD / spreads[is_steep])
    rows[::2] -= (excess @ steep.T) * deviations
    return rows


def _inexact_graph_error(
    metadata: Metadata, weights: Weights, dense: Array, sparse: Any, error: float
) -> ModelFileError:
    """Blame the term that adds most to a logit, since rounding grows with what is summed."""
    dense = dense.astype(np.float64)
    sizes = np.abs(dense).max(axis=0)
    if sparse is not None:
        sizes = np.append(sizes, abs(sparse).max(axis=0).toarray())
    term = int((sizes * np.abs(weights.matrix).max(axis=1)).argmax())
    name = metadata.featurizer().terms[term].inputs[0]

    cause: list[MessagePart]
    if term < dense.shape[1] and sizes[term] > FAR_FROM_ZERO * dense[:, term].std():
        cause = [f"has values near {sizes[term]:.3g} that differ only in their last digits. "]
        if any(isinstance(column, Numeric) and column.name == name for column in metadata.columns):
            cause += ["If they are codes, train with ", Option("categorical", name), ". "]
        cause.append("If they are amounts, subtract a constant from them. ")
    else:
        cause = ["has weights too large to sum exactly. Train with a larger ", Option("alpha"), ". "]
    return ModelFileError(
        f"onnxruntime's probabilities differ from the fitted model's by {error:.1g}, so nothing was saved. ",
        f"Column {quoted(name)} ",
        *cause,
        "Or leave it out with ",
        Option("drop", name),
        ".",
        code="inexact_graph",
        column=name,
    )


def build_softmax_graph(
    metadata: Metadata, weights: Weights, dense_width: int, *, centred: bool, dtype: type
) -> bytes:
    """Return the content of a model file that computes in `dtype`."""
    builder = GraphBuilder([], dtype)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    dense, sparse = np.split(weights.matrix, [dense_width])
    intercept = weights.intercept
    # The constants have fixed names, by which `read_weights` and `few_classes` find them.
    constants = builder.constants

    inputs = []
    addends = []
    if len(dense):
        inputs.append(helper.make_tensor_value_info("features", element, ["N", len(dense)]))
        constants["weights"] = dense.astype(dtype)
        rows = "features"
        if centred:
            constants["center"] = np.array(metadata.means, dtype)
            shift = constants["center"] @ dense
            intercept = shift if intercept is None else intercept + shift
            rows = builder.op("Sub", rows, "center")
        addends.append(builder.op("MatMul", rows, "weights"))
    if len(sparse):
        inputs.append(helper.make_tensor_value_info("indices", TensorProto.INT64, ["N", "L"]))
        inputs.append(helper.make_tensor_value_info("values", element, ["N", "L"]))
        constants["sparse_weights"] = sparse.astype(dtype)
        constants["axis"] = np.array([1], np.int64)
        values = builder.op("Unsqueeze", "values", "axis")
        gathered = builder.op("Gather", "sparse_weights", "indices")
        product = builder.op("MatMul", values, gathered)
        addends.append(builder.op("Squeeze", product, "axis"))
    if intercept is not None:
        constants["intercept"] = intercept.astype(dtype)
        addends.append("intercept")

    logits = addends[0]
    for addend in addends[1:]:
        logits = builder.op("Add", logits, addend)
    probabilities = builder.op("Softmax", logits, axis=1)
    if element != TensorProto.FLOAT:
        builder.cast(probabilities, np.float32)
    nodes = take_nodes(builder, {})
    nodes[-1].output[0] = "probabilities"

    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["N", len(metadata.classes)])
    model = helper.make_model(
        helper.make_graph(nodes, "softmax_regression", inputs, [output], constants_of(builder)),
        producer_name="polylogit",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(model, {KEY: metadata.to_json()})
    content: bytes = model.SerializeToString()
    return content


def take_nodes(builder: GraphBuilder, renamed: Mapping[str, Value]) -> list[onnx.NodeProto]:
    """Remove and return the builder's nodes, followed by an Identity for each new name in `renamed`."""
    nodes = list(map(_to_node_proto, builder.nodes))
    builder.nodes.clear()
    builder.prefix += "then/"  # or the next nodes would be numbered as these were
    for new_name, value in renamed.items():
        nodes.append(helper.make_node("Identity", [value], [new_name]))
    return nodes


def constants_of(builder: GraphBuilder) -> list[onnx.TensorProto]:
    return [numpy_helper.from_array(value, name) for name, value in builder.constants.items()]


def _to_node_proto(node: Node) -> onnx.NodeProto:
    attributes = dict(node.attributes)
    if node.op == "Cast":
        attributes["to"] = helper.np_dtype_to_tensor_dtype(attributes["to"])
    if node.op == "Loop":
        attributes["body"] = _loop_body_proto(attributes["body"])
    domain = ML_DOMAIN if node.op == "LabelEncoder" else ""
    return helper.make_node(node.op, node.inputs, node.outputs, domain=domain, **attributes)


def _loop_body_proto(body: LoopBody) -> onnx.GraphProto:
    iteration, condition, strings = body.inputs
    next_condition, next_strings = body.outputs
    inputs = [
        helper.make_tensor_value_info(iteration, TensorProto.INT64, []),
        helper.make_tensor_value_info(condition, TensorProto.BOOL, []),
        helper.make_tensor_value_info(strings, TensorProto.STRING, [None]),
    ]
    outputs = [
        helper.make_tensor_value_info(next_condition, TensorProto.BOOL, []),
        helper.make_tensor_value_info(next_strings, TensorProto.STRING, [None]),
    ]
    return helper.make_graph(list(map(_to_node_proto, body.nodes)), "loop", inputs, outputs)
