"""Chunks kept for many passes: in memory while they fit, and from then on in files.

The files have no name, so the system removes them however the process ends. A chunk's arrays are written
as they lie in memory and mapped back, so a pass copies nothing and the process holds only the chunks in use.
"""

import errno
import mmap
import os
import pickle
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from polylogit.errors import Option, PolylogitError
from polylogit.rows import CONSUMED_MESSAGE

_ALIGNMENT = 64
# A stage takes several files, so that each can go as soon as the next stage has read it. They grow with
# the stage, which keeps their number small.
_MIN_FILE_BYTES, _FILE_GROWTH_DIVISOR = 64 << 20, 8
# Strings and other Python objects take about this many times their pickled size.
_OBJECT_FACTOR = 4


def serialise(chunk: object) -> tuple[list[memoryview], int]:
    """A chunk's pickle followed by its arrays, which are not copied, and about how much memory it takes."""
    arrays: list[pickle.PickleBuffer] = []
    head = pickle.dumps(chunk, protocol=5, buffer_callback=arrays.append)
    views = [array.raw() for array in arrays]
    return [memoryview(head), *views], _OBJECT_FACTOR * len(head) + sum(map(len, views))


def scratch_folder() -> str:
    """TMPDIR, or else /var/tmp: on many systems /tmp is itself in memory."""
    usual = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if usual else tempfile.gettempdir()


class _CacheFile:
    """Closed, and so removed, when the last of its chunks is dropped."""

    def __init__(self, folder: str) -> None:
        self.stream = tempfile.TemporaryFile(buffering=0, prefix="polylogit-", dir=folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self.stream.close)
        self.size = 0

    def append(self, views: list[memoryview]) -> "CachedChunk":
        """Write a chunk's buffers, and then a list of where each one lies."""
        start = _round_up(self.size, mmap.ALLOCATIONGRANULARITY)
        spans = [self._write(view, start) for view in views]
        index, _ = self._write(memoryview(pickle.dumps(spans)), start)
        return CachedChunk(None, 0, self, range(start, self.size), index)

    def _write(self, view: memoryview, start: int) -> tuple[int, int]:
        at = self.stream.seek(max(start, _round_up(self.size, _ALIGNMENT)))
        self.size = at + len(view)
        while view:
            view = view[self.stream.write(view) :]
        return at - start, self.size - start


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(frozen=True, slots=True)
class CachedChunk:
    """A chunk and the memory that it takes, or else its place in a file."""

    chunk: Any
    size: int
    file: _CacheFile | None = None
    place: range = range(0)
    index: int = 0
    """Where, within its place, the list of its buffers starts."""

    def load(self) -> Any:
        if self.file is None:
            return self.chunk
        # Copy on write, since SciPy sorts a sparse matrix in place.
        mapped = mmap.mmap(
            self.file.stream.fileno(), len(self.place), access=mmap.ACCESS_COPY, offset=self.place.start
        )
        whole = memoryview(mapped)
        head, *arrays = (whole[start:end] for start, end in pickle.loads(whole[self.index :]))
        return pickle.loads(head, buffers=arrays)


class Cache:
    """The memory and the files that the stages of one job share."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.overflowed = False
        """It stays so: a later chunk may be a view of a mapped one, and would hold its file open."""
        self._files: list[weakref.finalize[Any, Any]] = []

    @property
    def folder(self) -> str:
        return scratch_folder()

    def new_file(self) -> _CacheFile:
        file = _CacheFile(self.folder)
        self._files.append(file.close)
        return file

    def close(self) -> None:
        for close in self._files:
            close()


class CachedStage:
    """One data set's chunks, in order. Calling it gives them, so it is a part for `LocalRows`."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._written = 0
        self._drained = False
        self._kept: deque[CachedChunk] = deque()

    def __del__(self) -> None:
        self._cache.room += sum(kept.size for kept in self._kept)

    def add(self, chunk: object) -> None:
        cache = self._cache
        views, size = serialise(chunk)
        cache.overflowed |= size > cache.room
        if not cache.overflowed:
            cache.room -= size
            self._kept.append(CachedChunk(chunk, size))
            return
        file = self._kept[-1].file if self._kept else None
        try:
            if file is None or file.size > max(_MIN_FILE_BYTES, self._written // _FILE_GROWTH_DIVISOR):
                file = cache.new_file()
            self._kept.append(file.append(views))
        except OSError as error:
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
            raise PolylogitError(
                f"The rows do not fit in memory, and cannot be cached in {cache.folder}: {cause}. "
                "Free some space, set TMPDIR to a folder on a larger disk, or raise ",
                Option("memory_limit"),
                ".",
                code="cannot_write",
            ) from None
        self._written += len(self._kept[-1].place)

    def sort(self, ranks: list[int]) -> None:
        self._kept = deque(kept for _, kept in sorted(zip(ranks, self._kept, strict=True)))

    def __call__(self) -> Iterator[CachedChunk]:
        if self._drained:
            raise RuntimeError(CONSUMED_MESSAGE)
        return iter(self._kept)

    def drain(self) -> Iterator[CachedChunk]:
        """The chunks for the last time, each giving up its memory or its place on disk."""
        self()
        self._drained = True
        while self._kept:
            self._cache.room += self._kept[0].size
            yield self._kept.popleft()
