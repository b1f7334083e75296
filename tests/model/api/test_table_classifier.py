"""`TableClassifier` in scikit-learn's tools, against `train` and scikit-learn's own metrics."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from polylogit import Model, PolylogitError, TableClassifier, train

QUICK = {"alpha": 0.01, "folds": 0}
# These give the rows, or ask for figures and pages, and change no model.
NOT_PARAMETERS = {"data", "label", "labels", "test", "test_labels", "report", "progress", "by"}
FOR_FILES_ONLY = {"encoding", "sheet", "delimiter", "header", "skip_rows", "quotes", "on", "model"}


def test_the_parameters_are_those_of_train():
    keywords = inspect.signature(train).parameters
    expected = {name: keywords[name].default for name in keywords.keys() - NOT_PARAMETERS - FOR_FILES_ONLY}
    assert TableClassifier().get_params() == expected
    assert inspect.signature(TableClassifier).parameters.keys() == expected.keys()


def test_it_prints_hashes_and_compares_as_other_estimators_do():
    estimator = TableClassifier(alpha=0.1)
    assert repr(estimator) == "TableClassifier(alpha=0.1)"
    assert len({estimator, clone(estimator)}) == 2


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_it_is_the_model_of_train(loans, X, y, library, tmp_path):
    rows = library(X.astype({"grade": str}).astype({"grade": "category"}))
    fitted = TableClassifier().fit(rows, y)
    expected = train(rows, y)
    np.testing.assert_array_equal(fitted.predict_proba(rows), expected.predict_proba(rows))
    np.testing.assert_array_equal(fitted.predict(rows), expected.predict(rows))
    assert list(fitted.feature_names_in_) == list(X)
    fitted.model_.save(tmp_path / "m.onnx")
    assert Model.load(tmp_path / "m.onnx").evaluate(loans)["accuracy"] == pytest.approx(fitted.score(rows, y))


@pytest.mark.parametrize("columns", [["rate", "income"], ["rate", "purpose", "signed"]])
def test_an_array_gets_the_model_of_train_too(X, y, columns):
    array = X[columns].to_numpy()
    expected = train(array, y, drop=2).predict_proba(np.delete(array, 1, axis=1))
    np.testing.assert_array_equal(TableClassifier(drop=2).fit(array, y).predict_proba(array), expected)


@settings(max_examples=15)
@given(
    st.sampled_from(
        [
            np.array(["9", "10"]),
            np.array(["spam", "Spam"], object),
            np.array([-1, 1], np.int8),
            np.array([10.0, 2.0], np.float32),
            np.array([True, False]),
        ]
    ),
    st.sampled_from([None, 0, 1]),
)
@pytest.mark.filterwarnings("ignore:These labels are spelled almost alike")
def test_classes_follow_scikit_learn_whichever_is_positive(loans, labels, positive):
    X = loans[["rate", "purpose"]]
    y = labels[(loans["status"] == "bad").astype(int)]
    fitted = TableClassifier(positive=None if positive is None else labels[positive], **QUICK).fit(X, y)
    np.testing.assert_array_equal(fitted.classes_, np.unique(y), strict=True)
    probabilities = fitted.predict_proba(X)
    assert roc_auc_score(y, probabilities[:, 1]) > 0.8
    np.testing.assert_array_equal(fitted.predict(X), fitted.classes_[probabilities.argmax(1)], strict=True)


def test_a_threshold_is_of_the_positive_class(X, y):
    fitted = TableClassifier(positive="bad", threshold=0.2, **QUICK).fit(X, y)
    assert fitted.model_.classes == ["good", "bad"]
    np.testing.assert_array_equal(fitted.predict(X) == "bad", fitted.predict_proba(X)[:, 0] >= 0.2)


def test_weights_are_repeats_and_a_class_without_weight_keeps_its_column(X, y):
    counts = np.arange(len(X)) % 3
    labels = y.where(counts > 0, "closed")
    weighted = TableClassifier(**QUICK).fit(X, labels, sample_weight=pd.Series(counts))
    rows = np.repeat(np.arange(len(X)), counts)
    repeated = TableClassifier(**QUICK).fit(X.iloc[rows], y.iloc[rows])
    assert list(weighted.classes_) == ["bad", "closed", "good"]
    expected = np.insert(repeated.predict_proba(X), 1, 0, axis=1)
    np.testing.assert_allclose(weighted.predict_proba(X), expected, atol=1e-4)
    np.testing.assert_array_equal(weighted.predict(X), repeated.predict(X))


def test_a_factor_for_a_class_multiplies_its_weights(X, y):
    fitted = TableClassifier(class_weight={"bad": 3}, **QUICK).fit(X, y, sample_weight=np.full(len(X), 2))
    expected = TableClassifier(**QUICK).fit(X, y, sample_weight=np.where(y == "bad", 6, 2))
    np.testing.assert_array_equal(fitted.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "names",
    [
        ["status", "label", "sample_weight", "status.1", "x"],
        [" status", "STATUS", "a", "b", "c"],
        [0, 1, 2, 3, 4],
        [40, 30, 20, 10, 0],
    ],
)
def test_the_columns_may_have_any_names(X, y, names):
    weights = np.arange(len(X)) % 2 + 1
    expected = TableClassifier(drop="income", **QUICK).fit(X, y, weights).predict_proba(X)
    renamed = X.set_axis(names, axis=1)
    for last in (-1, names[-1]):
        fitted = TableClassifier(drop=last, **QUICK).fit(renamed, y, weights)
        np.testing.assert_array_equal(fitted.predict_proba(renamed), expected)
    assert list(renamed) == names


def test_integer_names_are_matched_by_name(X, y):
    rows = X.set_axis(range(5), axis=1)
    fitted = TableClassifier(**QUICK).fit(rows, y)
    np.testing.assert_array_equal(fitted.predict_proba(rows.iloc[:, ::-1]), fitted.predict_proba(rows))


def test_cross_validation_scores_what_train_gives_on_each_fold(loans, X, y):
    estimator = TableClassifier(positive="bad", **QUICK)
    bad = np.zeros(len(X))
    scores = []
    for fit, held in KFold(3).split(X):
        bad[held] = train(loans.iloc[fit], "status", **QUICK).predict_proba(X.iloc[held])[:, 0]
        scores.append(roc_auc_score(y.iloc[held] == "bad", bad[held]))
    np.testing.assert_allclose(cross_val_score(estimator, X, y, cv=KFold(3), scoring="roc_auc"), scores)
    with pytest.raises(PolylogitError, match=r"no class 'bad'.*number the sorted classes"):
        cross_val_predict(estimator, X, y, method="predict_proba")
    estimator.set_params(positive=0)
    predicted = cross_val_predict(estimator, X, y, cv=KFold(3), method="predict_proba")
    np.testing.assert_allclose(predicted[:, 0], bad, atol=1e-4)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_grid_search_over_a_pipeline_finds_the_useful_columns(X, y, jobs):
    scaler = make_column_transformer(
        (StandardScaler(), ["rate"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), TableClassifier(**QUICK))
    grid = {"tableclassifier__features": [["income", "grade"], ["rate", "purpose"], "rate"]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, n_jobs=jobs).fit(X, y)
    assert search.best_estimator_[-1].model_.predictor.schema.names == ["rate", "purpose"]


@pytest.mark.slow
def test_it_can_be_calibrated_and_its_columns_permuted(X, y):
    estimator = TableClassifier(positive="bad", **QUICK)
    calibrated = CalibratedClassifierCV(estimator, cv=2).fit(X, y)
    assert roc_auc_score(y, calibrated.predict_proba(X)[:, 1]) > 0.8
    found = permutation_importance(estimator.fit(X, y), X, y, scoring="roc_auc", n_repeats=2, random_state=0)
    assert list(X.columns[np.argsort(-found.importances_mean)[:2]]) == ["rate", "purpose"]


@pytest.mark.slow
def test_a_pickle_predicts_alike_and_holds_no_rows(X, y):
    def fitted_on(copies):
        rows = pd.concat([X] * copies)
        rows["rate"] += np.random.default_rng(0).normal(size=len(rows))
        rows["holder"] = [f"secret{row}" for row in range(len(rows))]
        return TableClassifier(**QUICK).fit(rows, np.tile(y, copies)), rows

    fitted, rows = fitted_on(1)
    content = pickle.dumps(fitted)
    np.testing.assert_array_equal(pickle.loads(content).predict_proba(rows), fitted.predict_proba(rows))
    assert b"secret" not in content
    assert len(pickle.dumps(fitted_on(20)[0])) < 1.2 * len(content)
    assert not hasattr(clone(fitted), "model_")


@pytest.mark.parametrize(
    ("options", "change", "weights", "message"),
    [
        ({}, lambda y: y.where(y == "bad"), None, "Some rows have no label"),
        ({}, lambda y: y.astype("string").where(y == "bad"), None, "Some rows have no label"),
        ({}, lambda y: y.replace("good", "bad "), None, "'bad ' is blank, or differs from another"),
        ({}, lambda y: y.replace("good", ""), None, "'' is blank"),
        ({}, lambda y: y[:9], None, "inconsistent numbers of samples"),
        ({}, lambda y: y, [1, 2], "one per row"),
        ({"weight": "rate"}, lambda y: y, np.ones(300), "weight cannot combine with sample_weight"),
        ({"drop": 6}, lambda y: y, None, "They count from 1 to 5"),
    ],
)
def test_faulty_labels_and_weights_are_refused(X, y, options, change, weights, message):
    with pytest.raises(ValueError, match=message):
        TableClassifier(**options).fit(X, change(y), sample_weight=weights)


def test_a_label_that_looks_missing_is_settled_by_the_option_that_the_error_names(X, y):
    labels = y.replace("good", "NA")
    with pytest.raises(PolylogitError, match="missing='' to keep it"):
        TableClassifier(**QUICK).fit(X, labels)
    assert TableClassifier(missing="", **QUICK).fit(X, labels).score(X, labels) > 0.7
