"""Curves and pairs: a small table of weights over one axis or two, which is read by interpolation.

Each cell is a term. A row's value for it is the product of the row's weights on the axes, so a row has at
most two terms of a curve and four of a pair, and they sum to 1.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, product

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
    """A curve or a pair, as the model file stores it. Its terms run through the last axis fastest."""

    model_config = ConfigDict(frozen=True)

    axes: tuple[Axis, ...] = Field(min_length=1, max_length=2)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for axis in self.axes for column in axis.quantity.columns))

    @property
    def name(self) -> str:
        """What an explanation credits it to. So a curve counts with its column."""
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
    """In words, such as "12 curves and 1 pair"."""
    counts = Counter("pair" if spline.is_pair else "curve" for spline in splines)
    return " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in sorted(counts.items()))


class SplineBasis:
    """All of a model's, with a fixed number of NumPy calls."""

    sparse = True

    def __init__(self, splines: Sequence[Spline], columns: Mapping[str, BaseColumn], schema: Schema) -> None:
        self._grids = splines
        self._columns = columns
        self._axes = Axes((axis for spline in splines for axis in spline.axes), columns, schema)
        corners = self._axes.corners
        *starts, self.width = accumulate((spline.width for spline in splines), initial=0)
        entries = [
            (first, second, start, spline.width // spline.shape[0])
            for spline, start in zip(splines, starts, strict=True)
            for first in corners[spline.axes[0]]
            for second in (corners[spline.axes[1]] if spline.is_pair else [0])
        ]
        table = np.array(entries).T.copy()
        self._firsts, self._seconds = table[:2]
        self._starts, self._strides = table[2:, :, None].astype(np.int32)

    def terms(self) -> list[Term]:
        terms = []
        for spline in self._grids:
            inputs = spline.columns
            features = (spline.name,)
            names = map(TIMES.join, product(*map(self._cell_names, spline.axes)))
            terms += [Term(name, inputs, features) for name in names]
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
        sides = self._firsts, self._seconds
        starts = self._starts.T.astype(np.int64)
        strides = self._strides.T.astype(np.int64)
        first, second = (graph.op("Gather", cells, side, axis=1) for side in sides)
        indices = graph.op("Add", graph.op("Add", graph.op("Mul", first, strides), starts), second)
        values = graph.op("Mul", *(graph.op("Gather", weights, side, axis=1) for side in sides))
        return SparseValues(indices, graph.cast(values))
