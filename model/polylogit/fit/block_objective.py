"""The objective of a model whose weights are made of blocks. It is still one convex softmax regression.

    J = Σᵢ sᵢ H(Yᵢ, Pᵢ) / Σ s  +  Σ_blocks λ ‖θ‖² / 2n

n is the rows' effective number, so a penalty keeps its meaning when rows are added or weights are rescaled.
T touches only weights and gradients, so the rows stay as sparse as they are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.blocks import Block
from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.curvature import Curvature, Layout
from polylogit.fit.linear import Linear
from polylogit.fit.moments import Moments
from polylogit.fit.objective import Objective, Point, add_data_term
from polylogit.fit.problem import balanced
from polylogit.fit.settings import FitSettings
from polylogit.fit.solver import Report, Solution, descend, unreported
from polylogit.fit.texts import Tie
from polylogit.metrics.effective import effective_rows, norm
from polylogit.rows import Rows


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
        rows = balanced(rows, classes, settings)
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
    def ties(self) -> list[Tie]:
        texts = zip((block.text for block in self.blocks), self.firsts, strict=True)
        return [text.tie(first) for text, first in texts if text and text.grams.nnz]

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

    def model(self, theta: Array) -> Linear:
        return Linear((self._transposed @ theta).astype(theta.dtype, copy=False), self.centre, self.far)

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
        self, start: Array, curvatures: Array, tolerance: float, iterations: int, report: Report = unreported
    ) -> Solution:
        """In the dtype of `start`, with `curvatures` for a preconditioner."""
        diagonal = (curvatures / self.size + self.ridge[:, None]).astype(start.dtype)
        estimate = Curvature(Layout.diagonal(), self.shape[1], (np.zeros((0, 0), start.dtype),), diagonal)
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
    model: Linear, dense_basis: Any, linear_terms: int, total_weight: float, chunk: Chunk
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
