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
from polylogit.fit.solver import IterationCallback, Solution, descend, ignore_iteration
from polylogit.fit.text_terms import SubwordTie, TextTerms
from polylogit.metrics.scores import effective_rows, norm
from polylogit.rows import Rows

PENALTIES = np.logspace(-2, 4.5, 14)  # those that `gains` tries
NO_CURVATURE = 1e-6  # what is left of a constant by rounding is less
MAX_PENALTY_CHANGE = 10  # of a penalty, in one update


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


@dataclass(frozen=True)
class BlockObjective(Objective):
    """θ is the blocks' own, one after another. Its `moments` are of the dense terms alone."""

    blocks: Sequence[Block] = ()
    size: float = 0
    """n"""
    linear_terms: int = 0
    cells: int = 0
    """The terms of curves and pairs, which follow the linear ones."""

    @classmethod
    def of(cls, rows: Rows[Chunk], classes: int, settings: FitSettings) -> "BlockObjective":
        """With no blocks yet."""
        rows = balance_classes(rows, classes, settings)
        moments = Moments.of(rows.map(partial(replace, sparse=None)), classes)
        size = effective_rows(moments.weight, math.hypot(*rows.reduce(_norm)))
        return cls(rows, moments, np.zeros(0, bool), settings, 0, size=size)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(block.theta) for block in self.blocks), super().shape[1]

    @cached_property
    def spread(self) -> Array:
        return np.ones(self.shape[0])

    @cached_property
    def ridge(self) -> Array:
        penalties = np.repeat(
            [each.penalty for each in self.blocks], [len(each.theta) for each in self.blocks]
        )
        return np.asarray(penalties / self.size)

    @cached_property
    def bounds(self) -> Array | None:
        if not any(np.any(block.signs) for block in self.blocks):
            return None
        return np.concatenate([np.broadcast_to(block.signs, len(block.theta)) for block in self.blocks])

    @cached_property
    def firsts(self) -> list[int]:
        """Each block's first row of θ."""
        return list(accumulate((len(block.theta) for block in self.blocks), initial=0))[:-1]

    @cached_property
    def ties(self) -> list[SubwordTie]:
        texts = zip((block.text for block in self.blocks), self.firsts, strict=True)
        return [text.tie(first) for text, first in texts if text and text.ngrams.nnz]

    @cached_property
    def basis(self) -> Any:
        """Tᵀ of all the blocks, as one CSR matrix [directions, 1 + D]."""
        values = np.concatenate([block.basis.data for block in self.blocks])
        indices = np.concatenate([block.places[block.basis.indices] for block in self.blocks])
        lengths = np.concatenate([np.diff(block.basis.indptr) for block in self.blocks])
        parts = values, indices.astype(np.int32), np.append(0, lengths.cumsum()).astype(np.int32)
        return sparse.csr_array(parts, (self.shape[0], 1 + self.linear_terms + self.cells))

    @cached_property
    def _transposed(self) -> Any:
        return self.basis.T

    def start(self) -> Array:
        """The blocks' own θ: in float32, which makes passes quicker, unless a term's size rules that out."""
        deviations = self.moments.deviations[self.moments.deviations > 0]
        fits = ((deviations > 1e-8) & (deviations < 1e8)).all()
        return np.concatenate(
            [block.theta for block in self.blocks], dtype=np.float32 if fits else np.float64
        )

    def model(self, theta: Array) -> LinearModel:
        return LinearModel((self._transposed @ theta).astype(theta.dtype, copy=False), self.centre, self.far)

    def at(self, theta: Array) -> Point:
        slopes = np.zeros((self.basis.shape[1], theta.shape[1]))
        loss = add_data_term(self.rows, self.model(theta), self.moments.weight, slopes)
        pull = self.pull(theta)
        gradient = (self.basis @ slopes + pull).astype(theta.dtype, copy=False)
        return Point(theta, loss + float(np.vdot(pull, theta)) / 2, loss, gradient)

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        return super().coefficients(self._transposed @ theta)

    def curvatures(self, theta: Array) -> Array:
        """d for each entry of θ, of the loss summed over n rows. One pass."""
        model = self.model(theta)
        head = 1 + self.moments.dense_terms
        is_dense = np.repeat(
            [b.places.max() < head for b in self.blocks], [len(b.theta) for b in self.blocks]
        )
        dense_basis = self.basis[is_dense][:, :head]
        sums = partial(_curvatures, model, dense_basis, self.linear_terms, self.moments.weight)
        dense, by_term = self.rows.reduce(sums)
        curvatures: Array = self.basis.power(2) @ by_term
        curvatures[is_dense] = dense
        for block, own in zip(self.blocks, self.split(curvatures), strict=True):
            own *= block.overlap * self.size
        return curvatures

    def split(self, entries: Array) -> list[Array]:
        """Each block's part of an array in θ's shape."""
        return np.split(entries, np.cumsum([len(block.theta) for block in self.blocks[:-1]]))

    def minimise(
        self,
        start: Array,
        curvatures: Array,
        tolerance: float,
        iterations: int,
        report: IterationCallback = ignore_iteration,
    ) -> Solution:
        """In the dtype of `start`, with `curvatures` for a preconditioner."""
        diagonal = (curvatures / self.size + self.ridge[:, None]).astype(start.dtype)
        estimate = HessianEstimate(
            HessianLayout.diagonal(), self.shape[1], (np.zeros((0, 0), start.dtype),), diagonal
        )
        estimate = replace(estimate, squares=tuple(self._squares(curvatures, start.dtype)))
        return descend(self, start, estimate, tolerance, iterations, report)

    def _squares(self, curvatures: Array, dtype: np.dtype[Any]) -> Iterator[tuple[slice, Array]]:
        """J's Hessian within each block that has correlations."""
        for block, first in zip(self.blocks, self.firsts, strict=True):
            if block.correlations is not None:
                rows = slice(first, first + len(block.theta))
                hessian = block.hessian(curvatures[rows]) / self.size + np.diag(self.ridge[rows])
                yield rows, hessian.astype(dtype)

    def as_alpha(self, penalty: float) -> float:
        """The alpha that penalises a linear term as much."""
        return penalty / self.size * (2 if self.classes == 2 else 1)

    def changed(self, blocks: Sequence[Block]) -> "BlockObjective":
        """With other θ or penalties. The basis is the same, and is not put together again."""
        changed = replace(self, blocks=blocks)
        vars(changed)["basis"] = self.basis
        return changed

    def blocks_at(self, theta: Array) -> list[Block]:
        parts = self.split(theta.astype(np.float64))
        return [replace(block, theta=part) for block, part in zip(self.blocks, parts, strict=True)]


def _norm(chunk: Chunk) -> list[float]:
    return [norm(chunk.weights)]


def _curvatures(
    model: LinearModel, dense_basis: Any, linear_terms: int, total_weight: float, chunk: Chunk
) -> tuple[Array, Array]:
    """Exactly for the directions of dense terms, and for each sparse term as if it overlapped no other.

    A cell of a grid does overlap its neighbours. It takes their share too, by x in place of x². That is too
    much for a rough direction, which a block's `overlap` puts right.
    """
    p = model.probabilities(chunk)[-model.theta.shape[1] :]
    variances = (p * (1 - p) * (chunk.weights / total_weight)).astype(p.dtype)
    width = chunk.dense.shape[1]
    dense = np.zeros((dense_basis.shape[0], len(p)))
    turn = dense_basis.toarray().astype(p.dtype) if dense_basis.nnz > 4 * width else dense_basis
    for rows, _ in model.cuts(chunk):
        directions = turn @ model.design(Chunk(chunk.dense[rows], None, chunk.y[rows])).T
        dense += np.square(directions) @ variances[:, rows].T
    by_term = np.zeros((len(model.theta), len(p)))
    if chunk.sparse is not None:
        x = model.sparse(chunk)
        by_term[1 + width :] = x.T @ variances.T
        if linear_terms > width:
            by_term[1 + width : 1 + linear_terms] = x[:, : linear_terms - width].power(2).T @ variances.T
    return dense, by_term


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


def degrees_of_freedom(block: Block, curvature: Array) -> float:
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
    freedoms = np.array([degrees_of_freedom(block, d) for block, d in zip(blocks, curvatures, strict=True)])
    sizes = np.array([np.vdot(block.theta, block.theta) for block in blocks])
    families = np.array([block.family for block in blocks])
    updated = []
    for block, own_freedom, size in zip(blocks, freedoms, sizes, strict=True):
        kin = families == block.family
        if not block.fixed and sizes[kin].any() and freedoms[kin].any():
            best = (own_freedom + 1) / (size + sizes[kin].sum() / freedoms[kin].sum())
            best = min(max(best, block.penalty / MAX_PENALTY_CHANGE), block.penalty * MAX_PENALTY_CHANGE)
            block = replace(block, penalty=float(best))
        updated.append(block)
    return updated
