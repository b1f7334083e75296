"""The queues of the helper processes, which answer the requests that need much of Python's time."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from polylogit_service.engine.admission import Admission, Ticket
from polylogit_service.engine.child import Child
from polylogit_service.engine.infer import Record, answer
from polylogit_service.engine.placement import read_in_child
from polylogit_service.engine.values import Admitted, Call, Outcome, Reply
from polylogit_service.errors import Unavailable, for_client
from polylogit_service.logs import log
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts

# Work for a client that has gone may go on this long, since a new process costs some too.
ABANDONED_SECONDS = 5
MAX_PROCESSES = 2


class Helpers:
    """A model has at most one request in a process, so the second starts only when two models need one.

    Models take turns. A process takes no further request until its last reply has room.
    """

    def __init__(self, admission: Admission, counts: Counts, drift_window: float) -> None:
        self._admission = admission
        self._children = [Child(counts, drift_window) for _ in range(MAX_PROCESSES)]
        self._busy: set[Child] = set()
        self._turns = asyncio.Semaphore(MAX_PROCESSES)
        # By the name of each model that has work.
        self._waiting: dict[str, deque[Ticket]] = {}
        self._working: dict[str, asyncio.Task[None]] = {}

    def add(self, ticket: Ticket) -> None:
        name = ticket.model.name
        if name not in self._waiting:
            self._waiting[name] = deque()
            self._working[name] = asyncio.create_task(self._work_through_queue(name))
        self._waiting[name].append(ticket)

    def refuse_overdue(self) -> None:
        for waiting in self._waiting.values():
            self._admission.refuse_overdue(waiting)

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
                async with self._turns:
                    ticket = waiting.popleft()
                    with self._child_for(ticket.model) as child:
                        await self._answer(ticket, child)
        finally:
            del self._waiting[name], self._working[name]

    @contextmanager
    def _child_for(self, model: ServedModel) -> Iterator[Child]:
        """The first that is idle, unless another has the model already."""
        idle = [child for child in self._children if child not in self._busy]
        child = max(idle, key=lambda child: child.has(model))
        self._busy.add(child)
        try:
            yield child
        finally:
            self._busy.remove(child)

    async def _answer(self, ticket: Ticket, child: Child) -> None:
        if ticket.request is None:
            return
        answering = asyncio.create_task(self._ask_child(child, ticket, ticket.request))
        try:
            while not answering.done():
                await asyncio.wait([answering], timeout=ABANDONED_SECONDS)
                if ticket.request is None and not answering.done():
                    child.interrupt()
        finally:
            answering.cancel()  # if the worker is stopping
        outcome = answering.result()
        if type(outcome) is Reply:
            await self._admission.wait_for_room(len(outcome.body))
        self._admission.settle(ticket, outcome)

    async def _ask_child(self, child: Child, ticket: Ticket, request: Admitted) -> Outcome:
        work = partial(_outcome, request.call, request.body, request.request_id)
        try:
            return await child.run(request.model, work)
        except Exception as error:
            if ticket.request is not None:
                log("helper process failed", logging.ERROR, error=error)
            return Unavailable("the request could not be finished; retry, or split it")


def _outcome(call: Call, body: bytes, request_id: str | None, model: ServedModel, record: Record) -> Outcome:
    """This runs in the helper process."""
    try:
        job = read_in_child(Admitted(model, call, body, request_id))
    except Exception as error:
        return for_client(error)
    return answer([job], record)[0]
