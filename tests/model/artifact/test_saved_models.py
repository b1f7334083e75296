"""Files that a release saved, with the answers that it gave. Add files for a new format; never remake one."""

import json

import numpy as np
import onnx
import pytest

from polylogit import Model
from polylogit.artifact.metadata import FORMAT_VERSION
from tests.support.paths import SAVED

ANSWERS = json.loads((SAVED / "answers.json").read_text())


def test_every_format_version_has_a_file():
    assert {name.split("-")[1] for name in ANSWERS} == {str(at + 1) for at in range(FORMAT_VERSION)}


@pytest.mark.parametrize("name", ANSWERS)
def test_it_gives_the_answers_that_it_gave(name):
    model, saved = Model.load(SAVED / name), ANSWERS[name]
    rows = saved["rows"]
    np.testing.assert_allclose(model.predict_proba(rows), saved["probabilities"], atol=1e-6)
    assert model.predict(rows).tolist() == saved["labels"]
    assert model.predict_sets(rows, coverage=0.95) == saved["sets"]
    assert [row["baseline"] for row in model.explain(rows)] == pytest.approx(saved["baselines"], abs=1e-5)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_opens_whole(command, name):
    stored = json.loads(onnx.load(SAVED / name).metadata_props[0].value)
    assert stored.keys() <= Model.load(SAVED / name).predictor.metadata.model_fields_set
    shown = json.loads(command("inspect", SAVED / name, "--json").stdout)
    assert (shown["settings"], shown["metrics"]) == (stored["settings"], stored["metrics"])
    assert ("std_error" in shown["coefficients"][0]) == (stored["settings"]["alpha"] == 0)
