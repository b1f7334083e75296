"""The objective of a model whose weights come in blocks, each with its own penalty.

It is still one convex softmax regression. With the notation of `objective`:

    J = Σᵢ sᵢ H(Yᵢ, Pᵢ) / Σ s  +  Σ_blocks λ ‖θ‖² / 2n

    θ  [directions, C]       a block's coordinates. Its weights are Tθ
    T  [terms, directions]   its basis. The penalty is a normal prior on the weights, with covariance TTᵀ / λ
    g, d  in θ's shape       the gradient and the Hessian's diagonal, of the loss summed over n rows
    n                        the effective number of rows, so that λ keeps its meaning when rows are added or
                             their weights are rescaled

T touches only weights and gradients, so the rows stay as sparse as they are. Its columns are rotated so that
the loss's Hessian is nearly diagonal in θ too. A block's log evidence (by Laplace's approximation) and its
best λ (by MacKay's update) are then sums over g and d.

A monotone block bounds θ, and rotating T would lose the bounds. So it keeps its columns' correlations.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.curvature import HessianEstimate, HessianLayout
from polylogit.fit.linear import LinearModel
from polylogit.fit.moments import Moments
from polylogit.fit.objective import Objective, Point, add_data_term, balance_classes
from polylogit.fit.settings import FitSettings
from polylogit.fit.solver import IterationCallback, Solution, descend, has_float32_scales, ignore_iteration
from polylogit.fit.text_terms import SubwordTie, TextTerms
from polylogit.metrics.scores import effective_rows, norm
from polylogit.rows import Rows

PENALTIES = np.logspace(-2, 4.5, 14)  # those that `gains` tries
NO_CURVATURE = 1e-6  # what is left of a constant by rounding is less
MAX_PENALTY_CHANGE = 10  # of a penalty, in one update


@dataclass(frozen=True, eq=False)
class Block:
    """Some terms whose weights share a penalty, in coordinates θ where that penalty is λ‖θ‖² / 2."""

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
    """The terms of a text's block, whose penalty ties words to their subwords. Its T is the identity."""
    signs: Array | int = 0
    """The sign that each direction's θ must keep, or 0."""
    correlations: Array | None = None
    """[directions, directions]: the loss's Hessian with a unit diagonal, where it is far from diagonal."""

    def hessian(self, curvature: Array) -> Array:
        """Return the loss's Hessian, from its diagonal [directions, 1] and the `correlations`."""
        roots = np.sqrt(curvature)
        return np.asarray(roots * self.correlations * roots.T)


@dataclass(frozen=True)
class BlockObjective(Objective):
    """J over the blocks' θ, one after another. Its `moments` are those of the dense terms alone."""

    blocks: Sequence[Block] = ()
    size: float = 0
    """n, the effective number of rows."""
    linear_terms: int = 0
    cells: int = 0
    """How many terms the curves and interactions have. They follow the linear terms."""

    @classmethod
    def of(cls, rows: Rows[Chunk], classes: int, settings: FitSettings) -> "BlockObjective":
        """Build the objective of these rows, with no blocks yet."""
        rows = balance_classes(rows, classes, settings)
        moments = Moments.of(rows.map(partial(replace, sparse=None)), classes)
        size = effective_rows(moments.weight, math.hypot(*rows.reduce(_weight_norm)))
        return cls(rows, moments, np.zeros(0, bool), settings, 0, size=size)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(block.theta) for block in self.blocks), super().shape[1]

    @cached_property
    def spread(self) -> Array:
        return np.ones(self.shape[0])

    @cached_property
    def ridge(self) -> Array:
        penalties = self._for_each_row([block.penalty for block in self.blocks])
        return np.asarray(penalties / self.size)

    @cached_property
    def bounds(self) -> Array | None:
        if not any(np.any(block.signs) for block in self.blocks):
            return None
        return np.concatenate([np.broadcast_to(block.signs, len(block.theta)) for block in self.blocks])

    @cached_property
    def first_rows(self) -> list[int]:
        """Each block's first row of θ."""
        return list(accumulate((len(block.theta) for block in self.blocks), initial=0))[:-1]

    @cached_property
    def ties(self) -> list[SubwordTie]:
        ties = []
        for block, first_row in zip(self.blocks, self.first_rows, strict=True):
            if block.text and block.text.ngrams.nnz:
                ties.append(block.text.tie(first_row))
        return ties

    @cached_property
    def basis(self) -> Any:
        """Tᵀ of all the blocks, as one CSR matrix [directions, 1 + D]."""
        values = np.concatenate([block.basis.data for block in self.blocks])
        indices = np.concatenate([block.places[block.basis.indices] for block in self.blocks])
        lengths = np.concatenate([np.diff(block.basis.indptr) for block in self.blocks])
        starts = np.append(0, lengths.cumsum())
        shape = (self.shape[0], 1 + self.linear_terms + self.cells)
        return sparse.csr_array((values, indices.astype(np.int32), starts.astype(np.int32)), shape)

    @cached_property
    def _transposed(self) -> Any:
        return self.basis.T

    def _for_each_row(self, by_block: Sequence[Any]) -> Array:
        """Repeat each block's value for all its rows of θ."""
        return np.repeat(by_block, [len(block.theta) for block in self.blocks])

    def start(self) -> Array:
        """Return the blocks' own θ. It is in float32, for quicker passes, unless a term's scale forbids."""
        dtype = np.float32 if has_float32_scales(self.moments.deviations) else np.float64
        return np.concatenate([block.theta for block in self.blocks], dtype=dtype)

    def model(self, theta: Array) -> LinearModel:
        weights = (self._transposed @ theta).astype(theta.dtype, copy=False)
        return LinearModel(weights, self.centre, self.has_far_means)

    def at(self, theta: Array) -> Point:
        weight_gradient = np.zeros((self.basis.shape[1], theta.shape[1]))
        loss = add_data_term(self.rows, self.model(theta), self.moments.weight, weight_gradient)
        l2_gradient = self.l2_gradient(theta)
        penalty = float(np.vdot(l2_gradient, theta)) / 2
        gradient = (self.basis @ weight_gradient + l2_gradient).astype(theta.dtype, copy=False)
        return Point(theta, loss + penalty, loss, gradient)

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        return super().coefficients(self._transposed @ theta)

    def curvatures(self, theta: Array) -> Array:
        """Return d for each entry of θ. This takes one pass over the rows."""
        model = self.model(theta)
        dense_rows = 1 + self.moments.dense_terms
        is_dense = self._for_each_row([block.places.max() < dense_rows for block in self.blocks])
        dense_basis = self.basis[is_dense][:, :dense_rows]
        sums = partial(_curvatures, model, dense_basis, self.linear_terms, self.moments.weight)
        dense, by_term = self.rows.reduce(sums)
        curvatures: Array = self.basis.power(2) @ by_term
        curvatures[is_dense] = dense
        for block, own in zip(self.blocks, self.split(curvatures), strict=True):
            own *= block.overlap * self.size
        return curvatures

    def split(self, entries: Array) -> list[Array]:
        """Return each block's part of an array in θ's shape."""
        return np.split(entries, self.first_rows[1:])

    def minimise(
        self,
        start: Array,
        curvatures: Array,
        tolerance: float,
        iterations: int,
        report: IterationCallback = ignore_iteration,
    ) -> Solution:
        """Descend in the dtype of `start`, with `curvatures` for a preconditioner."""
        diagonal = (curvatures / self.size + self.ridge[:, None]).astype(start.dtype)
        estimate = HessianEstimate(
            HessianLayout.diagonal(),
            columns=self.shape[1],
            matrices=(np.zeros((0, 0), start.dtype),),
            diagonal=diagonal,
            block_matrices=tuple(self._block_hessians(curvatures, start.dtype)),
        )
        return descend(self, start, estimate, tolerance, iterations, report)

    def _block_hessians(self, curvatures: Array, dtype: np.dtype[Any]) -> Iterator[tuple[slice, Array]]:
        """Yield the rows of θ and J's Hessian for each block that has correlations."""
        for block, first in zip(self.blocks, self.first_rows, strict=True):
            if block.correlations is not None:
                rows = slice(first, first + len(block.theta))
                hessian = block.hessian(curvatures[rows]) / self.size + np.diag(self.ridge[rows])
                yield rows, hessian.astype(dtype)

    def as_alpha(self, penalty: float) -> float:
        """Return the alpha that penalises a linear term as much as this λ does."""
        return penalty / self.size * (2 if self.classes == 2 else 1)

    def changed(self, blocks: Sequence[Block]) -> "BlockObjective":
        """Return the objective with other θ or penalties. The basis is the same, and is not built again."""
        changed = replace(self, blocks=blocks)
        vars(changed)["basis"] = self.basis  # fills the cached property
        return changed

    def blocks_at(self, theta: Array) -> list[Block]:
        """Return the blocks, each with its part of this θ."""
        parts = self.split(theta.astype(np.float64))
        return [replace(block, theta=part) for block, part in zip(self.blocks, parts, strict=True)]


def _weight_norm(chunk: Chunk) -> list[float]:
    return [norm(chunk.weights)]


def _curvatures(
    model: LinearModel, dense_basis: Any, linear_terms: int, total_weight: float, chunk: Chunk
) -> tuple[Array, Array]:
    """Return a chunk's part of d for the dense directions, and for each sparse term.

    The first is exact. The second treats each term as if it overlapped no other. A term of a curve or an
    interaction does overlap its neighbours, so it takes their part too, by x in place of x². That is too much
    for a rough direction, which a block's `overlap` puts right.
    """
    p = model.probabilities(chunk)[-model.theta.shape[1] :]
    variances = (p * (1 - p) * (chunk.weights / total_weight)).astype(p.dtype)
    width = chunk.dense.shape[1]
    dense = np.zeros((dense_basis.shape[0], len(p)))
    rotation = dense_basis
    if dense_basis.nnz > 4 * width:  # a dense product is then the faster
        rotation = dense_basis.toarray().astype(p.dtype)
    for rows, _ in model.row_blocks(chunk):
        directions = rotation @ model.design(Chunk(chunk.dense[rows], None, chunk.y[rows])).T
        dense += np.square(directions) @ variances[:, rows].T
    by_term = np.zeros((len(model.theta), len(p)))
    if chunk.sparse is not None:
        x = model.sparse(chunk)
        by_term[1 + width :] = x.T @ variances.T
        if linear_terms > width:
            by_term[1 + width : 1 + linear_terms] = x[:, : linear_terms - width].power(2).T @ variances.T
    return dense, by_term


def whiten(root: Array, curvature: Array, least: float = -np.inf) -> Array:
    """Return T, from the prior's square root and the Hessian along its columns. The most curved come first.

    Directions with less than `least` times the largest curvature are dropped: the rows say nothing of them.
    """
    eigenvalues, rotation = np.linalg.eigh(curvature)
    is_kept = eigenvalues > least * max(eigenvalues[-1], NO_CURVATURE)
    return np.asarray(root @ rotation[:, is_kept][:, ::-1])


def without_margins(root: Array, margins: Array, curvature: Array, slack: float) -> Array:
    """Project out of the prior's square root what the `margins` can express, since other blocks fit those.

    `curvature` is the Hessian among the terms. `slack` is a ridge, which leaves a margin alone where it has
    hardly any curvature.
    """
    overlap = margins.T @ curvature
    ridge_matrix = slack * np.eye(len(overlap))
    return np.asarray(root - margins @ np.linalg.solve(overlap @ margins + ridge_matrix, overlap @ root))


def as_basis(t: Array) -> Any:
    """Return Tᵀ as a CSR matrix that stores every entry."""
    places, directions = t.shape
    indices = np.tile(np.arange(places, dtype=np.int32), directions)
    starts = np.arange(directions + 1, dtype=np.int32) * places
    return sparse.csr_array((t.T.ravel(), indices, starts), (directions, places))


def gains(gradient: Array, curvature: Array) -> Array:
    """Return how far each direction raises the log evidence at each of PENALTIES, as [PENALTIES, ...].

    Both arguments have the classes last. What noise alone would gain is taken off, so that noise scores 0.
    """
    penalties = PENALTIES.reshape(-1, *[1] * gradient.ndim).astype(gradient.dtype)
    each = gradient**2 / (curvature + penalties) - np.log1p(curvature / penalties)
    return np.asarray(each.sum(axis=-1) * (_free_fraction(gradient.shape[-1]) / 2))


def degrees_of_freedom(block: Block, curvature: Array) -> float:
    """Count the numbers that the rows, and not the prior, decide in a block. One at its bound is not free."""
    is_free = (block.theta[:, 0] != 0) | (block.signs == 0)
    if block.correlations is not None:
        free_hessian = block.hessian(curvature)[is_free][:, is_free]
        curvature = np.linalg.eigvalsh(free_hessian).clip(0)[:, None]
    elif not is_free.all():
        curvature = curvature[is_free]
    return float((curvature / (curvature + block.penalty)).sum() * _free_fraction(curvature.shape[1]))


def _free_fraction(columns: int) -> float:
    """Shifting every class alike changes nothing, so K columns hold K − 1 free ones."""
    return 1 - 1 / columns if columns > 1 else 1


def update_penalties(blocks: Sequence[Block], curvatures: Sequence[Array]) -> list[Block]:
    """Take one step of MacKay's update, λ = degrees of freedom / ‖θ‖².

    A block's family counts as one further observation.
    """
    freedoms = np.array([degrees_of_freedom(block, d) for block, d in zip(blocks, curvatures, strict=True)])
    squared_norms = np.array([np.vdot(block.theta, block.theta) for block in blocks])
    families = np.array([block.family for block in blocks])
    updated = []
    for block, own_freedom, squared_norm in zip(blocks, freedoms, squared_norms, strict=True):
        in_family = families == block.family
        if not block.fixed and squared_norms[in_family].any() and freedoms[in_family].any():
            family_variance = squared_norms[in_family].sum() / freedoms[in_family].sum()
            best = (own_freedom + 1) / (squared_norm + family_variance)
            best = min(max(best, block.penalty / MAX_PENALTY_CHANGE), block.penalty * MAX_PENALTY_CHANGE)
            block = replace(block, penalty=float(best))
        updated.append(block)
    return updated
