import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from polylogit import PolylogitError
from polylogit.fit.fitting import fit_rows
from polylogit.fit.folds import NEVER_HELD_OUT, plan_folds
from polylogit.fit.settings import FitSettings


def fold_of_each(rows, classes, **settings):
    folds = plan_folds(rows, classes, FitSettings(**settings))
    return np.concatenate([folds.assign(chunk) for chunk in rows])


def keep(p, y, weight):
    return list(zip(p.tolist(), y.tolist(), weight.tolist(), strict=True))


def test_scores_match_scikit_learn_on_the_same_folds(fit, problem, as_rows):
    x, y = problem(500)
    split = PredefinedSplit(fold_of_each(as_rows(x, y), 3))
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.02 * 400), tol=1e-10))
    p = cross_val_predict(peer, x, y, cv=split, method="predict_proba")
    ours = fit(x, y, alpha=0.02)
    assert ours.validated_on == "5-fold cross-validation" and ours.validation.rows == 500
    assert ours.validation.log_loss == pytest.approx(log_loss(y, p), rel=2e-3)
    assert ours.validation.accuracy == pytest.approx((p.argmax(axis=1) == y).mean(), abs=0.005)


@pytest.mark.parametrize(("rows", "columns", "l1_ratio"), [(300, 6, 0), (80, 60, 0), (150, 30, 1)])
def test_auto_is_as_good_as_a_grid_and_refits_every_row(fit, problem, rows, columns, l1_ratio):
    x, y = problem(rows, columns)
    auto = fit(x, y, l1_ratio=l1_ratio)
    grid = [fit(x, y, alpha=alpha, l1_ratio=l1_ratio).validation.log_loss for alpha in np.logspace(-4, 1, 6)]
    assert auto.validation.log_loss <= min(grid) * 1.005
    assert auto.alpha == min(auto.path, key=lambda trial: trial[1])[0]
    assert auto.objective == pytest.approx(fit(x, y, alpha=auto.alpha, l1_ratio=l1_ratio, folds=0).objective)


def test_the_refit_keeps_the_c_of_the_best_folds(fit, problem):
    x, y = problem(500)
    auto = fit(x, y)
    same_c = fit(x, y, alpha=auto.alpha * 500 / 400)
    assert auto.validation.log_loss == pytest.approx(same_c.validation.log_loss, rel=1e-3)
    half_decades = 2 * np.log10(same_c.alpha)
    assert half_decades == pytest.approx(round(half_decades), abs=0.01)


def test_held_out_rows_do_not_reach_a_folds_fit(as_rows, problem):
    x, y = problem(300)

    def predictions(x, y):
        rows = as_rows(x, y, time=np.arange(300.0))
        held = fit_rows(
            rows, 3, np.ones(6), FitSettings(alpha=0.1, class_weight="balanced"), scorer=keep
        ).held_out
        return [p for p, _, _ in held]

    changed_x, changed_y = x.copy(), y.copy()
    changed_x[270:] *= 100
    changed_y[240:] = 0
    before, after = predictions(x, y), predictions(changed_x, changed_y)
    assert len(before) == 60 and before[:30] == after[:30]


def test_the_scorer_sees_each_held_out_row_once_at_the_chosen_alpha(as_rows, problem):
    x, y = problem()
    weight = np.arange(200.0)
    ours = fit_rows(as_rows(x, y, cuts=(90,), weight=weight), 3, np.ones(6), FitSettings(), scorer=keep)
    p, labels, weights = zip(*ours.held_out, strict=True)
    assert sorted(weights) == list(range(1, 200))
    assert log_loss(labels, p, sample_weight=weights) == pytest.approx(ours.validation.log_loss)


def test_a_class_that_only_the_latest_rows_have_is_unknown(as_rows, problem):
    x, y = problem(100, classes=2)
    y[90:] = 2
    ours = fit_rows(as_rows(x, y, time=np.arange(100.0)), 3, np.ones(6), FitSettings(), scorer=keep)
    assert [label for _, label, _ in ours.held_out][10:] == [-1] * 10
    assert ours.validation.accuracy <= 0.5 and ours.validation.log_loss < 2


@given(
    st.lists(st.integers(5, 40), min_size=2, max_size=5),
    st.integers(0, 4),
    st.integers(0, 99),
    st.integers(0, 10),
)
def test_folds_are_stratified_and_rare_classes_stay_in(as_rows, sizes, rare, seed, cut):
    y = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes) + 1), [*sizes, rare]))
    x = np.zeros((len(y), 1))
    folds = fold_of_each(as_rows(x, y, cuts=(cut,)), len(sizes) + 1, seed=seed)
    np.testing.assert_array_equal(folds, fold_of_each(as_rows(x, y), len(sizes) + 1, seed=seed))
    assert (folds[y == len(sizes)] == NEVER_HELD_OUT).all()
    assert all(np.ptp(np.bincount(folds[y == k], minlength=5)) <= 1 for k in range(len(sizes)))


@pytest.mark.parametrize("groups", [7, 5000])
def test_a_group_stays_in_one_fold(as_rows, problem, groups):
    x, y = problem(9000)
    random = np.random.default_rng(0)
    group = random.integers(2**64, size=groups, dtype=np.uint64)[random.integers(groups, size=9000)]
    folds = fold_of_each(as_rows(x, y, cuts=(4000,), group=group), 3)
    assert len(set(zip(group, folds, strict=True))) == len(set(group))
    assert np.bincount(folds).min() > 1000


def test_time_holds_out_the_latest_fifth(as_rows, problem):
    x, y = problem()
    time = np.random.default_rng(0).permutation(200) // 2 * 1.0
    np.testing.assert_array_equal(fold_of_each(as_rows(x, y, cuts=(70,), time=time), 3) == 0, time >= 80)


def test_large_data_uses_one_split(fit, problem):
    ours = fit(*problem(10_000))
    assert ours.validated_on == "a held-out fifth of the rows"
    assert ours.validation.rows == pytest.approx(2000, abs=3)


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (3, {}, "too little data"),
        (100, {"folds": 0}, "turned off"),
        (100, {"group": np.zeros(100, np.uint64)}, "too few distinct groups"),
        (100, {"time": np.zeros(100)}, "too few distinct times"),
    ],
)
def test_without_validation_alpha_is_one_over_the_weight(fit, problem, rows, options, reason):
    ours = fit(*problem(rows), weight=np.full(rows, 2.0), **options)
    assert ours.validation is None and ours.held_out is None and reason in ours.validated_on
    assert ours.alpha == 1 / (2 * rows)


def test_the_seed_decides_the_folds(fit, problem):
    first, again, other = (fit(*problem(), seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.weights, again.weights)
    assert first.validation == again.validation != other.validation


def test_a_threshold_moves_decisions_and_not_the_fit(fit, problem):
    x, y = problem(classes=2)
    plain, moved = fit(x, y, alpha=0.01), fit(x, y, alpha=0.01, threshold=0)
    assert np.array_equal(plain.weights, moved.weights)
    assert moved.validation.accuracy == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha is -1"),
        ({"alpha": np.nan}, "alpha is nan"),
        ({"l1_ratio": 2}, "l1_ratio is 2"),
        ({"solver": "saga"}, "auto or gradient"),
        ({"folds": 1}, "from 2 to 100"),
        ({"threshold": 0.3}, "needs two classes"),
        ({"weight": np.full(200, -1.0)}, "0 or more"),
        ({"weight": np.zeros(200)}, "no row has a weight"),
        ({"group": np.zeros(200, np.uint64), "time": np.zeros(200)}, "only one of them"),
    ],
)
def test_impossible_requests_are_refused(fit, problem, options, message):
    with pytest.raises(PolylogitError, match=message):
        fit(*problem(), **options)
