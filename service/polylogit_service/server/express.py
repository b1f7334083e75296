"""The express lane: plain requests for the table's routes, served with no task, future or ASGI message.

It takes a request only when the connection is idle and the packet starts with a whole head that is
plainly valid and passes the service's check. Anything else, byte for byte, goes to uvicorn and the app. So
it holds no rule of its own, and calls the same `Service` methods as the app does.
"""

import asyncio
import math
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from itertools import islice
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from polylogit.errors import PolylogitError
from polylogit_service.engine.admission import Ticket
from polylogit_service.engine.values import Headers, Outcome, Reply
from polylogit_service.errors import Abandoned, TooSlow
from polylogit_service.http.responses import SLICE_BYTES, model_headers, slices, status_and_reply
from polylogit_service.http.service import Service
from polylogit_service.protocols.routes import InfoRoute
from polylogit_service.server.connection import Connection, cut_short, render
from polylogit_service.server.plans import LONGEST_HEAD, Plan

# uvloop reads up to 8 MiB from a socket in one round. Past this, a body gets one read a round, so that a few
# large uploads do not hold up everyone else.
UNPACED_BYTES = 2 << 20


@lru_cache(maxsize=1024)
def _preamble(status: int, headers: Headers, length: int, version: str = "", digest: str = "") -> bytes:
    """All but the date, and the headers that belong to one request."""
    if digest:
        headers += model_headers(version, digest)
    return b"%b%bcontent-length: %d\r\n" % (STATUS_LINE[status], render(headers), length)


class ExpressConnection(Connection):
    """The lane is idle while it has no `_ticket`. With one, it is receiving the body (`_partial`), sending a
    large reply (`_sending`), or else waiting for the outcome. With none, it may still be dropping the
    `_missing` bytes of a body that it has refused.
    """

    def __init__(
        self, service: Service, plan: Callable[[bytes], Plan | None], **uvicorn_arguments: Any
    ) -> None:
        super().__init__(service, **uvicorn_arguments)
        self._plan_for = plan
        self._admission = service.admission
        # Of the request in the lane.
        self._plan: Plan
        self._ticket: Ticket | None = None  # until its reply has been sent
        self._new_id: str | None = None
        self._partial: BytesIO | None = None  # its body, while some is missing
        self._missing = 0  # bytes of its body still to come, even if it has been refused
        self._sending: asyncio.Task[None] | None = None  # its reply, if that takes a while
        self._pipelined = b""  # what came after it

    @property
    def answering(self) -> bool:
        return self._ticket is not None or super().answering

    @property
    def response_has_begun(self) -> bool:
        return super().response_has_begun if self._ticket is None else self._sending is not None

    def is_receiving(self) -> bool:
        return self.receiving or self._missing > 0

    def data_received(self, data: bytes) -> None:
        if self.hanging_up or self.outlet.lingers:
            return super().data_received(data)
        if self._missing or self._ticket is not None:
            return self._continue(data)
        if self.receiving or self.flow.write_paused or (self.cycle is not None and self.answering):
            return super().data_received(data)
        start = data.find(b"\r\n\r\n", 0, LONGEST_HEAD) + 4
        plan = self._plan_for(data[:start])
        if plan is None or len(data) - start > plan.head.length:
            return super().data_received(data)

        service = self.service
        head = plan.head
        self._plan = plan
        self.since = monotonic()
        if type(head.route) is InfoRoute:
            return self._respond(service.tell(head.route, head))
        body = data[start:]
        self._missing = head.length - len(body)
        try:
            self._ticket = ticket = service.admit(head)
            self._admission.hold(ticket, len(body), head.length)
        except PolylogitError as error:
            return self._refuse(error)
        if self._missing:
            self._partial = BytesIO()
            self._partial.write(body)
        else:
            self._new_id = service.submit(ticket, head, body, self._respond)
        return None

    def _continue(self, data: bytes) -> None:
        """More has come: the rest of a body, which is dropped if it has been refused, or the next request."""
        piece = data[: self._missing]
        following = data[self._missing :]
        self._missing -= len(piece)
        if self._ticket is not None and self._partial is not None:
            self._add_to_body(self._ticket, self._partial, piece)
        if following and self._ticket is None:
            self.data_received(following)
        elif following:
            self._pipelined += following
            self.flow.pause_reading()

    def _add_to_body(self, ticket: Ticket, body: BytesIO, piece: bytes) -> None:
        head = self._plan.head
        try:
            self._admission.hold(ticket, head.length - self._missing, head.length)
        except PolylogitError as error:
            self._refuse(error)
            return
        body.write(piece)
        if not self._missing:
            self._partial = None
            self._new_id = self.service.submit(ticket, head, body.getvalue(), self._respond)
        elif ticket.body_bytes > UNPACED_BYTES:
            self.flow.pause_reading()
            self.loop.call_soon(self.flow.resume_reading)

    def _refuse(self, error: PolylogitError) -> None:
        """Answer at once. The rest of the body is still read, as most clients listen only after sending."""
        self._partial = None
        self._respond(error)

    def _respond(self, outcome: Outcome) -> None:
        if type(outcome) is Reply:
            status = 200
            reply = outcome
        else:
            status, reply = status_and_reply(outcome)
        plan = self._plan
        ticket = self._ticket
        body = first = reply.body
        date = self.server_state.default_headers[0][1]
        if ticket is None:
            preamble = _preamble(status, reply.headers, len(body))
            is_large = False
        else:
            model = ticket.model
            preamble = _preamble(status, reply.headers, len(body), model.version, model.digest)
            if is_large := ticket.reply_bytes > 0:
                first = body[:SLICE_BYTES]
        if self._new_id:
            preamble += render((("x-request-id", self._new_id),))
            self._new_id = None
        # uvicorn sets `deadline` when the server starts to drain.
        closes = plan.closes or self.deadline != math.inf or status == TooSlow.status
        if closes:
            preamble += b"connection: close\r\n"
        self.outlet.write(b"".join((preamble, plan.echo, b"date: ", date, b"\r\n\r\n", first)))

        now = monotonic()
        self.service.count(plan.head, ticket, status, now - self.since, self.client)
        self.since = now
        if is_large and (len(first) < len(body) or self.flow.write_paused):
            self._sending = self.loop.create_task(self._send_the_rest(body, closes))
        else:
            self._leave_lane(closes)

    async def _send_the_rest(self, body: bytes, closes: bool) -> None:
        """`sweep` cuts off a client that stops reading."""
        for piece in islice(slices(body), 1, None):
            await self.flow.drain()
            self.outlet.write(piece)
            await asyncio.sleep(0)
        await self.flow.drain()
        self._sending = None
        self._leave_lane(closes)

    def _leave_lane(self, closes: bool) -> None:
        if self._ticket is not None:
            self._admission.release(self._ticket)
            self._ticket = None
        if closes:
            self.outlet.close()
        elif self._pipelined and not self.outlet.is_closing():
            data = self._pipelined
            self._pipelined = b""
            self.flow.resume_reading()
            self.data_received(data)
        elif self.hanging_up:
            self.close_if_done()

    def eof_received(self) -> bool:  # type: ignore[override]
        if self._partial is not None:
            self._refuse(cut_short())
        return super().eof_received()

    def sweep(self, now: float, keep_alive: float) -> None:
        if self._partial is not None:
            if now - self.since > self.service.settings.read_timeout:
                self._refuse(self.service.too_slow())
        elif self._ticket is None or self._sending is not None:
            super().sweep(now, keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._partial is not None:
            self._refuse(Abandoned())
        elif self._ticket is not None:
            self._admission.abandon(self._ticket)
