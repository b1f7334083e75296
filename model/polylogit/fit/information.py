"""What the rows say about the weights at the optimum: their covariance, and where they say nothing.

The coordinates are φ [K − 1, rank]: each class against the commonest, in the orthonormal `Basis`. With
u = [1, x − c] T, the information per unit of weight is

    I[k, l] = Σᵢ sᵢ pᵢₖ (δₖₗ − pᵢₗ) uᵢ uᵢᵀ / Σ s

Separated classes drive some probabilities to 0, and the weights to infinity along directions that move no
others. Those are the null space of I once the vanishing probabilities are set to exactly 0. A combination
of weights has a standard error if it is orthogonal to all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.collinearity import Basis
from polylogit.fit.curvature import BLOCK_CELLS, complement
from polylogit.fit.linear import Linear
from polylogit.fit.objective import Objective
from polylogit.merging import merge

# Newton's method stops when 1e-14 of J is left to gain. A probability that is on its way to 0 then adds
# far less than the first of these to J. The second keeps a rare class of very many rows from vanishing.
VANISHING_LOSS = 1e-12
VANISHING_PROBABILITY = 1e-5
# I is at most ½, so its rounding errors are well below this.
LEAST_EIGENVALUE = 1e-13


@dataclass(frozen=True)
class Information:
    root: Array
    """[K, rank, m]. Flattened to R [K · rank, m], the covariance of φ is R Rᵀ. The commonest class's is 0."""
    separating: Array
    """[K, rank, n], orthonormal directions in which the likelihood only rises."""
    effects: Array
    """[D, K], the mean of ∂p/∂x over the rows."""
    effect_errors: Array
    """[D, K], their standard errors by the delta method."""

    @classmethod
    def at(cls, objective: Objective, theta: Array, basis: Basis) -> "Information":
        moments = objective.moments
        rank = basis.matrix.shape[1]
        others = np.delete(np.arange(objective.classes), moments.class_weights.argmax())
        weights = objective.coefficients(theta)[0]
        blocks = partial(_blocks, objective.model(theta), basis.matrix, moments.weight)
        full, limit = objective.rows.reduce(partial(_informations, blocks, others))
        values, vectors = np.linalg.eigh(limit)
        finite = vectors[:, values > LEAST_EIGENVALUE]
        null = vectors[:, values <= LEAST_EIGENVALUE]
        values, vectors = np.linalg.eigh(finite.T @ full @ finite)

        def by_class(columns: Array) -> Array:
            padded = np.zeros((objective.classes, rank, columns.shape[1]))
            padded[others] = columns.reshape(len(others), *padded.shape[1:])
            return padded

        root = by_class(finite @ vectors / np.sqrt(values * moments.weight))
        jacobian, products = objective.rows.reduce(partial(_effect_sums, blocks, weights))
        # The effect of term j on class k is e = pₖ (wⱼₖ − p · wⱼ), and ∂eₖ/∂zₗ = δₖₗ eₖ − pₗ eₖ − pₖ eₗ.
        slopes = jacobian[:, :, None] * basis.matrix[1:, None, None] - products - products.swapaxes(1, 2)
        own = np.arange(objective.classes)
        slopes[:, own, own] += products.sum(axis=2)
        errors = np.linalg.norm(np.tensordot(slopes, root), axis=2)
        return cls(root, by_class(null), weights @ jacobian, errors)


Blocks = partial[Iterator[tuple[Array, Array, Array]]]


def _blocks(model: Linear, basis: Array, weight: float, chunk: Chunk) -> Iterator[tuple[Array, Array, Array]]:
    """A few rows at a time: their shares of the weight [n], p [n, K] and u [n, rank]."""
    rows = np.flatnonzero(chunk.weights)
    step = BLOCK_CELLS // (len(basis) * model.classes)
    for start in range(0, len(rows), step):
        block = chunk[rows[start : start + step]]
        yield block.weights / weight, model.probabilities(block).T, model.design(block) @ basis


def _informations(blocks: Blocks, classes: Array, chunk: Chunk) -> tuple[Array, Array]:
    """I as it is, and in the limit where the vanishing probabilities are 0."""

    def both(shares: Array, p: Array, u: Array) -> tuple[Array, Array]:
        vanishing = (p < VANISHING_PROBABILITY) & (p * shares[:, None] < VANISHING_LOSS)
        full = _information(shares, p, u, classes)
        return full, _information(shares, p * ~vanishing, u, classes) if vanishing.any() else full

    return reduce(merge, (both(*block) for block in blocks(chunk)), None)  # type: ignore[no-any-return]


def _information(shares: Array, p: Array, u: Array, classes: Array) -> Array:
    a = _outer(p[:, classes] * np.sqrt(shares)[:, None], u)
    matrix = -(a.T @ a)
    blocks = matrix.reshape(len(classes), u.shape[1], len(classes), u.shape[1])
    for place, variances in enumerate((p.T * complement(p.T))[classes] * shares):
        blocks[place, :, place] = (u.T * variances) @ u
    return np.asarray(matrix)


def _effect_sums(blocks: Blocks, weights: Array, chunk: Chunk) -> tuple[Array, Array]:
    """The means of the softmax Jacobian [K, K], and of eⱼₖ pₗ u [D, K, K, rank]."""

    def sums(shares: Array, p: Array, u: Array) -> tuple[Array, Array]:
        weighted = p * shares[:, None]
        effects = weighted[:, None] * (weights - (p @ weights.T)[:, :, None])
        products = effects.reshape(len(p), -1).T @ _outer(p, u)
        jacobian = np.diag(weighted.sum(axis=0)) - weighted.T @ p
        return jacobian, products.reshape(*weights.shape, p.shape[1], u.shape[1])

    return reduce(merge, (sums(*block) for block in blocks(chunk)), None)  # type: ignore[no-any-return]


def _outer(left: Array, right: Array) -> Array:
    """Row by row, flattened."""
    return np.asarray(left[:, :, None] * right[:, None]).reshape(len(left), -1)
