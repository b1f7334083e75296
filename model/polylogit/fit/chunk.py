"""Encoded rows, as the solver takes them."""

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

# Below the first a second thread costs more than it saves. Above the second, a chunk's scratch arrays
# would be large.
MIN_CHUNK_WORK = 2**21
MAX_CHUNK_ROWS = 2**17

_PER_ROW = ("dense", "sparse", "y", "weight", "group", "time", "segments")


@dataclass(frozen=True)
class Chunk:
    """n rows. Their terms are the dense columns, then the sparse ones."""

    dense: Array
    """[n, Dd], raw values of any real dtype."""
    sparse: Any
    """A SciPy CSR matrix [n, Ds], or None."""
    y: Array
    """Class indices [n], or distributions [n, K]."""
    weight: Array | None = None
    key: Key = (0, 0)
    """The chunk's place among the others: unique, and sorting in row order."""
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
        parts = {name: part[rows] for name in _PER_ROW if (part := getattr(self, name)) is not None}
        return replace(self, **parts)

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        parts: dict[str, Any] = {
            name: (sparse.vstack if name == "sparse" else np.concatenate)([getattr(c, name) for c in chunks])
            for name in _PER_ROW
            if getattr(chunks[0], name) is not None
        }
        return replace(chunks[0], **parts)

    def split(self, classes: int, cores: int | None = None) -> list["Chunk"]:
        """Equal chunks, as many for each core."""
        work = (self.dense.size + (0 if self.sparse is None else 4 * self.sparse.nnz)) * classes
        threads = min(cores or cpu_count(), 1 + work // MIN_CHUNK_WORK, len(self))
        if threads < 2 and len(self) <= MAX_CHUNK_ROWS:
            return [self]
        count = threads * -(-len(self) // (threads * MAX_CHUNK_ROWS))
        bounds = np.linspace(0, len(self), count + 1).astype(int).tolist()
        return [replace(self[a:b], key=(*self.key, a)) for a, b in pairwise(bounds)]

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def labels(self) -> Array:
        """Each row's class: the likeliest, where targets are distributions."""
        return self.y if self.y.ndim == 1 else self.y.argmax(axis=1)

    def class_weights(self, classes: int) -> Array:
        """The total weight of each class."""
        if self.y.ndim == 1:
            return np.bincount(self.y, self.weight, classes).astype(np.float64)
        return np.asarray(self.weights @ self.y, dtype=np.float64)


def sample_rows(rows: Rows[Chunk], size: int, seed: int = 0) -> Chunk:
    """Up to `size` rows drawn at random, in order."""
    places = draw_rows(rows.reduce(_length), size, seed)
    return Chunk.join(sorted(rows.reduce(partial(_pick, places)), key=lambda chunk: chunk.key))


def draw_rows(lengths: Mapping[Key, int], size: int, seed: int) -> dict[Key, Array]:
    """For chunks of these lengths, the rows drawn from each. It does not depend on how rows are cut up."""
    keys = sorted(lengths)
    ends = np.cumsum([lengths[key] for key in keys])
    drawn = np.sort(np.random.default_rng(seed).choice(ends[-1], min(size, ends[-1]), replace=False))
    shares = np.split(drawn, np.searchsorted(drawn, ends[:-1]))
    return {key: share - (end - lengths[key]) for key, end, share in zip(keys, ends, shares, strict=True)}


def _length(chunk: Chunk) -> dict[Key, int]:
    return {chunk.key: len(chunk)}


def _pick(places: dict[Key, Array], chunk: Chunk) -> list[Chunk]:
    return [chunk[places[chunk.key]]]
