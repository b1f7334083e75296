"""Where a sample's rows lie on any curve or pair. The search asks often, so each axis is located once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import Array, Sparse
from polylogit.training.encoding import as_matrix
from polylogit.transforms.axes import Axis, Located
from polylogit.transforms.columns import Column
from polylogit.transforms.grids import Grid, Grids

MAX_AXES = 200  # that are kept, which is enough for all that a model may have


@dataclass(frozen=True)
class Cells:
    locate: Callable[[Axis], Located]  # every row of the sample
    rows: Array  # the places of these among them

    @classmethod
    def of(cls, columns: Mapping[str, Column], schema: Schema, sample: Bound) -> "Cells":
        return cls(lru_cache(MAX_AXES)(partial(_locate, columns, schema, sample)), np.arange(len(sample)))

    def __getitem__(self, mask: Array) -> "Cells":
        return Cells(self.locate, self.rows[mask])

    def entries(self, grid: Grid) -> Located:
        """As `Grids.entries` gives them."""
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
        entries = [self.entries(grid) for grid in grids]
        cells = np.concatenate([each.cells + start for each, start in zip(entries, starts, strict=True)])
        weights = np.concatenate([each.weights for each in entries])
        row_starts = np.arange(0, cells.size + 1, len(cells))
        return as_matrix(Sparse(row_starts, cells.T.ravel(), weights.T.ravel()), width)

    def _on(self, axis: Axis) -> Located:
        cells, weights = self.locate(axis)
        return Located(cells.take(self.rows, axis=1), weights.take(self.rows, axis=1))


def _locate(columns: Mapping[str, Column], schema: Schema, rows: Bound, axis: Axis) -> Located:
    return Grids([Grid(axes=(axis,))], columns, schema).entries(rows)
