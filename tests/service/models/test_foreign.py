"""ONNX classifiers from other trainers."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from scipy.special import softmax
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from polylogit.errors import ModelFileError
from polylogit.runtime.predictor import Predictor
from tests.support import models
from tests.support.servers import Server

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])
W, B = np.random.default_rng(0).normal(size=(4, 3)), np.array([0.5, 0, -1])


def graph(nodes, rows="N", dtype=np.float32, **constants):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    made = helper.make_graph(
        [helper.make_node(op, inputs, [output], **attributes) for op, inputs, output, attributes in nodes],
        "theirs",
        [helper.make_tensor_value_info("x", element, [rows, 4])],
        [helper.make_tensor_value_info("y", element, [rows, 3])],
        [numpy_helper.from_array(value.astype(dtype), name) for name, value in constants.items()],
    )
    return helper.make_model(made, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def from_sklearn(estimator, labels, **options):
    estimator.fit(X, labels)
    model = to_onnx(estimator, X[:1].astype(np.float32), options=options or None, target_opset=15)
    return model, estimator.classes_.tolist(), estimator.predict_proba(X)


def logistic():
    return LogisticRegression(max_iter=1000)


SOFTMAX = ("Softmax", ["z"], "y", {"axis": 1})
MATMUL = [("MatMul", ["x", "w"], "z", {}), SOFTMAX]
GEMM = [("Gemm", ["x", "w", "b"], "z", {"transB": 1}), SOFTMAX]


@pytest.fixture(scope="module")
def classifiers():
    """By name: the model, its classes, and its probabilities on X according to its trainer."""
    return {
        "matmul": (graph(MATMUL, w=W), [0, 1, 2], softmax(X @ W, axis=1)),
        "float64": (graph(MATMUL, dtype=np.float64, w=W), [0, 1, 2], softmax(X @ W, axis=1)),
        "gemm-of-one-row": (graph(GEMM, rows=1, w=W.T, b=B), [0, 1, 2], softmax(X @ W + B, axis=1)),
        "zipmap": from_sklearn(logistic(), NAMES[Y]),
        "no-zipmap": from_sklearn(logistic(), 10 * Y + 5, zipmap=False),
        "one-vs-rest": from_sklearn(OneVsRestClassifier(logistic()), 10 * Y + 5),
        "one-vs-rest-no-zipmap": from_sklearn(OneVsRestClassifier(logistic()), NAMES[Y], zipmap=False),
        "two-classes": from_sklearn(logistic(), NAMES[Y.clip(1)]),
        "pipeline": from_sklearn(make_pipeline(StandardScaler(), logistic()), Y),
    }


@pytest.fixture(scope="module")
def theirs(classifiers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    for name, (model, _, _) in classifiers.items():
        onnx.save(model, folder / f"{name}.onnx")
    onnx.save(graph([("MatMul", ["x", "w"], "y", {})], w=W), folder / "logits.onnx")
    onnx.save(to_onnx(LinearRegression().fit(X, Y), X[:1].astype(np.float32)), folder / "regression.onnx")
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(graph(MATMUL, w=W), folder / "external.onnx", **external)
    with Server(folder) as server:
        yield server


def test_their_classifiers_answer_as_their_trainers_do(theirs, classifiers):
    for name, (_, classes, expected) in classifiers.items():
        reply = theirs.predict(X.tolist(), f"/models/{name}/predict").json()
        assert reply.get("classes") == classes, reply
        assert_allclose(reply["probabilities"], expected, atol=1e-5, err_msg=name)
        assert reply["labels"] == [classes[index] for index in expected.argmax(axis=1)]


def test_they_cannot_impute_or_overflow(theirs, classifiers):
    for name in classifiers:
        error = theirs.predict([[1, None, 3, 4]], f"/models/{name}/predict").json()["error"]
        assert error.startswith("row 0, column 'c2': the value is missing")
        extreme = theirs.predict([[3e38, -3e38, 3e38, 3e38]], f"/models/{name}/predict")
        assert extreme.status_code == 422 or sum(extreme.json()["probabilities"][0]) == pytest.approx(1)


def test_other_files_are_refused_by_name(theirs):
    errors = {model["name"]: model["error"] for model in theirs.http.get("/models").json()["models"]}
    assert "not a classifier" in errors["logits"]
    assert "not a classifier" in errors["regression"]
    assert "external data" in errors["external"]


def test_no_part_of_a_model_file_passes_for_another_trainers_model():
    content = models.mixed().content
    for length in range(len(content)):
        with pytest.raises(ModelFileError):
            Predictor(content[:length])
