"""The queue of the helper process, which answers the requests that need much of Python's time."""

import asyncio
import logging
from collections import deque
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


class Helper:
    """It takes a request at a time. The next waits until a reply has room."""

    def __init__(self, admission: Admission, counts: Counts, drift_window: float) -> None:
        self._admission = admission
        self._child = Child(counts, drift_window)
        self._waiting: deque[Ticket] = deque()

    def add(self, ticket: Ticket) -> None:
        self._waiting.append(ticket)
        self._child.keep_busy(self._work_through_queue)

    def close(self) -> None:
        self._child.close()

    async def _work_through_queue(self) -> None:
        while self._waiting:
            await self._answer(self._waiting.popleft())

    async def _answer(self, ticket: Ticket) -> None:
        if ticket.request is None:
            return
        answering = asyncio.create_task(self._ask_child(ticket, ticket.request))
        try:
            while not answering.done():
                await asyncio.wait([answering], timeout=ABANDONED_SECONDS)
                if ticket.request is None and not answering.done():
                    self._child.interrupt()
        finally:
            answering.cancel()  # if the worker is stopping
        outcome = answering.result()
        if type(outcome) is Reply:
            await self._admission.wait_for_room(len(outcome.body))
        self._admission.settle(ticket, outcome)

    async def _ask_child(self, ticket: Ticket, request: Admitted) -> Outcome:
        work = partial(_outcome, request.call, request.body, request.request_id)
        try:
            return await self._child.run(request.model, work)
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
