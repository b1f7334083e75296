"""Typed rows held column by column, which is what every reader of files produces."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polylogit.errors import DataError, MessagePart, RowError, quoted

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Sparse:
    """Compressed sparse rows, without SciPy. Row i holds the entries from indptr[i] to indptr[i + 1]."""

    indptr: Array
    indices: Array
    values: Array

    @classmethod
    def of(cls, count: int, rows: Array, indices: Array, values: Array) -> "Sparse":
        """Build `count` rows from entries in coordinate form. `rows` must be in ascending order."""
        return cls(rows.searchsorted(np.arange(count + 1)), indices, values)

    @classmethod
    def join(cls, parts: Sequence["Sparse"]) -> "Sparse":
        """Stack the rows of the parts."""
        lengths = np.concatenate([part.lengths for part in parts])
        indices = np.concatenate([part.indices for part in parts])
        values = np.concatenate([part.values for part in parts])
        return cls(np.append(0, lengths.cumsum()), indices, values)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> Array:
        """The number of entries in each row."""
        lengths: Array = self.indptr[1:] - self.indptr[:-1]
        return lengths

    @property
    def rows(self) -> Array:
        """The row of each entry."""
        return np.arange(len(self)).repeat(self.lengths)

    def __getitem__(self, mask: Array | slice) -> "Sparse":
        if isinstance(mask, slice):
            start, stop, _ = mask.indices(len(self))
            first = self.indptr[start]
            last = self.indptr[stop]
            return Sparse(
                self.indptr[start : stop + 1] - first, self.indices[first:last], self.values[first:last]
            )
        lengths = self.lengths
        entries = np.repeat(mask, lengths)
        return Sparse(np.append(0, lengths[mask].cumsum()), self.indices[entries], self.values[entries])


@dataclass(frozen=True)
class Strings:
    """A dictionary-encoded column of text. Row i is levels[codes[i]], or missing where the code is -1."""

    levels: list[Any]  # strings, but a category's typed fractions stay floats
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, mask: Array | slice) -> "Strings":
        return Strings(self.levels, self.codes[mask])

    def pruned(self) -> "Strings":
        """Return the same column without the levels that no row has."""
        # A missing cell is put first, so that -1 is always the lowest code.
        used, codes = np.unique(np.append(-1, self.codes), return_inverse=True)
        return Strings([self.levels[code] for code in used[1:].tolist()], codes[1:] - 1)

    def tolist(self) -> list[str | None]:
        cells: list[str | None] = np.array([*self.levels, None], dtype=object)[self.codes].tolist()
        return cells

    def value_counts(self, weights: Array | None = None) -> dict[str, float]:
        """Return the total weight of each value that occurs."""
        totals = np.bincount(self.codes + 1, weights, len(self.levels) + 1)[1:].tolist()
        return {level: total for level, total in zip(self.levels, totals, strict=True) if total}


# An array is numbers [N] of any real dtype (NaN is missing), dates [N] as datetime64 in UTC (NaT is missing),
# vectors [N, size] (a row of NaN is missing), or the paths of pictures [N] as objects.
Values: TypeAlias = Array | Strings | Sparse


@dataclass(frozen=True)
class Origin:
    """Where a chunk of rows came from."""

    name: str = ""  # of the file
    unit: str = "row"  # what `positions` count. Empty where each row is a file
    positions: range | Array = range(0)  # each row's line or row in the file
    key: tuple[int, int] = (0, 0)  # the input's part, and how many of its rows come before this chunk
    rows: range | Array | None = None  # each row's index among the input's rows, where that is known
    files: Array | None = None  # the name of each row's file, where the chunk has rows of several

    def __getitem__(self, kept: Array | slice) -> "Origin":
        rows = None if self.rows is None else _select(self.rows, kept)
        files = None if self.files is None else self.files[kept]
        return replace(self, positions=_select(self.positions, kept), rows=rows, files=files)

    def place(self, row: int, column: str | None = None) -> str:
        """Say where a user finds this row or cell, as in "a.csv, line 7, column 'age'"."""
        name: str = self.name if self.files is None else self.files[row]
        if not self.unit:
            return name
        cell = "" if column is None else f", column {quoted(column)}"
        return f"{name}, {self.unit} {self.positions[row]}{cell}"

    def describe(self, error: RowError) -> str:
        return f"{self.place(error.row, error.column)}: {error.problem}"

    def row(self, row: int) -> int | None:
        """Return a row's index among all the input's rows, if that is known."""
        return None if self.rows is None else int(self.rows[row])

    def locate(self, error: RowError, *remedy: MessagePart) -> DataError:
        """Restate a row's error with its position in the file instead of in the chunk."""
        row = self.row(error.row)
        return DataError(self.describe(error), *remedy, code=error.code, row=row, column=error.column)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Raise any RowError of the block as `locate` restates it."""
        try:
            yield
        except RowError as error:
            raise self.locate(error) from None


def _select(numbers: range | Array, kept: Array | slice) -> range | Array:
    return numbers[kept] if isinstance(kept, slice) else np.asarray(numbers)[kept]


@dataclass(frozen=True)
class Table:
    """One chunk of rows."""

    columns: Mapping[str, Values]
    origin: Origin = field(default_factory=Origin)
    embedded: Array | None = None  # as in `ValidatedBatch`, in training with a pretrained encoder

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def where(self, mask: Array) -> "Table":
        """Keep the rows in a mask."""
        if mask.all():
            return self
        columns = {name: values[mask] for name, values in self.columns.items()}
        embedded = None if self.embedded is None else self.embedded[mask]
        return Table(columns, self.origin[mask], embedded)

    def piece(self, start: int, stop: int) -> "Table":
        """Return these rows as a chunk of their own, which holds none of the other rows' strings."""
        rows = slice(start, stop)
        part, before = self.origin.key
        origin = replace(self.origin[rows], key=(part, before + start))
        columns: dict[str, Values] = {}
        for name, values in self.columns.items():
            if isinstance(values, Strings):
                columns[name] = values[rows].pruned()
            else:
                columns[name] = values[rows]
        embedded = None if self.embedded is None else self.embedded[rows]
        return Table(columns, origin, embedded)


def shortest(values: Array) -> tuple[float, ...]:
    """Give float32 values only the digits that tell them apart: 0.1 instead of 0.10000000149."""
    return tuple(values.astype(str).astype(np.float64).tolist())
