"""An estimate of the Hessian, as rich as the problem's size allows.

The data term's Hessian has a block for each pair of classes, with x̃ = [1, x − c]:

    H[k, l] = Σᵢ sᵢ pᵢₖ (δₖₗ − pᵢₗ) x̃ᵢ x̃ᵢᵀ / Σ s

The centred terms get all of it, the blocks H[k, k], or the mean of those. The other terms get its diagonal.
Rows are sampled in proportion to their curvature, so those that the model is sure of cost nothing.

A sparse term that has no matrix still overlaps the intercept. The diagonal of such terms is therefore taken
about each class's own `means`, which weigh the rows by their curvature.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any, Literal

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.linear import LinearModel
from polylogit.fit.objective import Objective, Point

# Rows to draw for each term of a class's block. More would save fewer passes than they cost.
SAMPLE_ROWS_PER_TERM = 4
# The most weights for which the whole Hessian is the first choice, and the last resort.
WHOLE_WIDTH, MAX_WHOLE_WIDTH = 700, 2_500
# No one weight's Newton step may move the logits by more than this, in root mean square.
MAX_LOGIT_STEP = 10
MAX_MATRIX_CELLS = 2**24
# A matrix takes terms³ multiplications. For sparse terms a fit seldom wins that back, unless passes are long.
CUBES_PER_CELL, ALWAYS_WORTH_TERMS = 1_000, 200
BLOCK_CELLS = 2**21
# The whole Hessian is taken from every row when that needs no more multiplications than this.
CHEAP_MULTIPLICATIONS = 2e8
MIN_CENTRED_SHARE = 1e-4  # of a term's curvature. Less is lost in float32's rounding


@dataclass(frozen=True)
class HessianLayout:
    kind: Literal["whole", "by class", "shared"]
    terms: int
    """The leading rows of θ that get matrices. It is 0 when even one matrix would be too large."""
    sample: float
    """The rows to draw for each matrix."""

    @classmethod
    def suiting(cls, objective: Objective, last_resort: bool = False) -> "HessianLayout":
        terms = 1 + len(objective.centre)
        if (
            not last_resort
            and terms > ALWAYS_WORTH_TERMS
            and terms**3 > CUBES_PER_CELL * objective.moments.cells
        ):
            terms = 1 + objective.moments.dense_terms
        whole_width = MAX_WHOLE_WIDTH if last_resort else WHOLE_WIDTH
        columns = objective.shape[1]
        width = terms * columns
        if width <= whole_width and (columns == 1 or terms == objective.shape[0]):
            return cls(
                "whole",
                terms,
                max(
                    max(CHEAP_MULTIPLICATIONS, 16 * objective.moments.cells * columns) / width**2, 40 * width
                ),
            )
        if terms > 1 and width * terms <= MAX_MATRIX_CELLS:
            return cls("by class", terms, SAMPLE_ROWS_PER_TERM * terms)
        if terms > 1 and terms**2 <= MAX_MATRIX_CELLS and objective.lasso is None:
            return cls("shared", terms, 8 * terms)
        return cls.diagonal()

    @classmethod
    def diagonal(cls) -> "HessianLayout":
        return cls("shared", 0, 0)

    @classmethod
    def exact(cls, objective: Objective) -> "HessianLayout":
        return cls("whole", 1 + len(objective.centre), np.inf)

    def covers(self, objective: Objective) -> bool:
        """Whether no term is left to the diagonal."""
        return self.terms == objective.shape[0]

    def is_exact(self, objective: Objective) -> bool:
        return self.kind == "whole" and self.covers(objective) and self.sample >= objective.moments.rows


@dataclass(frozen=True)
class HessianEstimate:
    """Of the data term and the L2 term together."""

    layout: HessianLayout
    columns: int
    matrices: tuple[Array, ...]
    """A whole matrix is ordered by class, then by term."""
    diagonal: Array
    """[terms without a matrix, C]"""
    means: Array | None = None
    """[the last terms, C], less θ's own centre. Their diagonal is taken about these."""
    squares: tuple[tuple[slice, Array], ...] = ()
    """Runs of θ's rows, each with a matrix that takes the place of its diagonal. For two classes."""

    @classmethod
    def at(cls, objective: Objective, point: Point, layout: HessianLayout, seed: int) -> "HessianEstimate":
        moments = objective.moments
        ridge = objective.ridge
        theta = point.theta
        centred = max(layout.terms - 1, moments.dense_terms)
        model = objective.model(theta).centred_only(centred)
        typical = (objective.spread**2 + ridge)[1 : 1 + centred]
        rarity = np.divide(
            1, typical, out=np.zeros_like(typical), where=objective.spread[1 : 1 + len(typical)] > 0
        )
        # An L1 term keeps most entries at 0, where they overlap nothing.
        centres = objective.settings.intercept and objective.lasso is None
        sums = _HessianSums(model, layout, moments.weight, moments.rows, rarity, seed, centres)
        matrices, diagonal, overlap = objective.rows.reduce(sums)
        means = None
        if overlap is not None:
            means = _centre(diagonal, *overlap)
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
        for matrix, least in zip(matrices, curvature.split(floor), strict=True):
            np.fill_diagonal(
                matrix, np.maximum(matrix.diagonal(), least if least.ndim == 1 else least.max(axis=1))
            )
        return curvature

    @cached_property
    def entries(self) -> Array:
        """The diagonal, in θ's shape."""
        ones = self.split(np.ones((self.layout.terms, self.columns), self.diagonal.dtype))
        head = self.join(
            [(part.T * matrix.diagonal()).T for matrix, part in zip(self.matrices, ones, strict=True)]
        )
        return np.vstack([head, self.diagonal])

    def times(self, v: Array) -> Array:
        terms = self.layout.terms
        parts = self.split(v)
        head = self.join([matrix @ part for matrix, part in zip(self.matrices, parts, strict=True)])
        product = np.vstack([head, self.diagonal * v[terms:]])
        for rows, square in self.squares:
            product[rows] = square @ v[rows]
        return product

    def split(self, v: Array) -> list[Array]:
        """The part of v [1 + D, C] that each matrix multiplies."""
        head = v[: self.layout.terms]
        return {"whole": [head.T.ravel()], "by class": list(head.T), "shared": [head]}[self.layout.kind]

    def join(self, parts: list[Array]) -> Array:
        if self.layout.kind == "shared":
            return parts[0]
        return np.concatenate(parts).reshape(self.columns, -1).T


def _centre(diagonal: Array, intercept: Array, overlap: Array) -> Array:
    """The last terms' means, from H[0, 0] and H[term, 0]. Their diagonal is taken about those, in place."""
    means: Array = overlap / np.where(intercept > 0, intercept, np.inf)
    own = diagonal[-len(means) :]
    np.maximum(own - overlap * means, MIN_CENTRED_SHARE * own, out=own)
    return means


def _ridge_coupling(objective: Objective) -> Array:
    """Where θ's rows are kept summing to 0, the L2 term too can be made blind to a shift of every class."""
    columns = objective.shape[1]
    return np.eye(columns) - (1 / columns if objective.zero_sum else 0)


@dataclass(frozen=True)
class _HessianSums:
    """A chunk's share of the matrices, the diagonal, and the sparse terms' overlap with the intercept."""

    model: LinearModel
    layout: HessianLayout
    total_weight: float
    total_rows: int
    rarity: Array
    """1 / the mean square of each centred term."""
    seed: int
    centres: bool

    def __call__(self, chunk: Chunk) -> Any:
        shares = (chunk.weights / self.total_weight).astype(self.model.theta.dtype)
        if not shares.any():
            return None
        p = self.model.probabilities(chunk)
        variances = (p * complement(p) * shares)[-self.model.theta.shape[1] :]
        overlap = None
        if self.centres and chunk.sparse is not None and self.layout.terms < len(self.model.theta):
            overlap = variances.sum(axis=1), self.model.sparse(chunk).T @ variances.T
        return tuple(self._matrices(chunk, shares, p, variances)), self._diagonal(chunk, variances), overlap

    def _matrices(self, chunk: Chunk, shares: Array, p: Array, variances: Array) -> Iterator[Array]:
        model = self.model
        layout = self.layout
        if not layout.terms:
            yield np.zeros((0, 0), p.dtype)
            return
        size = layout.sample * np.count_nonzero(shares) / self.total_rows
        leverage = self._leverage(chunk) if layout.sample < self.total_rows else 1
        draw = partial(_draw, np.random.default_rng([self.seed, len(chunk)]), size)
        for weights in variances if layout.kind == "by class" else [variances.mean(axis=0)]:
            rows, boost = draw(weights * leverage)
            if layout.kind == "whole" and len(variances) > 1:
                yield whole_hessian(model, chunk, rows, p[:, rows] * np.sqrt(shares[rows] * boost))
            else:
                yield gram(model, chunk, rows, np.sqrt(weights[rows] * boost)[None])

    def _leverage(self, chunk: Chunk) -> Array:
        """About ‖x̃‖² in standard units. It gets the few rows that hold a rare term into the sample."""
        rarity = self.rarity.astype(self.model.theta.dtype)
        width = chunk.dense.shape[1]
        leverage = 1 + np.concatenate([squares @ rarity[:width] for _, squares in self._squares(chunk)])
        if len(rarity) > width:
            leverage += self.model.sparse(chunk).power(2) @ rarity[width:]
        return np.asarray(leverage)

    def _diagonal(self, chunk: Chunk, variances: Array) -> Array:
        parts: list[Any] = [variances.T[:0]]
        if not self.layout.terms:
            parts += [
                variances.sum(axis=1),
                sum(squares.T @ variances[:, rows].T for rows, squares in self._squares(chunk)),
            ]
        if chunk.sparse is not None and self.layout.terms < len(self.model.theta):
            parts.append(self.model.sparse(chunk).power(2).T @ variances.T)
        return np.vstack(parts)

    def _squares(self, chunk: Chunk) -> Iterator[tuple[slice, Array]]:
        """(x − c)² for the dense terms, a block at a time."""
        model = self.model
        centre = model.centre[: chunk.dense.shape[1]].astype(
            np.float64 if model.subtract else model.theta.dtype
        )
        for rows, _ in model.cuts(chunk):
            x = (chunk.dense[rows] - centre).astype(model.theta.dtype, copy=False)
            yield rows, np.square(x, out=x)


def complement(p: Array) -> Array:
    """1 − p, without rounding to 0 for a class that the model is nearly sure of."""
    likely = p > 0.5
    return np.where(likely, np.where(likely, 0, p).sum(axis=0), 1 - p)


def _draw(random: np.random.Generator, size: float, importance: Array) -> tuple[Array, Array]:
    """About `size` rows, and the factor for each that makes a sum over them unbiased."""
    chance = (importance > 0).astype(importance.dtype)
    if size < chance.sum() - 0.5:
        chance = np.minimum(importance * (size / float(importance.sum())), 1)
        # What the certain rows leave unspent goes to the others.
        chance = np.minimum(chance * min(4, size / float(chance.sum())), 1)
    rows = np.flatnonzero(random.random(len(chance)) < chance)
    return rows, 1 / chance[rows]


def gram(model: LinearModel, chunk: Chunk, rows: Array, factors: Array) -> Array:
    """AᵀA, where A has a row factors[:, i] ⊗ x̃ for each of `rows`."""
    width = len(factors) * (1 + len(model.centre))

    def product(part: slice) -> Array:
        x = model.design(chunk[rows[part]])[:, None]
        scale = factors[:, part].T[:, :, None]
        a = np.multiply(x, scale, out=x if len(factors) == 1 else None).reshape(-1, width)
        return a.T @ a

    step = max(width, BLOCK_CELLS // width)
    return reduce(iadd, (product(slice(start, start + step)) for start in range(0, max(1, len(rows)), step)))


def whole_hessian(model: LinearModel, chunk: Chunk, rows: Array, roots: Array) -> Array:
    """Every block H[k, l], from roots = √s p [K, rows]."""
    hessian = -gram(model, chunk, rows, roots)
    own = np.arange(len(roots))
    blocks = hessian.reshape(len(roots), -1, len(roots), len(hessian) // len(roots))
    # Each row of blocks sums to 0. Taking H[k, k] from that avoids the cancellation in p − p².
    blocks[own, :, own] = 0
    blocks[own, :, own] = -blocks.sum(axis=2)
    return hessian
