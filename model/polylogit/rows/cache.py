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
_MIN_FILE_BYTES = 64 << 20
_FILE_GROWTH_DIVISOR = 8
# Strings and other Python objects take about this many times their pickled size.
_OBJECT_FACTOR = 4


def serialise(chunk: object) -> tuple[list[memoryview], int]:
    """Return a chunk's pickle followed by its arrays (not copied), and an estimate of its size in memory."""
    arrays: list[pickle.PickleBuffer] = []
    head = pickle.dumps(chunk, protocol=5, buffer_callback=arrays.append)
    views = [array.raw() for array in arrays]
    return [memoryview(head), *views], _OBJECT_FACTOR * len(head) + sum(map(len, views))


def scratch_folder() -> str:
    """Return TMPDIR, or else /var/tmp, since on many systems /tmp is itself in memory."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


class _CacheFile:
    """A temporary file that is closed, and so removed, when the last of its chunks is dropped."""

    def __init__(self, folder: str) -> None:
        self.stream = tempfile.TemporaryFile(buffering=0, prefix="polylogit-", dir=folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self.stream.close)
        self.size = 0

    def append(self, views: list[memoryview]) -> "CachedChunk":
        """Write a chunk's buffers, and then a list of where each one lies."""
        start = _round_up(self.size, mmap.ALLOCATIONGRANULARITY)
        spans = [self._write(view, start) for view in views]
        index_offset, _ = self._write(memoryview(pickle.dumps(spans)), start)
        return CachedChunk(None, size=0, file=self, span=range(start, self.size), index_offset=index_offset)

    def _write(self, view: memoryview, start: int) -> tuple[int, int]:
        """Append a buffer, aligned, and return where it begins and ends, counted from `start`."""
        at = self.stream.seek(max(start, _round_up(self.size, _ALIGNMENT)))
        self.size = at + len(view)
        while view:
            view = view[self.stream.write(view) :]
        return at - start, self.size - start


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(frozen=True, slots=True)
class CachedChunk:
    """A chunk and the memory that it takes, or else the span of bytes that holds it in a file."""

    chunk: Any
    size: int
    file: _CacheFile | None = None
    span: range = range(0)
    index_offset: int = 0
    """Where, within the span, the list of its buffers starts."""

    def load(self) -> Any:
        if self.file is None:
            return self.chunk
        # Copy on write, since SciPy sorts a sparse matrix in place.
        mapped = mmap.mmap(
            self.file.stream.fileno(), len(self.span), access=mmap.ACCESS_COPY, offset=self.span.start
        )
        whole = memoryview(mapped)
        spans = pickle.loads(whole[self.index_offset :])
        head, *arrays = (whole[start:end] for start, end in spans)
        return pickle.loads(head, buffers=arrays)


class Cache:
    """The memory and the files that the stages of one job share."""

    def __init__(self, free_bytes: int) -> None:
        self.free_bytes = free_bytes
        self.overflowed = False
        """Once true, it stays so: a later chunk may be a view of a mapped one, and hold its file open."""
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
        self._chunks: deque[CachedChunk] = deque()

    def __del__(self) -> None:
        self._cache.free_bytes += sum(cached.size for cached in self._chunks)

    def add(self, chunk: object) -> None:
        cache = self._cache
        views, size = serialise(chunk)
        if size > cache.free_bytes:
            cache.overflowed = True
        if not cache.overflowed:
            cache.free_bytes -= size
            self._chunks.append(CachedChunk(chunk, size))
            return
        file = self._chunks[-1].file if self._chunks else None
        try:
            if file is None or file.size > max(_MIN_FILE_BYTES, self._written // _FILE_GROWTH_DIVISOR):
                file = cache.new_file()
            self._chunks.append(file.append(views))
        except OSError as error:
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
            raise PolylogitError(
                f"The rows do not fit in memory, and cannot be cached in {cache.folder}: {cause}. "
                "Free some space, set TMPDIR to a folder on a larger disk, or raise ",
                Option("memory_limit"),
                ".",
                code="cannot_write",
            ) from None
        self._written += len(self._chunks[-1].span)

    def sort(self, ranks: list[int]) -> None:
        """Reorder the chunks, given the rank of each."""
        ranked = sorted(zip(ranks, self._chunks, strict=True))
        self._chunks = deque(cached for _, cached in ranked)

    def __call__(self) -> Iterator[CachedChunk]:
        self._check_not_drained()
        return iter(self._chunks)

    def drain(self) -> Iterator[CachedChunk]:
        """Yield the chunks for the last time. Each gives up its memory or its space on disk."""
        self._check_not_drained()
        self._drained = True
        while self._chunks:
            self._cache.free_bytes += self._chunks[0].size
            yield self._chunks.popleft()

    def _check_not_drained(self) -> None:
        if self._drained:
            raise RuntimeError(CONSUMED_MESSAGE)
