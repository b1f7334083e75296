"""Chunks on this machine, worked on by one thread per core."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

from polylogit.machine import cpu_count
from polylogit.rows import C, R, Rows, merge


@functools.cache
def _blas() -> Any:
    return ThreadpoolController()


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
        # The threads take a chunk each, so BLAS's own threads would only fight them for the cores.
        with _blas().limit(limits=1, user_api="blas"):
            total: R = functools.reduce(merge, self.map(fn), None)  # type: ignore[assignment]
        return total

    def map(self, fn: Callable[[C], R]) -> "LocalRows[R]":
        return LocalRows(self._parts, [*self._steps, fn])

    def persist(self) -> "LocalRows[C]":
        return LocalRows.of(list(self))

    def __iter__(self) -> Iterator[C]:
        threads = cpu_count()
        with ThreadPoolExecutor(threads) as pool:
            running: deque[Future[C]] = deque()
            for part in self._parts:
                for chunk in part():
                    running.append(pool.submit(self._apply, chunk))
                    if len(running) > threads:
                        yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _apply(self, chunk: Any) -> Any:
        for step in self._steps:
            chunk = step(chunk)
        return chunk
