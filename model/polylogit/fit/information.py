"""The Fisher information at an unpenalised optimum: the weights' covariance, and which have none.

Without a penalty, the rows cannot tell apart the weights of collinear terms. Gram–Schmidt on the terms' Gram
matrix finds those in order, and gives an orthonormal basis T [1 + D, rank] of the rest.

The coordinates are then φ [K − 1, rank]: each class against the commonest. With the notation of `objective`,
and u = [1, x − c] T, the information per unit of weight is

    I[k, l] = Σᵢ sᵢ pᵢₖ (δₖₗ − pᵢₗ) uᵢ uᵢᵀ / Σ s

Separated classes drive some probabilities to 0, and the weights to infinity along directions that move no
others. Those are the null space of I once the vanishing probabilities are set to exactly 0. A combination
of weights has a standard error if it is orthogonal to all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.curvature import BLOCK_CELLS, complement, gram
from polylogit.fit.linear import LinearModel
from polylogit.fit.objective import Objective
from polylogit.values.merging import merge

# A combination of standardised terms, of length 1, with a mean square below this is 0 but for rounding.
MIN_MEAN_SQUARE = 1e-13
# A term with less than this share of a combination is there by rounding.
MIN_COEFFICIENT_SHARE = 1e-6

# Newton's method stops when 1e-14 of J is left to gain. A probability that is on its way to 0 then adds
# far less than the first of these to J. The second keeps a rare class of very many rows from vanishing.
VANISHING_LOSS = 1e-12
VANISHING_PROBABILITY = 1e-5
# I is at most ½, so its rounding errors are well below this.
MIN_EIGENVALUE = 1e-13


@dataclass(frozen=True)
class OrthonormalBasis:
    """A basis of the terms that are not collinear. Rows of θ are counted from the intercept, which is 0."""

    matrix: Array
    """T [1 + D, rank]. The columns of [1, X − c] T are orthonormal under the rows' weights."""
    dependencies: dict[int, list[int]]
    """For each row of θ that adds nothing, the rows that it is a combination of."""

    @classmethod
    def of(cls, objective: Objective) -> "OrthonormalBasis":
        model = objective.model(np.zeros(objective.shape))
        spread = objective.spread
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        raw_inner = objective.rows.reduce(partial(_gram, model, objective.moments.weight))
        inner = raw_inner * scale * scale[:, None]
        # Numbers go last. Where one recodes a category, leaving it out is simpler than leaving out a level.
        is_number = np.zeros(len(spread), bool)
        is_number[1 : 1 + len(objective.scaled)] = objective.scaled
        vectors = np.zeros_like(inner)
        images = np.zeros_like(inner)
        rank = 0
        dependencies = {}
        for term in sorted(np.flatnonzero(spread).tolist(), key=lambda term: is_number[term]):
            v = np.zeros(len(spread))
            v[term] = 1
            for _ in range(2):  # the second round removes what rounding left of the first
                v -= (images[:rank] @ v) @ vectors[:rank]
            image = inner @ v
            square = v @ image
            if square > MIN_MEAN_SQUARE * (v @ v):
                vectors[rank] = v / square**0.5
                images[rank] = image / square**0.5
                rank += 1
            else:
                combination = _terms_in(v, scale, objective.centre)
                dependencies[term] = [other for other in combination if other != term]
        return cls((vectors[:rank] * scale).T, dependencies)

    @property
    def collinear(self) -> list[int]:
        """The rows of θ that take part in any dependency."""
        return sorted(set(self.dependencies).union(*self.dependencies.values()))


def _gram(model: LinearModel, total_weight: float, chunk: Chunk) -> Array:
    rows = np.flatnonzero(chunk.weights)
    return gram(model, chunk, rows, np.sqrt(chunk.weights[rows] / total_weight)[None])


def _terms_in(v: Array, scale: Array, centre: Array) -> list[int]:
    """Return the rows of θ in a combination that is 0. The intercept is one, unless their means cancel."""
    largest = np.abs(v).max()
    terms = np.flatnonzero(np.abs(v[1:]) > MIN_COEFFICIENT_SHARE * largest)
    rows = [int(term) + 1 for term in terms]
    means = (v[1:] * scale[1:] * centre)[terms]
    rounding = MIN_COEFFICIENT_SHARE * np.abs(means).sum() + MIN_COEFFICIENT_SHARE**2 * largest
    if abs(means.sum()) > rounding:
        return [0, *rows]
    return rows


@dataclass(frozen=True)
class FisherInformation:
    root: Array
    """[K, rank, m]. Flattened to R [K · rank, m], the covariance of φ is R Rᵀ. The commonest class's is 0."""
    separating: Array
    """[K, rank, n], orthonormal directions in which the likelihood only rises."""
    effects: Array
    """[D, K], the mean of ∂p/∂x over the rows."""
    effect_errors: Array
    """[D, K], their standard errors by the delta method."""

    @classmethod
    def at(cls, objective: Objective, theta: Array, basis: OrthonormalBasis) -> "FisherInformation":
        moments = objective.moments
        rank = basis.matrix.shape[1]
        others = np.delete(np.arange(objective.classes), moments.class_weights.argmax())
        weights = objective.coefficients(theta)[0]
        blocks = partial(_row_blocks, objective.model(theta), basis.matrix, moments.weight)
        full, limit = objective.rows.reduce(partial(_informations, blocks, others))
        values, vectors = np.linalg.eigh(limit)
        finite = vectors[:, values > MIN_EIGENVALUE]
        null = vectors[:, values <= MIN_EIGENVALUE]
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


_RowBlocks = partial[Iterator[tuple[Array, Array, Array]]]


def _row_blocks(
    model: LinearModel, basis: Array, weight: float, chunk: Chunk
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield a few rows at a time: their fractions of the total weight [n], p [n, K] and u [n, rank]."""
    rows = np.flatnonzero(chunk.weights)
    step = BLOCK_CELLS // (len(basis) * model.classes)
    for start in range(0, len(rows), step):
        block = chunk[rows[start : start + step]]
        yield block.weights / weight, model.probabilities(block).T, model.design(block) @ basis


def _informations(blocks: _RowBlocks, classes: Array, chunk: Chunk) -> Any:
    """Return a chunk's part of I as it is, and in the limit where the vanishing probabilities are 0."""
    total = None
    for row_fractions, p, u in blocks(chunk):
        is_vanishing = (p < VANISHING_PROBABILITY) & (p * row_fractions[:, None] < VANISHING_LOSS)
        full = _information(row_fractions, p, u, classes)
        limit = full
        if is_vanishing.any():
            limit = _information(row_fractions, p * ~is_vanishing, u, classes)
        total = merge(total, (full, limit))
    return total


def _information(row_fractions: Array, p: Array, u: Array, classes: Array) -> Array:
    a = _outer(p[:, classes] * np.sqrt(row_fractions)[:, None], u)
    matrix = -(a.T @ a)
    blocks = matrix.reshape(len(classes), u.shape[1], len(classes), u.shape[1])
    for position, variances in enumerate((p.T * complement(p.T))[classes] * row_fractions):
        blocks[position, :, position] = (u.T * variances) @ u
    return np.asarray(matrix)


def _effect_sums(blocks: _RowBlocks, weights: Array, chunk: Chunk) -> Any:
    """Return a chunk's part of the means of the softmax Jacobian [K, K], and of eⱼₖ pₗ u [D, K, K, rank]."""
    total = None
    for row_fractions, p, u in blocks(chunk):
        weighted = p * row_fractions[:, None]
        effects = weighted[:, None] * (weights - (p @ weights.T)[:, :, None])
        products = effects.reshape(len(p), -1).T @ _outer(p, u)
        jacobian = np.diag(weighted.sum(axis=0)) - weighted.T @ p
        total = merge(total, (jacobian, products.reshape(*weights.shape, p.shape[1], u.shape[1])))
    return total


def _outer(left: Array, right: Array) -> Array:
    """Return the outer product of each pair of rows, flattened."""
    return np.asarray(left[:, :, None] * right[:, None]).reshape(len(left), -1)
