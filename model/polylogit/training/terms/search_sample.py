"""The rows on which terms are chosen: all of them or, of many, an equal share of each class.

Taking more of one class than of another changes only a softmax regression's intercept. So a rare class keeps
all its rows, and what is learnt from the sample holds for the whole.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polylogit.fit.chunk import Chunk, Key, draw_rows
from polylogit.fit.folds import NEVER_HELD_OUT, Folds
from polylogit.rows import Rows
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.training.chunker import Chunker
from polylogit.transforms.axes import Axes, Axis, Located
from polylogit.transforms.featurizer import Column
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array, Table

# The sample has fewer rows as they get wider.
MAX_ROWS = 50_000
MIN_ROWS = 5_000
MAX_CELLS = 2**23


BLOCK_ROWS = 4_096  # of a matrix, which stay in the cache while they are filled
MAX_AXES = 200  # that are kept, which is enough for all that a model may have


@dataclass(frozen=True)
class LocatedRows:
    """Where a sample's rows lie on any curve or pair. The search asks often, so each axis is located once."""

    locate: Callable[[Axis], Located]  # every row of the sample
    rows: Array  # the indices of these rows in the sample

    @classmethod
    def of(cls, columns: Mapping[str, Column], schema: Schema, sample: ValidatedBatch) -> "LocatedRows":
        return cls(lru_cache(MAX_AXES)(partial(_locate, columns, schema, sample)), np.arange(len(sample)))

    def __getitem__(self, chosen: Array | slice) -> "LocatedRows":
        return LocatedRows(self.locate, self.rows[chosen])

    def entries(self, spline: Spline) -> Located:
        """Return each row's corners in the order of `SplineBasis`, counted from the spline's first cell."""
        first, *others = (self._on(axis) for axis in spline.axes)
        if not others:
            return first
        [second] = others
        cells = first.cells[:, None] * np.int32(spline.shape[1]) + second.cells
        weights = first.weights[:, None] * second.weights
        return Located(cells.reshape(spline.corners, -1), weights.reshape(spline.corners, -1))

    def matrix(self, splines: Sequence[Spline]) -> Any:
        """Return the splines' terms, as a SciPy CSR matrix."""
        *starts, width = accumulate((spline.width for spline in splines), initial=0)
        corners = sum(spline.corners for spline in splines)
        cells = np.empty((len(self.rows), corners), np.int32)
        weights = np.empty(cells.shape, np.float32)
        for block in range(0, len(self.rows), BLOCK_ROWS):
            rows = slice(block, block + BLOCK_ROWS)
            entries = list(map(self[rows].entries, splines))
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


@dataclass(frozen=True)
class SearchSample:
    cells: LocatedRows
    linear: Chunk  # their linear terms
    folds: Array  # the fold that holds each row out

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, mask: Array) -> "SearchSample":
        return SearchSample(self.cells[mask], self.linear[mask], self.folds[mask])


class DrawnRows(NamedTuple):
    inputs: ValidatedBatch
    linear: Chunk
    folds: Array


def draw_sample(tables: Rows[Table], chunker: Chunker, folds: Folds, classes: int, seed: int) -> DrawnRows:
    counts = tables.reduce(partial(_class_counts, chunker, classes))
    size = min(max(MAX_CELLS // (chunker.featurizer.dense_width + classes), MIN_ROWS), MAX_ROWS)
    quota = _quota(sum(counts.values(), np.zeros(classes, np.intp)), size)
    drawn = []
    for label in range(classes):
        lengths = {key: by_class[label] for key, by_class in counts.items()}
        drawn.append(draw_rows(lengths, quota, seed + label))
    by_key = tables.reduce(partial(_pick, chunker, folds, drawn))
    parts = [part for _, [part] in sorted(by_key.items())]
    return DrawnRows(
        ValidatedBatch.join([part.inputs for part in parts]),
        Chunk.join([part.linear for part in parts]),
        np.concatenate([part.folds for part in parts]),
    )


def _class_counts(chunker: Chunker, classes: int, table: Table) -> dict[Key, Array]:
    return {table.origin.key: np.bincount(chunker.bare_chunk(table).y, minlength=classes)}


def _quota(counts: Array, size: int) -> int:
    """Return the limit on one class's rows at which all the classes together give about `size`."""
    counts = np.sort(counts)
    even_shares = (size - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    return int(even_shares.max())


def _pick(
    chunker: Chunker, folds: Folds, drawn: Sequence[Mapping[Key, Array]], table: Table
) -> dict[Key, list[DrawnRows]]:
    table = chunker.roles.training_rows(table)
    bare_chunk = chunker.bare_chunk(table)
    key = table.origin.key
    mask = np.zeros(len(table), bool)
    for label, rows in enumerate(drawn):
        if len(rows[key]):
            mask[np.flatnonzero(bare_chunk.y == label)[rows[key]]] = True
    if not mask.any():
        return {}
    held_out = folds.assign(bare_chunk) if folds.assign else np.full(len(table), NEVER_HELD_OUT)
    picked = chunker.validate(table.where(mask))
    linear = chunker.encode(picked, bare_chunk[mask])
    return {key: [DrawnRows(picked.inputs, linear, held_out[mask])]}


def _locate(columns: Mapping[str, Column], schema: Schema, rows: ValidatedBatch, axis: Axis) -> Located:
    axes = Axes([axis], columns, schema)
    cells, weights = axes.locate(rows)
    own = axes.corners[axis]
    return Located(cells[own], weights[own])
