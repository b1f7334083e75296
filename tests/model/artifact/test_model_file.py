"""The ONNX file against NumPy and a bare onnxruntime session."""

import json
import os

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax

from polylogit import Model, PolylogitError, train
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights, read_weights
from polylogit.artifact.serialization import serialize_model
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numeric import Numeric
from tests.support.tables import numbers


def operators(model):
    return [node.op_type for node in onnx.load_model_from_string(model.predictor.content).graph.node]


@pytest.fixture(scope="module")
def model():
    return train(numbers().assign(same=7.0, id=range(120)), "y", alpha=0.01, folds=0)


def test_a_bare_session_takes_the_raw_columns(model, tmp_path):
    model.save(tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(graph, full_check=True)
    assert (graph.ir_version, graph.opset_import[0].version) == (7, 13)
    assert operators(model) == ["MatMul", "Add", "Softmax"]
    rows = numbers(seed=1).assign(same=7.0, id=range(10**6, 10**6 + 120)).drop(columns="y")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (bare,) = session.run(["probabilities"], {"features": rows.to_numpy(np.float32)})
    np.testing.assert_allclose(bare, model.predict_proba(rows.drop(columns=["same", "id"])), atol=1e-6)


def test_there_is_no_add_without_an_intercept():
    assert operators(train(numbers(), "y", intercept=False, folds=0)) == ["MatMul", "Softmax"]


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(2, 9), st.sampled_from([0, 1e3, 1e9]))
def test_the_graph_gives_numpys_probabilities(seed, classes, offset):
    random = np.random.default_rng(seed)
    x, matrix = random.normal(size=(50, 4)) + offset, random.normal(size=(4, classes))
    intercept = random.normal(size=classes) - offset * matrix.sum(axis=0)
    columns = [Numeric(name=name, fill=0) for name in "abcd"]
    metadata = Metadata(classes=list(range(classes)), columns=columns, means=x.mean(axis=0).tolist())
    content = serialize_model(metadata, Weights(matrix, intercept), x)
    found = Model(Predictor(content)).predict_proba(x)
    np.testing.assert_allclose(found, softmax(x @ matrix + intercept, axis=1), atol=1e-5)
    np.testing.assert_allclose(read_weights(content).matrix, matrix, rtol=1e-6)


# Few classes make one run. Many make a run for each length of row, and several for the longest.
@pytest.mark.parametrize("classes", [3, 1000])
def test_the_sparse_graph_gives_numpys_probabilities_for_rows_of_any_length(classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 300)) * (random.random((40, 300)) < np.linspace(0, 1, 40)[:, None])
    matrix = random.normal(size=(300, classes)) / 10
    columns = [Indexed(name="features", indices=list(range(1, 301)))]
    metadata = Metadata(classes=list(range(classes)), columns=columns)
    predictor = Predictor(serialize_model(metadata, Weights(matrix, None), x[:, :0], sparse.csr_array(x)))
    records = [{str(at + 1): row[at] for at in np.flatnonzero(row)} for row in x]
    np.testing.assert_allclose(
        Model(predictor).predict_proba(records), softmax(x @ matrix, axis=1), atol=1e-5
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e6), (1e-6, 0), (1, 1.7e9)])
@pytest.mark.filterwarnings("ignore:.*the answer may be nonsense")
def test_the_saved_file_is_exact_whatever_the_units(tmp_path, scale, shift):
    frame = pd.DataFrame({"x": np.repeat([0, 1], 4) * scale + shift, "y": list("aabcabcc")})
    train(frame, "y", alpha=0, folds=0).save(tmp_path / "m.onnx")
    found = Model.load(tmp_path / "m.onnx").predict_proba([[x * scale + shift] for x in (0, 1, 2000)])
    np.testing.assert_allclose(found, [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5], [0, 0, 1]], atol=1e-5)


def edited(model, change):
    graph = onnx.load_model_from_string(model.predictor.content)
    document = json.loads(graph.metadata_props[0].value)
    change(document)
    graph.metadata_props[0].value = json.dumps(document)
    return graph.SerializeToString()


def test_unknown_keys_are_ignored(model):
    content = edited(model, lambda document: document.update(future={"a": 1}))
    assert Predictor(content).metadata == model.predictor.metadata


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(format_version=99), "format_version is 99"),
        (lambda document: document["columns"][0].update(kind="spline"), "unknown encoder, 'spline'"),
        (lambda document: document["columns"].pop(), "damaged at columns: they make"),
        (lambda document: document["classes"].pop(), "names 2 classes"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_by_name(model, change, message):
    with pytest.raises(PolylogitError, match=message):
        Predictor(edited(model, change))


def test_a_file_cut_anywhere_is_refused(model):
    content = model.predictor.content
    for length in [*range(0, 700, 7), *range(700, len(content), 211)]:
        with pytest.raises(PolylogitError):
            Predictor(content[:length])


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    old = model.predictor.content[:100]
    (tmp_path / "m.onnx").write_bytes(old)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PolylogitError, match="No space left"):
        model.save(tmp_path / "m.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]
