"""Sparse rows, however they are grouped and whichever graph runs them, against a dense product."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import softmax

from polylogit.artifact import few_classes, proto, session
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.artifact.serialization import build_softmax_graph
from polylogit.errors import ModelFileError
from polylogit.transforms.featurizer import Features
from polylogit.transforms.numeric import Numeric
from polylogit.values.table import Sparse

TERMS = 500
LENGTHS = {
    "one row": [7],
    "empty rows": [0, 0, 0],
    "equal": [110] * 30,
    "mixed": [0, 1, 3, 20, 21, 40, 0, 64, 2] * 20,
    "one long row": [2] * 200 + [3000] + [0] * 20,
}


def made_up(classes, dense_width, dtype=np.float32):
    random = np.random.default_rng(classes)
    weights = Weights(random.normal(size=(dense_width + TERMS, classes)), random.normal(size=classes))
    metadata = Metadata(classes=list(range(classes)), columns=[Numeric(name="x")])
    return weights, build_softmax_graph(metadata, weights, dense_width, centred=False, dtype=dtype)


def rows_of(lengths, dense_width):
    random = np.random.default_rng(0)
    indptr = np.append(0, np.cumsum(lengths))
    values = random.normal(size=indptr[-1]) / np.sqrt(np.repeat(lengths, lengths))
    sparse = Sparse(indptr, random.integers(TERMS, size=indptr[-1], dtype=np.int32), values)
    return Features(random.normal(size=(len(lengths), dense_width)), sparse)


def as_loaded(content):
    model = proto.parse(content)
    few_classes.rewrite_product(model)
    return session.Session(model.SerializeToString())


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("classes", [2, 3, 4, 77])
@pytest.mark.parametrize("dense_width", [0, 3])
@pytest.mark.parametrize("small_runs", [False, True])
def test_rows_have_the_probabilities_of_a_dense_product(
    monkeypatch, lengths, classes, dense_width, small_runs
):
    if small_runs:
        monkeypatch.setattr(session, "MAX_GATHERED", 2000)
        monkeypatch.setattr(session, "MAX_PADDING", 100)
    weights, content = made_up(classes, dense_width)
    dense, sparse = features = rows_of(lengths, dense_width)
    matrix = csr_array((sparse.values, sparse.indices, sparse.indptr), (len(lengths), TERMS)).toarray()
    expected = softmax(np.hstack([dense, matrix]) @ weights.matrix + weights.intercept, axis=1)
    assert_allclose(as_loaded(content).run(features), expected, atol=5e-6)


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_row_has_the_same_answer_at_any_position_in_a_batch(classes):
    loaded = as_loaded(made_up(classes, 0)[1])
    dense, sparse = rows_of([37], 0)
    probabilities = loaded.run(Features(dense.repeat(50, axis=0), Sparse.join([sparse] * 50)))
    assert_array_equal(probabilities, probabilities[[0] * 50])


def test_short_rows_are_not_padded_to_a_long_one(monkeypatch):
    shapes = []
    run = session.ort.InferenceSession.run

    def recording(self, wanted, feed, options):
        shapes.append(feed["indices"].shape)
        return run(self, wanted, feed, options)

    monkeypatch.setattr(session.ort.InferenceSession, "run", recording)
    as_loaded(made_up(77, 0)[1]).run(rows_of(LENGTHS["one long row"], 0))
    assert sorted(shapes) == [(1, 3000), (220, 2)]


def test_only_the_product_that_was_stored_for_few_classes_is_rewritten():
    model = proto.parse(made_up(2, 3)[1])
    assert few_classes.rewrite_product(model)
    onnx.checker.check_model(onnx.load_from_string(model.SerializeToString()), full_check=True)

    changed = proto.parse(made_up(2, 0)[1])
    changed.graph.node[1].input[1] = b"other indices"
    for model in (changed, proto.parse(made_up(5, 0)[1]), proto.parse(made_up(2, 0, np.float64)[1])):
        before = model.SerializeToString()
        assert not few_classes.rewrite_product(model)
        assert model.SerializeToString() == before


def test_a_product_with_no_output_is_left_for_onnxruntime_to_refuse():
    model = proto.parse(made_up(2, 0)[1])
    del model.graph.node[3].output[:]
    with pytest.raises(ModelFileError, match="onnxruntime cannot load it"):
        as_loaded(model.SerializeToString())
