"""An exported file reads any text in one way, in polylogit and in a bare runtime."""

import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit import Model, PolylogitWarning, train
from tests.support.tickets import tickets

PIECES = ["refund", "refnud", "Tracked", "CAFÉ", "cAfÉ", "ｒｅｆｕｎｄ", "sıgn", "NA", "my", "the"]
PIECES += [*" \t\n\x00\x0b\u00a0\u2003,.$€😀\u0301\ufdd0", " ", " "]


@pytest.fixture(scope="module")
def original():
    """Its second text's terms, and then a curve's, follow the first one's grams."""
    frame = tickets().assign(subject=tickets(seed=1).text)
    model = train(frame, "team", terms="auto", folds=2)
    assert model.predictor.metadata.grids
    return model


@pytest.fixture(scope="module")
def path(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "model.onnx"
    assert "An unknown word in 'text', 'subject', such as a misspelt one, is left out" in "".join(
        original.export(path).limitations
    )
    return path


@pytest.fixture(scope="module")
def exported(path):
    return Model.load(path)


@pytest.fixture(scope="module")
def session(path):
    return onnxruntime.InferenceSession(path)


def rows_of(texts):
    count = len(texts)
    return {
        "text": np.array(texts, object),
        "subject": np.array(texts[::-1], object),
        "hour": np.full(count, 9, np.float32),
    }


@pytest.mark.filterwarnings("ignore:.*no word that the model knows")
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8")).map("".join), min_size=1))
@example(["refund😀 please", "my refnud", "NA\n", "a,b," * 300 + "refund"])
def test_one_file_never_gives_two_answers(exported, session, texts):
    rows = rows_of(texts)
    assert_allclose(session.run(None, rows)[0], exported.predict_proba(rows), atol=1e-5, rtol=0)


def test_only_unknown_words_are_left_out(original, exported):
    known = rows_of(["my refund, please", "Why not tracked today?"])
    assert_allclose(exported.predict_proba(known), original.predict_proba(known), atol=1e-6)
    assert exported.explain(known) == original.explain(known)
    misspelt = rows_of(["my refnds"])
    assert_allclose(exported.predict_proba(misspelt), exported.predict_proba(rows_of(["my"])))
    assert abs(original.predict_proba(misspelt) - exported.predict_proba(misspelt)).max() > 0.01


def test_drift_watches_the_same_words(original, exported):
    def watched(predictor):
        return [predictor.featurizer.terms[signal.first].name for signal in predictor.metadata.drift.signals]

    assert watched(exported.predictor) == watched(original.predictor)


def test_it_exports_again_unchanged(exported, path, tmp_path):
    exported.export(tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx") == onnx.load(path)


LONG_TEXT = """
import resource, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
text = numpy.array(["a, " * 8000 + "b," * 8000], object)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
session.run(None, {"text": text, "subject": text, "hour": numpy.zeros(1, "f4")})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is in kilobytes only on Linux")
def test_a_long_text_takes_little_memory(path):
    assert int(subprocess.check_output([sys.executable, "-c", LONG_TEXT, path])) < 50_000


def test_a_text_is_unfamiliar_if_the_graph_reads_no_word_of_it(original, exported):
    rows = rows_of(["refund😀"])
    with pytest.warns(PolylogitWarning, match="no word that the model knows"):
        exported.predict_proba(rows)
    with warnings.catch_warnings(action="error"):
        original.predict_proba(rows)
