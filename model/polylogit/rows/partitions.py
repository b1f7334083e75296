"""Chunks on a Dask cluster. A partition is a run of chunks that one worker reads and keeps.

A pass sends the function to every partition and brings back the merged results. Both travel as pickles of our
own: `merge` changes its left side, and a task that Dask runs again must find its inputs as they were.
"""

import functools
import math
import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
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
    """What partitions need of a cluster."""

    threads: int

    def submit(self, name: str, fn: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]: ...

    def wait(self, futures: Sequence[Any], progress: ProgressCallback = no_progress) -> None: ...

    def gather(self, futures: Sequence[Any]) -> list[Any]: ...


def make_partitions(parts: Sequence[ChunkSource], sizes: Sequence[float], threads: int) -> list[ChunkSource]:
    """Group neighbouring parts into partitions of about equal size, the same number for each thread."""
    part_sizes = np.maximum(sizes, 1)
    total = part_sizes.sum()
    count = threads * math.ceil(total / (threads * PARTITION_BYTES))
    midpoints = part_sizes.cumsum() - part_sizes / 2
    groups = defaultdict(list)
    for number, part in zip((midpoints * count // total).tolist(), parts, strict=True):
        groups[number].append(part)
    return [functools.partial(_read, group) for group in groups.values()]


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
    """Rows on a cluster. `partitions` are functions that yield chunks, or futures of such functions.

    Each chunk is put through `steps`.
    """

    def __init__(
        self,
        cluster: TaskRunner,
        partitions: list[Any],
        steps: Sequence[Callable[[Any], Any]] = (),
        is_persisted: bool = False,
    ) -> None:
        self._cluster = cluster
        self._partitions = partitions
        self._steps = steps
        self._is_persisted = is_persisted

    def reduce(self, fn: Callable[[C], R]) -> R:
        results = self._submit("sum", _reduce_task, self._partitions, self._pickled_steps(fn))
        while len(results) > FAN_IN:
            groups = [results[at : at + FAN_IN] for at in range(0, len(results), FAN_IN)]
            results = self._cluster.submit("merge", _merge_task, groups)
        total: R = _merge_all(map(pickle.loads, self._cluster.gather(results)))
        return total

    def map(self, fn: Callable[[C], R]) -> "PartitionedRows[R]":
        return PartitionedRows(self._cluster, self._partitions, [*self._steps, fn], self._is_persisted)

    def persist(
        self,
        progress: ProgressCallback = no_progress,
        cut: Callable[[C], list[C]] = no_split,
        keep_sources: bool = False,
    ) -> "PartitionedRows[C]":
        partitions = self._submit("keep", _persist_task, self._partitions, self._pickled_steps(cut))
        if self._is_persisted and partitions and not keep_sources:
            # Without our futures, Dask drops each partition once it is read, and remembers how to make it.
            self._partitions[:] = [None]
        self._cluster.wait(partitions, progress)
        return PartitionedRows(self._cluster, partitions, is_persisted=True)

    def __iter__(self) -> Iterator[C]:
        steps = self._pickled_steps(no_split)
        running = deque[Any]()
        for partition in self._partitions:
            running += self._submit("map", _persist_task, [partition], steps)
            if len(running) > self._cluster.threads:
                yield from self._fetch(running.popleft())
        while running:
            yield from self._fetch(running.popleft())

    def _fetch(self, future: Any) -> list[C]:
        [partition] = self._cluster.gather([future])
        chunks: list[C] = partition()
        return chunks

    def _pickled_steps(self, last: Callable[[C], Any]) -> Any:
        """Return the steps and `last` as a pickle or, if that is large, as a future of it."""
        steps = cloudpickle.dumps([*self._steps, last])
        if len(steps) <= INLINE_BYTES:
            return steps
        [future] = self._cluster.submit("send", bytes, [steps])
        return future

    def _submit(self, name: str, task: Callable[..., Any], partitions: list[Any], steps: Any) -> list[Any]:
        if any(partition is None for partition in partitions):
            raise RuntimeError(CONSUMED_MESSAGE)
        return self._cluster.submit(name, task, partitions, [steps] * len(partitions))


def _apply_steps(partition: ChunkSource, steps: bytes) -> Iterator[Any]:
    # Dask starts workers with MALLOC_TRIM_THRESHOLD_, which stops malloc from reaching this limit by itself.
    # Every scratch array is then mapped afresh, and the page faults take as long as the arithmetic.
    reuse_freed_memory(64 << 20)
    results = iter(partition())
    for step in pickle.loads(steps):
        results = map(step, results)
    return results


def _merge_all(results: Iterable[Any]) -> Any:
    return functools.reduce(merge, results, None)


def _reduce_task(partition: ChunkSource, steps: bytes) -> bytes:
    return pickle.dumps(_merge_all(_apply_steps(partition, steps)))


def _merge_task(results: list[bytes]) -> bytes:
    return pickle.dumps(_merge_all(map(pickle.loads, results)))


def _persist_task(partition: ChunkSource, steps: bytes) -> Partition:
    return Partition(chain.from_iterable(_apply_steps(partition, steps)))
