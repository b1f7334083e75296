"""`--features`, against `--drop` on the other columns."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polylogit import Model, PolylogitError, PolylogitWarning, train
from tests.support.servers import Server

QUICK = {"alpha": 0.01, "folds": 0}
COLUMNS = ["rate", "purpose", "signed", "grade", "income"]


def used(model):
    return [field.name for field in model.predictor.schema.used]


def assert_same(model, other, rows):
    assert model.predictor.schema.names == other.predictor.schema.names
    assert model.predictor.schema.training == other.predictor.schema.training
    assert model.metrics == other.metrics
    np.testing.assert_array_equal(model.predict_proba(rows), other.predict_proba(rows))


@settings(max_examples=12)
@given(st.lists(st.sampled_from(COLUMNS), min_size=1), st.booleans())
def test_it_is_the_model_of_dropping_the_others(loans, names, by_position):
    features = [COLUMNS.index(name) + 1 for name in names] if by_position else names
    model = train(loans, "status", features=features, **QUICK)
    others = [name for name in COLUMNS if name not in names]
    assert_same(model, train(loans, "status", drop=others, **QUICK), loans[list(set(names))])
    assert model.predictor.metadata.settings["columns"]["features"] == list(dict.fromkeys(names))


@pytest.mark.parametrize("backend", [{}, {"memory_limit": "8GB"}])
def test_it_goes_with_curves_weights_groups_and_kinds(loans, backend):
    rows = loans.assign(count=np.arange(300) % 3 + 1, branch=np.arange(300) % 40)
    options = {"weight": "count", "group": "branch", "numeric": "grade", "categorical": "status", **backend}
    model = train(rows, "status", features=["grade", "RATE"], drop="income", **options)
    assert used(model) == ["rate", "grade"]
    assert_same(model, train(rows, "status", drop=["purpose", "signed", "income"], **options), rows)


def test_an_array_has_positions(loans, y):
    array = loans[["rate", "grade", "income"]].to_numpy(float)
    assert_same(train(array, y, features=[3, 1], **QUICK), train(array, y, drop=2, **QUICK), array[:, [0, 2]])


def test_the_time_is_in_the_model_only_if_it_is_named(loans):
    without = train(loans, "status", features="rate", time="signed")
    assert used(without) == ["rate"]
    assert without.metrics["time_column"] == "signed"
    assert used(train(loans, "status", features=["rate", "signed"], time="signed")) == ["rate", "signed"]
    with pytest.warns(PolylogitWarning, match="not use 'signed' of features=, since it is the time column"):
        train(loans, "status", features=["rate", "signed"], time="signed", terms="linear")


def test_a_named_column_that_is_ignored_is_warned_of(loans):
    rows = loans.assign(id=np.arange(300), one=1, two="x", blank=None)
    with pytest.warns(PolylogitWarning) as caught:
        model = train(rows, "status", features=["rate", "id", "one", "two", "blank"], **QUICK)
    assert used(model) == ["rate"]
    assert model.metrics["warning_codes"] == ["unused_feature"] * 3
    identifier, constant, empty = (str(each.message) for each in caught)
    assert "'id'" in identifier
    assert "name it with numeric=" in identifier
    assert "'one', 'two' of features=, since each is constant" in constant
    assert "'blank' of features=, since it is empty" in empty
    assert used(train(rows, "status", features=["rate", "id"], numeric="id", **QUICK)) == ["rate", "id"]


def test_a_saved_index_is_a_feature_if_it_is_named(loans, tmp_path):
    loans.set_index(["rate", "income"]).to_parquet(tmp_path / "loans.parquet")
    model = train(tmp_path / "loans.parquet", "status", features=["rate", "grade"], **QUICK)
    assert used(model) == ["grade", "rate"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "rates"}, "features: there is no column 'rates'. The nearest is 'rate'"),
        ({"features": []}, "must name a column to learn from"),
        ({"features": "signed", "time": "signed"}, "must name a column to learn from"),
        ({"features": ["rate", "status"]}, "'status' is given for label= and features="),
        ({"features": "rate", "drop": "rate"}, "'rate' is given for drop= and features="),
        ({"features": "rate", "weight": "rate"}, "'rate' is given for weight= and features="),
        ({"features": "grade", "group": "grade"}, "'grade' is given for group= and features="),
        ({"features": "rate", "text": "purpose"}, "'purpose' is given for text= and not for features="),
    ],
)
def test_options_that_contradict_it_are_refused(loans, options, message):
    with pytest.raises(PolylogitError, match=message):
        train(loans, "status", **options)


def test_the_key_of_joined_labels_is_no_feature(loans, X):
    rows = X.assign(id=X.index)
    joined = {"labels": loans.assign(id=X.index)[["id", "status"]][::-1], "on": "id", **QUICK}
    model = train(rows, features="rate", **joined)
    expected = train(loans, "status", features="rate", **QUICK)
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(PolylogitError, match="'id' is given for on= and features="):
        train(rows, features=["rate", "id"], **joined)


def test_a_libsvm_index_is_not_taken_for_a_position(write):
    with pytest.raises(PolylogitError, match="indices of LIBSVM rows"):
        train(write("1 1:1 2:3\n0 1:2 3:1\n" * 5, "rows.svm"), features=2)


@pytest.mark.slow
def test_the_served_model_asks_only_for_them_and_its_log_trains(command, loans, tmp_path):
    loans.to_csv(tmp_path / "loans.csv", index=False)
    line = ["train", tmp_path / "loans.csv", "--label", "status", "--out", tmp_path / "m.onnx"]
    done = command(*line, "--features", "purpose", "--features", "1")
    assert done.returncode == 0, done.stderr
    rows = loans[["rate", "purpose", "income"]].assign(id=loans.index, trace="abc")
    with Server(tmp_path / "m.onnx", prediction_log=tmp_path / "log") as server:
        reply = server.predict(json.loads(rows.to_json(orient="records"))).json()
    expected = Model.load(tmp_path / "m.onnx").predict_proba(loans[["rate", "purpose"]])
    np.testing.assert_allclose(reply["probabilities"], expected, atol=1e-5)

    joined = {"labels": loans.assign(id=loans.index)[["id", "status"]], "on": "id", **QUICK}
    with pytest.warns(PolylogitWarning, match="are left out: 'trace'. "):
        model = train(tmp_path / "log", features=["rate", "income"], **joined)
    assert model.predictor.schema.names == ["rate", "income"]
    expected = train(loans, "status", features=["rate", "income"], **QUICK).predict_proba(loans)
    np.testing.assert_allclose(model.predict_proba(loans), expected, atol=1e-5)
