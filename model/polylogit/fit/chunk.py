"""Encoded rows, as the solver takes them, and random samples of them.

A chunk has n rows of D terms: Dd dense columns, and then Ds sparse ones. There are K classes.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from polylogit.rows import Rows
from polylogit.system.machine import cpu_count

Array = NDArray[Any]
Key = tuple[int, ...]

# Below this many multiplications, a second thread costs more than it saves.
MIN_CHUNK_WORK = 2**21
# With more rows than this, a chunk's scratch arrays would be large.
MAX_CHUNK_ROWS = 2**17

_PER_ROW = ("dense", "sparse", "y", "weight", "group", "time", "segments")


@dataclass(frozen=True)
class Chunk:
    """Some rows, with their targets. Old pickles name this class and its fields."""

    dense: Array
    """[n, Dd], raw values of any real dtype."""
    sparse: Any
    """A SciPy CSR matrix [n, Ds], or None."""
    y: Array
    """Class indices [n], or distributions [n, K]."""
    weight: Array | None = None
    key: Key = (0, 0)
    """The chunk's position among the others: unique, and sorting in row order."""
    group: Array | None = None
    """A uint64 hash of each row's group."""
    time: Array | None = None
    copies: bool = False
    """Whether the groups are the copies of a row, and not the user's."""
    segments: Array | None = None
    """[n, columns], which only the scorer of held-out rows reads."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | Array) -> "Chunk":
        selected = {}
        for name in _PER_ROW:
            values = getattr(self, name)
            if values is not None:
                selected[name] = values[rows]
        return replace(self, **selected)

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        joined: dict[str, Any] = {}
        for name in _PER_ROW:
            parts = [getattr(chunk, name) for chunk in chunks]
            if parts[0] is not None:
                joined[name] = sparse.vstack(parts) if name == "sparse" else np.concatenate(parts)
        return replace(chunks[0], **joined)

    def split(self, classes: int, cores: int | None = None) -> list["Chunk"]:
        """Cut the chunk into equal ones, the same number for each core."""
        values = self.dense.size
        if self.sparse is not None:
            values += 4 * self.sparse.nnz  # a sparse value costs about as much as four dense ones
        threads = min(cores or cpu_count(), 1 + values * classes // MIN_CHUNK_WORK, len(self))
        if threads < 2 and len(self) <= MAX_CHUNK_ROWS:
            return [self]
        count = threads * math.ceil(len(self) / (threads * MAX_CHUNK_ROWS))
        bounds = np.linspace(0, len(self), count + 1).astype(int).tolist()
        return [replace(self[start:stop], key=(*self.key, start)) for start, stop in pairwise(bounds)]

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def labels(self) -> Array:
        """Each row's class: the likeliest, where targets are distributions."""
        return self.y if self.y.ndim == 1 else self.y.argmax(axis=1)

    def class_weights(self, classes: int) -> Array:
        """Return the total weight of each class."""
        if self.y.ndim == 1:
            return np.bincount(self.y, self.weight, classes).astype(np.float64)
        return np.asarray(self.weights @ self.y, dtype=np.float64)


def sample_rows(rows: Rows[Chunk], size: int, seed: int = 0) -> Chunk:
    """Draw up to `size` rows at random, and return them in their original order."""
    drawn = draw_rows(rows.reduce(_length), size, seed)
    chunks = rows.reduce(partial(_pick, drawn))
    return Chunk.join(sorted(chunks, key=lambda chunk: chunk.key))


def draw_rows(lengths: Mapping[Key, int], size: int, seed: int) -> dict[Key, Array]:
    """Return the indices of the rows drawn from each chunk, given the chunks' lengths.

    Which rows are drawn does not depend on how they are cut into chunks.
    """
    keys = sorted(lengths)
    ends = np.cumsum([lengths[key] for key in keys])
    total = ends[-1]
    drawn = np.sort(np.random.default_rng(seed).choice(total, min(size, total), replace=False))
    by_chunk = np.split(drawn, np.searchsorted(drawn, ends[:-1]))
    indices = {}
    for key, end, own in zip(keys, ends, by_chunk, strict=True):
        start = end - lengths[key]
        indices[key] = own - start
    return indices


def _length(chunk: Chunk) -> dict[Key, int]:
    return {chunk.key: len(chunk)}


def _pick(drawn: dict[Key, Array], chunk: Chunk) -> list[Chunk]:
    return [chunk[drawn[chunk.key]]]
