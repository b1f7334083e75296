"""Proposes blocks of weights to add to a model, each with the gain that the model's residuals promise."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polylogit.fit.block_objective import PENALTIES, Block, as_basis, gains, whiten, without_margins
from polylogit.training.terms import priors
from polylogit.training.terms.knots import QuantityAxes
from polylogit.training.terms.monotone import monotone_directions, sign_of
from polylogit.training.terms.search_sample import LocatedRows
from polylogit.transforms.axes import Axis, Quantity
from polylogit.transforms.featurizer import Column, Featurizer
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

KERNELS = {"curve": priors.curve, "detail": priors.detail, "pair": priors.pair}
# A direction is kept if it has these shares of its block's largest curvature and, in a pair, prior variance.
MIN_CURVATURE = 1e-4
MIN_VARIANCE = 4e-3
MAX_FIRST_PENALTY = 30


class Residuals(NamedTuple):
    """A model's residuals on its training rows.

    Each array is [n, C], and weights the rows as the fit does.
    """

    residuals: Array  # p − y
    variances: Array  # p (1 − p)

    @classmethod
    def of(cls, probabilities: Array, y: Array, weights: Array, size: float) -> "Residuals":
        """The weights are scaled to sum to `size`.

        A model that nearly separates its rows errs less on them than it expects to, which hides what a
        block would gain. So the residuals are scaled up to the variance that the model claims.
        """
        classes = probabilities.shape[1]
        total = weights.sum()
        columns = slice(1 if classes == 2 else 0, None)
        residuals = (probabilities - (y[:, None] == np.arange(classes)))[:, columns]
        variances = (probabilities * (1 - probabilities))[:, columns]
        scaled = (weights / total * size).astype(probabilities.dtype)[:, None]
        claimed = float((variances * scaled).sum())
        found = float((residuals**2 * scaled).sum())
        boost = math.sqrt(claimed / found) if 0 < found < claimed else 1.0
        return cls(residuals * scaled * boost, variances * scaled)


class CandidateBlock(NamedTuple):
    spline: Spline
    block: Block  # its indices are among the spline's own cells
    gain: float  # in log evidence, which is about what the summed loss of new rows would fall by


@dataclass(frozen=True)
class BlockProposer:
    columns: Mapping[str, Column]
    featurizer: Featurizer  # of the linear terms
    quantity_axes: Mapping[Quantity, QuantityAxes]

    def curves(self) -> list[Spline]:
        return [Spline(axes=(each.curve,)) for each in self.quantity_axes.values() if each.curve]

    def pair_axes(self) -> list[Axis]:
        return [each.pair for each in self.quantity_axes.values() if each.pair]

    def candidates(
        self, family: str, splines: Iterable[Spline], rows: LocatedRows, errors: Residuals
    ) -> Iterator[CandidateBlock]:
        """Yield a candidate for each spline, lazily. A spline on which the rows do not vary gives none."""
        both = np.hstack(errors).astype(np.float32)
        spread = errors.variances.mean(axis=1)
        for spline in splines:
            sums = _CellSums.of(spline.width, *rows.entries(spline), both, spread)
            if candidate := self._candidate(family, spline, sums):
                yield candidate

    def _candidate(self, family: str, spline: Spline, sums: "_CellSums") -> CandidateBlock | None:
        t = self.directions(family, spline, sums.gram)
        if not t.size:
            return None
        rough, overlap = sums.curvatures(t)
        by_penalty = gains(t.T @ sums.gradient, rough * overlap).sum(axis=1)
        penalty = min(float(PENALTIES[by_penalty.argmax()]), MAX_FIRST_PENALTY)
        block = Block(family, np.arange(spline.width), as_basis(t), penalty, np.zeros(rough.shape), overlap)
        # What a free block promises also ranks a monotone one. The rows set aside then judge the real thing.
        obeying = self._obeying(block, spline, sums)
        if obeying is None:
            return None
        return CandidateBlock(spline, obeying, float(by_penalty.max()))

    def _obeying(self, block: Block, spline: Spline, sums: "_CellSums") -> Block | None:
        """Return the block itself, or a monotone one instead if a constraint applies to the spline."""
        signs = [sign_of(axis.quantity, self.columns) for axis in spline.axes]
        if not any(signs):
            return block
        t, bounds = monotone_directions(block.family, spline, signs, sums.gram)
        if not t.size:
            return None
        rough, overlap = sums.curvatures(t)
        hessian = t.T @ sums.gram @ t
        roots = np.sqrt(hessian.diagonal())
        return replace(
            block,
            basis=as_basis(t),
            theta=np.zeros(rough.shape),
            overlap=overlap,
            signs=bounds,
            correlations=hessian / np.outer(roots, roots),
        )

    def directions(self, family: str, spline: Spline, gram: Array) -> Array:
        """Return the basis T for cells of this curvature.

        It has no constant, and for a pair no main effects.
        """
        roots = [
            priors.root(axis, self.quantity_axes[axis.quantity].spikes, KERNELS[family])
            for axis in spline.axes
        ]
        if spline.is_pair:
            first, second = np.indices(spline.shape).reshape(2, -1)
            root = (roots[0][first, :, None] * roots[1][second, None, :]).reshape(spline.width, -1)
            variances = np.square(root).sum(axis=0)
            root = root[:, variances > MIN_VARIANCE * variances.max()]
            margins = np.hstack([np.eye(spline.shape[0])[first], np.eye(spline.shape[1])[second]])
            root = without_margins(root, margins, gram, slack=1)
        else:
            root = without_margins(roots[0], np.ones((spline.width, 1)), gram, slack=1e-9)
        return whiten(root, root.T @ gram @ root, MIN_CURVATURE)


class _CellSums(NamedTuple):
    """Sums over the rows, for the design matrix B of one spline."""

    gradient: Array  # Bᵀ residuals
    curvature: Array  # Bᵀ variances
    gram: Array  # Bᵀ diag(the classes' mean variance) B

    @classmethod
    def of(cls, width: int, cells: Array, values: Array, errors: Array, spread: Array) -> "_CellSums":
        """`cells` and `values` are [corners, n]."""
        starts = np.arange(0, cells.size + 1, len(cells))
        transposed = sparse.csc_array((values.T.ravel(), cells.T.ravel(), starts), (width, len(spread)))
        gradient, curvature = np.hsplit((transposed @ errors).astype(np.float64), 2)
        gram = np.zeros(width**2)
        for first, second in combinations_with_replacement(range(len(cells)), 2):
            sums = np.bincount(
                cells[first] * width + cells[second], values[first] * values[second] * spread, width**2
            )
            gram += sums / 2 if first == second else sums
        half = gram.reshape(width, width)
        return cls(gradient, curvature, half + half.T)

    def curvatures(self, t: Array) -> tuple[Array, Array]:
        """Return, for each of T's columns, the sum of its cells' own curvatures, and a block's `overlap`."""
        rough = np.square(t.T) @ self.curvature
        return rough, ((self.gram @ t) * t).sum(axis=0)[:, None] / rough.mean(axis=1, keepdims=True)
