"""The local backend: chunks on this machine, worked on by one thread per core."""

import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any

from threadpoolctl import ThreadpoolController

from polylogit.rows import Backend, C, PassProgress, ProgressCallback, R, Rows, no_progress, no_split
from polylogit.rows.cache import Cache, CachedChunk, CachedStage
from polylogit.system.machine import cpu_count, memory_bytes
from polylogit.values.merging import merge

# About what the libraries take once imported, and what one thread needs to work on a chunk.
PROGRAM_BYTES = 300_000_000
THREAD_BYTES = 150_000_000
# A text block often gives a full chunk and a short one, so with one ahead the reader would stand idle.
_CHUNKS_AHEAD = 2


@functools.lru_cache(maxsize=1)
def _native_libraries(module_count: int) -> Any:
    """Find the loaded libraries. That takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. Ours work on chunks, and its own would spin on the same cores."""
    return _native_libraries(len(sys.modules)).limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@functools.cache
def _thread_pool() -> tuple[ThreadPoolExecutor, int]:
    """Return the process's one pool and its size.

    It is shared because a fit makes hundreds of passes, and new threads start on a busy core.
    """
    threads = cpu_count()
    return ThreadPoolExecutor(threads, "polylogit-rows"), threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_thread_pool.cache_clear)


def _chunks(parts: Sequence[Callable[[], Iterable[C]]]) -> Iterator[C]:
    for part in parts:
        yield from part()


def _read_ahead(parts: Sequence[Callable[[], Iterable[C]]]) -> Iterator[C]:
    """Yield the parts' chunks, which another thread reads while the caller uses those before."""
    chunks = _chunks(parts)
    reader = ThreadPoolExecutor(1, "polylogit-reader")

    def read_next() -> Future[list[C]]:
        return reader.submit(list, islice(chunks, 1))

    try:
        ahead = deque(read_next() for _ in range(_CHUNKS_AHEAD))
        while found := ahead.popleft().result():
            ahead.append(read_next())
            yield found.pop()
    finally:
        reader.shutdown(wait=False, cancel_futures=True)


class LocalRows(Rows[C]):
    """Chunks that `parts` yield afresh on every pass, each put through `steps`."""

    def __init__(
        self,
        parts: Sequence[Callable[[], Iterable[Any]]],
        steps: Sequence[Callable[[Any], Any]] = (),
        backend: "LocalBackend | None" = None,
    ) -> None:
        self._parts = parts
        self._steps = steps
        self._backend = backend or LocalBackend()

    @classmethod
    def of(cls, chunks: Sequence[C]) -> "LocalRows[C]":
        """Wrap chunks that are already in memory."""
        return cls([lambda: chunks])

    def reduce(self, fn: Callable[[C], R]) -> R:
        with one_blas_thread():
            total: R = functools.reduce(merge, self.map(fn), None)
        return total

    def map(self, fn: Callable[[C], R]) -> "LocalRows[R]":
        return LocalRows(self._parts, [*self._steps, fn], self._backend)

    def persist(
        self,
        progress: ProgressCallback = no_progress,
        cut: Callable[[C], list[C]] = no_split,
        keep_sources: bool = False,
    ) -> "LocalRows[C]":
        parts = self._parts
        if not keep_sources:
            parts = [part.drain if isinstance(part, CachedStage) else part for part in parts]
        cut_chunks = LocalRows[list[Any]](parts, [*self._steps, cut], self._backend)
        cache = self._backend.cache
        rows = 0
        stage = CachedStage(cache)
        for chunk in chain.from_iterable(cut_chunks):
            stage.add(chunk)
            rows += len(chunk)
            progress(PassProgress(rows, cached_in=cache.folder if cache.overflowed else None))
        return LocalRows([stage], [CachedChunk.load], self._backend)

    def serially(self) -> Iterator[C]:
        """Yield the chunks without the pool, for a pass that a step starts while the pool waits for it."""
        return map(self._apply, _chunks(self._parts))

    def __iter__(self) -> Iterator[C]:
        chunks = _chunks(self._parts)
        first = list(islice(chunks, 2))
        if len(first) < 2:  # one chunk is not worth a thread
            yield from map(self._apply, first)
            return
        pool, threads = _thread_pool()
        running: deque[Future[C]] = deque()
        while first:  # emptied, so that it does not hold these chunks for the whole pass
            running.append(pool.submit(self._apply, first.pop(0)))
        for chunk in chunks:
            running.append(pool.submit(self._apply, chunk))
            if len(running) > min(threads, self._backend.max_threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _apply(self, chunk: Any) -> Any:
        for step in self._steps:
            chunk = step(chunk)
        return chunk


class LocalBackend(Backend):
    """This process. Of the memory that the program leaves, a third holds rows and the rest is for work."""

    remote = False

    def __init__(self, memory_limit: int | None = None) -> None:
        spare = max(0, (memory_limit or default_memory_limit()) - PROGRAM_BYTES)
        self.cache = Cache(spare // 3)
        self.max_threads = max(1, (spare - spare // 3) // THREAD_BYTES)

    def rows(self, parts: Sequence[Callable[[], Iterable[C]]], sizes: Sequence[float] = ()) -> LocalRows[C]:
        if min(cpu_count(), self.max_threads) == 1:
            return LocalRows(parts, backend=self)
        return LocalRows([functools.partial(_read_ahead, parts)], backend=self)

    def map(self, fn: Callable[[C], R], items: Sequence[C]) -> list[R]:
        return list(LocalRows[C]([lambda: items], backend=self).map(fn))


@functools.cache
def default_memory_limit() -> int:
    """Return three quarters of the machine's memory, or of the container's."""
    return memory_bytes() * 3 // 4
