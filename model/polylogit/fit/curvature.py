"""An estimate of the Hessian, as detailed as the problem's size allows.

With the notation of `objective` and x̃ = [1, x − c], the loss's Hessian has a block for each pair of classes:

    H[k, l] = Σᵢ sᵢ pᵢₖ (δₖₗ − pᵢₗ) x̃ᵢ x̃ᵢᵀ / Σ s        [1 + D, 1 + D]

The centred terms get matrices, in one of three layouts, and the other terms get the diagonal:

    whole      one matrix of all the blocks
    by class   the blocks H[k, k]
    shared     the mean of those, for every class

Rows are sampled in proportion to their curvature, so those that the model is sure of cost nothing.

A sparse term that has no matrix still overlaps the intercept. The diagonal of such terms is therefore taken
about each class's own `means`, which weigh the rows by their curvature.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.linear import LinearModel
from polylogit.fit.objective import Objective, Point

# Rows to draw for each term of a class's block. More would save fewer passes than they cost.
SAMPLE_ROWS_PER_TERM = 4
# The most weights for which the whole Hessian is the first choice, and the last resort.
WHOLE_WIDTH = 700
MAX_WHOLE_WIDTH = 2_500
# No one weight's Newton step may move the logits by more than this, in root mean square.
MAX_LOGIT_STEP = 10
MAX_MATRIX_CELLS = 2**24
# A matrix takes terms³ multiplications. With sparse terms or few rows, passes are too short to win that back.
CUBES_PER_CELL = 1_000
ALWAYS_WORTH_TERMS = 200
BLOCK_CELLS = 2**21
# The whole Hessian is taken from every row when that needs no more multiplications than this.
CHEAP_MULTIPLICATIONS = 2e8
MIN_CENTRED_SHARE = 1e-4  # of a term's curvature. Less is lost in float32's rounding


@dataclass(frozen=True)
class HessianLayout:
    """Which parts of the Hessian are estimated, and from how many rows."""

    kind: Literal["whole", "by class", "shared"]
    terms: int
    """The leading rows of θ that get matrices. It is 0 when even one matrix would cost too much."""
    sample: float
    """The rows to draw for each matrix."""

    @classmethod
    def choose(cls, objective: Objective, last_resort: bool = False) -> "HessianLayout":
        """Return the most detailed layout that is worth its cost, or with `last_resort` that can be had."""
        moments = objective.moments
        terms = 1 + len(objective.centre)
        affordable_terms = max(ALWAYS_WORTH_TERMS, math.cbrt(CUBES_PER_CELL * moments.cells))
        if terms > affordable_terms and not last_resort:
            terms = 1 + moments.dense_terms
        max_width = MAX_WHOLE_WIDTH if last_resort else WHOLE_WIDTH
        columns = objective.shape[1]
        width = terms * columns
        if width <= max_width and (columns == 1 or terms == objective.shape[0]):
            multiplications = max(CHEAP_MULTIPLICATIONS, 16 * moments.cells * columns)
            return cls("whole", terms, sample=max(multiplications / width**2, 40 * width))
        if terms > affordable_terms and not last_resort:
            return cls.diagonal()
        if terms > 1 and width * terms <= MAX_MATRIX_CELLS:
            return cls("by class", terms, sample=SAMPLE_ROWS_PER_TERM * terms)
        if terms > 1 and terms**2 <= MAX_MATRIX_CELLS and objective.lasso is None:
            return cls("shared", terms, sample=8 * terms)
        return cls.diagonal()

    @classmethod
    def diagonal(cls) -> "HessianLayout":
        return cls("shared", 0, 0)

    @classmethod
    def exact(cls, objective: Objective) -> "HessianLayout":
        return cls("whole", 1 + len(objective.centre), np.inf)

    def covers(self, objective: Objective) -> bool:
        """Return whether every term has a matrix, and none is left to the diagonal."""
        return self.terms == objective.shape[0]

    def is_exact(self, objective: Objective) -> bool:
        return self.kind == "whole" and self.covers(objective) and self.sample >= objective.moments.rows


@dataclass(frozen=True)
class HessianEstimate:
    """An estimate of the Hessian of the loss and the L2 term together."""

    layout: HessianLayout
    columns: int
    matrices: tuple[Array, ...]
    """A whole matrix is ordered by class, then by term."""
    diagonal: Array
    """[terms without a matrix, C]"""
    means: Array | None = None
    """[the last terms, C], less θ's own centre. Their diagonal is taken about these."""
    block_matrices: tuple[tuple[slice, Array], ...] = ()
    """For two classes: runs of θ's rows, each with a matrix that takes the place of its diagonal."""

    @classmethod
    def at(cls, objective: Objective, point: Point, layout: HessianLayout, seed: int) -> "HessianEstimate":
        moments = objective.moments
        ridge = objective.ridge
        theta = point.theta
        centred = max(layout.terms - 1, moments.dense_terms)
        model = objective.model(theta).centred_only(centred)
        mean_squares = (objective.spread**2 + ridge)[1 : 1 + centred]
        varies = objective.spread[1 : 1 + centred] > 0
        rarity = np.divide(1, mean_squares, out=np.zeros_like(mean_squares), where=varies)
        # An L1 term keeps most entries at 0, where they overlap nothing.
        centres_sparse_terms = objective.settings.intercept and objective.lasso is None
        sums = _HessianSums(model, layout, moments.weight, moments.rows, rarity, seed, centres_sparse_terms)
        matrices, diagonal, overlap = objective.rows.reduce(sums)
        means = None
        if overlap is not None:
            means = _centre_diagonal(diagonal, *overlap)
            if len(objective.centre) > centred:
                means -= objective.centre[centred:, None]
        for matrix in matrices:
            if layout.kind == "whole":
                matrix += np.kron(_ridge_coupling(objective), np.diag(ridge[: layout.terms]))
            else:
                np.fill_diagonal(matrix, matrix.diagonal() + ridge[: layout.terms])
        diagonal += ridge[layout.terms :, None]
        # Where a class's probabilities have saturated, Newton's step would be astronomical.
        floor = np.abs(point.gradient) * (objective.spread[:, None] / MAX_LOGIT_STEP).astype(theta.dtype)
        np.maximum(diagonal, floor[layout.terms :], out=diagonal)
        curvature = cls(layout, theta.shape[1], matrices, diagonal, means)
        for matrix, own_floor in zip(matrices, curvature.split(floor), strict=True):
            if own_floor.ndim == 2:  # a matrix that the classes share
                own_floor = own_floor.max(axis=1)
            np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), own_floor))
        return curvature

    @cached_property
    def entries(self) -> Array:
        """The diagonal, in θ's shape."""
        ones = self.split(np.ones((self.layout.terms, self.columns), self.diagonal.dtype))
        parts = [(part.T * matrix.diagonal()).T for matrix, part in zip(self.matrices, ones, strict=True)]
        return np.vstack([self.join(parts), self.diagonal])

    def times(self, v: Array) -> Array:
        """Return H v, for v in θ's shape."""
        terms = self.layout.terms
        parts = self.split(v)
        head = self.join([matrix @ part for matrix, part in zip(self.matrices, parts, strict=True)])
        product = np.vstack([head, self.diagonal * v[terms:]])
        for rows, matrix in self.block_matrices:
            product[rows] = matrix @ v[rows]
        return product

    def split(self, v: Array) -> list[Array]:
        """Return the part of v [1 + D, C] that each matrix multiplies."""
        head = v[: self.layout.terms]
        if self.layout.kind == "whole":
            return [head.T.ravel()]
        if self.layout.kind == "by class":
            return list(head.T)
        return [head]

    def join(self, parts: list[Array]) -> Array:
        """Undo `split`."""
        if self.layout.kind == "shared":
            return parts[0]
        return np.concatenate(parts).reshape(self.columns, -1).T


def _centre_diagonal(diagonal: Array, intercept: Array, overlap: Array) -> Array:
    """Return the last terms' means, from H[0, 0] and H[term, 0], and centre their diagonal in place."""
    means: Array = overlap / np.where(intercept > 0, intercept, np.inf)
    own = diagonal[-len(means) :]
    np.maximum(own - overlap * means, MIN_CENTRED_SHARE * own, out=own)
    return means


def _ridge_coupling(objective: Objective) -> Array:
    """Return the L2 term's Hessian among the classes [C, C].

    Where θ's rows are kept summing to 0, it too can be made blind to a shift of every class.
    """
    columns = objective.shape[1]
    return np.eye(columns) - (1 / columns if objective.zero_sum else 0)


@dataclass(frozen=True)
class _HessianSums:
    """Computes a chunk's part of the matrices, the diagonal, and sparse terms' overlap with the intercept."""

    model: LinearModel
    layout: HessianLayout
    total_weight: float
    total_rows: int
    rarity: Array
    """1 / the mean square of each centred term."""
    seed: int
    centres_sparse_terms: bool

    def __call__(self, chunk: Chunk) -> Any:
        row_fractions = (chunk.weights / self.total_weight).astype(self.model.theta.dtype)
        if not row_fractions.any():
            return None
        p = self.model.probabilities(chunk)
        variances = (p * complement(p) * row_fractions)[-self.model.theta.shape[1] :]
        overlap = None
        if (
            self.centres_sparse_terms
            and chunk.sparse is not None
            and self.layout.terms < len(self.model.theta)
        ):
            overlap = variances.sum(axis=1), self.model.sparse(chunk).T @ variances.T
        matrices = tuple(self._matrices(chunk, row_fractions, p, variances))
        return matrices, self._diagonal(chunk, variances), overlap

    def _matrices(self, chunk: Chunk, row_fractions: Array, p: Array, variances: Array) -> Iterator[Array]:
        model = self.model
        layout = self.layout
        if not layout.terms:
            yield np.zeros((0, 0), p.dtype)
            return
        size = layout.sample * np.count_nonzero(row_fractions) / self.total_rows
        leverage = self._leverage(chunk) if layout.sample < self.total_rows else 1
        draw = partial(_draw, np.random.default_rng([self.seed, len(chunk)]), size)
        weights_by_matrix = variances if layout.kind == "by class" else [variances.mean(axis=0)]
        for weights in weights_by_matrix:
            rows, inverse_chances = draw(weights * leverage)
            if layout.kind == "whole" and len(variances) > 1:
                yield whole_hessian(
                    model, chunk, rows, p[:, rows] * np.sqrt(row_fractions[rows] * inverse_chances)
                )
            else:
                yield gram(model, chunk, rows, np.sqrt(weights[rows] * inverse_chances)[None])

    def _leverage(self, chunk: Chunk) -> Array:
        """Estimate ‖x̃‖² in standard units. This gets the few rows that hold a rare term into the sample."""
        rarity = self.rarity.astype(self.model.theta.dtype)
        width = chunk.dense.shape[1]
        leverage = 1 + np.concatenate([squares @ rarity[:width] for _, squares in self._dense_squares(chunk)])
        if len(rarity) > width:
            leverage += self.model.sparse(chunk).power(2) @ rarity[width:]
        return np.asarray(leverage)

    def _diagonal(self, chunk: Chunk, variances: Array) -> Array:
        """Return the diagonal of the terms that have no matrix."""
        parts: list[Any] = [variances.T[:0]]  # no rows, but the right width and dtype
        if not self.layout.terms:
            intercept = variances.sum(axis=1)
            dense = sum(squares.T @ variances[:, rows].T for rows, squares in self._dense_squares(chunk))
            parts += [intercept, dense]
        if chunk.sparse is not None and self.layout.terms < len(self.model.theta):
            parts.append(self.model.sparse(chunk).power(2).T @ variances.T)
        return np.vstack(parts)

    def _dense_squares(self, chunk: Chunk) -> Iterator[tuple[slice, Array]]:
        """Yield (x − c)² for the dense terms, a block of rows at a time."""
        model = self.model
        centre = model.centre_to_subtract()[: chunk.dense.shape[1]]
        for rows, _ in model.row_blocks(chunk):
            x = (chunk.dense[rows] - centre).astype(model.theta.dtype, copy=False)
            yield rows, np.square(x, out=x)


def complement(p: Array) -> Array:
    """Return 1 − p, without rounding to 0 for a class that the model is nearly sure of."""
    likely = p > 0.5
    return np.where(likely, np.where(likely, 0, p).sum(axis=0), 1 - p)


def _draw(random: np.random.Generator, size: float, importance: Array) -> tuple[Array, Array]:
    """Draw about `size` rows. Return them, and the factor for each that makes a sum over them unbiased."""
    chance = (importance > 0).astype(importance.dtype)
    if size < chance.sum() - 0.5:
        chance = np.minimum(importance * (size / float(importance.sum())), 1)
        # What the certain rows leave unspent goes to the others.
        chance = np.minimum(chance * min(4, size / float(chance.sum())), 1)
    rows = np.flatnonzero(random.random(len(chance)) < chance)
    return rows, 1 / chance[rows]


def gram(model: LinearModel, chunk: Chunk, rows: Array, factors: Array) -> Array:
    """Return AᵀA, where A has a row factors[:, i] ⊗ x̃ for each of `rows`."""
    width = len(factors) * (1 + len(model.centre))

    def product(part: slice) -> Array:
        x = model.design(chunk[rows[part]])[:, None]
        scale = factors[:, part].T[:, :, None]
        a = np.multiply(x, scale, out=x if len(factors) == 1 else None).reshape(-1, width)
        return a.T @ a

    step = max(width, BLOCK_CELLS // width)
    total = product(slice(0, step))
    for start in range(step, len(rows), step):
        total += product(slice(start, start + step))
    return total


def whole_hessian(model: LinearModel, chunk: Chunk, rows: Array, roots: Array) -> Array:
    """Return every block H[k, l] as one matrix, from roots = √s p [K, rows]."""
    hessian = -gram(model, chunk, rows, roots)
    own = np.arange(len(roots))
    blocks = hessian.reshape(len(roots), -1, len(roots), len(hessian) // len(roots))
    # Each row of blocks sums to 0. Taking H[k, k] from that avoids the cancellation in p − p².
    blocks[own, :, own] = 0
    blocks[own, :, own] = -blocks.sum(axis=2)
    return hessian
