"""Model files and pickles that release 0.1.0 saved, with all that it said of them. Never remake one."""

import json
import pickle
import warnings
from contextlib import contextmanager

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

from polylogit import Model, PolylogitWarning, SoftmaxRegression
from tests.model.artifact.tables import write_table
from tests.support.marks import first_quick
from tests.support.paths import SAVED

MODELS = json.loads((SAVED / "whole-answers.json").read_text(encoding="utf-8"))
ESTIMATORS = json.loads((SAVED / "estimator-answers.json").read_text(encoding="utf-8"))
PICKLED_MODEL = "format-1-base-level.onnx"  # what model.pickle was made from
EVERY_CONTRIBUTION = 100


def approximately(saved):
    """The same lists and dicts, whose floats allow for float32 sums in another order."""
    if isinstance(saved, dict):
        return {key: approximately(value) for key, value in saved.items()}
    if isinstance(saved, list):
        return [approximately(value) for value in saved]
    if isinstance(saved, float):
        return pytest.approx(saved, abs=1e-5)
    return saved


@contextmanager
def warning_of_unseen(columns):
    """Expects one warning of an unseen category for each of the columns, and for no other."""
    with warnings.catch_warnings(record=True, action="always", category=PolylogitWarning) as caught:
        yield
    messages = [str(warning.message) for warning in caught if "not seen in training" in str(warning.message)]
    assert len(messages) == len(columns), messages
    for column in columns:
        assert any(f"column '{column}'" in message for message in messages), messages


def unpickled(name):
    # scikit-learn warns whenever its version is not the one that pickled, whatever has changed.
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads((SAVED / name).read_bytes())


def printed(command, *arguments):
    done = command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def without_cells(explanations):
    """The saved answers have no `cell`."""
    for explanation in explanations:
        for contribution in explanation["contributions"]:
            del contribution["cell"]
    return explanations


def check_answers(model, saved):
    def answer(method, *arguments, **options):
        with warning_of_unseen(saved["unseen_in"]):
            return method(saved["rows"], *arguments, **options)

    np.testing.assert_allclose(answer(model.predict_proba), saved["probabilities"], atol=1e-6)
    assert answer(model.predict).tolist() == saved["labels"]
    if "sets" in saved:  # an estimator's file has no held-out scores to make them from
        assert answer(model.predict_sets, coverage=0.95) == saved["sets"]
    assert without_cells(answer(model.explain, EVERY_CONTRIBUTION)) == approximately(saved["explanations"])
    reasons = answer(model.explain, 3, toward=saved["toward"])
    assert without_cells(reasons) == approximately(saved["explanations_toward"])


@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_the_answers_that_it_gave(name):
    check_answers(Model.load(SAVED / name), MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_a_row_alone_gets_the_same_probabilities(name):
    model = Model.load(SAVED / name)
    with warning_of_unseen(MODELS[name]["unseen_in"]):  # no column has two such rows
        alone = [model.predict_proba([row])[0] for row in MODELS[name]["rows"]]
    np.testing.assert_allclose(alone, MODELS[name]["probabilities"], atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@pytest.mark.parametrize("name", [name for name in MODELS if "drift" in MODELS[name]])
def test_a_file_finds_the_drift_that_it_found(tmp_path, name):
    table = write_table(MODELS[name]["table"], tmp_path, rows=300, seed=1, shifted=True)
    drift = Model.load(SAVED / name).evaluate(table)["drift"]
    assert drift == approximately(MODELS[name]["drift"])


@pytest.mark.parametrize("name", first_quick(sorted(path.name for path in SAVED.glob("*.onnx"))))
def test_inspect_shows_how_a_file_was_made(command, name):
    stored = json.loads(onnx.load(SAVED / name).metadata_props[0].value)
    shown = printed(command, "inspect", SAVED / name)
    for section in ("settings", "metrics", "provenance"):
        assert shown[section] == stored[section]


def test_a_pickled_model_answers_and_saves_as_its_file(tmp_path):
    model = unpickled("model.pickle")
    assert isinstance(model, Model)
    check_answers(model, MODELS[PICKLED_MODEL])
    model.save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == (SAVED / PICKLED_MODEL).read_bytes()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_predicts_as_it_did(name):
    estimator = unpickled(name)
    saved = ESTIMATORS[name]
    rows = pd.DataFrame(saved["rows"], columns=saved["columns"])
    assert isinstance(estimator, SoftmaxRegression)
    assert clone(estimator).alpha == saved["alpha"]
    np.testing.assert_allclose(estimator.predict_proba(rows), saved["probabilities"], atol=1e-6)
    assert estimator.predict(rows).tolist() == saved["labels"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_exports_as_it_did(command, tmp_path, name):
    saved = ESTIMATORS[name]
    file = tmp_path / "model.onnx"
    unpickled(name).to_onnx(file)
    model = Model.load(file)
    np.testing.assert_allclose(model.predict_proba(saved["rows"]), saved["probabilities"], atol=1e-5)
    assert model.predict(saved["rows"]).tolist() == saved["labels"]
    shown = printed(command, "inspect", file)
    assert len(shown["metrics"].pop("warning_codes")) == len(shown["metrics"]["warnings"])
    assert {section: shown[section] for section in saved["exported"]} == approximately(saved["exported"])
