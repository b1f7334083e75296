"""Zero-wait batching, on the event loop.

A request joins the open batch of its model and options. Batches are taken once the loop has read every socket
that is ready. So a lone request waits for nothing, and batches grow with the load. A batch is read here, and
then answered here too, unless its cost sends it to another executor. Pictures are decoded in between.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from time import monotonic, perf_counter

from polylogit.errors import PolylogitError
from polylogit.runtime.prediction import Prediction
from polylogit.schema.picture_schema import Pictures
from polylogit_service.engine.admission import MAX_WAIT_SECONDS, Admission
from polylogit_service.engine.batch import Batch
from polylogit_service.engine.costs import (
    MAX_LOOP_MODEL_SECONDS,
    MAX_PYTHON_SECONDS,
    MAX_THREAD_SECONDS,
    VALIDATION_SECONDS,
    Executor,
    cost_estimate,
)
from polylogit_service.engine.picture_decoder import PictureDecoder
from polylogit_service.engine.request import Request, RequestOptions
from polylogit_service.engine.subprocesses import SubprocessPool
from polylogit_service.engine.threads import ThreadQueue
from polylogit_service.errors import for_client
from polylogit_service.logs import log
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.counts import Counters, Recorder

# After this much work the loop is left free, for as many rounds as a new connection needs to be answered.
MAX_BUSY_SECONDS = 0.005
FREE_ROUNDS = 4
# What a request counts for in a batch beside its body, which bounds how many small ones it holds.
REQUEST_BYTES = 1024
_LOOP = Executor.LOOP  # looking up an enum's member is slow enough to show in a lone request's latency

# For the measurement of queue time.
SAMPLE_SECONDS = 0.07  # out of step with the 0.1 s by which a container's CPU limit pauses it
WINDOW_SECONDS = 15  # so that scrapes at that interval miss nothing
TIMER_SECONDS = 0.001  # how late even an idle loop's timer may be
YIELDS_PER_ROUND = 2  # uvloop runs callbacks both before and after it reads its sockets


class Batcher:
    """Groups a worker's requests into batches, and sends each batch to an executor."""

    def __init__(self, admission: Admission, counts: Counters, drift_window: float) -> None:
        self._admission = admission
        self._counts = counts
        self._drift_window = drift_window
        self._recorder = Recorder(counts, drift_window)
        self._waiting: deque[Batch] = deque()
        self._open: dict[tuple[ServedModel, RequestOptions], Batch] = {}
        self._is_scheduled = False
        self.batch_round = 0
        """It changes whenever batches are taken, so requests that arrive together see the same one."""
        # Off the loop each model has queues of its own, by its name, so that a slow one holds up no other.
        self._threads: dict[tuple[str, Executor], ThreadQueue] = {}
        self._subprocesses = SubprocessPool(admission, counts, drift_window)
        self._decoder = PictureDecoder(admission, self._queue)

    def add(self, request: Request) -> None:
        """Take a request whose body is whole. It is settled later, and never within this call."""
        size = len(request.body) + REQUEST_BYTES
        batch = self._open.get((request.model, request.options))
        if batch is None or size > batch.spare_bytes:
            batch = self._open_batch(request.model, request.options)
        batch.requests.append(request)
        batch.spare_bytes -= size

    def refuse_overdue(self) -> None:
        for queue in self.queues():
            self._admission.refuse_overdue(queue)

    def queues(self) -> Iterator[Iterable[Request]]:
        """Yield the requests that wait for each executor, oldest first. Some may have been settled."""
        yield (request for batch in self._waiting for request in batch.requests)
        yield from self._decoder.queues()
        yield from self._subprocesses.queues()
        for thread in self._threads.values():
            yield thread.queued()

    def keep_only(self, models: Collection[ServedModel]) -> None:
        """Drop the queues and subprocesses of all other models.

        Work that has been accepted is still finished.
        """
        names = {model.name for model in models}
        self._threads = {key: queue for key, queue in self._threads.items() if key[0] in names}
        self._subprocesses.keep_only(models)

    def close(self) -> None:
        self._subprocesses.close()

    def _open_batch(self, model: ServedModel, options: RequestOptions) -> Batch:
        estimate = cost_estimate(model, options)
        batch = Batch(model, options, estimate, [], spare_bytes=estimate.batch_bytes)
        self._open[model, options] = batch
        self._queue(batch)
        return batch

    def _queue(self, batch: Batch) -> None:
        self._waiting.append(batch)
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._work)

    def _work(self, free_rounds: int = 0) -> None:
        """Take waiting batches for a while, after leaving the loop free for `free_rounds` rounds."""
        if free_rounds:
            asyncio.get_running_loop().call_soon(self._work, free_rounds - 1)
            return
        self.batch_round += 1
        deadline = perf_counter() + MAX_BUSY_SECONDS
        try:
            while self._waiting and perf_counter() < deadline:
                self._take(self._waiting.popleft())
        finally:
            self._is_scheduled = bool(self._waiting)
            if self._is_scheduled:
                self._work(FREE_ROUNDS)

    def _take(self, batch: Batch) -> None:
        """Read a batch's bodies, unless that has been done, and execute it."""
        key = batch.model, batch.options
        if self._open.get(key) is batch:
            del self._open[key]
        if not batch.drop_settled():
            return
        if batch.join_key is not None:
            self._execute(batch)
            return
        # Only a request that is alone in its batch can be too large for some of the readers.
        readers = batch.estimate.readers_on_loop(batch.requests[0].body)
        for each in batch.read(readers, self._on_unread):
            if each.join_key is Pictures:
                self._decoder.add(each)
            else:
                self._execute(each)

    def _on_unread(self, request: Request, error: PolylogitError | None) -> None:
        """Refuse a request, or send it to a subprocess if no reader on the loop would take its body."""
        if error is None:
            self._subprocesses.add(request)
        else:
            self._admission.refuse(request, error)

    def _execute(self, batch: Batch) -> None:
        """Run a batch, or queue it for its executor.

        A batch that fails or is costly is halved, until the request that makes it so stands alone.
        """
        is_alone = len(batch.requests) == 1
        runs: list[tuple[ServedModel, Prediction, bool]] = []
        try:
            executor, seconds = _choose_executor(batch, self._admission)
            outcomes = None
            if executor is _LOOP:
                outcomes = batch.run(lambda *run: runs.append(run))
        except Exception as error:
            if is_alone:
                self._admission.refuse(batch.requests[0], for_client(error))
            else:
                self._waiting.extendleft(reversed(batch.halves()))
            return
        if outcomes is not None:
            self._admission.settle(batch.requests, outcomes)
            self._record(runs)
        elif not is_alone and not (executor is Executor.THREAD and batch.estimate.needs_thread):
            self._waiting.extendleft(reversed(batch.halves()))
        elif executor is Executor.SUBPROCESS:
            self._subprocesses.add(batch.requests[0])
        else:
            self._thread_queue(batch.model, executor).add(batch, seconds)

    def _record(self, runs: list[tuple[ServedModel, Prediction, bool]]) -> None:
        """Count the model's runs. On the loop, this waits until the replies have gone."""
        try:
            for run in runs:
                self._recorder.record(*run)
        except Exception as error:  # which must not cost other batches their replies
            log("predictions could not be counted", logging.ERROR, error=error)

    def _thread_queue(self, model: ServedModel, executor: Executor) -> ThreadQueue:
        key = model.name, executor
        if key not in self._threads:
            self._threads[key] = ThreadQueue(self._admission, self._counts, self._drift_window)
        return self._threads[key]


def _choose_executor(batch: Batch, admission: Admission) -> tuple[Executor, float]:
    """Return where a batch should run, and the seconds for which it would keep a thread busy."""
    model = batch.model
    estimate = batch.estimate
    rows = batch.count_rows()
    size = batch.count_bytes()
    if rows <= estimate.cheap_rows and size <= estimate.cheap_bytes:
        return _LOOP, 0
    is_matrix = batch.is_matrix
    if not admission.has_space_for_reply(batch.check_reply_size(rows)):
        return Executor.SUBPROCESS, 0  # where replies wait for space
    python_seconds = estimate.python_seconds(rows, size, is_matrix)
    if python_seconds > MAX_PYTHON_SECONDS:
        return Executor.SUBPROCESS, 0
    worst_seconds = estimate.worst_validation_seconds(rows, size, is_matrix)
    if rows and worst_seconds > MAX_PYTHON_SECONDS:
        step = 1 + int(rows * VALIDATION_SECONDS / worst_seconds)
        if len(batch.requests) > 1 or not batch.validate_within(VALIDATION_SECONDS, step):
            return Executor.SUBPROCESS, 0

    model_seconds = rows * model.costs.row_seconds
    if rows and model.costs.encoder:
        model_seconds += model.embedding_seconds(batch.validate())
    seconds = python_seconds + model_seconds
    if seconds > MAX_THREAD_SECONDS:
        return Executor.SLOW_THREAD, seconds
    # The first explanation reads the weights from the file, which takes a while.
    reads_weights = estimate.explains and not model.predictor.has_explainer
    if estimate.needs_thread or reads_weights or model_seconds > MAX_LOOP_MODEL_SECONDS:
        return Executor.THREAD, seconds
    return Executor.LOOP, seconds


async def measure_queue_seconds(batcher: Batcher, counts: Counters) -> None:
    """Keep `counts.queue_seconds` at the mean wait over the window, until cancelled.

    The wait is sampled on a timer, so a request pays nothing for it. Work waits in two places. In an
    executor's queue, the wait is the age of the first request. Cheap requests never get that far: they wait
    unread in their sockets while the event loop is busy. So the timer measures that wait on itself, as how
    late it is woken and how long the loop then takes to go round.
    """
    samples: deque[tuple[float, float]] = deque()  # when each ended, and its wait times its duration
    while True:
        start = monotonic()
        await asyncio.sleep(SAMPLE_SECONDS)
        for _ in range(YIELDS_PER_ROUND):
            await asyncio.sleep(0)
        now = monotonic()
        duration = now - start
        in_sockets = duration - SAMPLE_SECONDS - TIMER_SECONDS
        in_queues = [_age_of_first(queue, now) for queue in batcher.queues()]
        wait = max(0, in_sockets, *in_queues)
        samples.append((now, wait * min(duration, WINDOW_SECONDS)))
        while samples[0][0] < now - WINDOW_SECONDS:
            samples.popleft()
        counts.queue_seconds = sum(area for _, area in samples) / WINDOW_SECONDS


def _age_of_first(queue: Iterable[Request], now: float) -> float:
    for request in queue:
        if request.respond is not None:
            arrival = request.deadline - MAX_WAIT_SECONDS
            return now - arrival
    return 0
