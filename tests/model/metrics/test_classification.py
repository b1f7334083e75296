"""The report's metrics, against scikit-learn's."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier

from polylogit.metrics.classification import MAX_MISTAKES, MAX_STEPS, Quality
from polylogit.report import tables


def sample(classes, rows=2000, seed=0):
    """Overconfident probabilities, labels and weights."""
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(rows, classes))
    y = (logits + 2 * random.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(logits, axis=1).astype(np.float32), y, random.uniform(0.1, 3, rows)


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_metrics_match_scikit_learn(classes):
    p, y, weight = sample(classes)
    quality, names = Quality.of(p, y, weight), list(range(classes))
    constant = DummyClassifier().fit(p, y, weight).predict_proba(p)
    for figures, stated in ((quality.headline, p), (quality.majority, constant)):
        expected = (
            metrics.accuracy_score(y, stated.argmax(axis=1), sample_weight=weight),
            metrics.log_loss(y, stated, sample_weight=weight),
            metrics.brier_score_loss(y, stated, sample_weight=weight),
        )
        assert figures == pytest.approx(expected, rel=1e-5)
    rates = metrics.precision_recall_fscore_support(y, p.argmax(axis=1), sample_weight=weight)
    found = [(*row.rates, row.rows) for row in tables.per_class(quality, names, worst_first=False)]
    np.testing.assert_allclose(found, np.transpose(rates))
    matrix = metrics.confusion_matrix(y, p.argmax(axis=1), sample_weight=weight)
    np.testing.assert_allclose([row.cells for row in tables.confusion(quality, names)], matrix)


@pytest.mark.parametrize("classes", [2, 5])
def test_calibration_error_matches_scikit_learns_curve(classes):
    p, y, _ = sample(classes)
    stated, happened = (p[:, 1], y == 1) if classes == 2 else (p.max(axis=1), p.argmax(axis=1) == y)
    observed, mean = calibration_curve(happened, stated, n_bins=15)
    sizes = np.histogram(stated, 15, (0, 1))[0]
    expected = np.average(np.abs(observed - mean), weights=sizes[sizes > 0])
    assert Quality.of(p, y).calibration_error == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("spread", [1e-3, 0.1, 1, 8])
def test_auc_holds_for_timid_and_for_sure_models(spread):
    p, y, weight = sample(2)
    odds = spread * np.log(p[:, 1] / p[:, 0], dtype=float) - 3
    p = softmax(np.column_stack([0 * odds, odds]), axis=1).astype(np.float32)
    expected = metrics.roc_auc_score(y, odds, sample_weight=weight)
    assert Quality.of(p, y, weight).auc == pytest.approx(expected, abs=2e-4)


def test_auc_holds_when_the_steps_are_widened():
    p, y, _ = sample(2, 300_000)
    merged = Quality.of(p[:1000], y[:1000]) + Quality.of(p[1000:], y[1000:])
    assert len(merged.ranks.steps) <= MAX_STEPS
    assert merged.auc == pytest.approx(metrics.roc_auc_score(y, p[:, 1]), abs=1e-5)


def test_the_threshold_table_counts_a_tie_as_flagged():
    p, y, _ = sample(2)
    p[:500] = [0.65, 0.35]
    cuts = tables.thresholds(quality := Quality.of(p, y, rule=0.35))
    for cut in cuts:
        flagged = p[:, 1] >= cut.threshold
        expected = metrics.precision_recall_fscore_support(y, flagged, average="binary")[:3]
        assert (*cut.rates, cut.flagged) == pytest.approx((*expected, flagged.mean()))
    assert [cut.accuracy for cut in cuts if cut.threshold == 0.35] == [quality.headline.accuracy]


@given(st.integers(2, 6), st.integers(1, 99), st.integers(0, 1000))
def test_where_the_rows_are_cut_changes_nothing(classes, cut, seed):
    rows = sample(classes, 100, seed)
    left, right = Quality.of(*(each[:cut] for each in rows)), Quality.of(*(each[cut:] for each in rows))
    whole, merged = Quality.of(*rows), left + pickle.loads(pickle.dumps(right))
    assert merged.to_metrics() == pytest.approx(whole.to_metrics())
    assert merged.mistakes.cells.tolist() == whole.mistakes.cells.tolist()
    np.testing.assert_allclose(list(merged.cuts.values()), list(whole.cuts.values()))


def test_an_unknown_label_is_wrong_and_has_no_probability():
    p, y, _ = sample(3)
    known, y[:1000] = Quality.of(p[1000:], y[1000:]).to_metrics(), -1
    halved = {name: known[name] / 2 for name in ("accuracy", "majority_accuracy")}
    expected = known | halved | {"rows": 2000, "cost": 1 - halved["accuracy"]}
    assert Quality.of(p, y).to_metrics() == pytest.approx(expected)


def test_rows_of_one_class_have_no_auc():
    p, y, _ = sample(2)
    assert json.loads(json.dumps(Quality.of(p, 0 * y).to_metrics(), allow_nan=False))["auc"] is None


def test_the_summary_stays_small_with_many_classes():
    random, total = np.random.default_rng(0), None
    for _ in range(30):
        part = Quality.of(random.random((2000, 600), np.float32), random.integers(600, size=2000))
        total = part if total is None else total + part
    assert (len(total.mistakes.cells), total.mistakes.whole) == (MAX_MISTAKES, False)
    assert len(tables.confusion(total, range(600))) == tables.MAX_MATRIX_CLASSES
