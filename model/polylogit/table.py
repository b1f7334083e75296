"""Typed rows held column by column: what every reader produces and the encoder consumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# What people write for a missing value, in lower case. Files and requests are read by the same list.
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})


@dataclass(frozen=True)
class Sparse:
    """Compressed sparse rows, without SciPy. Row i holds the entries from indptr[i] to indptr[i + 1]."""

    indptr: Array
    indices: Array
    values: Array

    def __len__(self) -> int:
        return len(self.indptr) - 1


@dataclass(frozen=True)
class Strings:
    """A column of text with each distinct value held once. Row i is levels[codes[i]], or missing at -1."""

    levels: list[str]
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    def tolist(self) -> list[str | None]:
        return list(np.array([*self.levels, None], dtype=object)[self.codes])


# An array is numbers [N] of any real dtype (NaN is missing), dates [N] as datetime64 (NaT is missing),
# or vectors [N, size] (a row of NaN is missing).
Values: TypeAlias = Array | Strings | Sparse


@dataclass(frozen=True)
class Table:
    """One chunk of rows."""

    columns: Mapping[str, Values]
    origin: str = ""  # the file that the rows came from, for messages
    part: int = 0  # (part, start) orders the chunks of an input
    start: int = 0  # how many rows of the same part come before this chunk
    date_formats: Mapping[str, str] = field(
        default_factory=dict
    )  # strptime formats, for dates read from text

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))
