"""Putting requests that have been answered to a shadow version, to see whether it would have agreed.

The loop only queues their bodies. A child process of low priority does the rest, in short rounds, and rests
between them. What does not fit in the queue is skipped, and counted.
"""

import asyncio
import logging
import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable
from functools import lru_cache, partial
from operator import eq
from time import process_time
from typing import Any, NamedTuple

from msgspec.structs import replace

from polylogit_service.engine.child import Child
from polylogit_service.engine.infer import Record, answer, batch_key
from polylogit_service.engine.options import Options
from polylogit_service.engine.placement import read_in_child
from polylogit_service.engine.values import Admitted, Call, Job, Reply, Result, Writer
from polylogit_service.logs import log
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.quality import Shadowed

# Of one core. A low priority is not enough, since a container's CPU quota takes no account of it.
SHARE = 0.1
NICENESS = 10
# These two are of work, as `_price` foresees it.
MOST_BACKLOG_SECONDS = 1
ROUND_SECONDS = 0.02
# A byte's price is high enough to keep the queue under 10 MB.
REQUEST_SECONDS, BYTE_SECONDS = 1e-5, 1e-7
GATHER_SECONDS = 0.02


class Answered(NamedTuple):
    call: Call
    body: bytes
    labels: list[Any]


class Shadows:
    """One queue for the shadows of all models."""

    def __init__(self, counts: Counts, window: float) -> None:
        self._counts = counts
        self._window = window
        self._child = Child(counts, drift_window=0, niceness=NICENESS)
        self._waiting: deque[tuple[ServedModel, Answered, float]] = deque()  # each with its price
        self._working: asyncio.Task[None] | None = None
        self._backlog = 0.0  # the sum of those
        self._child_clock = math.inf  # so that the start of its process is not held against it

    def offer(self, shadow: ServedModel, request: Admitted, labels: list[Any]) -> None:
        """`labels` are those that the request was answered with."""
        price = _price(shadow, len(labels), len(request.body))
        if self._backlog + price > MOST_BACKLOG_SECONDS:
            self._count(shadow, Shadowed(skipped=len(labels)))
            return
        self._backlog += price
        self._waiting.append((shadow, Answered(request.call, request.body, labels), price))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work_through_queue())

    def keep_only(self, shadows: Collection[ServedModel]) -> None:
        self._child.keep_only(shadows)

    def close(self) -> None:
        if self._working:
            self._working.cancel()
        self._child.close()

    async def _work_through_queue(self) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_SECONDS)
            for shadow, requests in self._take_round().items():
                seconds = await self._ask_child(shadow, requests)
                await asyncio.sleep(seconds / SHARE - seconds)

    def _take_round(self) -> dict[ServedModel, list[Answered]]:
        taken = defaultdict(list)
        left = self._backlog - ROUND_SECONDS
        while self._waiting and self._backlog > left:
            shadow, request, price = self._waiting.popleft()
            self._backlog -= price
            taken[shadow].append(request)
        return taken

    async def _ask_child(self, shadow: ServedModel, requests: list[Answered]) -> float:
        """This gives the processor time that the child has taken since its last round, loading included."""
        try:
            shadowed, started, ended = await self._child.run(shadow, partial(_compare, requests))
            seconds = ended - min(started, self._child_clock)
            self._child_clock = ended
        except Exception as error:
            log("shadow process failed", logging.ERROR, error=error)
            shadowed = Shadowed(skipped=sum(len(request.labels) for request in requests))
            seconds = MOST_BACKLOG_SECONDS  # about what a new process costs
        self._count(shadow, shadowed)
        return seconds

    def _count(self, shadow: ServedModel, shadowed: Shadowed) -> None:
        self._counts.traffic[shadow.key].shadowed.add(shadow.digest, shadowed, self._window)


def _price(model: ServedModel, rows: int, size: int) -> float:
    costs = model.costs
    byte = BYTE_SECONDS + costs.byte + costs.embedding_byte
    return REQUEST_SECONDS + rows * (costs.matrix_row + costs.session_row) + size * byte


# What follows runs in the child process.


def _compare(requests: list[Answered], shadow: ServedModel, record: Record) -> tuple[Shadowed, float, float]:
    """With the process's clock before and after."""
    started = process_time()
    calls = {call: _for_labels(call) for call in {request.call for request in requests}}
    batches: defaultdict[Hashable, list[tuple[Job, list[Any]]]] = defaultdict(list)
    for request in requests:
        try:
            job = read_in_child(Admitted(shadow, calls[request.call], request.body, None))
        except Exception:  # it counts as refused
            continue
        batches[batch_key(job)].append((replace(job, writer=_LABELS), request.labels))
    # Versions may spell a class otherwise. The cache is typed, since Python holds True, 1 and 1.0 equal.
    place = lru_cache(maxsize=None, typed=True)(lambda label: shadow.class_finder.place(str(label)))
    answered = agreed = 0
    for batch in batches.values():
        outcomes = answer([job for job, _ in batch], record)
        for outcome, (_, given) in zip(outcomes, batch, strict=True):
            # With other columns, the same CSV may have another number of rows.
            if type(outcome) is Reply and len(outcome.labels) == len(given):
                answered += len(given)
                agreed += sum(map(eq, map(place, outcome.labels), map(place, given)))
    rows = sum(len(request.labels) for request in requests)
    return Shadowed(rows, agreed, refused=rows - answered), started, process_time()


def _for_labels(call: Call) -> Call:
    """Without the options that change no label, and that a shadow's file might not support."""
    options = Options(threshold=call.options.threshold, strict=call.options.strict)
    return Call(call.readers, _LABELS, options, call.limits, is_logged=False, is_counted=False)


def _write_labels(job: Job, result: Result) -> Reply:
    return Reply(b"", (), labels=result.labels)


_LABELS = Writer(_write_labels, probability_bytes=0)
