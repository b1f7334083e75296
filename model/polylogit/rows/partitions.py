"""Chunks on a Dask cluster. A share is a run of them that one worker reads and keeps.

A pass sends the function to every share and brings back the merged results. Both travel as pickles of our
own: `merge` changes its left side, and a task that Dask runs again must find its inputs as they were.
"""

import functools
import math
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, Protocol

import cloudpickle
import numpy as np

from polylogit.rows import CONSUMED_MESSAGE, C, ProgressCallback, R, Rows, no_progress, no_split
from polylogit.rows.cache import serialise
from polylogit.system.machine import reuse_freed_memory
from polylogit.values.merging import merge

PARTITION_BYTES = 128 << 20
FAN_IN = 16  # the most results that one worker, or this process, merges
# A larger function is passed from worker to worker, and not sent by the scheduler with every task.
INLINE_BYTES = 64 << 10

ChunkSource = Callable[[], Iterable[Any]]


class TaskRunner(Protocol):
    """What shares need of a cluster."""

    threads: int

    def submit(self, name: str, fn: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]: ...

    def finish(self, futures: Sequence[Any], progress: ProgressCallback = no_progress) -> None: ...

    def gather(self, futures: Sequence[Any]) -> list[Any]: ...


def make_partitions(parts: Sequence[ChunkSource], sizes: Sequence[float], threads: int) -> list[ChunkSource]:
    """Runs of parts of about equal size, as many for each thread."""
    weights = np.maximum(sizes, 1)
    count = threads * math.ceil(weights.sum() / (threads * PARTITION_BYTES))
    places = ((weights.cumsum() - weights / 2) * count // weights.sum()).tolist()
    runs = groupby(range(len(parts)), places.__getitem__)
    return [functools.partial(_read, [parts[index] for index in run]) for _, run in runs]


def _read(parts: list[ChunkSource]) -> Iterator[Any]:
    return chain.from_iterable(part() for part in parts)


class Partition:
    """Chunks in a worker's memory. From their size, Dask knows to move tasks to them and when to spill."""

    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks = list(chunks)
        self._size = sum(serialise(chunk)[1] for chunk in self._chunks)

    def __call__(self) -> list[Any]:
        return self._chunks

    def __sizeof__(self) -> int:
        return self._size


class PartitionedRows(Rows[C]):
    """`shares` are parts, or futures of parts, and their chunks are put through `steps`."""

    def __init__(
        self,
        cluster: TaskRunner,
        shares: list[Any],
        steps: Sequence[Callable[[Any], Any]] = (),
        kept: bool = False,
    ) -> None:
        self._cluster = cluster
        self._shares = shares
        self._steps = steps
        self._kept = kept

    def reduce(self, fn: Callable[[C], R]) -> R:
        results = self._submit("sum", _reduced, self._shares, self._sent(fn))
        while len(results) > FAN_IN:
            groups = [results[at : at + FAN_IN] for at in range(0, len(results), FAN_IN)]
            results = self._cluster.submit("merge", _merged, groups)
        total: R = _total(map(pickle.loads, self._cluster.gather(results)))
        return total

    def map(self, fn: Callable[[C], R]) -> "PartitionedRows[R]":
        return PartitionedRows(self._cluster, self._shares, [*self._steps, fn], self._kept)

    def persist(
        self,
        progress: ProgressCallback = no_progress,
        cut: Callable[[C], list[C]] = no_split,
        keep_sources: bool = False,
    ) -> "PartitionedRows[C]":
        shares = self._submit("keep", _kept, self._shares, self._sent(cut))
        if self._kept and shares and not keep_sources:
            self._shares[:] = [None]  # Dask drops each one once it is read, and remembers how to make it
        self._cluster.finish(shares, progress)
        return PartitionedRows(self._cluster, shares, kept=True)

    def __iter__(self) -> Iterator[C]:
        steps = self._sent(no_split)
        running = deque[Any]()
        for share in self._shares:
            running += self._submit("map", _kept, [share], steps)
            if len(running) > self._cluster.threads:
                yield from self._cluster.gather([running.popleft()])[0]()
        while running:
            yield from self._cluster.gather([running.popleft()])[0]()

    def _sent(self, last: Callable[[C], Any]) -> Any:
        steps = cloudpickle.dumps([*self._steps, last])
        return steps if len(steps) <= INLINE_BYTES else self._cluster.submit("send", bytes, [steps])[0]

    def _submit(self, name: str, task: Callable[..., Any], shares: list[Any], steps: Any) -> list[Any]:
        if any(share is None for share in shares):
            raise RuntimeError(CONSUMED_MESSAGE)
        return self._cluster.submit(name, task, shares, [steps] * len(shares))


def _results(share: ChunkSource, steps: bytes) -> Iterator[Any]:
    # Dask starts workers with MALLOC_TRIM_THRESHOLD_, which stops malloc from reaching this limit by itself.
    # Every scratch array is then mapped afresh, and the page faults take as long as the arithmetic.
    reuse_freed_memory(64 << 20)
    results = iter(share())
    for step in pickle.loads(steps):
        results = map(step, results)
    return results


def _total(results: Iterable[Any]) -> Any:
    return functools.reduce(merge, results, None)


def _reduced(share: ChunkSource, steps: bytes) -> bytes:
    return pickle.dumps(_total(_results(share, steps)))


def _merged(results: list[bytes]) -> bytes:
    return pickle.dumps(_total(map(pickle.loads, results)))


def _kept(share: ChunkSource, steps: bytes) -> Partition:
    return Partition(chain.from_iterable(_results(share, steps)))
