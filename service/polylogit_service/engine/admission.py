"""The room that requests take in a worker, from the first byte of a body to the last byte of its reply."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import takewhile
from time import monotonic
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from polylogit_service.engine.values import Admitted, Call, Outcome, Reply
from polylogit_service.errors import Abandoned, TooLarge, Unavailable
from polylogit_service.models.served import ServedModel
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.prediction_log import PredictionLog

# A smaller reply fits in its connection's own buffers, and takes no room.
LARGE_REPLY_BYTES = 64 << 10
# Of the room, what unread replies may take. The rest is for bodies, so that small requests always go on.
REPLIES_SHARE = 0.75
# How long large replies wait for room before they are refused, and how often they look.
ROOM_PATIENCE_SECONDS = 3
ROOM_POLL_SECONDS = 0.005
# For a request's turn, in any queue. Texts are so small that the room would let in hours of work.
MAX_WAIT_SECONDS = 30


class Ticket(Struct, eq=False):
    """A request's place in the worker. It is the one thing that changes on the way, and only in this file.

    Queues hold tickets, and pass over one whose `request` is None.
    """

    model: ServedModel
    call: Call
    shadow: ServedModel | None = None
    body_bytes: int = 0
    reply_bytes: int = 0
    # From when the body is whole until the request is answered or abandoned.
    request: Admitted | None = None
    respond: Callable[[Outcome], None] | None = None
    deadline: float = 0  # for its turn to come, on the monotonic clock


class Admission:
    """A ticket is `issue`d, `hold`s its body, is `fill`ed, is `settle`d or `abandon`ed, and is `release`d."""

    def __init__(
        self,
        settings: Settings,
        counts: Counts,
        prediction_log: PredictionLog | None,
        offer_to_shadow: Callable[[ServedModel, Admitted, list[Any]], None],
    ) -> None:
        self._offer_to_shadow = offer_to_shadow
        self._counts = counts
        self._prediction_log = prediction_log
        self._max_body = int(settings.max_body)
        self._max_queue = int(settings.max_queue)
        self._max_replies = int(REPLIES_SHARE * self._max_queue)
        self._outsize_bytes = 0  # of the one reply that may be held although it is larger than that
        self._has_waited_in_vain = False  # for room, and found none since

    def issue(
        self, model: ServedModel, call: Call, expected: int, shadow: ServedModel | None = None
    ) -> Ticket:
        """For a body of `expected` bytes (0: unknown)."""
        if expected > self._max_body:
            raise self.body_too_large()
        if self._counts.unlogged_bytes >= self._max_queue:
            raise Unavailable("the prediction log cannot be written fast enough; retry in a moment")
        self._counts.queued_requests += 1
        return Ticket(model, call, shadow)

    def hold(self, ticket: Ticket, size: int, expected: int = 0) -> None:
        """Count a body as `size` bytes so far, of the `expected` (0: unknown), or refuse it.

        Room is taken only as bytes arrive, so that clients who announce large bodies and send nothing shut
        nobody out.
        """
        if size > self._max_body:
            raise self.body_too_large()
        counts = self._counts
        wanted = expected or size
        # Only to save time: while everything fits, so does this body.
        is_tight = counts.body_bytes + counts.reply_bytes + wanted > self._max_queue
        if is_tight and wanted > self.room_for(ticket):
            raise self.overloaded()
        counts.body_bytes += size - ticket.body_bytes
        ticket.body_bytes = size

    def room_for(self, ticket: Ticket) -> int:
        """The most bytes that its body could have now. A request that is alone always fits."""
        counts = self._counts
        others = counts.body_bytes - ticket.body_bytes
        if counts.reply_bytes:
            others += min(counts.reply_bytes, self._max_replies)
        return self._max_queue - others if others else self._max_body

    def body_too_large(self) -> TooLarge:
        return TooLarge(f"the body is over the limit of {self._max_body} bytes: split the request")

    @staticmethod
    def overloaded() -> Unavailable:
        return Unavailable("the server is overloaded; retry in a moment")

    def fill(
        self, ticket: Ticket, body: bytes, request_id: str | None, respond: Callable[[Outcome], None]
    ) -> None:
        ticket.request = Admitted(ticket.model, ticket.call, body, request_id)
        ticket.respond = respond
        ticket.deadline = monotonic() + MAX_WAIT_SECONDS

    def replace_body(self, ticket: Ticket, body: bytes) -> None:
        """With what it has been decompressed to."""
        if ticket.request is not None:
            self.hold(ticket, len(body))
            ticket.request = replace(ticket.request, body=body)

    def settle(self, ticket: Ticket, outcome: Outcome) -> None:
        """Respond, unless that has been done. A large reply takes the body's place in the count."""
        respond = ticket.respond
        if respond is None:
            return
        request = ticket.request
        ticket.request = ticket.respond = None
        counts = self._counts
        counts.body_bytes -= ticket.body_bytes
        ticket.body_bytes = 0
        if type(outcome) is Reply:
            if len(outcome.body) > LARGE_REPLY_BYTES and not self._hold_reply(ticket, len(outcome.body)):
                outcome = Unavailable("the server has no room for a large reply; retry in a moment")
            elif self._prediction_log and outcome.log_line:
                self._prediction_log.append(outcome.log_line, ticket.model)
        respond(outcome)
        if ticket.shadow and request and type(outcome) is Reply:
            self._offer_to_shadow(ticket.shadow, request, outcome.labels)

    def _hold_reply(self, ticket: Ticket, size: int) -> bool:
        """Count a large reply, if there is room for it."""
        if not self.has_room_for_reply(size):
            return False
        self._has_waited_in_vain = False
        ticket.reply_bytes = size
        self._counts.reply_bytes += size
        if size > self._max_replies:
            self._outsize_bytes = size
        return True

    def abandon(self, ticket: Ticket) -> None:
        """Its client has gone. Unless it has been settled, its body is let go and no more work is begun."""
        self.settle(ticket, Abandoned())

    def refuse_overdue(self, queue: Iterable[Ticket]) -> None:
        now = monotonic()
        for ticket in list(takewhile(lambda ticket: ticket.deadline < now, queue)):
            self.settle(ticket, self.overloaded())

    def release(self, ticket: Ticket) -> None:
        """Its reply has been sent, or never will be."""
        counts = self._counts
        counts.body_bytes -= ticket.body_bytes
        counts.queued_requests -= 1
        if ticket.reply_bytes:
            counts.reply_bytes -= ticket.reply_bytes
            if ticket.reply_bytes > self._max_replies:
                self._outsize_bytes = 0

    def has_room_for_reply(self, size: int) -> bool:
        """For a large one, and for its line of the prediction log.

        A reply larger than the replies' whole share is held apart, so that its one reader shuts nobody out.
        """
        counts = self._counts
        if counts.unlogged_bytes >= self._max_queue:
            return False
        if size > self._max_replies:
            return not self._outsize_bytes
        return counts.reply_bytes - self._outsize_bytes < self._max_replies

    async def wait_for_room(self, size: int) -> None:
        """For a while. After one wait in vain, the replies that follow do not wait until one finds room."""
        if size <= LARGE_REPLY_BYTES:
            return
        deadline = monotonic() + (0 if self._has_waited_in_vain else ROOM_PATIENCE_SECONDS)
        while not self.has_room_for_reply(size) and monotonic() < deadline:
            await asyncio.sleep(ROOM_POLL_SECONDS)
        self._has_waited_in_vain = not self.has_room_for_reply(size)
