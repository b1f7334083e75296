"""Fits under bounds, against SciPy's L-BFGS-B on an objective that is written out again here."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from polylogit.fit.fitting import fit_rows
from polylogit.fit.settings import FitSettings

SIGNS = np.array([1, 1, 1, -1, -1, -1, 0, 0], np.int8)


def least_value(x, y, alpha, l1_ratio, units):
    """Each weight is the difference of two that are at least 0, which makes the L1 term smooth."""
    signs = np.pad(SIGNS, (0, x.shape[1] - len(SIGNS)))

    def objective(parts):
        up, down = np.split(parts[1:], 2)
        weights = up - down
        z = parts[0] + x @ weights
        residuals = (expit(z) - y) / len(y)
        ridge = alpha * (1 - l1_ratio) / 2 * units**2
        lasso = alpha * l1_ratio * units
        value = np.mean(np.logaddexp(0, z) - y * z) + ridge @ weights**2 / 2 + lasso @ (up + down)
        slopes = x.T @ residuals + ridge * weights
        return value, np.concatenate([[residuals.sum()], slopes + lasso, lasso - slopes])

    bounds = [(None, None), *((0, 0 if sign < 0 else None) for sign in [*signs, *-signs])]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    return minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options).fun


def bounded_fit(rows, **settings):
    return fit_rows(rows, 2, np.ones(len(SIGNS), bool), FitSettings(**settings), signs=SIGNS)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("alpha", "l1_ratio", "solver"),
    [(0, 0, "auto"), (0.01, 0, "auto"), (0.01, 0.5, "auto"), (0.01, 1, "auto"), (0.01, 0.5, "gradient")],
)
def test_the_optimum_is_scipys(problem, as_rows, seed, alpha, l1_ratio, solver):
    x, y = problem(400, len(SIGNS), 2, seed)
    fit = bounded_fit(as_rows(x, y, cuts=(150,)), alpha=alpha, l1_ratio=l1_ratio, solver=solver, folds=0)
    weights = fit.weights[:, 1]
    assert fit.converged
    assert (weights * SIGNS >= 0).all()
    assert (weights[SIGNS != 0] == 0).any()
    assert fit.objective == pytest.approx(least_value(x, y, alpha, l1_ratio, x.std(axis=0)), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_kkt_conditions_hold(problem, as_rows, seed):
    x, y = problem(400, len(SIGNS), 2, seed)
    fit = bounded_fit(as_rows(x, y), alpha=0.01, folds=0)
    weights = 2 * fit.weights[:, 1]
    residuals = expit(x @ weights + 2 * fit.intercept[1]) - y
    slopes = x.T @ residuals / len(y) + 0.01 / 2 * x.var(axis=0) * weights
    np.testing.assert_allclose(slopes[weights != 0], 0, atol=1e-8)
    assert ((slopes * SIGNS)[weights == 0] > 0).all()


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_the_optimum_is_reached_beside_many_sparse_terms(problem, as_rows, l1_ratio):
    x, y = problem(3000, len(SIGNS), 2)
    extra = sparse.random_array((3000, 2000), density=0.005, format="csr", rng=0)
    fit = bounded_fit(as_rows(x, y, extra=extra), alpha=0.001, l1_ratio=l1_ratio, folds=0)
    units = np.append(x.std(axis=0), np.ones(2000))
    least = least_value(sparse.hstack([x, extra], format="csr"), y, 0.001, l1_ratio, units)
    assert fit.objective == pytest.approx(least, rel=1e-6)


def test_each_fold_is_bounded_too(as_rows):
    x = np.random.default_rng(0).normal(size=(500, len(SIGNS)))
    fit = bounded_fit(as_rows(x, (x[:, 0] < 0).astype(int)))
    assert fit.validation.log_loss > 0.68


def test_a_weight_at_its_bound_gives_no_standard_errors(problem, as_rows):
    fit = bounded_fit(as_rows(*problem(400, len(SIGNS), 2)), alpha=0)
    assert fit.statistics is None
    [warning] = fit.warnings
    assert warning.code == "no_standard_errors"
    assert f"'c{1 + np.flatnonzero(fit.weights[:, 1] == 0)[0]}'" in str(warning)


def test_bounds_that_are_not_reached_leave_the_standard_errors(fit, as_rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, len(SIGNS)))
    y = (x @ SIGNS > random.logistic(size=500)).astype(int)
    bounded = bounded_fit(as_rows(x, y), alpha=0).statistics
    np.testing.assert_allclose(bounded["std_errors"], fit(x, y, alpha=0).statistics["std_errors"], rtol=1e-6)


@pytest.mark.parametrize("place", [0, 3])
def test_a_copy_of_a_bounded_column_may_do_what_the_bound_forbids(as_rows, place):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, len(SIGNS)))
    x[:, -1] = x[:, place]
    y = (-SIGNS[place] * x[:, place] > random.logistic(size=500)).astype(int)
    fit = bounded_fit(as_rows(x, y), alpha=0, folds=0)
    assert fit.objective == pytest.approx(least_value(x, y, 0, 0, x.std(axis=0)), rel=1e-6)
