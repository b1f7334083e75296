import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit import PolylogitError, train
from polylogit.metrics.coverage import TrueClassCounts, cutoff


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
    assert covered(sets, rows["y"]) == pytest.approx(coverage, abs=0.15 * (1 - coverage) + 0.005)
    assert [members[0] for members in sets] == everything.predict(rows).tolist()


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
