import json
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_iris

from polylogit.runtime.coefficients import coefficient_table


def table_of(fit, reference=0, intercept=True):
    """As it comes back from a model file: strict JSON, and float32 weights."""
    statistics = json.loads(json.dumps(fit.statistics, allow_nan=False))
    return coefficient_table(
        fit.weights.astype(np.float32), fit.intercept if intercept else None, statistics, reference
    )


def mnlogit(x, y, intercept=True):
    return sm.MNLogit(y, sm.add_constant(x) if intercept else x).fit(disp=False, tol=1e-12)


@pytest.fixture(scope="module")
def anes96():
    data = sm.datasets.anes96.load_pandas()
    return data.exog.to_numpy(), data.endog.to_numpy().astype(int)


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_anes96_matches_statsmodels(fit, anes96, solver):
    ours, theirs = fit(*anes96, alpha=0, cuts=(300, 300), solver=solver), mnlogit(*anes96)
    assert ours.log_likelihood == pytest.approx(-1461.922747, abs=1e-6)
    assert ours.converged and not ours.warnings
    table = table_of(ours)
    found, intervals = table.tests, theirs.conf_int()
    assert table.classes == [1, 2, 3, 4, 5, 6]
    for mine, expected in [
        (table.estimate, theirs.params),
        (found.std_error, theirs.bse),
        (found.z, theirs.tvalues),
        (found.p_value, theirs.pvalues),
        (found.ci_low, intervals[..., 0].T),
        (found.ci_high, intervals[..., 1].T),
        (found.odds_ratio, np.exp(theirs.params)),
    ]:
        np.testing.assert_allclose(mine, expected, rtol=1e-8)
    effects, every = theirs.get_margeff(), table_of(ours, None).tests
    np.testing.assert_allclose(every.marginal_effect[1:], effects.margeff, rtol=1e-8)
    np.testing.assert_allclose(every.marginal_effect_std_error[1:], effects.margeff_se, rtol=1e-6)
    expected_tests = {
        "observations": 944,
        "parameters": 36,
        "log_likelihood": theirs.llf,
        "null_log_likelihood": theirs.llnull,
        "lr_statistic": theirs.llr,
        "lr_df": theirs.df_model,
        "mcfadden_r2": theirs.prsquared,
        "aic": theirs.aic,
        "bic": theirs.bic,
    }
    assert {name: found.model[name] for name in expected_tests} == pytest.approx(expected_tests, rel=1e-7)
    assert found.model["lr_p_value"] == pytest.approx(theirs.llr_pvalue, rel=1e-4, abs=0)


def test_any_class_can_be_the_reference(fit, anes96):
    x, y = anes96
    ours, theirs = fit(x, y, alpha=0, folds=0), mnlogit(x, np.where(y == 3, -1, y))
    table = table_of(ours, reference=3)
    np.testing.assert_allclose(table.estimate, theirs.params, rtol=1e-8)
    np.testing.assert_allclose(table.tests.std_error, theirs.bse, rtol=1e-8)
    centring = np.kron(np.eye(7)[:, 1:] - 1 / 7, np.eye(6))
    errors = np.sqrt(np.diag(centring @ mnlogit(x, y).cov_params() @ centring.T)).reshape(7, 6).T
    np.testing.assert_allclose(table_of(ours, None).tests.std_error, errors, rtol=1e-8)


def test_a_penalised_model_has_estimates_only(fit, problem):
    ours = fit(*problem(), alpha=0.1, folds=0)
    table = coefficient_table(ours.weights, ours.intercept, ours.statistics, 1)
    assert table.tests is None and table.classes == [0, 2]
    np.testing.assert_allclose(table.estimate[1:, 1], ours.weights[:, 2] - ours.weights[:, 1])


@pytest.mark.parametrize(
    ("classes", "intercept", "rows"), [(2, True, 300), (3, False, 300), (4, True, 90_000)]
)
def test_weights_count_as_frequencies(fit, problem, classes, intercept, rows):
    x, y = problem(rows, 6, classes, density=0.6)
    counts = np.random.default_rng(0).integers(3, size=rows)
    ours = fit(
        x[:, :2].toarray(), y, extra=x[:, 2:], weight=counts * 1.0, alpha=0, folds=0, intercept=intercept
    )
    theirs = mnlogit(x.toarray().repeat(counts, axis=0), y.repeat(counts), intercept)
    table = table_of(ours, intercept=intercept)
    np.testing.assert_allclose(table.estimate, theirs.params, rtol=1e-7)
    np.testing.assert_allclose(table.tests.std_error, theirs.bse, rtol=1e-7)
    assert table.tests.model["bic"] == pytest.approx(theirs.bic)


def test_units_do_not_change_the_tests(fit, problem):
    x, y = problem()
    x = x.round(2)
    plain = table_of(fit(x, y, alpha=0, folds=0)).tests
    moved = table_of(fit(x * [100, 1e-9, 1e9, 1, 1, 1] + [1.7e9, 0, 0, 0, 0, 0], y, alpha=0, folds=0)).tests
    np.testing.assert_allclose(moved.z[1:], plain.z[1:], rtol=1e-6)


def test_collinear_terms_are_named_and_the_rest_reported(fit, problem):
    x, y = problem(columns=4)
    wide = np.c_[x, x[:, 0] + 2 * x[:, 1], np.full(len(x), 7.0), np.zeros(len(x))]
    ours = fit(wide, y, alpha=0, names=["a", "b", "c", "d", "sum", "seven", "zero"])
    (warning,) = ours.warnings
    assert warning.code == "collinear_terms" and "'sum' is a combination of 'a', 'b'." in str(warning)
    table, theirs = table_of(ours), mnlogit(x, y)
    notes = [None, "collinear", "collinear", None, None, "collinear", "constant", "constant"]
    assert table.tests.note[:, 0].tolist() == notes
    assert np.isnan(table.tests.std_error[[1, 2, 5, 6, 7]]).all()
    assert np.isnan(table.tests.marginal_effect[[0, 1, 2, 5, 6, 7]]).all()
    np.testing.assert_allclose(table.tests.std_error[[0, 3, 4]], theirs.bse[[0, 3, 4]], rtol=1e-8)
    assert not ours.weights[4:].any()
    assert ours.statistics["model"]["aic"] == pytest.approx(theirs.aic)


def test_every_level_of_a_category_is_collinear_with_the_intercept(fit, problem):
    x, y = problem(columns=1)
    ours = fit(np.c_[x, np.eye(3)[np.arange(len(x)) % 3]], y, alpha=0, folds=0)
    assert ours.statistics["notes"] == ["collinear", None, "collinear", "collinear", "collinear"]


def test_complete_separation_is_reported(fit):
    ours = fit(np.array([[-3, -2, -0.5, 0.5, 2, 3]]).T, [0, 0, 1, 1, 2, 2], alpha=0, names=["x"])
    (warning,) = ours.warnings
    assert warning.code == "separated_classes"
    assert "separated by 'x'" in str(warning) and "alpha" in str(warning)
    assert not ours.converged
    assert np.isnan(table_of(ours).tests.std_error).all()


@pytest.mark.parametrize("rows", [300, 200_000])
def test_a_separating_level_leaves_the_other_terms(fit, problem, rows):
    x, y = problem(rows, 3, 2)
    rare = np.arange(rows) == np.flatnonzero(y)[-1]
    ours = fit(np.c_[x, rare], y, alpha=0, folds=0, names=["a", "b", "c", "rare"])
    assert ours.converged and "separated by 'rare':" in str(ours.warnings[0])
    table, theirs = table_of(ours), mnlogit(x[~rare], y[~rare])
    np.testing.assert_allclose(table.estimate[:4], theirs.params, rtol=1e-7)
    np.testing.assert_allclose(table.tests.std_error[:4], theirs.bse, rtol=1e-7)
    assert np.isnan(table.tests.std_error[4]).all()
    assert table.tests.note[4, 0] == "separates the classes"


def test_one_separated_class_leaves_the_contrast_of_the_others(fit):
    x, y = load_iris(return_X_y=True)
    found = table_of(fit(x, y, alpha=0, folds=0), reference=1).tests
    assert np.isnan(found.std_error[:, 0]).all()
    np.testing.assert_allclose(found.std_error[:, [1]], mnlogit(x[y > 0], y[y > 0]).bse, rtol=1e-6)


def test_a_narrow_overlap_is_not_separation(fit):
    x = np.linspace(-1, 1, 1000)[:, None]
    y = (x[:, 0] > 0).astype(int)
    y[499:501] = 1, 0
    ours = fit(x, y, alpha=0, folds=0)
    assert ours.converged and not ours.warnings


def unbounded_terms(x, y, classes):
    """By linear programming: the terms that move in some direction that worsens no row."""
    design, eye = sm.add_constant(x, has_constant="add"), np.eye(classes)[:, 1:]
    margins = np.array(
        [np.kron(eye[k] - eye[own], row) for row, own in zip(design, y, strict=True) for k in range(classes)]
    )
    goals = np.eye(margins.shape[1])
    reach = [
        max(-linprog(sign * goal, margins, np.zeros(len(margins)), bounds=(-1, 1)).fun for sign in (1, -1))
        for goal in goals
    ]
    return np.reshape(reach, (classes - 1, -1)).T > 1e-6


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_missing_errors_agree_with_linear_programming(fit, problem, seed):
    classes = 2 + seed % 3
    x, y = problem(12 + 3 * seed, 4, classes, seed)
    x[:, 2:] = x[:, 2:] > 1.7
    found = table_of(fit(x, y, alpha=0, folds=0)).tests
    np.testing.assert_array_equal(np.isnan(found.std_error), unbounded_terms(x, y, classes))


def test_too_many_weights_is_said(fit):
    x = sparse.random_array((60, 2000), density=0.02, rng=0, format="csr")
    ours = fit(x, np.arange(60) % 3, alpha=0, folds=0)
    assert ours.statistics is None and not ours.converged
    assert [each.code for each in ours.warnings] == ["separated_classes", "no_standard_errors"]
    assert "completely separated" in str(ours.warnings[0])
    assert "4,002 weights" in str(ours.warnings[1]) and "1,500" in str(ours.warnings[1])


def test_the_table_needs_only_numpy():
    code = "import sys, polylogit.runtime.coefficients; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
