"""Rows that have been matched to a schema and checked: what transforms, drift and the leak check read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import TypeAlias

import numpy as np

from polylogit.errors import RowError
from polylogit.table import Array, Sparse

# A column whose cells vary in length: texts, where a missing one is empty, or numbers by index.
Ragged: TypeAlias = list[str] | Sparse


@dataclass(slots=True)
class Bound:
    """N rows, in a few blocks, so that the work on them does not grow with the number of columns.

    `Schema.places` says where in its block each field lies.
    """

    numbers: Array
    """[N, width]: numbers, dates as days since 1970, and vectors, or a picture's pixels. NaN is missing."""
    complete: bool
    """If true, `numbers` has no NaN."""
    codes: Array | None = None
    """[N, categories]: each level's code, MISSING or UNSEEN."""
    ragged: Sequence[Ragged] = ()
    warnings: Sequence[RowError] = ()
    """By row: one for each UNSEEN code, and any that a model adds. A part of the rows has none."""
    embedded: Array | None = None
    """[N, texts or pictures], from a pretrained encoder: each one's `vector`, `is_cut` and `is_unknown`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Array | slice) -> "Bound":
        """The rows in a mask or a run."""
        codes = None if self.codes is None else self.codes[rows]
        ragged = [_part(column, rows) for column in self.ragged]
        embedded = None if self.embedded is None else self.embedded[rows]
        return Bound(self.numbers[rows], self.complete, codes, ragged, (), embedded)

    @classmethod
    def join(cls, parts: Sequence["Bound"]) -> "Bound":
        numbers = np.concatenate([part.numbers for part in parts])
        codes = _stacked([part.codes for part in parts])
        ragged = [_joined(pieces) for pieces in zip(*(part.ragged for part in parts), strict=True)]
        embedded = _stacked([part.embedded for part in parts])
        return cls(numbers, all(part.complete for part in parts), codes, ragged, (), embedded)

    def texts(self, place: int) -> list[str]:
        column = self.ragged[place]
        assert isinstance(column, list)
        return column

    def vectors(self, place: int) -> Array:
        """[N, size], of a text or a picture that has been embedded."""
        assert self.embedded is not None
        return self.embedded["vector"][:, place]

    def sparse(self, place: int) -> Sparse:
        column = self.ragged[place]
        assert isinstance(column, Sparse)
        return column


def _part(column: Ragged, rows: Array | slice) -> Ragged:
    if isinstance(rows, slice):
        return column[rows]
    return column[rows] if isinstance(column, Sparse) else list(compress(column, rows))


def _stacked(blocks: Sequence[Array | None]) -> Array | None:
    present = [block for block in blocks if block is not None]
    return np.concatenate(present) if present else None


def _joined(pieces: Sequence[Ragged]) -> Ragged:
    if sparse := [piece for piece in pieces if isinstance(piece, Sparse)]:
        return Sparse.join(sparse)
    return list(chain.from_iterable(piece for piece in pieces if isinstance(piece, list)))
