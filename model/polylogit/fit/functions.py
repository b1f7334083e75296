"""The mathematics of softmax regression on plain arrays. Classes run along the last axis.

    pᵢ = exp(zᵢ) / Σⱼ exp(zⱼ)      H(y, p) = −Σᵢ yᵢ ln pᵢ
    ∂pᵢ/∂zⱼ = pᵢ (δᵢⱼ − pⱼ)        ∂H/∂z = p − y

Every function takes logits z, and is finite for any finite z.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polylogit.errors import PolylogitError

Floats = NDArray[np.float64]


def log_softmax(logits: ArrayLike) -> Floats:
    """Return ln p. Subtracting the largest logit changes no probability, and keeps exp from overflowing."""
    z = np.asarray(logits, dtype=np.float64)
    z = z - z.max(axis=-1, keepdims=True)
    return np.asarray(z - np.logaddexp.reduce(z, axis=-1, keepdims=True))


def softmax(logits: ArrayLike) -> Floats:
    """Return the probabilities p of logits [..., K]."""
    return np.exp(log_softmax(logits))


def sigmoid(logit: ArrayLike) -> Floats:
    """Return 1 / (1 + exp(−z)), which is the second of the two probabilities softmax([0, z])."""
    return np.exp(-np.logaddexp(0.0, -np.asarray(logit, dtype=np.float64)))


def cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Floats:
    """Return H(y, softmax(z)) for each row. Targets are class indices [...] or distributions [..., K]."""
    log_p = log_softmax(logits)
    y = _distributions(targets, log_p.shape)
    return np.einsum("...k,...k", y, np.where(y > 0, -log_p, 0.0))  # type: ignore[no-any-return]


def softmax_jacobian(logits: ArrayLike) -> Floats:
    """Return ∂p/∂z = diag(p) − p pᵀ for each row, as [..., K, K]."""
    p = softmax(logits)
    return p[..., :, None] * (np.eye(p.shape[-1]) - p[..., None, :])


def cross_entropy_gradient(logits: ArrayLike, targets: ArrayLike) -> Floats:
    """Return ∂H/∂z = p − y for each row. Targets are as for `cross_entropy`."""
    p = softmax(logits)
    return p - _distributions(targets, p.shape)


def _distributions(targets: ArrayLike, shape: tuple[int, ...]) -> Floats:
    y = np.asarray(targets)
    if y.shape == shape:
        return y.astype(np.float64)
    classes = np.arange(shape[-1])
    if y.shape != shape[:-1] or not np.isin(y, classes).all():
        raise PolylogitError(
            f"targets must be class indices from 0 to {shape[-1] - 1} with shape {shape[:-1]}, "
            f"or distributions with shape {shape}"
        )
    return np.asarray(y[..., None] == classes, dtype=np.float64)
