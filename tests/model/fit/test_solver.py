import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from polylogit import cross_entropy, cross_entropy_gradient
from polylogit.fit import ascent
from polylogit.fit.fitting import fit_rows
from polylogit.fit.objective import build_objective
from polylogit.fit.settings import FitSettings
from polylogit.metrics.scores import Scores
from polylogit.rows.local import LocalRows


def objective(x, y, weights, intercept, alpha, l1_ratio=0, weight=None):
    penalty = l1_ratio * np.abs(weights).sum() + (1 - l1_ratio) / 2 * np.square(weights).sum()
    return np.average(cross_entropy(x @ weights + intercept, y), weights=weight) + alpha * penalty


def least(x, y, alpha, l1_ratio=0, weight=None, intercept=True, solver=None):
    """J at scikit-learn's optimum. Its one vector w for two classes is our ∓w/2, with half the L2 term."""
    two = y.max() == 1
    l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio) / (2 if two else 1)
    peer = LogisticRegression(
        C=1 / ((l1 + l2) * (len(y) if weight is None else weight.sum())),
        l1_ratio=l1 / (l1 + l2),
        fit_intercept=intercept,
        solver=solver or ("saga" if l1 else "newton-cholesky"),
        tol=1e-8 if solver else 1e-9,
        max_iter=20_000,
        random_state=0,
    )
    peer_x = x.toarray() if l1 and sparse.issparse(x) else x  # saga damps a sparse fit's intercept
    with warnings.catch_warnings():
        # Its tolerance is so fine that rounding may stop it first.
        warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
        peer.fit(peer_x, y, weight)
    halves = [-0.5, 0.5] if two else 1
    return objective(x, y, peer.coef_.T * halves, peer.intercept_ * halves, alpha, l1_ratio, weight)


def check(fit, x, y, alpha, l1_ratio=0, weight=None, intercept=True, solver=None, **options):
    ours = fit(
        x,
        y,
        alpha=alpha,
        l1_ratio=l1_ratio,
        weight=weight,
        intercept=intercept,
        standardize=False,
        folds=0,
        **options,
    )
    reached = objective(x, y, ours.weights, ours.intercept, alpha, l1_ratio, weight)
    assert ours.converged and not ours.warnings
    assert ours.objective == pytest.approx(reached, rel=1e-6)
    assert reached == pytest.approx(least(x, y, alpha, l1_ratio, weight, intercept, solver), rel=1e-6)
    return ours


# scikit-learn takes long over 50 classes of sparse rows.
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow) if seed in (8, 20) else seed for seed in range(24)]
)
def test_l2_reaches_scikit_learns_optimum(fit, problem, seed):
    random = np.random.default_rng(seed)
    rows, columns, classes = [
        (300, 8, 2),
        (40, 120, 3),
        (300, 4, 50),
        (2000, 40, 5),
        (60, 300, 2),
        (200, 80, 9),
    ][seed % 6]
    x, y = problem(rows, columns, classes, seed, density=0.2 if seed // 6 % 2 else None)
    weight = random.exponential(size=rows) if seed >= 12 else None
    check(fit, x, y, 10 ** random.uniform(-5, 0), weight=weight, intercept=seed % 5 > 0, cuts=(rows // 3,))


@pytest.mark.parametrize("seed", range(16))
def test_l1_reaches_scikit_learns_optimum_with_exact_zeros(fit, problem, seed):
    random = np.random.default_rng(seed)
    rows, columns, classes = [(200, 12, 2), (30, 60, 3), (200, 10, 12), (150, 20, 4)][seed % 4]
    x, y = problem(rows, columns, classes, seed, density=0.4 if seed // 4 % 2 else None)
    weight = random.uniform(0.2, 2, rows) if seed % 3 else None
    ours = check(fit, x, y, 10 ** random.uniform(-1.8, -1.3), 1 if seed < 8 else 0.5, weight)
    assert 0 < np.count_nonzero(ours.weights) < ours.weights.size


@pytest.mark.parametrize(
    ("rows", "columns", "classes", "density"),
    [(40_000, 20, 4, None), (28_000, 100, 7, None), (1500, 2500, 6, 0.01), (1000, 2000, 2, 0.01)],
)
def test_large_problems_reach_it_in_float32(fit, problem, rows, columns, classes, density):
    check(fit, *problem(rows, columns, classes, density=density), 1e-4, solver="newton-cg", cuts=(rows // 2,))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_classes_whose_probabilities_saturate_do_not_stall_it(fit, problem, seed):
    """Many classes of a row or two, uneven weights and little penalty make Newton's first steps wild."""
    x, y = problem(110, 160, 50, seed, density=0.1)
    check(fit, x, y, 3e-5, weight=np.random.default_rng(seed).exponential(size=110) ** 2, solver="newton-cg")


@pytest.mark.parametrize("columns", [600, 4200])
def test_a_wide_table_with_one_strong_factor_reaches_it(fit, columns):
    """It starts with the diagonal, which knows nothing of the factor. The wider one can have no matrix."""
    random = np.random.default_rng(2)
    x = random.standard_normal((200, columns)) + random.standard_normal((200, 1))
    y = x[:, :4].argmax(axis=1)
    ours = fit(x, y, alpha=1e-4, standardize=False, folds=0)
    values, vectors = np.linalg.eigh(x @ x.T)  # the same problem, within the rows' own span
    best = least(vectors * np.sqrt(values), y, 1e-4, solver="newton-cg")
    assert ours.converged
    assert objective(x, y, ours.weights, ours.intercept, 1e-4) == pytest.approx(best, rel=1e-6)


@pytest.mark.slow
def test_text_with_many_classes_and_little_penalty_does_not_crawl(fit):
    random = np.random.default_rng(0)
    y = np.arange(1200) % 60
    common, own = random.zipf(1.3, (1200, 8)) % 2000, y[:, None] * 30 + random.zipf(1.5, (1200, 3)) % 60
    x = sparse.csr_array((np.full(13_200, 0.3), (np.arange(13_200) // 11, np.hstack([common, own]).ravel())))
    ours = fit(x, y, alpha=3e-7, folds=0)
    assert ours.converged and ours.iterations < 300


@pytest.mark.parametrize("l1_ratio", [0.2, 0.9, 1])
@pytest.mark.parametrize("classes", [3, 6])
def test_the_best_shift_has_the_least_penalty(problem, as_rows, classes, l1_ratio):
    settings = FitSettings(alpha=1, l1_ratio=l1_ratio)
    built = build_objective(
        as_rows(*problem(columns=1, classes=classes)), classes, np.ones(1, bool), settings
    )
    theta = np.random.default_rng(0).exponential(3, built.shape)
    best = built.at(built.best_shift(theta.copy()))
    assert best.loss == pytest.approx(built.at(theta).loss)
    assert all(
        best.value <= built.at(best.theta + np.array([[0], [c]])).value + 1e-12 for c in (-1, -1e-3, 1e-3, 1)
    )


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_raw_columns_of_any_scale_reach_it(fit, load):
    check(fit, *load(return_X_y=True), 1e-5)


@pytest.mark.parametrize(
    ("columns", "classes", "density"), [(100, 9, None), (2000, 4, 0.02), (2000, 2, 0.02)]
)
def test_wide_l1_meets_its_optimality_conditions(fit, problem, columns, classes, density):
    """saga is too slow for these. A gradient that matches the L1 term's slope proves the optimum."""
    x, y = problem(1500, columns, classes, density=density)
    alpha = 1e-3
    ours = fit(x, y, alpha=alpha, l1_ratio=1, standardize=False, folds=0)
    gradient = x.T @ cross_entropy_gradient(x @ ours.weights + ours.intercept, y) / len(y)
    zero = ours.weights == 0
    assert ours.converged and zero.any()
    assert np.abs(gradient[zero]).max() < alpha * 1.02
    np.testing.assert_allclose(gradient[~zero], -alpha * np.sign(ours.weights[~zero]), rtol=0.02)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("classes", [2, 4])
def test_gradient_ascent_reaches_the_same_optimum(fit, problem, classes, l1_ratio):
    x, y = problem(classes=classes)
    options = {"alpha": 0.01, "l1_ratio": l1_ratio, "folds": 0}
    x = x * [1e-3, 1, 1e4, 1, 1, 1] + [0, 1e6, 0, 0, 0, 0]
    plain, auto = fit(x, y, solver="gradient", **options), fit(x, y, **options)
    assert plain.converged and plain.iterations > auto.iterations
    assert plain.objective == pytest.approx(auto.objective, rel=1e-9)
    assert (np.diff(plain.history) <= 1e-15).all()


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_an_unfinished_fit_says_so(fit, problem, monkeypatch, alpha):
    monkeypatch.setattr(ascent, "MAX_STEPS", 5)
    ours = fit(*problem(), alpha=alpha, solver="gradient", folds=0)
    assert not ours.converged and ours.statistics is None
    assert ours.warnings[0].code == "not_converged"
    assert "did not converge" in str(ours.warnings[0])


def test_standardising_is_a_fit_on_standardised_columns(fit, problem):
    x, y = problem()
    x, weight = x * [1e-3, 1, 1e4, 1, 5, 1], np.random.default_rng(0).exponential(size=len(y))
    deviations = np.sqrt(np.cov(x.T, aweights=weight, ddof=0).diagonal())
    ours = fit(x, y, alpha=0.1, weight=weight, folds=0)
    assert ours.objective == pytest.approx(least(x / deviations, y, 0.1, weight=weight), rel=1e-9)


def test_balanced_classes_match_scikit_learn(fit, problem):
    x, y = problem()
    ours = fit(x, y, alpha=0.01, class_weight="balanced", standardize=False, folds=0)
    peer = LogisticRegression(C=0.5, class_weight="balanced", solver="newton-cholesky", tol=1e-12).fit(x, y)
    np.testing.assert_allclose(ours.weights, peer.coef_.T, atol=1e-8)


@pytest.mark.parametrize(("classes", "alpha"), [(2, 0.01), (4, 0)])
def test_a_distribution_is_a_weighted_row_for_each_class(fit, problem, classes, alpha):
    x, _ = problem(80)
    y = np.random.default_rng(0).dirichlet(np.ones(classes), 80)
    soft = fit(x, y, alpha=alpha)
    hard = fit(x.repeat(classes, axis=0), np.tile(range(classes), 80), weight=y.ravel(), alpha=alpha, folds=0)
    np.testing.assert_allclose(soft.weights, hard.weights, atol=1e-9)
    assert soft.validation.log_loss > soft.objective


def test_sparse_terms_are_never_made_dense(fit):
    """Dense, these would take 80 GB."""
    x = sparse.random_array((20_000, 500_000), density=1e-5, rng=0, format="csr")
    assert fit(x, np.arange(20_000) % 2, alpha=1e-3, folds=0).converged


class Remote(LocalRows):
    """Sends every function and result through pickle, as a cluster would."""

    def reduce(self, fn):
        return pickle.loads(pickle.dumps(super().reduce(fn)))

    def map(self, fn):
        return Remote(self._parts, [*self._steps, pickle.loads(pickle.dumps(fn))])

    def __iter__(self):
        assert self._steps, "the trainer must not read the rows themselves"
        return super().__iter__()


@pytest.mark.parametrize(
    ("column", "settings"),
    [("weight", {"alpha": 0}), ("group", {"class_weight": "balanced"}), ("time", {"l1_ratio": 0.5})],
)
def test_the_result_does_not_depend_on_where_rows_are(as_rows, problem, column, settings):
    x, y = problem()
    columns = {column: np.arange(200, dtype=np.uint64) // 4 * (1 if column == "group" else 1.0)}
    chunks = list(as_rows(x, y, cuts=(1, 50, 50, 120), **columns))
    here, there = (
        fit_rows(rows, 3, np.ones(6), FitSettings(**settings), scorer=Scores.of)
        for rows in (as_rows(x, y, **columns), Remote([lambda: chunks]))
    )
    assert there.alpha == here.alpha
    assert there.objective == pytest.approx(here.objective, rel=1e-12)
    assert there.held_out.log_loss == pytest.approx(here.validation.log_loss, rel=1e-3)
