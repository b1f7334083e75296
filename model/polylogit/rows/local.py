"""Chunks on this machine, worked on by one thread per core."""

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

from polylogit.machine import cpu_count
from polylogit.rows import C, R, Rows, merge


@functools.lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """Finding them takes milliseconds, so it is done again only after an import, which may add one."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Threads are spent on chunks. BLAS's own would spin on the same cores after every small product."""
    return _libraries(len(sys.modules)).limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@functools.cache
def _workers() -> tuple[ThreadPoolExecutor, int]:
    """One pool for the process: a fit makes hundreds of passes, and new threads start on a busy core."""
    threads = cpu_count()
    return ThreadPoolExecutor(threads, "polylogit-rows"), threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)


class LocalRows(Rows[C]):
    """Chunks that `parts` yield afresh on every pass, each put through `steps`."""

    def __init__(
        self, parts: Sequence[Callable[[], Iterable[Any]]], steps: Sequence[Callable[[Any], Any]] = ()
    ) -> None:
        self._parts, self._steps = parts, steps

    @classmethod
    def of(cls, chunks: Sequence[C]) -> "LocalRows[C]":
        """Chunks that are already in memory."""
        return cls([lambda: chunks])

    def reduce(self, fn: Callable[[C], R]) -> R:
        with one_blas_thread():
            total: R = functools.reduce(merge, self.map(fn), None)
        return total

    def map(self, fn: Callable[[C], R]) -> "LocalRows[R]":
        return LocalRows(self._parts, [*self._steps, fn])

    def persist(self) -> "LocalRows[C]":
        return LocalRows.of(list(self))

    def __iter__(self) -> Iterator[C]:
        chunks = chain.from_iterable(part() for part in self._parts)
        first = list(islice(chunks, 2))
        if len(first) < 2:
            yield from map(self._apply, first)
            return
        pool, threads = _workers()
        running: deque[Future[C]] = deque(pool.submit(self._apply, first.pop(0)) for _ in range(2))
        for chunk in chunks:
            running.append(pool.submit(self._apply, chunk))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _apply(self, chunk: Any) -> Any:
        for step in self._steps:
            chunk = step(chunk)
        return chunk
