"""The direction of the next step: preconditioned L-BFGS, within an orthant for an L1 term or bounds.

    step = −H⁻¹ g        g, the step and θ are all [1 + D, C]

H is an estimate from `curvature`, corrected by the latest pairs of a step and the change in g that it made.
The two-loop recursion is algorithm 7.4 of Nocedal and Wright's Numerical Optimization. The orthant and the
pseudo-gradient are those of Andrew and Gao's OWL-QN. A bound is an orthant that an entry never leaves.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve, get_blas_funcs, get_lapack_funcs

from polylogit.fit.chunk import Array
from polylogit.fit.curvature import HessianEstimate
from polylogit.fit.objective import Objective, Point
from polylogit.fit.text_terms import SubwordTie

MEMORY_BYTES = 2**26
MIN_PAIRS = 3
MAX_PAIRS = 30
ROW_CELLS = 10  # a row's softmax costs a pass about as much as this many of its values
MAX_ORTHANT_ROUNDS = 8


# Added to a unit diagonal, so that collinear terms leave it positive definite.
MIN_DAMPING = {"float32": 1e-6, "float64": 1e-14}


@dataclass(frozen=True)
class CorrectionPair:
    step: Array
    change: Array
    """The change in the gradient over the step."""
    curvature: float
    """step · change"""


@dataclass(frozen=True)
class Direction:
    step: Array
    gradient: Array
    """The steepest slope of J, with the L1 term, for the rows of θ that the preconditioner covers."""
    decrease: float
    """What the quadratic model expects a whole step to gain."""
    orthant: Array | None = None
    """The sign that each entry must keep, or 0 for one that may change sign."""


class QuasiNewton:
    """The solver's memory: an estimate of the Hessian, and the latest steps, which correct it."""

    def __init__(self, objective: Objective, theta: Array) -> None:
        self._objective = objective
        # A pair costs a few sweeps of θ on every step. With more terms than rows that soon outweighs a pass.
        moments = objective.moments
        worthwhile = (moments.cells + ROW_CELLS * moments.rows) // (2 * len(theta))
        size = int(np.clip(min(worthwhile, MEMORY_BYTES // (2 * theta.nbytes)), MIN_PAIRS, MAX_PAIRS))
        self._pairs: deque[CorrectionPair] = deque(maxlen=size)
        self._has_orthant = objective.lasso is not None or objective.bounds is not None
        self._damping = 0.0 if objective.lasso is None else 1e-2
        self._scale = 1.0

    def refresh(self, curvature: HessianEstimate, keep: int) -> None:
        """Take a new estimate of the Hessian, and forget all but the latest `keep` pairs."""
        objective = self._objective
        self._curvature = curvature
        self._free = objective.free[:, None]
        if curvature.layout.kind == "whole" and curvature.columns > 1:
            # Shifting every class alike changes nothing, so the matrix is singular until one is held still.
            self._free = self._free.repeat(curvature.columns, axis=1)
            held = curvature.layout.terms if objective.zero_sum else 1
            self._free[:held, objective.moments.class_weights.argmax()] = False
        self._ties = [(tie, float(objective.ridge[tie.ngrams.start])) for tie in objective.ties]
        # In an orthant, which entries are free changes on every step, so it starts with none.
        free = np.zeros_like(self._free) if self._has_orthant else self._free
        self.preconditioner = Preconditioner(curvature, free, ties=self._ties)
        while len(self._pairs) > keep:
            self._pairs.popleft()
        self._scale = 1.0

    def learn(self, before: Point, after: Point, length: float) -> None:
        """Remember a step. `length` is the fraction of it that the line search kept."""
        step = after.theta - before.theta
        change = after.gradient - before.gradient
        curvature = float(np.vdot(step, change))
        if curvature > 0:
            self._pairs.append(CorrectionPair(step, change, curvature))
            if self._objective.lasso is None:
                solved = self.preconditioner.solve(change.copy())
                self._scale = curvature / float(np.vdot(change, solved))
        if length == 1:
            self._damping /= 4
        else:
            self._damping = min(1.0, self._damping * 8)

    def direction(self, point: Point) -> Direction:
        if self._has_orthant:
            return self._within_orthant(point)
        step = self._solve(point.gradient, self._pairs)
        return Direction(step, point.gradient, -float(np.vdot(point.gradient, step)) / 2)

    def plain_decrease(self, direction: Direction) -> float:
        """Return what a step would gain by the estimate of the Hessian alone, without the pairs."""
        return float(np.vdot(direction.gradient, self.preconditioner.solve(direction.gradient.copy()))) / 2

    def _solve(self, gradient: Array, pairs: Sequence[CorrectionPair]) -> Array:
        """Return −H⁻¹ gradient, by the two-loop recursion."""
        q = -gradient
        add = get_blas_funcs("axpy", [q])
        flat = q.reshape(-1)
        alphas = []
        for pair in reversed(pairs):
            alphas.append(np.vdot(pair.step, q) / pair.curvature)
            add(pair.change.reshape(-1), flat, a=-alphas[-1])
        self.preconditioner.solve(q)
        if self._scale != 1:
            q *= self._scale
        if self._objective.zero_sum:
            q -= q @ np.full((q.shape[1], 1), 1 / q.shape[1], q.dtype)
        for pair in pairs:
            add(pair.step.reshape(-1), flat, a=alphas.pop() - np.vdot(pair.change, q) / pair.curvature)
        return q

    def _within_orthant(self, point: Point) -> Direction:
        """Take a Newton step for the entries that are not 0, or whose gradient would move them off it.

        Those that it would carry across 0 are sent to 0 instead, and the rest are solved for again.
        """
        lasso = _as_column(self._objective.lasso, point.theta)
        # Of a large vocabulary, L1 leaves few terms active. The others are left out of the arithmetic.
        terms = self._curvature.layout.terms
        is_active = ((point.theta != 0) | (np.abs(point.gradient) > lasso)).any(axis=1)
        if self._objective.lasso is None:
            is_active[:] = True
        is_active[: max(1, terms)] = True
        curvature = replace(self._curvature, diagonal=self._curvature.diagonal[is_active[terms:]])
        theta = point.theta[is_active]
        smooth = point.gradient[is_active]
        lasso = lasso[is_active]
        bounds = _as_column(self._objective.bounds, point.theta)[is_active]
        history = [
            CorrectionPair(pair.step[is_active], pair.change[is_active], pair.curvature)
            for pair in self._pairs
        ]
        # The pseudo-gradient. At 0, the L1 term cancels as much of the slope as it can.
        gradient = smooth + np.where(theta == 0, -np.clip(smooth, -lasso, lasso), lasso * np.sign(theta))
        gradient[(theta == 0) & (gradient * bounds > 0)] = 0
        keeps_sign = (lasso > 0) | (bounds != 0)
        orthant = np.sign(np.where(theta == 0, -gradient, theta)) * keeps_sign
        free = self._free[is_active] & ((orthant != 0) | ~keeps_sign)
        to_zero = np.zeros_like(theta)
        best = None
        damping = self._damping * curvature.entries
        for _ in range(MAX_ORTHANT_ROUNDS):
            self.preconditioner = Preconditioner(curvature, free, self._damping, self._ties)
            pairs = _restrict(history, free, damping)
            shifted_gradient = gradient + curvature.times(to_zero) / self._scale
            step = to_zero + self._solve(shifted_gradient * free, pairs)
            crossing = (theta + step) * orthant < 0
            if best is None or np.vdot(gradient, step) < 0:
                best = step
            if not crossing.any():
                break
            free = free & ~crossing
            to_zero = np.where(crossing, -theta, to_zero)
        assert best is not None
        step = np.zeros_like(point.theta)
        signs = np.zeros_like(point.theta)
        step[is_active] = best
        signs[is_active] = orthant
        return Direction(step, gradient, -float(np.vdot(gradient, best)) / 2, signs)


def _as_column(values: Array | None, theta: Array) -> Array:
    """Return a value for each row of θ as a column in θ's dtype. None gives zeros."""
    if values is None:
        return np.zeros((len(theta), 1), theta.dtype)
    return values.astype(theta.dtype)[:, None]


def _restrict(pairs: Sequence[CorrectionPair], free: Array, damping: Array) -> list[CorrectionPair]:
    """Restrict the pairs to the free entries. One that keeps no more than half its curvature is dropped."""
    restricted = []
    for pair in pairs:
        step = pair.step * free
        change = pair.change * free
        if np.vdot(step, change) > pair.curvature / 2:
            change += damping * step
            restricted.append(CorrectionPair(step, change, float(np.vdot(step, change))))
    return restricted


class Preconditioner:
    """Solves with an estimate of the Hessian, for the entries of θ that are free to move.

    Two steps of block elimination stand around the matrices and the diagonal: of the intercept from the
    sparse terms, and of the words from their subwords. On texts each saves a third of the iterations or more.
    """

    def __init__(
        self,
        curvature: HessianEstimate,
        free: Array,
        damping: float = 0.0,
        ties: Sequence[tuple[SubwordTie, float]] = (),
    ) -> None:
        """Each of the `ties` comes with its terms' ridge. The curvature leaves out what they add."""
        self._curvature = curvature
        diagonal = curvature.diagonal
        terms = curvature.layout.terms
        self._ties = []
        if ties:
            diagonal = diagonal.copy()
        for tie, ridge in ties:
            # How far a word follows its subwords: wholly where no row holds it back.
            following = ridge / diagonal[tie.words - terms]
            ngrams = slice(tie.ngrams.start - terms, tie.ngrams.stop - terms)
            diagonal[ngrams] += tie.transposed.power(2) @ (ridge * (1 - following))
            self._ties.append((tie, following))
        self._inverse = free[terms:] / np.where(diagonal > 0, diagonal * (1 + damping), np.inf)
        masks = curvature.split(np.broadcast_to(free, (len(free), curvature.columns)))
        self._factors = []
        for matrix, mask in zip(curvature.matrices, masks, strict=True):
            if mask.ndim == 2:  # a matrix that the classes share
                mask = np.asarray(mask.any(axis=1))
            self._factors.append(_Cholesky(matrix, mask, damping))
        self._block_factors = [
            (rows, _Cholesky(matrix, free[rows, 0], damping)) for rows, matrix in curvature.block_matrices
        ]
        self.min_pivot = min(factor.min_pivot for factor in self._factors)
        """Near 0 where a term is nearly a combination of others. 1 where all are orthogonal."""

    def solve(self, v: Array) -> Array:
        """Replace v by H⁻¹ v, and return it."""
        terms = self._curvature.layout.terms
        means = self._curvature.means
        if means is not None:
            v[-len(means) :] -= means * v[0]
        for tie, following in self._ties:
            v[tie.ngrams] += tie.transposed @ (following * v[tie.words])

        parts = self._curvature.split(v)
        solved = [factor.solve(part) for factor, part in zip(self._factors, parts, strict=True)]
        in_blocks = [(rows, factor.solve(v[rows, 0])) for rows, factor in self._block_factors]
        v[:terms] = self._curvature.join(solved)
        v[terms:] *= self._inverse
        for rows, part in in_blocks:
            v[rows, 0] = part

        for tie, following in self._ties:
            v[tie.words] += following * (tie.matrix @ v[tie.ngrams])
        if means is not None:
            v[0] -= np.einsum("tc,tc->c", means, v[-len(means) :])
        return v


class _Cholesky:
    """Factorises a matrix's free rows and columns, scaled to a unit diagonal so that units do not matter."""

    def __init__(self, matrix: Array, free: Array, damping: float) -> None:
        self._free = np.flatnonzero(free & (matrix.diagonal() > 0))
        self._scale = 1 / np.sqrt(matrix.diagonal()[self._free])
        damping = max(damping, MIN_DAMPING[matrix.dtype.name])
        factorise = get_lapack_funcs("potrf", [matrix])
        is_all_free = len(self._free) == len(free)
        failed = True
        while failed and damping < 1e3:
            unit = matrix.copy() if is_all_free else matrix[self._free][:, self._free]
            unit *= self._scale
            unit *= self._scale[:, None]
            np.fill_diagonal(unit, 1 + damping)
            if not unit.flags.f_contiguous:  # it is symmetric, and LAPACK would copy it
                unit = unit.T
            self._upper, failed = factorise(unit, overwrite_a=True, clean=False)
            damping *= 10
        self.min_pivot = float(self._upper.diagonal().min(initial=1)) ** 2

    def solve(self, v: Array) -> Array:
        solved = np.zeros_like(v)
        if not len(self._free):
            return solved
        scaled = (v[self._free].T * self._scale).T
        if v.ndim == 1:  # several times faster than LAPACK's routine, which is written for many columns
            substitute = get_blas_funcs("trsv", [self._upper])
            scaled = substitute(self._upper, substitute(self._upper, scaled, trans=1))
        else:
            scaled = cho_solve((self._upper, False), scaled, check_finite=False)
        solved[self._free] = (scaled.T * self._scale).T
        return solved
