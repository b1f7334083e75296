"""The queue of one model's thread. Batches that arrive while the thread works are merged into the next."""

import asyncio
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from time import perf_counter

from polylogit.runtime.prediction import Prediction
from polylogit_service.engine.admission import MAX_WAIT_SECONDS, Admission
from polylogit_service.engine.batch import Batch
from polylogit_service.engine.costs import MAX_THREAD_SECONDS
from polylogit_service.engine.request import Outcome, Request
from polylogit_service.errors import Abandoned, for_client
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.counts import Counters, Recorder

MAX_MERGED_REQUESTS = 128  # the loop sends all their replies without a pause
RECOUNT_SECONDS = 0.05  # the shortest time between two recounts of a full queue


class ThreadQueue:
    def __init__(self, admission: Admission, counts: Counters, drift_window: float) -> None:
        self._admission = admission
        self._counts = counts
        self._recorder = Recorder(Counters(), drift_window)
        self._thread = ThreadPoolExecutor(1, "session")
        self._waiting: deque[Batch] = deque()
        self._open: dict[Hashable, Batch] = {}
        self._backlog = 0.0  # the seconds of the batches that wait
        self._next_recount = 0.0
        self._working: asyncio.Task[None] | None = None

    def add(self, batch: Batch, seconds: float) -> None:
        """Take a batch that has been read, or refuse it if it is clear that it would wait too long."""
        if self._is_full():
            for request in batch.requests:
                self._admission.refuse(request, self._admission.overloaded())
            return
        last = self._open.get(_key(batch))
        if (
            last is not None
            and last.seconds + seconds <= MAX_THREAD_SECONDS
            and len(last.requests) + len(batch.requests) <= MAX_MERGED_REQUESTS
        ):
            last.requests += batch.requests
        else:
            last = batch
            self._open[_key(batch)] = batch
            self._waiting.append(batch)
        last.seconds += seconds
        self._backlog += seconds
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work_through_queue())

    def queued(self) -> Iterator[Request]:
        return (request for batch in self._waiting for request in batch.requests)

    def _is_full(self) -> bool:
        """Return whether the backlog is too long, once abandoned requests have been dropped.

        A proxy may give up on a request and send it again, which must not count as twice the work.
        """
        if self._backlog > MAX_WAIT_SECONDS and perf_counter() > self._next_recount:
            self._next_recount = perf_counter() + RECOUNT_SECONDS
            self._waiting = deque(batch for batch in self._waiting if batch.drop_settled())
            self._open.clear()
            self._backlog = sum(batch.seconds for batch in self._waiting)
        return self._backlog > MAX_WAIT_SECONDS

    async def _work_through_queue(self) -> None:
        while self._waiting:
            batch = self._waiting.popleft()
            self._backlog -= batch.seconds
            if self._open.get(_key(batch)) is batch:
                del self._open[_key(batch)]
            if batch.drop_settled():
                await self._answer(batch)

    async def _answer(self, batch: Batch) -> None:
        def record_while_wanted(model: ServedModel, answer: Prediction, is_counted: bool) -> None:
            """Stop a long batch once its clients have gone, as all have when the server stops."""
            if not any(request.respond for request in batch.requests):
                raise Abandoned
            self._recorder.record(model, answer, is_counted)

        # The thread gets copies, since the loop empties a request whose client leaves.
        copied = batch.of(list(map(copy, batch.requests)))
        outcomes: Sequence[Outcome]
        try:
            outcomes = await asyncio.get_running_loop().run_in_executor(
                self._thread, copied.answer, record_while_wanted
            )
        except RuntimeError as error:  # no thread could be started
            outcomes = [for_client(error)] * len(batch.requests)
        self._counts.merge(self._recorder.take_counts())
        self._admission.settle(batch.requests, outcomes)


def _key(batch: Batch) -> Hashable:
    return batch.model, batch.options, batch.join_key
