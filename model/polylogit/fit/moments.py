"""The weighted mean and standard deviation of every term, and the design effect of the rows' groups.

    mean = Σ s x / Σ s        deviation² = Σ s (x − mean)² / Σ s        both [D], with s the rows' weights

Chunks merge by Chan, Golub and LeVeque's update, since raw sums of squares would lose a timestamp's spread.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polylogit.errors import DataError
from polylogit.fit.chunk import Array, Chunk
from polylogit.rows import Rows

BLOCK_CELLS = 2**16
GROUP_BUCKETS = 2**13


@dataclass(frozen=True)
class Moments:
    rows: int
    """How many rows have a weight above 0."""
    class_weights: Array
    means: Array
    squares: Array
    """Σ s (x − mean)², which is exactly 0 for a constant term."""
    dense_terms: int
    cells: int
    """How many values a pass reads."""

    @classmethod
    def of(cls, rows: Rows[Chunk], classes: int) -> "Moments":
        moments = rows.reduce(partial(_chunk_moments, classes))
        if moments is None:
            raise DataError("there is nothing to train on: no row has a weight above zero", code="no_rows")
        return moments

    @property
    def weight(self) -> float:
        return float(self.class_weights.sum())

    @property
    def deviations(self) -> Array:
        return np.sqrt(self.squares / self.weight)

    def __add__(self, other: "Moments") -> "Moments":
        fraction = other.weight / (self.weight + other.weight)
        gap = other.means - self.means
        return Moments(
            self.rows + other.rows,
            self.class_weights + other.class_weights,
            self.means + gap * fraction,
            self.squares + other.squares + gap**2 * (self.weight * fraction),
            self.dense_terms,
            self.cells + other.cells,
        )


@np.errstate(over="ignore", invalid="ignore")  # the caller names a term whose moments are not finite
def _chunk_moments(classes: int, chunk: Chunk) -> Moments | None:
    weights = chunk.weights.astype(np.float64, copy=False)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError("row weights must be finite, and 0 or more")
    if not weights.any():
        return None
    parts = [_dense_moments(chunk.dense, weights)]
    cells = chunk.dense.size
    if chunk.sparse is not None:
        parts.append(_sparse_moments(chunk, weights))
        cells += chunk.sparse.nnz
    means, squares = np.hstack(parts)
    rows = int(np.count_nonzero(weights))
    return Moments(rows, chunk.class_weights(classes), means, squares, chunk.dense.shape[1], cells)


def _dense_moments(x: Array, weights: Array) -> Array:
    """Return the means and the squares as [2, Dd]. Sums are taken about one row, which keeps their digits."""
    origin = x[weights.argmax()].astype(np.float64)
    step = max(1, BLOCK_CELLS // max(1, x.shape[1]))

    def sums(start: int) -> Array:
        block = x[start : start + step].astype(np.float64)
        s = weights[start : start + step]
        block -= origin
        return np.stack([s @ block, s @ np.square(block, out=block)])

    total = sums(0)
    for start in range(step, len(x), step):
        total += sums(start)
    return _about_mean(origin, total, weights.sum())


def _sparse_moments(chunk: Chunk, weights: Array) -> Array:
    x = chunk.sparse
    total = weights.sum()
    by_term = partial(np.bincount, x.indices, minlength=x.shape[1])
    s = np.repeat(weights, np.diff(x.indptr))
    # Only a term that every row holds can be constant or far from 0, and only there is the origin moved.
    full = by_term(s > 0) == np.count_nonzero(weights)
    origin = np.where(full, x[[weights.argmax()]].toarray()[0], 0.0).astype(np.float64)
    values = x.data - origin[x.indices]
    return _about_mean(origin, np.stack([by_term(s * values), by_term(s * values**2)]), total)


def _about_mean(origin: Array, sums: Array, weight: float) -> Array:
    """Return the mean and Σ s (x − mean)², from Σ s (x − origin) and Σ s (x − origin)²."""
    offset = sums[0] / weight
    return np.stack([origin + offset, np.maximum(sums[1] - sums[0] * offset, 0.0)])


def design_effect(rows: Rows[Chunk], shares: Array, buckets: int = GROUP_BUCKETS) -> float:
    """Return Kish's design effect: how many rows in groups are as informative as one independent row.

    It is how much more the classes' totals vary by group than they would by chance. Groups are summed in
    buckets. A bucket's groups are independent, so the square of their sum is about the sum of their squares.
    `shares` are the classes' shares of the weight.
    """
    totals, squares = rows.reduce(partial(_bucket_sums, shares, buckets))
    return max(1.0, float(np.square(totals).sum() / squares))


def _bucket_sums(shares: Array, buckets: int, chunk: Chunk) -> tuple[Array, float]:
    """Return the residuals' totals [K, buckets] and their sum of squares."""
    assert chunk.group is not None
    is_class = chunk.y == np.arange(len(shares))[:, None]
    residuals = (is_class - shares[:, None]) * chunk.weights
    indices = (chunk.group % buckets).astype(np.intp)
    totals = np.array([np.bincount(indices, own, buckets) for own in residuals])
    return totals, float(np.square(residuals).sum())
