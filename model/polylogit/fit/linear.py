"""The linear model at one point θ, applied to rows a cache-sized block at a time.

With the notation of `objective`, the logits are taken about a centre c, so that the intercept does not have
to cancel the terms' means:

    z = θ₀ + (x − c) θ₁..        θ is [1 + D, C]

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
    """Some rows of a chunk, with their logits [K, n]."""

    rows: slice
    tiles: Array
    """The dense values, as [tiles, rows in a tile, Dd]."""
    logits: Array


@dataclass(frozen=True)
class LinearModel:
    """Computes logits and probabilities, in θ's dtype."""

    theta: Array
    centre: Array
    """c, for the leading terms. The others are not centred."""
    subtract: bool
    """Whether to centre dense values themselves. Folding c into θ₀ is free, but loses digits far from 0."""

    @property
    def classes(self) -> int:
        return max(2, int(self.theta.shape[1]))

    def folded_centre(self, chunk: Chunk) -> Array:
        """Return the part of c that is folded into θ₀, and not subtracted from the values."""
        centre = self.centre.copy()
        if self.subtract:
            centre[: chunk.dense.shape[1]] = 0
        return centre

    def centre_to_subtract(self) -> Array:
        """Return c in θ's dtype, or in float64 where it is far enough from 0 to need the digits."""
        return self.centre.astype(np.float64 if self.subtract else self.theta.dtype)

    def centred_only(self, terms: int) -> "LinearModel":
        """Return a model of the same logits, with only this many leading terms centred."""
        if terms == len(self.centre):
            return self
        theta = self.theta.copy()
        theta[0] -= self.centre[terms:] @ theta[1 + terms : 1 + len(self.centre)]
        return LinearModel(theta, self.centre[:terms], self.subtract)

    def row_blocks(self, chunk: Chunk) -> Iterator[tuple[slice, int]]:
        """Yield each block's rows, and the number of equal tiles in it."""
        width = chunk.dense.shape[1]
        start = 0
        max_rows = max(32, BLOCK_BYTES // (self.theta.itemsize * (width + 3 * self.classes)))
        tile = TILE_PRODUCTS // max(1, width * self.classes) // 16 * 16
        if not 16 <= tile <= max_rows:
            tile = max_rows
        while start < len(chunk):
            count = max(1, min(max_rows, len(chunk) - start) // tile)
            yield slice(start, start + count * tile), count
            start += count * tile

    def logit_blocks(self, chunk: Chunk) -> Iterator[LogitBlock]:
        theta = self.theta
        width = chunk.dense.shape[1]
        offset = theta[0] - self.folded_centre(chunk) @ theta[1 : 1 + len(self.centre)]
        offset = offset.astype(theta.dtype)[:, None]
        weights = theta[1 : 1 + width]
        from_sparse = None if chunk.sparse is None else self.sparse(chunk) @ theta[1 + width :]
        for rows, count in self.row_blocks(chunk):
            x = chunk.dense[rows]
            if self.subtract:
                x = x - self.centre[:width]
            x = x.astype(theta.dtype, copy=False)
            tiles = x.reshape(count, len(x) // count, width)
            product = (tiles @ weights).reshape(len(x), -1)
            if from_sparse is not None:
                product += from_sparse[rows]
            logits = np.zeros((self.classes, len(x)), theta.dtype)
            # With two classes θ has one column, and the first class's logit stays 0.
            np.add(product.T, offset, out=logits[-len(offset) :])
            yield LogitBlock(rows, tiles, logits)

    def sparse(self, chunk: Chunk) -> Any:
        """Return the chunk's sparse terms in θ's dtype."""
        x = chunk.sparse
        if x.dtype == self.theta.dtype:
            return x
        # SciPy's own `astype` would copy the indices, and search them for repeats.
        return type(x)((x.data.astype(self.theta.dtype), x.indices, x.indptr), x.shape)

    def probabilities(self, chunk: Chunk) -> Array:
        """Return each row's probabilities, as [K, n]."""
        p = np.empty((self.classes, len(chunk)), self.theta.dtype)
        for block in self.logit_blocks(chunk):
            odds = exponentiate(block.logits - block.logits.max(axis=0))
            np.divide(odds, odds.sum(axis=0), out=p[:, block.rows])
        return p

    def design(self, chunk: Chunk) -> Array:
        """Return the design matrix [1, x − c] of the centred terms. It is dense, so give it few rows."""
        x = np.ones((len(chunk), 1 + len(self.centre)), self.theta.dtype)
        width = chunk.dense.shape[1]
        centre = self.centre_to_subtract()
        np.subtract(chunk.dense, centre[:width], out=x[:, 1 : 1 + width], casting="same_kind")
        if len(self.centre) > width:
            x[:, 1 + width :] = chunk.sparse.toarray() - centre[width:]
        return x


def weighted_sums(weights: Array, tiles: Array) -> Array:
    """Return Σᵢ weights[c, i] x[i, t] as [t, c], for x in tiles."""
    tiled = weights.reshape(len(weights), *tiles.shape[:2]).swapaxes(0, 1)
    return np.asarray((tiled @ tiles).sum(axis=0).T)


def exponentiate(z: Array) -> Array:
    """Replace logits that are at most 0 by their exp, and return them."""
    floor = -40.0 if z.dtype == np.float32 else -300.0  # keeps out subnormals, which are 100× slower
    return np.exp(np.maximum(z, floor, out=z), out=z)
