"""A constrained column's curve shows its whole effect, also where pairs took that in the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import train
from polylogit.training.terms import candidate_fit
from tests.model.training.terms.test_bands import curves, errors
from tests.model.training.terms.test_monotone import assert_obeys
from tests.support.warning_filters import allows

SLOPES = {"a": 0.0, "b": 1.0, "c": 3.0}


def sloped(rows=4000, seed=0):
    """`up` and `flag` matter, but not for every `kind`. So their pairs could hold all of their effects."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"up": random.normal(size=rows), "flag": random.integers(2, size=rows)})
    frame["kind"] = random.choice(list(SLOPES), rows)
    log_odds = frame["kind"].map(SLOPES) * (2 * np.tanh(frame["up"]) + frame["flag"] - 0.5)
    frame["y"] = log_odds > random.logistic(size=rows)
    return frame.assign(up=frame["up"].mask(random.random(rows) < 0.05))


def log_odds(model, rows):
    first, second = model.predict_proba(rows).astype(float).T
    return np.log(second / first)


@pytest.fixture(scope="module")
def model():
    return train(sloped(), "y", increasing=["up", "flag"])


@pytest.mark.parametrize("name", ["up", "flag"])
def test_a_curve_is_its_columns_average_effect(model, name):
    assert f"{name} × kind" in model.predictor.metadata.pair_names
    rows = sloped()
    curve = curves(model)[name]
    cells = pd.to_numeric(curve["cells"][0], errors="coerce")
    averages = np.array([log_odds(model, rows.assign(**{name: cell})).mean() for cell in cells])
    assert_allclose(curve["values"][0], averages - averages @ curve["shares"], atol=0.02)


def test_importance_and_explanations_credit_the_column(model):
    assert model.predictor.metadata.importance[0].columns == ["up"]
    rows = sloped()[:50]
    explained = model.explain(rows, toward=True)
    sums = [
        row["baseline"] + row["rest"] + sum(each["value"] for each in row["contributions"])
        for row in explained
    ]
    assert_allclose(sums, log_odds(model, rows), atol=1e-4)


@allows("out_of_range", "unseen_category")
def test_an_unseen_level_gets_the_average_effect(model):
    rows = pd.DataFrame({"up": [-1, 1], "flag": 0, "kind": "unseen"})
    [rise] = np.diff(log_odds(model, rows))
    assert rise == pytest.approx(4 * np.tanh(1) * np.mean(list(SLOPES.values())), rel=0.2)
    assert_obeys(model, pd.concat([rows, sloped()], ignore_index=True), {"up": 1, "flag": 1}, count=15)


@pytest.mark.parametrize("single_rows", [0, 1000])
@allows("unseen_category")
def test_no_training_rows_answer_changes(monkeypatch, single_rows):
    rows = sloped(3000)
    rows.loc[rows.index < single_rows, "kind"] = [f"only{row}" for row in range(single_rows)]
    options = {"increasing": ["up", "flag"], "categorical": "kind"}
    moved = train(rows, "y", **options)
    monkeypatch.setattr(candidate_fit, "move_main_effects", lambda *_: None)
    assert "up × kind" in moved.predictor.metadata.pair_names
    assert_allclose(moved.predict_proba(rows), train(rows, "y", **options).predict_proba(rows), atol=1e-6)


def test_a_band_is_about_as_wide_as_the_free_models(model):
    free = curves(train(sloped(), "y"))["up"]
    assert np.median(errors(curves(model)["up"])) == pytest.approx(np.median(errors(free)), rel=0.25)
