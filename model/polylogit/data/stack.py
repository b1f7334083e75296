"""Short columns of text laid end to end, so that one call to Arrow serves many of them.

A call costs as much as thousands of cells, and more if it compiles a pattern. A wide table has few rows in a
chunk, and would spend all its time on calls. A long column is a stack by itself, and is not copied.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from polylogit.values.table import Array

_STACK_BYTES = 1 << 18
_TEXT = pa.string()


@dataclass(frozen=True)
class ColumnStack:
    """Text columns in one array. The column `names[i]` is the cells from `bounds[i]` to `bounds[i + 1]`."""

    names: Sequence[str]
    cells: pa.Array
    bounds: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    def with_cells(self, cells: pa.Array) -> "ColumnStack":
        """Return the same columns, with another cell in the place of each."""
        return replace(self, cells=cells)

    def column(self, index: int) -> pa.Array:
        return self.cells[self.bounds[index] : self.bounds[index + 1]]

    def columns(self) -> dict[str, pa.Array]:
        spans = zip(self.names, pairwise(self.bounds.tolist()), strict=True)
        return {name: self.cells.slice(start, stop - start) for name, (start, stop) in spans}

    def lists(self) -> list[list[str]]:
        """Return each column's cells as Python strings."""
        cells = self.cells.to_pylist()
        return [cells[start:stop] for start, stop in pairwise(self.bounds.tolist())]

    def totals(self, amounts: Array) -> Array:
        """Sum an amount for each cell, column by column."""
        running = np.append(0, np.cumsum(amounts))
        return np.diff(running[self.bounds])

    def spread(self, values: Array) -> Array:
        """Repeat each column's value for all its cells."""
        return np.repeat(values, self.lengths)

    def where(self, mask: Array) -> "ColumnStack":
        """Keep only the cells in the mask."""
        if mask.all():
            return self
        bounds = np.searchsorted(np.flatnonzero(mask), self.bounds)
        return ColumnStack(self.names, self.cells.filter(mask), bounds)

    def first(self, count: int) -> "ColumnStack":
        """Keep no more than the first `count` cells of each column."""
        lengths = np.minimum(self.lengths, count)
        bounds = np.append(0, np.cumsum(lengths))
        positions = np.arange(bounds[-1]) + np.repeat(self.bounds[:-1] - bounds[:-1], lengths)
        return ColumnStack(self.names, self.cells.take(positions), bounds)

    def distinct(self) -> tuple["ColumnStack", Array]:
        """Return each column's distinct cells in order of appearance, and their counts. None may be null."""
        encoded = self.cells.dictionary_encode()
        levels = max(len(encoded.dictionary), 1)
        column_numbers = np.arange(len(self.names) + 1)
        keys = self.spread(column_numbers[:-1] * levels) + np.asarray(encoded.indices)
        found, counts = pa.array(keys).value_counts().flatten()
        owners, codes = np.divmod(np.asarray(found), levels)
        stack = ColumnStack(
            self.names, encoded.dictionary.take(codes), np.searchsorted(owners, column_numbers)
        )
        return stack, np.asarray(counts)


def stacks(columns: Mapping[str, pa.Array]) -> Iterator[ColumnStack]:
    """Yield the columns that hold text as stacks, in order."""
    waiting: dict[str, pa.Array] = {}
    waiting_bytes = 0
    for name, column in columns.items():
        if column.type != _TEXT:
            continue
        size = column.nbytes
        if waiting and waiting_bytes + size > _STACK_BYTES:
            yield _stack(waiting)
            waiting = {}
            waiting_bytes = 0
        waiting[name] = column
        waiting_bytes += size
    if waiting:
        yield _stack(waiting)


def _stack(columns: Mapping[str, pa.Array]) -> ColumnStack:
    arrays = list(columns.values())
    cells = pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]
    return ColumnStack(list(columns), cells, np.cumsum([0, *map(len, arrays)]))
