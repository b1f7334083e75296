"""Where a sample's rows lie on any curve or pair. The search asks often, so each axis is located once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import Array
from polylogit.transforms.axes import Axes, Axis, Located
from polylogit.transforms.columns import Column
from polylogit.transforms.grids import Grid

BLOCK_ROWS = 4_096  # of a matrix, which stay in the cache while they are filled
MAX_AXES = 200  # that are kept, which is enough for all that a model may have


@dataclass(frozen=True)
class Cells:
    locate: Callable[[Axis], Located]  # every row of the sample
    rows: Array  # the places of these among them

    @classmethod
    def of(cls, columns: Mapping[str, Column], schema: Schema, sample: Bound) -> "Cells":
        return cls(lru_cache(MAX_AXES)(partial(_locate, columns, schema, sample)), np.arange(len(sample)))

    def __getitem__(self, chosen: Array | slice) -> "Cells":
        return Cells(self.locate, self.rows[chosen])

    def entries(self, grid: Grid) -> Located:
        """The grid's corners, in the order of `Grids`. A cell is counted from the grid's first."""
        first, *others = (self._on(axis) for axis in grid.axes)
        if not others:
            return first
        [second] = others
        cells = first.cells[:, None] * np.int32(grid.shape[1]) + second.cells
        weights = first.weights[:, None] * second.weights
        return Located(cells.reshape(grid.corners, -1), weights.reshape(grid.corners, -1))

    def matrix(self, grids: Sequence[Grid]) -> Any:
        """The grids' terms, as a SciPy CSR matrix."""
        *starts, width = accumulate((grid.width for grid in grids), initial=0)
        corners = sum(grid.corners for grid in grids)
        cells = np.empty((len(self.rows), corners), np.int32)
        weights = np.empty(cells.shape, np.float32)
        for block in range(0, len(self.rows), BLOCK_ROWS):
            rows = slice(block, block + BLOCK_ROWS)
            entries = list(map(self[rows].entries, grids))
            shifted = [each.cells + start for each, start in zip(entries, starts, strict=True)]
            cells[rows] = np.concatenate(shifted).T
            weights[rows] = np.concatenate([each.weights for each in entries]).T
        row_starts = np.arange(0, cells.size + 1, corners, dtype=np.int32)
        matrix = sparse.csr_array((weights.ravel(), cells.ravel(), row_starts), (len(cells), width))
        matrix.eliminate_zeros()  # which a row on a knot has for the next knot
        return matrix

    def _on(self, axis: Axis) -> Located:
        cells, weights = self.locate(axis)
        return Located(cells.take(self.rows, axis=1), weights.take(self.rows, axis=1))


def _locate(columns: Mapping[str, Column], schema: Schema, rows: Bound, axis: Axis) -> Located:
    axes = Axes([axis], columns, schema)
    cells, weights = axes.locate(rows)
    own = axes.corners[axis]
    return Located(cells[own], weights[own])
