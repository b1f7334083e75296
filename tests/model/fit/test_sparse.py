"""Sparse terms that are too many for a Hessian to be the first choice."""

import numpy as np
import pytest
from scipy import sparse

from polylogit import SoftmaxRegression, cross_entropy


def objective(model, x, y):
    return (
        cross_entropy(x @ model.coef_.T + model.intercept_, y).mean()
        + model.alpha / 2 * np.square(model.coef_).sum()
    )


@pytest.mark.parametrize("is_collinear", [False, True])
def test_they_reach_the_optimum_of_the_same_terms_made_dense(is_collinear):
    """Collinear terms of unlike sizes are more than a diagonal can solve."""
    random = np.random.default_rng(0)
    x = sparse.random_array((300, 240), density=0.1, rng=random).toarray()
    y = (x @ random.normal(size=(240, 3)) + random.gumbel(size=(300, 3))).argmax(axis=1)
    x[:, 0] = 5 + random.normal(size=300)  # which overlaps the intercept
    if is_collinear:
        x[:, 120:] = x[:, :120] * (1 + 0.05 * x[:, 120:])
        x *= 1000 ** random.random(240)
    dense = SoftmaxRegression(1e-3, standardize=False).fit(x, y)
    found = SoftmaxRegression(1e-3).fit(sparse.csr_array(x), y)
    assert objective(found, x, y) == pytest.approx(objective(dense, x, y), rel=1e-6)
    assert found.n_iter_ < (300 if is_collinear else 30)
