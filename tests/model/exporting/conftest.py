import locale

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

from tests.model.exporting.bare import feed_of


@pytest.fixture(scope="session")
def agree(tmp_path_factory):
    """Export a model, and hold two independent runtimes to its answers on a frame of raw columns."""
    path = tmp_path_factory.mktemp("exported") / "model.onnx"

    def run(model, frame):
        exported = model.export(path)
        onnx.checker.check_model(path, full_check=True)
        feed = feed_of(exported, frame)
        session = onnxruntime.InferenceSession(path)
        before = locale.setlocale(locale.LC_ALL)  # which the reference's StringNormalizer changes
        try:
            answers = [session.run(None, feed), ReferenceEvaluator(str(path)).run(None, feed)]
        finally:
            locale.setlocale(locale.LC_ALL, before)
        for probabilities, labels in answers:
            assert_allclose(probabilities, model.predict_proba(frame), atol=1e-5, rtol=0)
            assert labels.tolist() == model.predict(frame).tolist()
        empty = session.run(None, {name: cells[:0] for name, cells in feed.items()})
        assert list(map(np.shape, empty)) == [(0, len(model.classes)), (0,)]
        return exported

    return run
