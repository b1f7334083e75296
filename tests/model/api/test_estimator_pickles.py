"""A pickled `SoftmaxRegression` is plain data, and exports as the estimator that was fitted does."""

import io
import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from skl2onnx import to_onnx
from sklearn.exceptions import ConvergenceWarning, InconsistentVersionWarning

from polylogit import Model, SoftmaxRegression
from tests.support.paths import SAVED

OLD_PICKLES = ["estimator-auto.pickle", "estimator-unpenalised.pickle", "estimator-sparse.pickle"]
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 600))
Y = A + 2 * B + RANDOM.logistic(size=600) > 0
EMPTY_COLUMNS = np.zeros((600, 20))


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] == "numpy" or name == "SoftmaxRegression", (module, name)
        return super().find_class(module, name)


def plain_copy(estimator):
    return PlainUnpickler(io.BytesIO(pickle.dumps(estimator))).load()


def unpickled(name):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads((SAVED / name).read_bytes())


@pytest.fixture
def exported(tmp_path):
    def export(estimator):
        estimator.to_onnx(tmp_path / "model.onnx")
        return (tmp_path / "model.onnx").read_bytes()

    return export


@pytest.mark.parametrize("alpha", [0, 1e-3, "auto"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_pickle_holds_no_rows_and_exports_the_same_file(exported, alpha, container):
    x = np.c_[A, B]
    estimator = SoftmaxRegression(alpha).fit(container(x), Y)
    content = pickle.dumps(estimator)
    assert not any(value.tobytes() in content for value in x.flat)
    assert len(content) < 3000
    assert exported(plain_copy(estimator)) == exported(estimator)


def test_an_unfitted_estimator_keeps_its_parameters():
    assert plain_copy(SoftmaxRegression(0.5)).get_params() == SoftmaxRegression(0.5).get_params()


def test_warnings_reach_the_file(exported, tmp_path):
    with pytest.warns(ConvergenceWarning):
        estimator = SoftmaxRegression(alpha=0).fit(A[:, None], A > 0)
    exported(plain_copy(estimator))
    assert "separated by 'c1'" in Model.load(tmp_path / "model.onnx").metrics["warnings"][0]


def test_skl2onnx_converts_an_unpickled_estimator():
    x = np.c_[A + 100, B].astype(np.float32)
    estimator = SoftmaxRegression().fit(x, Y)
    graph = to_onnx(plain_copy(estimator), x[:1]).SerializeToString()
    _, probabilities = onnxruntime.InferenceSession(graph).run(None, {"X": x})
    assert_allclose(probabilities, estimator.predict_proba(x), atol=1e-5)


FORMS = {
    "near zero": (np.c_[A, B], "float32"),
    "far, in float32": (np.c_[A + 1e4, B].astype(np.float32), "centred"),
    "far, and whole": (np.c_[np.round(3 * A) + 1e6, B], "centred"),
    "far, with more digits than float32": (np.c_[A + 1e4, B], "float64"),
    "timestamps": (np.c_[np.round(100 * A) + 1.7e9, B], "float64"),
    "weights that cancel": (np.c_[A, A + 1e-5 * B], "float64"),
    "sparse": (sparse.random_array((600, 20_000), density=0.002, rng=RANDOM, format="csr"), "float32"),
    "sparse, far and whole": (sparse.csr_array(np.c_[np.round(3 * A) + 1e5, EMPTY_COLUMNS]), "centred"),
    "sparse and far": (sparse.csr_array(np.c_[A + 1e4, EMPTY_COLUMNS]), "float64"),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_graph_is_the_plainest_that_is_exact_on_the_training_rows(exported, name):
    x, form = FORMS[name]
    estimator = SoftmaxRegression(0 if name == "weights that cancel" else 1e-4).fit(x, Y)
    content = exported(plain_copy(estimator))
    graph = onnx.load_from_string(content).graph
    dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.input[0].type.tensor_type.elem_type)
    assert dtype == (np.float64 if form == "float64" else np.float32)
    assert (graph.node[0].op_type == "Sub") == (form != "float32")
    rows = x[:200].toarray() if sparse.issparse(x) else x[:200]
    (found,) = onnxruntime.InferenceSession(content).run(None, {"features": rows.astype(dtype)})
    assert_allclose(found, estimator.predict_proba(rows), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", OLD_PICKLES)
def test_an_old_pickle_is_dumped_as_plain_data(exported, name):
    estimator = unpickled(name)
    assert exported(plain_copy(estimator)) == exported(estimator)
    assert len(pickle.dumps(estimator)) < (SAVED / name).stat().st_size


@pytest.mark.parametrize("name", ["estimator-sparse.pickle", "estimator-plain.pickle"])
def test_a_saved_pickle_gives_its_answers_and_warnings(exported, tmp_path, name):
    """Releases 0.1.0 and 0.2.0 fitted these to the same sparse rows. Never remake one."""
    estimator = unpickled(name)
    exported(estimator)
    model = Model.load(tmp_path / "model.onnx")
    rows = np.array([[0.0, 0.0], [1.0, 2.0]])
    for each in estimator, model:
        assert_allclose(each.predict_proba(rows), [[0.75, 0.25], [0.25, 0.75]], atol=1e-6)
        assert each.predict(rows).tolist() == ["no", "yes"]
    assert model.metrics["rows"] == 8
    assert "collinear" in model.metrics["warnings"][0]
