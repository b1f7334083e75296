"""The linear model at one point θ, applied to rows a cache-sized block at a time.

θ is [1 + D, C]: the intercept, then a row per term. C is K, or 1 for two classes, where θ gives the
log-odds of the second. Logits are taken about a centre c, so that the intercept does not have to cancel
the terms' means:

    z = θ₀ + (x − c) θ₁..

Per-row arrays are [K, n]: with classes first, a sum over classes is K vector operations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.fit.chunk import Array, Chunk

BLOCK_BYTES = 2**21
# OpenBLAS multiplies up to a million products without first repacking its operands. For a matrix with as
# few columns as there are classes, that is twice as fast.
TILE_PRODUCTS = 10**6


@dataclass(frozen=True)
class LogitBlock:
    rows: slice
    tiles: Array
    """The dense values, as [tiles, rows in a tile, Dd]."""
    logits: Array


@dataclass(frozen=True)
class LinearModel:
    """Its arithmetic is in θ's dtype."""

    theta: Array
    centre: Array
    """For the leading terms. The others are not centred."""
    subtract: bool
    """Whether to centre dense values themselves. Folding c into θ₀ is free, but loses digits far from 0."""

    @property
    def classes(self) -> int:
        return max(2, int(self.theta.shape[1]))

    def folded(self, chunk: Chunk) -> Array:
        """The part of the centre that is not subtracted from the values."""
        centre = self.centre.copy()
        if self.subtract:
            centre[: chunk.dense.shape[1]] = 0
        return centre

    def centred_only(self, terms: int) -> "LinearModel":
        """The same logits, with only this many leading terms centred."""
        if terms == len(self.centre):
            return self
        theta = self.theta.copy()
        theta[0] -= self.centre[terms:] @ theta[1 + terms : 1 + len(self.centre)]
        return LinearModel(theta, self.centre[:terms], self.subtract)

    def cuts(self, chunk: Chunk) -> Iterator[tuple[slice, int]]:
        """Each block's rows, and the number of equal tiles in it."""
        width = chunk.dense.shape[1]
        start = 0
        most = max(32, BLOCK_BYTES // (self.theta.itemsize * (width + 3 * self.classes)))
        tile = TILE_PRODUCTS // max(1, width * self.classes) // 16 * 16
        tile = tile if 16 <= tile <= most else most
        while start < len(chunk):
            count = max(1, min(most, len(chunk) - start) // tile)
            yield slice(start, start + count * tile), count
            start += count * tile

    def blocks(self, chunk: Chunk) -> Iterator[LogitBlock]:
        theta = self.theta
        width = chunk.dense.shape[1]
        offset = theta[0] - self.folded(chunk) @ theta[1 : 1 + len(self.centre)]
        offset = offset.astype(theta.dtype)[:, None]
        weights = theta[1 : 1 + width]
        from_sparse = None if chunk.sparse is None else self.sparse(chunk) @ theta[1 + width :]
        for rows, count in self.cuts(chunk):
            x = chunk.dense[rows]
            x = (x - self.centre[:width] if self.subtract else x).astype(theta.dtype, copy=False)
            tiles = x.reshape(count, len(x) // count, width)
            product = (tiles @ weights).reshape(len(x), -1)
            if from_sparse is not None:
                product += from_sparse[rows]
            logits = np.zeros((self.classes, len(x)), theta.dtype)
            np.add(product.T, offset, out=logits[-len(offset) :])
            yield LogitBlock(rows, tiles, logits)

    def sparse(self, chunk: Chunk) -> Any:
        x = chunk.sparse
        if x.dtype == self.theta.dtype:
            return x
        # SciPy's own `astype` would copy the indices, and search them for repeats.
        return type(x)((x.data.astype(self.theta.dtype), x.indices, x.indptr), x.shape)

    def probabilities(self, chunk: Chunk) -> Array:
        """[K, n]"""
        p = np.empty((self.classes, len(chunk)), self.theta.dtype)
        for block in self.blocks(chunk):
            odds = exponentiate(block.logits - block.logits.max(axis=0))
            np.divide(odds, odds.sum(axis=0), out=p[:, block.rows])
        return p

    def design(self, chunk: Chunk) -> Array:
        """[1, x − c] for the centred terms of a few rows."""
        x = np.ones((len(chunk), 1 + len(self.centre)), self.theta.dtype)
        width = chunk.dense.shape[1]
        centre = self.centre.astype(np.float64 if self.subtract else x.dtype)
        np.subtract(chunk.dense, centre[:width], out=x[:, 1 : 1 + width], casting="same_kind")
        if len(self.centre) > width:
            x[:, 1 + width :] = chunk.sparse.toarray() - centre[width:]
        return x


def weighted_sums(weights: Array, tiles: Array) -> Array:
    """Σᵢ weights[c, i] x[i, t] as [t, c], for x in tiles."""
    tiled = weights.reshape(len(weights), *tiles.shape[:2]).swapaxes(0, 1)
    return np.asarray((tiled @ tiles).sum(axis=0).T)


def exponentiate(z: Array) -> Array:
    """exp of logits that are at most 0, in place. The floor keeps out subnormals, which are 100× slower."""
    return np.exp(np.maximum(z, -40.0 if z.dtype == np.float32 else -300.0, out=z), out=z)
