"""Curves and pairs, as linear splines: a small table of weights over one axis or two, read by interpolation.

A curve has one axis. A pair, which is an interaction, is the tensor product of two. Each cell of the table is
a term. A row's value for it is the product of the row's weights on the axes, so a row has at most two terms
of a curve and four of a pair, and they sum to 1.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, product

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.transforms.axes import Axes, Axis
from polylogit.transforms.base import BaseColumn, Term
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues
from polylogit.values.table import Sparse

TIMES = " × "


class Spline(BaseModel):
    """A curve or a pair: one of the model file's `grids`. Its terms run through the last axis fastest."""

    model_config = ConfigDict(frozen=True)

    axes: tuple[Axis, ...] = Field(min_length=1, max_length=2)

    @property
    def columns(self) -> tuple[str, ...]:
        columns = chain.from_iterable(axis.quantity.columns for axis in self.axes)
        return tuple(dict.fromkeys(columns))

    @property
    def name(self) -> str:
        """The feature that an explanation credits it to. So a curve counts with its column."""
        return TIMES.join(self.columns)

    @property
    def title(self) -> str:
        return TIMES.join(axis.quantity.name for axis in self.axes)

    @property
    def replaces_slope(self) -> bool:
        """Whether it is the curve of a column's own value, whose linear weight is then 0."""
        return not self.is_pair and not self.axes[0].quantity.is_derived

    @property
    def is_pair(self) -> bool:
        return len(self.axes) == 2

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.width for axis in self.axes)

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def corners(self) -> int:
        """How many of its cells `SplineBasis` gives for a row."""
        return math.prod(2 if axis.knots else 1 for axis in self.axes)


def describe_splines(splines: Sequence[Spline]) -> str:
    """Count them in words, such as "12 curves and 1 pair"."""
    counts = Counter("pair" if spline.is_pair else "curve" for spline in splines)
    phrases = []
    for kind, count in sorted(counts.items()):
        plural = "s" if count > 1 else ""
        phrases.append(f"{count} {kind}{plural}")
    return " and ".join(phrases)


class SplineBasis:
    """Computes the terms of all a model's splines, with a fixed number of NumPy calls."""

    sparse = True

    def __init__(self, splines: Sequence[Spline], columns: Mapping[str, BaseColumn], schema: Schema) -> None:
        self._grids = splines
        self._columns = columns
        self._axes = Axes(chain.from_iterable(spline.axes for spline in splines), columns, schema)

        # A row has one entry for each combination of a spline's corners. The entry's term is
        # start + stride × the first corner's cell + the second corner's cell.
        entries = []
        self.width = 0
        for spline in splines:
            firsts = self._axes.corners[spline.axes[0]]
            seconds = self._axes.corners[spline.axes[1]] if spline.is_pair else [0]
            stride = spline.width // spline.shape[0]
            for first, second in product(firsts, seconds):
                entries.append((first, second, self.width, stride))
            self.width += spline.width
        self._firsts, self._seconds, starts, strides = np.array(entries).T.copy()
        self._starts = starts[:, None].astype(np.int32)
        self._strides = strides[:, None].astype(np.int32)

    def terms(self) -> list[Term]:
        terms = []
        for spline in self._grids:
            inputs = spline.columns
            features = (spline.name,)
            cell_names = [self._cell_names(axis) for axis in spline.axes]
            terms += [Term(TIMES.join(cell), inputs, features) for cell in product(*cell_names)]
        return terms

    def _cell_names(self, axis: Axis) -> list[str]:
        names = axis.cell_names(axis.holds_dates(self._columns))
        quantity = axis.quantity.name
        return [f"{quantity}={name}" for name in names]

    def apply(self, rows: ValidatedBatch) -> Sparse:
        cells, weights = self._axes.locate(rows)
        indices = cells.take(self._firsts, axis=0)
        indices *= self._strides
        indices += cells.take(self._seconds, axis=0)
        indices += self._starts
        values = weights.take(self._firsts, axis=0)
        values *= weights.take(self._seconds, axis=0)
        return Sparse(np.arange(0, values.size + 1, len(values)), indices.T.ravel(), values.T.ravel())

    def to_onnx(self, graph: GraphBuilder) -> SparseValues:
        corners = self._axes.to_onnx(graph)
        cells = graph.hstack([corner.cell for corner in corners])
        weights = graph.hstack([corner.weight for corner in corners])
        first_cells = graph.op("Gather", cells, self._firsts, axis=1)
        second_cells = graph.op("Gather", cells, self._seconds, axis=1)
        indices = graph.op("Mul", first_cells, self._strides.T.astype(np.int64))
        indices = graph.op("Add", indices, self._starts.T.astype(np.int64))
        indices = graph.op("Add", indices, second_cells)
        first_weights = graph.op("Gather", weights, self._firsts, axis=1)
        second_weights = graph.op("Gather", weights, self._seconds, axis=1)
        values = graph.op("Mul", first_weights, second_weights)
        return SparseValues(indices, graph.cast(values))
