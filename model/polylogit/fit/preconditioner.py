"""Solves with an estimate of the Hessian, for the entries of θ that are free to move.

Two steps of block elimination stand around the matrices and the diagonal: of the intercept from the sparse
terms, and of the words from their grams. On texts each saves a third of the iterations or more.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_solve, get_blas_funcs, get_lapack_funcs

from polylogit.fit.chunk import Array
from polylogit.fit.curvature import Curvature
from polylogit.fit.texts import Tie

# Added to a unit diagonal, so that collinear terms leave it positive definite.
LEAST_DAMPING = {"float32": 1e-6, "float64": 1e-14}


class Preconditioner:
    def __init__(
        self, curvature: Curvature, free: Array, damping: float = 0.0, ties: Sequence[tuple[Tie, float]] = ()
    ) -> None:
        """Each of the `ties` comes with its terms' ridge. The curvature leaves out what they add."""
        self._curvature = curvature
        diagonal = curvature.diagonal
        terms = curvature.layout.terms
        self._ties = []
        if ties:
            diagonal = diagonal.copy()
        for tie, ridge in ties:
            # How far a word follows its grams: wholly where no row holds it back.
            following = ridge / diagonal[tie.words - terms]
            grams = slice(tie.grams.start - terms, tie.grams.stop - terms)
            diagonal[grams] += tie.transposed.power(2) @ (ridge * (1 - following))
            self._ties.append((tie, following))
        self._inverse = free[terms:] / np.where(diagonal > 0, diagonal * (1 + damping), np.inf)
        masks = curvature.split(np.broadcast_to(free, (len(free), curvature.columns)))
        self._factors = [
            _Cholesky(matrix, np.logical_or.reduce(np.atleast_2d(mask.T)), damping)
            for matrix, mask in zip(curvature.matrices, masks, strict=True)
        ]
        self._squares = [
            (rows, _Cholesky(square, free[rows, 0], damping)) for rows, square in curvature.squares
        ]
        self.least_pivot = min(factor.least_pivot for factor in self._factors)
        """Near 0 where a term is nearly a combination of others. 1 where all are orthogonal."""

    def solve(self, v: Array) -> Array:
        """H⁻¹ v, in place."""
        terms = self._curvature.layout.terms
        means = self._curvature.means
        if means is not None:
            v[-len(means) :] -= means * v[0]
        for tie, following in self._ties:
            v[tie.grams] += tie.transposed @ (following * v[tie.words])

        parts = self._curvature.split(v)
        solved = [factor.solve(part) for factor, part in zip(self._factors, parts, strict=True)]
        in_squares = [(rows, factor.solve(v[rows, 0])) for rows, factor in self._squares]
        v[:terms] = self._curvature.join(solved)
        v[terms:] *= self._inverse
        for rows, part in in_squares:
            v[rows, 0] = part

        for tie, following in self._ties:
            v[tie.words] += following * (tie.matrix @ v[tie.grams])
        if means is not None:
            v[0] -= np.einsum("tc,tc->c", means, v[-len(means) :])
        return v


class _Cholesky:
    """Of a matrix's free rows and columns, scaled to a unit diagonal so that units do not matter."""

    def __init__(self, matrix: Array, free: Array, damping: float) -> None:
        self._free = np.flatnonzero(free & (matrix.diagonal() > 0))
        self._scale = 1 / np.sqrt(matrix.diagonal()[self._free])
        damping = max(damping, LEAST_DAMPING[matrix.dtype.name])
        factorise = get_lapack_funcs("potrf", [matrix])
        failed = True
        while failed and damping < 1e3:
            unit = (
                matrix.copy()
                if free.all() and len(self._free) == len(free)
                else matrix[self._free][:, self._free]
            )
            unit *= self._scale
            unit *= self._scale[:, None]
            np.fill_diagonal(unit, 1 + damping)
            self._upper, failed = factorise(
                unit if unit.flags.f_contiguous else unit.T, overwrite_a=True, clean=False
            )
            damping *= 10
        self.least_pivot = float(self._upper.diagonal().min(initial=1)) ** 2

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
