"""Pickles of earlier releases load in a process that has imported nothing yet."""

import importlib
import subprocess
import sys

import pytest

from polylogit import Model
from polylogit.old_pickles import MOVED_CLASSES
from tests.support.paths import SAVED

# What the releases wrote into pickles. Never remove a line.
RELEASED_ADDRESSES = [
    "polylogit.estimator.SoftmaxRegression",
    "polylogit.estimator._Saved",
    "polylogit.fit.chunk.Chunk",
    "polylogit.fit.estimator.SoftmaxRegression",
    "polylogit.fit.estimator._Saved",
    "polylogit.fit.fitting.Fit",
    "polylogit.fit.scores.Scores",
    "polylogit.fit.settings.FitSettings",
    "polylogit.metrics.scores.Scores",
    "polylogit.model.Model",
    "polylogit.predictor.Predictor",
    "polylogit.runtime.predictor.Predictor",
]


def run_python(code, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)


@pytest.mark.parametrize("address", RELEASED_ADDRESSES)
def test_every_released_address_is_a_class(address):
    module, _, name = address.rpartition(".")
    assert isinstance(getattr(importlib.import_module(module), name), type)


@pytest.mark.parametrize("module", MOVED_CLASSES)
def test_an_old_module_holds_its_classes_and_nothing_else(module):
    old = importlib.import_module(module)
    assert all(isinstance(getattr(old, name), type) for name in MOVED_CLASSES[module])
    assert not hasattr(old, "np")


def test_a_model_loads_without_scikit_learn():
    code = """
import pickle, sys
model = pickle.load(open(sys.argv[1], "rb"))
print(model.predict_proba([["pro", 30, "2"]])[0, 1], "sklearn" in sys.modules)
"""
    probability, has_sklearn = run_python(code, SAVED / "model.pickle").split()
    expected = Model.load(SAVED / "format-1-base-level.onnx").predict_proba([["pro", 30, "2"]])
    assert float(probability) == pytest.approx(expected[0, 1])
    assert has_sklearn == "False"


def test_estimators_load_and_predict():
    code = """
import pickle, sys
for path in sys.argv[1:]:
    estimator = pickle.load(open(path, "rb"))
    print(round(estimator.predict_proba([[0.0] * estimator.n_features_in_]).sum(), 6))
"""
    paths = sorted(SAVED.glob("estimator-*.pickle"))
    assert len(paths) >= 4
    assert run_python(code, *paths).split() == ["1.0"] * len(paths)
