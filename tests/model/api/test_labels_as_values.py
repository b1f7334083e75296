"""`train(X, y)` and `evaluate(X, y)`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, log_loss

from polylogit import PolylogitError, TableClassifier, train

QUICK = {"alpha": 0.01, "folds": 0}
SHAPES = {
    "series": lambda y: y,
    "values": lambda y: y.values,
    "categorical": lambda y: y.astype("category").values,
    "frame": lambda y: y.to_frame(),
    "array": lambda y: np.array(y, str),
    "list": list,
    "tuple": tuple,
    "polars": lambda y: pl.Series(list(y)),
    "arrow": lambda y: pa.array(list(y)),
}


@pytest.fixture(scope="module")
def model(loans):
    return train(loans, "status", **QUICK)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_labels_may_stand_in_place_of_their_column(model, X, y, shape):
    labels = SHAPES[shape](y)
    figures = model.evaluate(X, labels)
    assert figures["accuracy"] == pytest.approx(accuracy_score(y, model.predict(X)))
    assert figures["log_loss"] == pytest.approx(log_loss(y, model.predict_proba(X)), rel=1e-5)
    np.testing.assert_array_equal(train(X, labels, **QUICK).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("label", ["status", 6, -1, np.int64(6)])
def test_a_string_or_an_integer_is_still_a_column(model, loans, X, label):
    assert model.evaluate(loans, label) == model.evaluate(loans)
    np.testing.assert_array_equal(train(loans, label, **QUICK).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("name", ["status", "label"])
def test_given_labels_count_and_a_column_of_labels_does_not(model, X, y, name):
    assert model.evaluate(X.assign(**{name: "bad"}), y) == model.evaluate(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X, y: model.evaluate(X, y, labels=y), "given twice"),
        (lambda model, X, y: model.evaluate(X, y[:7]), "300 rows but 7 labels. Give one label for each"),
        (lambda model, X, y: model.evaluate(X, y, on=y), "on names one column"),
        (lambda model, X, y: train(X, y, weight=y), "weight names one column"),
        (lambda model, X, y: train(X, y, group=y), "group names one column"),
        (lambda model, X, y: train(X, y, time=y), "time names one column"),
        (lambda model, X, y: train(X, y, drop=[y]), "drop names one column"),
        (lambda model, X, y: train(X, y, features=y), "features: there is no column"),
    ],
)
def test_no_error_prints_the_labels(model, X, y, call, message):
    with pytest.raises(PolylogitError, match=message) as caught:
        call(model, X, list(y))
    text = str(caught.value)
    assert text.count("good") + text.count("bad") <= 1


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("recode", [lambda y: y, lambda y: y == "bad"])
def test_the_column_that_the_labels_came_from_is_left_out(loans, library, recode):
    frame = library(loans[["rate", "status", "income"]])
    labels = recode(frame["status"])
    expected = train(frame[["rate", "income"]], labels, **QUICK).predict_proba(frame)
    for drop in (None, "status"):
        np.testing.assert_array_equal(train(frame, labels, drop=drop, **QUICK).predict_proba(frame), expected)
    assert TableClassifier(**QUICK).fit(frame, labels).model_.predictor.schema.names == ["rate", "income"]


def test_it_is_left_out_where_its_values_were_merged_too(X):
    assert "purpose" not in train(X, X["purpose"] == "car", **QUICK).predictor.schema.names


def test_a_column_that_only_shares_the_name_of_the_labels_is_kept(X):
    rises = X["rate"].shift(-1) > X["rate"]
    assert rises.name == "rate"
    assert "rate" in train(X, rises, **QUICK).predictor.schema.names


def test_no_features_are_refused_with_no_word_of_other_options(X, y):
    with pytest.raises(PolylogitError, match=r"must name a column to learn from\. Leave"):
        train(X, y, features=[])
