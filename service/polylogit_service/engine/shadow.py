"""Sending answered requests to a shadow version too, to see whether it would have agreed.

The loop only queues their bodies. A child process of low priority does the rest, in short rounds, and rests
between them. What does not fit in the queue is skipped, and counted.
"""

import asyncio
import logging
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import eq
from time import process_time
from typing import Any, NamedTuple

from polylogit_service.engine.batch import RecordRun, answer_bodies
from polylogit_service.engine.child_process import ChildProcess
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import Reply, RequestOptions, Writer
from polylogit_service.engine.result import Result
from polylogit_service.logs import log
from polylogit_service.models.registry import Registry
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.counts import Counters
from polylogit_service.telemetry.windows import ShadowCounts

# Shadows get this share of one core. A low priority is not enough, since a container's CPU quota takes no
# account of it.
CPU_SHARE = 0.1
NICENESS = 10
# These two are seconds of work, by `_estimate`.
MAX_BACKLOG_SECONDS = 1
ROUND_SECONDS = 0.02
# A byte's cost is high enough to keep the queue under 10 MB.
REQUEST_SECONDS = 1e-5
BYTE_SECONDS = 1e-7
GATHER_SECONDS = 0.02

Answered = list[tuple[bytes, Sequence[Any]]]  # bodies, each with the labels that it was answered with


class ShadowBatch(NamedTuple):
    shadow: ServedModel
    options: RequestOptions
    requests: Answered
    seconds: float


class Shadows:
    """One queue for the shadows of all models."""

    def __init__(self, registry: Registry, counts: Counters, window: float) -> None:
        self._registry = registry
        self._counts = counts
        self._window = window
        self._child = ChildProcess(counts, drift_window=0, niceness=NICENESS)
        self._waiting: deque[ShadowBatch] = deque()
        self._working: asyncio.Task[None] | None = None
        self._backlog = 0.0  # the seconds of what waits
        self._child_clock = math.inf  # its CPU time after the last round. Its start-up is not counted

    def offer(self, name: str, options: RequestOptions, requests: Answered) -> None:
        """Queue a batch that the model of this name has answered, or count it as skipped."""
        shadow = self._registry.rollout(name).shadow
        if shadow is None:
            return
        seconds = _estimate(shadow, requests)
        if self._backlog + seconds > MAX_BACKLOG_SECONDS:
            self._count(shadow, ShadowCounts(skipped=_rows(requests)))
            return
        self._backlog += seconds
        self._waiting.append(ShadowBatch(shadow, options, requests, seconds))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work_through_queue())

    def drop_retired(self) -> None:
        """End the child process if it holds a version that is no longer a shadow."""
        rollouts = self._registry.active_rollouts.values()
        self._child.keep_only([rollout.shadow for rollout in rollouts if rollout.shadow])

    def close(self) -> None:
        if self._working:
            self._working.cancel()
        self._child.close()

    async def _work_through_queue(self) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_SECONDS)
            for (shadow, options), requests in self._take_round().items():
                self.drop_retired()  # or the new shadow would be loaded, only to be ended with them
                seconds = await self._ask_child(shadow, options, requests)
                await asyncio.sleep(seconds / CPU_SHARE - seconds)

    def _take_round(self) -> dict[tuple[ServedModel, RequestOptions], Answered]:
        """Take one round's work from the queue, grouped by shadow and options."""
        taken: dict[tuple[ServedModel, RequestOptions], Answered] = defaultdict(list)
        backlog_after = self._backlog - ROUND_SECONDS
        while self._waiting and self._backlog > backlog_after:
            shadow, options, requests, seconds = self._waiting.popleft()
            self._backlog -= seconds
            taken[shadow, options] += requests
        return taken

    async def _ask_child(self, shadow: ServedModel, options: RequestOptions, requests: Answered) -> float:
        """Compare and count some requests.

        Return the CPU time that the child has used since its last round.
        """
        try:
            shadow_counts, started, ended = await self._child.run(
                shadow, partial(_compare, options, requests)
            )
            seconds = ended - min(started, self._child_clock)
            self._child_clock = ended
        except Exception as error:
            log("shadow process failed", logging.ERROR, error=error)
            shadow_counts = ShadowCounts(skipped=_rows(requests))
            seconds = MAX_BACKLOG_SECONDS  # about what a new process costs
        self._count(shadow, shadow_counts)
        return seconds

    def _count(self, shadow: ServedModel, shadow_counts: ShadowCounts) -> None:
        self._counts.traffic[shadow.key].shadow_counts.add(shadow.digest, shadow_counts, self._window)


def _rows(requests: Answered) -> int:
    return sum([len(labels) for _, labels in requests])


def _estimate(model: ServedModel, requests: Answered) -> float:
    """Return the seconds that the requests would take the model."""
    costs = model.costs
    size = sum([len(body) for body, _ in requests])
    by_byte = size * (BYTE_SECONDS + costs.embedding_byte)
    by_row = _rows(requests) * (costs.row_seconds + costs.embedding_row)
    return len(requests) * REQUEST_SECONDS + by_row + by_byte


# What follows runs in the child process.


def _compare(
    options: RequestOptions, requests: Answered, shadow: ServedModel, record: RecordRun
) -> tuple[ShadowCounts, float, float]:
    """Count the rows on which the shadow agrees. Also return the process's CPU time before and after."""
    started = process_time()
    outcomes = answer_bodies(_for_labels(options), [(body,) for body, _ in requests], shadow, record)
    # Versions may spell a class otherwise. The cache is typed, since Python holds True, 1 and 1.0 equal.
    class_index = lru_cache(maxsize=None, typed=True)(lambda label: shadow.class_finder.index(str(label)))
    answered = agreed = 0
    for outcome, (_, given) in zip(outcomes, requests, strict=True):
        # With other columns, the same CSV may have another number of rows.
        if type(outcome) is Reply and len(outcome.labels) == len(given):
            answered += len(given)
            agreed += sum(map(eq, map(class_index, outcome.labels), map(class_index, given)))
    rows = _rows(requests)
    return ShadowCounts(rows, agreed, refused=rows - answered), started, process_time()


def _for_labels(options: RequestOptions) -> RequestOptions:
    """Drop the query options that change no label, and that a shadow's file might not support."""
    given = options.query.predict_options
    query = QueryOptions.model_validate({"threshold": given.threshold, "strict": given.strict})
    return RequestOptions(options.readers, Writer(_write_nothing, 0), query, options.limits, is_shadowed=True)


def _write_nothing(result: Result) -> list[Reply]:
    return [Reply(b"", ()) for _ in result.counts]
