"""The subprocesses that answer requests which need much of Python's time, and their queues."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from polylogit_service.engine.admission import Admission
from polylogit_service.engine.batch import answer_bodies
from polylogit_service.engine.child_process import ChildProcess
from polylogit_service.engine.request import Outcome, Reply, Request
from polylogit_service.errors import Unavailable
from polylogit_service.logs import log
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.counts import Counters

# Work for a client that has gone may go on this long, since a new process costs some too.
ABANDONED_SECONDS = 5
MAX_PROCESSES = 2


class SubprocessPool:
    """Answers heavy requests in child processes.

    A model has at most one request in a process, so the second starts only when two models need one. Models
    take turns. A process takes no further request until there is space for its last reply.
    """

    def __init__(self, admission: Admission, counts: Counters, drift_window: float) -> None:
        self._admission = admission
        self._children = [ChildProcess(counts, drift_window) for _ in range(MAX_PROCESSES)]
        self._busy: set[ChildProcess] = set()
        self._free_processes = asyncio.Semaphore(MAX_PROCESSES)
        # These are keyed by the name of each model that has work.
        self._waiting: dict[str, deque[Request]] = {}
        self._working: dict[str, asyncio.Task[None]] = {}

    def add(self, request: Request) -> None:
        request.rows = request.rows_json = None  # the budget does not count parsed rows
        name = request.model.name
        if name not in self._waiting:
            self._waiting[name] = deque()
            self._working[name] = asyncio.create_task(self._work_through_queue(name))
        self._waiting[name].append(request)

    def queues(self) -> Iterable[Iterable[Request]]:
        return self._waiting.values()

    def keep_only(self, models: Collection[ServedModel]) -> None:
        for child in self._children:
            child.keep_only(models)

    def close(self) -> None:
        for task in self._working.values():
            task.cancel()
        for child in self._children:
            child.close()

    async def _work_through_queue(self, name: str) -> None:
        waiting = self._waiting[name]
        try:
            while waiting:
                async with self._free_processes:
                    request = waiting.popleft()
                    with self._child_for(request.model) as child:
                        await self._answer(request, child)
        finally:
            del self._waiting[name], self._working[name]

    @contextmanager
    def _child_for(self, model: ServedModel) -> Iterator[ChildProcess]:
        """Reserve an idle process: one that has the model already, or else the first."""
        idle = [child for child in self._children if child not in self._busy]
        child = max(idle, key=lambda child: child.has(model))
        self._busy.add(child)
        try:
            yield child
        finally:
            self._busy.remove(child)

    async def _answer(self, request: Request, child: ChildProcess) -> None:
        """Settle a request by a child process, which is killed if the client has long gone."""
        if request.respond is None:
            return
        answering = asyncio.create_task(self._ask_child(child, request))
        try:
            while not answering.done():
                await asyncio.wait([answering], timeout=ABANDONED_SECONDS)
                if request.respond is None and not answering.done():
                    child.interrupt()
        finally:
            answering.cancel()  # if the worker is stopping
        outcome = answering.result()
        if type(outcome) is Reply:
            request.count = outcome.rows
            await self._admission.wait_for_space(len(outcome.body))
        self._admission.settle([request], [outcome])

    async def _ask_child(self, child: ChildProcess, request: Request) -> Outcome:
        work = partial(answer_bodies, request.options, [(request.body, request.id, request.trace_id)])
        try:
            outcomes = await child.run(request.model, work)
            return outcomes[0]
        except Exception as error:
            if request.respond is not None:
                log("subprocess failed", logging.ERROR, error=error)
            return Unavailable("the request could not be finished; retry, or split it")
