from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from polylogit.fit.curvature import HessianEstimate, HessianLayout
from polylogit.fit.functions import cross_entropy
from polylogit.fit.objective import build_objective
from polylogit.fit.settings import FitSettings


def differences(function, theta, step=1e-6):
    nudges = np.eye(theta.size).reshape(-1, *theta.shape) * step
    return np.array([(function(theta + nudge) - function(theta - nudge)) / (2 * step) for nudge in nudges])


@pytest.fixture(params=[(2, False, True), (2, True, False), (4, False, False), (4, True, True)])
def built(request, as_rows):
    """An objective with weights, dense and sparse terms and an empty chunk; a θ; and J written plainly."""
    classes, soft, intercept = request.param
    random = np.random.default_rng(classes)
    x, extra = random.normal(3, 2, (40, 3)), sparse.random_array((40, 2), density=0.4, rng=1, format="csr")
    y = random.dirichlet(np.ones(classes), 40) if soft else random.integers(classes, size=40)
    weight = random.integers(4, size=40).astype(float)
    rows = as_rows(x, y, cuts=(7, 7, 30), extra=extra, weight=weight)
    objective = build_objective(
        rows, classes, np.array([True, True, False]), FitSettings(alpha=0.3, intercept=intercept)
    )
    deviations = np.sqrt(np.cov(x.T, aweights=weight, ddof=0).diagonal())

    def plain(theta):
        w, b = objective.coefficients(theta)
        loss = np.average(cross_entropy(np.c_[x, extra.toarray()] @ w + b, y), weights=weight)
        return loss + 0.3 / 2 * np.square(w.T * [*deviations[:2], 1, 1, 1]).sum()

    return objective, random.normal(scale=0.3, size=objective.shape), plain


def test_value_is_the_documented_objective(built):
    objective, theta, plain = built
    assert objective.at(theta).value == pytest.approx(plain(theta), rel=1e-12)
    assert objective.at(theta.astype(np.float32)).value == pytest.approx(plain(theta), rel=1e-6)


def test_gradient_matches_finite_differences(built):
    objective, theta, plain = built
    expected = differences(plain, theta).reshape(theta.shape)
    expected[0] *= objective.settings.intercept
    np.testing.assert_allclose(objective.at(theta).gradient, expected, atol=1e-7)


def test_hessian_matches_finite_differences(built):
    objective, theta, _ = built
    v = np.random.default_rng(0).standard_normal(theta.shape)
    v -= v.mean(axis=1, keepdims=True) * objective.zero_sum
    expected = (objective.at(theta + 1e-6 * v).gradient - objective.at(theta - 1e-6 * v).gradient) / 2e-6
    level = replace(objective.at(theta), gradient=0 * theta)  # a steep slope would raise the diagonal
    product = HessianEstimate.at(objective, level, HessianLayout.exact(objective), seed=0).times(v)
    moving = objective.spread > 0
    np.testing.assert_allclose(product[moving], expected[moving], atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_logits_stay_finite(built, dtype):
    objective, theta, plain = built
    point = objective.at((1e4 * theta).astype(dtype))
    assert point.value == pytest.approx(plain(1e4 * theta), rel=1e-5)
    assert np.isfinite(point.gradient).all()
