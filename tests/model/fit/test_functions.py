import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special

from polylogit import (
    PolylogitError,
    cross_entropy,
    cross_entropy_gradient,
    sigmoid,
    softmax,
    softmax_jacobian,
)


def logits(limit):
    return arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.floats(-limit, limit))


@given(logits(1e4), st.floats(-1e3, 1e3))
def test_softmax_matches_scipy_and_ignores_a_shift(z, shift):
    np.testing.assert_allclose(softmax(z), special.softmax(z, axis=1), atol=1e-14)
    np.testing.assert_allclose(softmax(z + shift), softmax(z), atol=1e-10)


@given(logits(1e4))
def test_everything_is_finite(z):
    y = z.argmin(axis=1)
    np.testing.assert_allclose(cross_entropy(z, y), special.logsumexp(z, axis=1) - z.min(axis=1), atol=1e-9)
    assert np.isfinite(softmax_jacobian(z)).all() and np.isfinite(cross_entropy_gradient(z, y)).all()


@given(st.floats(-1e4, 1e4), st.sampled_from([-1, 1]))
def test_two_classes_are_the_sigmoid_model(z, y):
    assert sigmoid(z) == pytest.approx(special.expit(z)) == pytest.approx(softmax([0, z])[1])
    assert cross_entropy([0, z], int(y > 0)) == pytest.approx(np.logaddexp(0, -y * z))


@given(logits(10))
def test_derivatives_match_finite_differences(z):
    z, nudges = z[0], 1e-6 * np.eye(z.shape[1])
    y = softmax(z[::-1])
    np.testing.assert_allclose(
        softmax_jacobian(z), (softmax(z + nudges) - softmax(z - nudges)) / 2e-6, atol=1e-8
    )
    slopes = [(cross_entropy(z + nudge, y) - cross_entropy(z - nudge, y)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(cross_entropy_gradient(z, y), slopes, atol=1e-7)


@pytest.mark.parametrize("targets", [[0, 3], [-1, 0], [0, 1, 2], [0.5, 1]])
def test_wrong_targets_are_refused(targets):
    with pytest.raises(PolylogitError, match="class indices from 0 to 2"):
        cross_entropy(np.zeros((2, 3)), targets)
