"""Zero-wait batching.

A ticket joins a queue, and the queue gets its turn once the event loop has read every socket that is ready.
So a lone request waits for nothing, and batches grow with the load. A turn takes only a few milliseconds of
work, so that the loop is soon free again.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any

from polylogit_service.engine.admission import MAX_WAIT_SECONDS, Admission, Ticket
from polylogit_service.engine.infer import answer, batch_key
from polylogit_service.engine.placement import BelongsElsewhere, Place, read_here
from polylogit_service.engine.values import Job, Outcome
from polylogit_service.errors import Abandoned, for_client
from polylogit_service.logs import log
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.recorder import Recorder

TURN_SECONDS = 0.005
MOST_TURN_JOBS = 128  # which bounds what is not priced: slight requests, and the sending of each reply
# A new connection takes this many rounds of the loop to be accepted, read and answered.
ROUNDS_BETWEEN_FULL_TURNS = 4
RECOUNT_SECONDS = 0.05  # at the least, between two walks through a full queue

Batch = tuple[list[Ticket], list[Job]]
Move = Callable[[Ticket, BelongsElsewhere], None]


class Batcher(ABC):
    """The queue of one place. It reads bodies on the loop, and `move`s on those that belong elsewhere."""

    place: Place

    def __init__(self, admission: Admission, move: Move) -> None:
        self._admission = admission
        self._move = move
        self._waiting: deque[Ticket] = deque()
        self._has_turn = False  # under way, or to come

    def add(self, ticket: Ticket) -> None:
        self._waiting.append(ticket)
        if not self._has_turn:
            self._has_turn = True
            self._loop = asyncio.get_running_loop()
            self._loop.call_soon(self._turn)

    def refuse_overdue(self) -> None:
        self._admission.refuse_overdue(self._waiting)

    @abstractmethod
    def _turn(self) -> None:
        """`_take` batches, answer them, `_settle` them, and `_end_turn`."""

    def _take(self) -> Iterable[Batch]:
        """Read a turn's worth of requests. The reading is timed, and the work to come is priced."""
        batches: dict[Hashable, Batch] = {}
        waiting = self._waiting
        has_room = self._admission.has_room_for_reply
        deadline = perf_counter() + TURN_SECONDS
        for _ in range(MOST_TURN_JOBS):
            if not waiting or perf_counter() > deadline:
                break
            ticket = waiting.popleft()
            if ticket.request is None:
                continue
            try:
                job, seconds = read_here(ticket.request, self.place, has_room)
            except BelongsElsewhere as elsewhere:
                self._move(ticket, elsewhere)
                continue
            except Exception as error:
                self._admission.settle(ticket, for_client(error))
                continue
            deadline -= seconds
            key = batch_key(job)
            if batch := batches.get(key):
                batch[0].append(ticket)
                batch[1].append(job)
            else:
                batches[key] = ([ticket], [job])
                if self.place is Place.LOOP:  # a GPU's fixed cost is the reason to make batches large
                    deadline -= ticket.model.costs.session_run
        return batches.values()

    def _settle(self, tickets: list[Ticket], outcomes: list[Outcome]) -> None:
        settle = self._admission.settle
        for ticket, outcome in zip(tickets, outcomes, strict=True):
            settle(ticket, outcome)

    def _end_turn(self) -> None:
        self._has_turn = bool(self._waiting)
        if self._has_turn:
            self._turn_after(ROUNDS_BETWEEN_FULL_TURNS)

    def _turn_after(self, rounds: int) -> None:
        if rounds:
            self._loop.call_soon(self._turn_after, rounds - 1)
        else:
            self._turn()


class LoopBatcher(Batcher):
    place = Place.LOOP

    def __init__(self, admission: Admission, move: Move, counts: Counts, drift_window: float) -> None:
        super().__init__(admission, move)
        self._recorder = Recorder(counts, drift_window)

    def _turn(self) -> None:
        try:
            for tickets, jobs in self._take():
                self._answer(tickets, jobs)
        finally:
            self._end_turn()

    def _answer(self, tickets: list[Ticket], jobs: list[Job]) -> None:
        """The counting waits until the replies have gone."""
        runs: list[Any] = []
        self._settle(tickets, answer(jobs, lambda *run: runs.append(run)))
        try:
            for run in runs:
                self._recorder.record(*run)
        except Exception as error:  # which must not cost the turn's other batches their replies
            log("predictions could not be counted", logging.ERROR, error=error)


class ThreadBatcher(Batcher):
    """One model's. The loop goes on receiving while the thread works, which is what makes the next batch."""

    def __init__(
        self, place: Place, admission: Admission, move: Move, counts: Counts, drift_window: float
    ) -> None:
        super().__init__(admission, move)
        self.place = place
        self._counts = counts
        self._recorder = Recorder(Counts(), drift_window)
        self._thread = ThreadPoolExecutor(1, "session")
        self._seconds: deque[float] = deque()  # of each ticket that waits
        self._backlog = 0.0  # their sum
        self._next_recount = 0.0

    def offer(self, ticket: Ticket, seconds: float) -> None:
        """Add it, or refuse it if it is already clear that it would have to wait too long."""
        if self._is_full():
            self._admission.settle(ticket, self._admission.overloaded())
            return
        self._seconds.append(seconds)
        self._backlog += seconds
        self.add(ticket)

    def _is_full(self) -> bool:
        if self._backlog > MAX_WAIT_SECONDS and perf_counter() > self._next_recount:
            self._next_recount = perf_counter() + RECOUNT_SECONDS
            self._drop_abandoned()
        return self._backlog > MAX_WAIT_SECONDS

    def _drop_abandoned(self) -> None:
        """A proxy may give up on a request and send it again, which must not count as twice the work."""
        waiting = zip(self._waiting, self._seconds, strict=True)
        wanted = [(ticket, seconds) for ticket, seconds in waiting if ticket.request is not None]
        self._waiting = deque(ticket for ticket, _ in wanted)
        self._seconds = deque(seconds for _, seconds in wanted)
        self._backlog = sum(self._seconds)

    def _take(self) -> Iterable[Batch]:
        batches = super()._take()
        while len(self._seconds) > len(self._waiting):
            self._backlog -= self._seconds.popleft()
        return batches

    def _turn(self) -> None:
        self._task = self._loop.create_task(self._answer_on_thread())

    async def _answer_on_thread(self) -> None:
        try:
            for tickets, jobs in self._take():
                record = partial(self._record_while_wanted, tickets)
                try:
                    outcomes = await self._loop.run_in_executor(self._thread, answer, jobs, record)
                except RuntimeError as error:  # no thread could be started
                    outcomes = [for_client(error)] * len(jobs)
                self._counts.merge(self._recorder.hand_over())
                self._settle(tickets, outcomes)
        finally:
            self._end_turn()

    def _record_while_wanted(self, tickets: list[Ticket], *run: Any) -> None:
        """A long job stops once its clients have gone, as all have when the server stops."""
        if all(ticket.request is None for ticket in tickets):
            raise Abandoned
        self._recorder.record(*run)
