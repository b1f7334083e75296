import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from polylogit import Model, PolylogitError, train
from polylogit.metrics.uncertainty import TrueClassCounts, class_cutoffs, cutoff, in_sets
from tests.support.paths import SAVED


def covered(sets, labels):
    return np.mean([label in members for label, members in zip(labels, sets, strict=True)])


def counts(true, weights=None):
    weights = np.ones(len(true)) if weights is None else weights
    return TrueClassCounts.of(np.column_stack([true, 1 - true]), np.zeros(len(true), int), weights)


@given(rows=st.integers(100, 5000), coverage=st.floats(0.01, 0.99), seed=st.integers(0, 99))
def test_the_cutoff_is_the_conformal_quantile_or_just_below(rows, coverage, seed):
    true = np.random.default_rng(seed).random(rows) ** 3
    rank = math.floor((rows + 1) * (1 - coverage) + 1e-9)
    found = cutoff((counts(true[:40]) + counts(true[40:])).section(), coverage)
    assert np.sort(true)[max(0, int(rank / 1.021) - 1)] * 0.99 <= found <= np.sort(true)[rank - 1]


def test_weights_count_as_shares():
    true = np.repeat([0.1, 0.8], 500)
    assert cutoff(counts(true).section(), 0.9) == pytest.approx(0.1, rel=0.01)
    assert cutoff(counts(true, np.repeat([0.01, 0.99], 500)).section(), 0.9) == pytest.approx(0.8, rel=0.01)


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.99])
def test_new_rows_are_covered_as_asked(everything, table, coverage):
    rows = table(4000, 1)
    sets = everything.predict_sets(rows, coverage=coverage)
    labels = everything.predict(rows)
    for label in everything.classes:
        own = np.flatnonzero(rows["y"] == label)
        expected = max(coverage, np.mean(labels[own] == label))
        found = np.mean([label in sets[row] for row in own])
        assert found == pytest.approx(expected, abs=0.2 * (1 - coverage) + 0.01)
    assert [members[0] for members in sets] == labels.tolist()


def calibrated(shares, rows, seed):
    """True probabilities of classes of about these shares, and labels drawn from them."""
    random = np.random.default_rng(seed)
    logits = np.log(shares) + random.normal(size=(rows, len(shares)))
    return softmax(logits, axis=1), (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def section_of(probabilities, labels):
    return TrueClassCounts.of(probabilities, labels, np.ones(len(labels))).section()


def test_a_class_with_enough_rows_has_its_own_cutoff_and_the_others_share_one():
    p, y = calibrated([0.85, 0.1, *[0.005] * 10], 2000, 0)
    true = p[np.arange(len(y)), y]
    found = class_cutoffs(section_of(p, y), 12, 0.9)
    for classes in ([0], [1], range(2, 12)):
        own = np.sort(true[np.isin(y, classes)])
        rank = (len(own) + 1) // 10
        [least] = set(found[classes])
        assert 0.99 * own[int(rank / 1.021) - 1] <= least <= own[rank - 1]


@given(st.lists(st.sampled_from([0.003, 0.03, 0.3]), min_size=2, max_size=6), st.integers(0, 99))
def test_sets_grow_with_the_coverage_and_counts_merge(shares, seed):
    p, y = calibrated(shares, 400, seed)
    y[:2] = -1
    parts = [TrueClassCounts.of(p[rows], y[rows], np.ones(200)) for rows in (slice(200), slice(200, None))]
    section = (parts[0] + parts[1]).section()
    assert section == section_of(p, y)
    cutoffs = [class_cutoffs(section, len(shares), each) for each in (0.5, 0.8, 0.9, 0.95, 0.99, 0.997)]
    assert (np.diff(cutoffs, axis=0) <= 0).all()


def test_all_rows_are_covered_where_classes_have_too_few_for_the_coverage():
    shares = [0.5, *[0.0125] * 40]
    section = section_of(*calibrated(shares, 5000, 0))
    p, y = calibrated(shares, 40_000, 1)
    inside = in_sets(p, p.argmax(axis=1), class_cutoffs(section, 41, 0.995))
    assert inside[np.arange(len(y)), y].mean() >= 0.994


def test_an_older_file_has_one_cutoff_for_every_class():
    section = Model.load(SAVED / "format-5-formats.onnx").predictor.metadata.coverage
    assert class_cutoffs(section, 2, 0.9).tolist() == [cutoff(section, 0.9)] * 2


@pytest.mark.filterwarnings("ignore:.*(The labels are no better|The model never predicts)")
@pytest.mark.slow
@pytest.mark.parametrize("terms", ["linear", "auto"])
def test_bad_loans_are_covered(public_data, terms):
    model = train(public_data / "tables/lending-train.csv.gz", "Class", terms=terms)
    bad = pd.read_csv(public_data / "tables/lending-test.csv.gz").query("Class == 'bad'")
    assert covered(model.predict_sets(bad, coverage=0.9), bad["Class"]) >= 0.83


def test_a_set_holds_the_label_that_a_threshold_chose(table):
    rows = table(300, 2).query("y != 'c'")[["size", "y"]]
    model = train(rows, "y", threshold=0.05)
    assert covered(model.predict_sets(rows, coverage=0.1), model.predict(rows)) == 1


def test_a_level_that_the_rows_cannot_support_is_refused(table):
    rows = table(60, 3)[["size", "y"]]
    with pytest.raises(PolylogitError, match="without validation: retrain"):
        train(rows, "y", folds=0).predict_sets(rows, coverage=0.9)
    model = train(rows, "y")
    with pytest.raises(
        PolylogitError, match=r"needs 99 held-out rows, and this model had 60: ask for 0\.983606"
    ):
        model.predict_sets(rows, coverage=0.99)
    assert len(model.predict_sets(rows, coverage=0.983606)) == 60
    for wrong in (0, 1, 90, math.nan):
        with pytest.raises(PolylogitError, match="between 0 and 1"):
            model.predict_sets(rows, coverage=wrong)
