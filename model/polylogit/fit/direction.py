"""Where to step next: L-BFGS on top of the preconditioner, within an orthant for an L1 term or bounds.

The two-loop recursion is algorithm 7.4 of Nocedal and Wright's Numerical Optimization. The orthant and
the pseudo-gradient are those of Andrew and Gao's OWL-QN. A bound is an orthant that an entry never leaves.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import get_blas_funcs

from polylogit.fit.chunk import Array
from polylogit.fit.curvature import Curvature
from polylogit.fit.objective import Objective, Point
from polylogit.fit.preconditioner import Preconditioner

MEMORY_BYTES = 2**26
MIN_PAIRS, MAX_PAIRS = 3, 30
ROW_CELLS = 10  # a row's softmax costs a pass about as much as this many of its values
MOST_ROUNDS = 8


@dataclass(frozen=True)
class Pair:
    step: Array
    change: Array
    """In the gradient."""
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
        self._pairs: deque[Pair] = deque(maxlen=size)
        self._has_orthant = objective.lasso is not None or objective.bounds is not None
        self._damping = 0.0 if objective.lasso is None else 1e-2
        self._scale = 1.0

    def refresh(self, curvature: Curvature, keep: int) -> None:
        objective = self._objective
        self._curvature = curvature
        self._free = objective.free[:, None]
        if curvature.layout.kind == "whole" and curvature.columns > 1:
            # Shifting every class alike changes nothing, so the matrix is singular until one is held still.
            self._free = self._free.repeat(curvature.columns, axis=1)
            held = curvature.layout.terms if objective.zero_sum else 1
            self._free[:held, objective.moments.class_weights.argmax()] = False
        self._ties = [(tie, float(objective.ridge[tie.grams.start])) for tie in objective.ties]
        # In an orthant, which entries are free changes on every step, so it starts with none.
        self.preconditioner = Preconditioner(curvature, self._free & (not self._has_orthant), ties=self._ties)
        while len(self._pairs) > keep:
            self._pairs.popleft()
        self._scale = 1.0

    def learn(self, before: Point, after: Point, length: float) -> None:
        step = after.theta - before.theta
        change = after.gradient - before.gradient
        curvature = float(np.vdot(step, change))
        if curvature > 0:
            self._pairs.append(Pair(step, change, curvature))
            if self._objective.lasso is None:
                self._scale = curvature / float(np.vdot(change, self.preconditioner.solve(change.copy())))
        self._damping = self._damping / 4 if length == 1 else min(1.0, self._damping * 8)

    def direction(self, point: Point) -> Direction:
        if self._has_orthant:
            return self._within_orthant(point)
        step = self._solve(point.gradient, self._pairs)
        return Direction(step, point.gradient, -float(np.vdot(point.gradient, step)) / 2)

    def plain_decrease(self, direction: Direction) -> float:
        """What a step would gain by the estimate of the Hessian alone."""
        return float(np.vdot(direction.gradient, self.preconditioner.solve(direction.gradient.copy()))) / 2

    def _solve(self, gradient: Array, pairs: Sequence[Pair]) -> Array:
        """−H⁻¹ gradient"""
        q = -gradient
        add = get_blas_funcs("axpy", [q])
        flat = q.reshape(-1)
        shares = []
        for pair in reversed(pairs):
            shares.append(np.vdot(pair.step, q) / pair.curvature)
            add(pair.change.reshape(-1), flat, a=-shares[-1])
        self.preconditioner.solve(q)
        if self._scale != 1:
            q *= self._scale
        if self._objective.zero_sum:
            q -= q @ np.full((q.shape[1], 1), 1 / q.shape[1], q.dtype)
        for pair in pairs:
            add(pair.step.reshape(-1), flat, a=shares.pop() - np.vdot(pair.change, q) / pair.curvature)
        return q

    def _within_orthant(self, point: Point) -> Direction:
        """A Newton step for the entries that are not 0 or want to leave it.

        Those that it would carry across 0 are sent to 0 instead, and the rest are solved for again.
        """
        lasso = _as_column(self._objective.lasso, point.theta)
        # Of a large vocabulary, L1 leaves few terms in play. The others are left out of the arithmetic.
        terms = self._curvature.layout.terms
        playing = ((point.theta != 0) | (np.abs(point.gradient) > lasso)).any(axis=1)
        playing |= self._objective.lasso is None
        playing[: max(1, terms)] = True
        curvature = replace(self._curvature, diagonal=self._curvature.diagonal[playing[terms:]])
        theta = point.theta[playing]
        smooth = point.gradient[playing]
        lasso = lasso[playing]
        bounds = _as_column(self._objective.bounds, point.theta)[playing]
        history = [Pair(pair.step[playing], pair.change[playing], pair.curvature) for pair in self._pairs]
        gradient = smooth + np.where(theta == 0, -np.clip(smooth, -lasso, lasso), lasso * np.sign(theta))
        gradient[(theta == 0) & (gradient * bounds > 0)] = 0
        keeps_sign = (lasso > 0) | (bounds != 0)
        orthant = np.sign(np.where(theta == 0, -gradient, theta)) * keeps_sign
        free = self._free[playing] & ((orthant != 0) | ~keeps_sign)
        to_zero = np.zeros_like(theta)
        best = None
        damping = self._damping * curvature.entries
        for _ in range(MOST_ROUNDS):
            self.preconditioner = Preconditioner(curvature, free, self._damping, self._ties)
            pairs = [pair for pair in (_restrict(pair, free, damping) for pair in history) if pair]
            step = to_zero + self._solve((gradient + curvature.times(to_zero) / self._scale) * free, pairs)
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
        step[playing] = best
        signs[playing] = orthant
        return Direction(step, gradient, -float(np.vdot(gradient, best)) / 2, signs)


def _as_column(values: Array | None, theta: Array) -> Array:
    """A value for each row of θ, in its dtype. None is all 0."""
    if values is None:
        return np.zeros((len(theta), 1), theta.dtype)
    return values.astype(theta.dtype)[:, None]


def _restrict(pair: Pair, free: Array, damping: Array) -> Pair | None:
    step = pair.step * free
    change = pair.change * free
    if not np.vdot(step, change) > pair.curvature / 2:
        return None
    change += damping * step
    return Pair(step, change, float(np.vdot(step, change)))
