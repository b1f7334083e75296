"""A worker's end of its helper process, which answers the requests that need much of Python's time.

The process starts when it is first needed and ends when it has been idle for a while, which also gives back
the memory that large requests leave behind.
"""

import asyncio
import logging
import os
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from polylogit_service.engine import helper_process
from polylogit_service.engine.admission import Admission, Ticket
from polylogit_service.engine.helper_process import Answered, Pipe, Task
from polylogit_service.engine.values import Admitted, Reply
from polylogit_service.errors import Unavailable, for_client
from polylogit_service.logs import log
from polylogit_service.telemetry.counts import Counts

IDLE_SECONDS = 300
# Work for a client that has gone may go on this long, since a new process costs some too.
ABANDONED_SECONDS = 5


class Helper:
    """One thread talks to the process, a request at a time. The next waits until a reply has room."""

    def __init__(self, admission: Admission, counts: Counts, drift_window: float) -> None:
        self._admission = admission
        self._counts = counts
        self._drift_window = drift_window
        self._waiting: deque[Ticket] = deque()
        self._thread = ThreadPoolExecutor(1, "helper")
        self._process: subprocess.Popen[bytes] | None = None
        self._working: asyncio.Task[None] | None = None
        self._retirement: asyncio.TimerHandle | None = None

    def add(self, ticket: Ticket) -> None:
        self._waiting.append(ticket)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work_through_queue())

    def close(self) -> None:
        for pending in (self._working, self._retirement):
            if pending:
                pending.cancel()
        self._stop()

    async def _work_through_queue(self) -> None:
        if self._retirement:
            self._retirement.cancel()
        while self._waiting:
            await self._answer(self._waiting.popleft())
        self._retirement = asyncio.get_running_loop().call_later(
            IDLE_SECONDS, self._thread.submit, self._stop
        )

    async def _answer(self, ticket: Ticket) -> None:
        if ticket.request is None:
            return
        loop = asyncio.get_running_loop()
        try:
            exchange = loop.run_in_executor(self._thread, self._exchange, ticket, ticket.request)
            while not exchange.done():
                await asyncio.wait([exchange], timeout=ABANDONED_SECONDS)
                if ticket.request is None and not exchange.done() and (process := self._process):
                    process.kill()
            outcome, counts = exchange.result()
        except RuntimeError as error:  # no thread could be started
            outcome, counts = for_client(error), Counts()
        self._counts.merge(counts)
        if type(outcome) is Reply:
            await self._admission.wait_for_room(len(outcome.body))
        self._admission.settle(ticket, outcome)

    def _exchange(self, ticket: Ticket, request: Admitted) -> Answered:
        try:
            pipe = self._connect()
            pipe.send(Task.of(request))
            answered: Answered | None = pipe.receive()
            if answered is None:  # it does not have the model yet
                pipe.send(request.model.predictor.content)
                answered = pipe.receive()
        except Exception as error:  # most likely it was killed for want of memory
            if ticket.request is not None:
                log("helper process failed", logging.ERROR, error=error)
            self._stop()
            return Unavailable("the request could not be finished; retry, or split it"), Counts()
        return answered

    def _connect(self) -> Pipe:
        process = self._process
        if process is None or process.poll() is not None:
            self._stop()
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", helper_process.PROGRAM, str(self._drift_window)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pipesize=1 << 20,
                start_new_session=True,
            )
        assert process.stdout and process.stdin
        return Pipe(process.stdout, process.stdin)

    def _stop(self) -> None:
        process = self._process
        self._process = None
        if process:
            with suppress(OSError), process:
                process.kill()
