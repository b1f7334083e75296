"""Blocks: some terms whose weights share a penalty, in coordinates where that penalty is plain.

A block's weights are Tθ, and its penalty is λ‖θ‖² / 2 against the loss summed over the rows. That is a normal
prior with the covariance TTᵀ / λ. T's columns are turned so that the loss's curvature is nearly diagonal in θ
too. With that diagonal d and the gradient g, what a block is worth and its best λ are then simple sums.

A monotone block bounds θ, and turning T would lose the bounds. So it keeps its columns' correlations instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.chunk import Array
from polylogit.fit.texts import TextTerms

PENALTIES = np.logspace(-2, 4.5, 14)  # those that `gains` tries
NO_CURVATURE = 1e-6  # what is left of a constant by rounding is less
MOST_CHANGE = 10  # of a penalty, in one update


@dataclass(frozen=True, eq=False)
class Block:
    family: str
    """Blocks of one family draw each other's penalties together."""
    places: Array
    """Its rows in the weights [1 + D, C], where 0 is the intercept."""
    basis: Any
    """Tᵀ, as a SciPy CSR matrix [directions, places]."""
    penalty: float
    theta: Array
    """[directions, C]"""
    overlap: Array | float = 1.0
    """[directions, 1]: the curvature along each, as a share of what its terms' own curvatures add up to."""
    fixed: bool = False
    """Whether `update_penalties` leaves its penalty alone."""
    text: TextTerms | None = None
    """Of a text's block, whose penalty ties its words to their grams. Its T is the identity."""
    signs: Array | int = 0
    """The sign that each direction's θ must keep, or 0."""
    correlations: Array | None = None
    """[directions, directions]: of the loss's curvature, where that is far from diagonal."""

    def hessian(self, curvature: Array) -> Array:
        """Of the loss, from its diagonal [directions, 1] and the `correlations`."""
        roots = np.sqrt(curvature)
        return np.asarray(roots * self.correlations * roots.T)


def whiten(root: Array, curvature: Array, least: float = -np.inf) -> Array:
    """T, from the prior's square root and the curvature along its columns. The most curved come first.

    Directions with less than `least` times the largest curvature are dropped: the rows say nothing of them.
    """
    sizes, turn = np.linalg.eigh(curvature)
    return np.asarray(root @ turn[:, sizes > least * max(sizes[-1], NO_CURVATURE)][:, ::-1])


def without_margins(root: Array, margins: Array, curvature: Array, slack: float) -> Array:
    """The prior's square root, less what the columns of `margins` can express: other blocks fit those.

    `curvature` is among the terms. The `slack` leaves a margin alone where it has hardly any.
    """
    overlap = margins.T @ curvature
    ease = slack * np.eye(len(overlap))
    return np.asarray(root - margins @ np.linalg.solve(overlap @ margins + ease, overlap @ root))


def as_basis(t: Array) -> Any:
    places, directions = t.shape
    indices = np.tile(np.arange(places, dtype=np.int32), directions)
    starts = np.arange(directions + 1, dtype=np.int32) * places
    return sparse.csr_array((t.T.ravel(), indices, starts), (directions, places))


def gains(gradient: Array, curvature: Array) -> Array:
    """[PENALTIES, ...]: how far each direction raises the log evidence, by Laplace's approximation.

    Both arguments have the classes last. What noise alone would gain is taken off, so that noise scores 0.
    """
    penalties = PENALTIES.reshape(-1, *[1] * gradient.ndim).astype(gradient.dtype)
    each = gradient**2 / (curvature + penalties) - np.log1p(curvature / penalties)
    return np.asarray(each.sum(axis=-1) * (_free_share(gradient.shape[-1]) / 2))


def freedom(block: Block, curvature: Array) -> float:
    """How many numbers the rows, and not the prior, decide in it. One that is at its bound is not."""
    is_free = (block.theta[:, 0] != 0) | (block.signs == 0)
    if block.correlations is not None:
        curvature = np.linalg.eigvalsh(block.hessian(curvature)[is_free][:, is_free]).clip(0)[:, None]
    elif not is_free.all():
        curvature = curvature[is_free]
    return float((curvature / (curvature + block.penalty)).sum() * _free_share(curvature.shape[1]))


def _free_share(columns: int) -> float:
    """Shifting every class alike changes nothing, so K columns hold K − 1 free ones."""
    return 1 - 1 / columns if columns > 1 else 1


def update_penalties(blocks: Sequence[Block], curvatures: Sequence[Array]) -> list[Block]:
    """One step of MacKay's update, λ = freedom / ‖θ‖². A block's family counts as one further observation."""
    freedoms = np.array([freedom(block, d) for block, d in zip(blocks, curvatures, strict=True)])
    sizes = np.array([np.vdot(block.theta, block.theta) for block in blocks])
    families = np.array([block.family for block in blocks])
    updated = []
    for block, own_freedom, size in zip(blocks, freedoms, sizes, strict=True):
        kin = families == block.family
        if not block.fixed and sizes[kin].any() and freedoms[kin].any():
            best = (own_freedom + 1) / (size + sizes[kin].sum() / freedoms[kin].sum())
            best = min(max(best, block.penalty / MOST_CHANGE), block.penalty * MOST_CHANGE)
            block = replace(block, penalty=float(best))
        updated.append(block)
    return updated
