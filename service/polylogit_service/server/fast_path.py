"""The fast path: plain requests for the table's routes, served with no task, future or ASGI message.

It takes a request only when the connection is idle and the packet starts with whole headers that are
plainly valid and pass the service's check. Anything else, byte for byte, goes to uvicorn and the app. So
it holds no rule of its own, and calls the same `Service` methods as the app does.
"""

import asyncio
from functools import lru_cache
from io import BytesIO
from itertools import islice
from math import inf
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from polylogit.errors import PolylogitError
from polylogit_service.engine.request import Headers, Outcome, Reply, Request
from polylogit_service.errors import Abandoned, TooSlow
from polylogit_service.http.headers import Target
from polylogit_service.http.responses import SLICE_BYTES, model_headers, slices, status_and_reply
from polylogit_service.http.service import Service
from polylogit_service.http.tracing import Trace
from polylogit_service.protocols.routes import InfoRoute
from polylogit_service.server.connection import Connection, cut_short, render
from polylogit_service.server.header_patterns import HeaderParser

# uvloop reads up to 8 MiB from a socket in one round. Past this, a body gets one read a round, so that a few
# large uploads do not hold up everyone else.
UNPACED_BYTES = 2 << 20


@lru_cache(maxsize=1024)
def _preamble(
    status: int, headers: Headers, closes: bool, varies: bool, version: str = "", digest: str = ""
) -> bytes:
    """Return the start of a response, which many share, up to the digits of its length."""
    if digest:
        headers += model_headers(version, digest)
    if varies:
        headers += (("vary", "Origin"),)  # as the app's CORS middleware adds to every reply
    if closes:
        headers += (("connection", "close"),)
    return b"%b%bcontent-length: " % (STATUS_LINE[status], render(headers))


class FastConnection(Connection):
    """A connection that serves plain requests itself, and leaves the others to `Connection`.

    It is idle while it has no `_request`. With one, it is receiving the body (`_partial`), sending a large
    reply (`_sending`), or else waiting for the outcome. With none, it may still be dropping the `_missing`
    bytes of a body that it has refused.
    """

    def __init__(self, service: Service, parser: HeaderParser, **uvicorn_arguments: Any) -> None:
        super().__init__(service, **uvicorn_arguments)
        self._read_headers = parser.read
        self._admission = service.admission
        self._tracer = service.tracer
        self._varies = bool(service.settings.cors_origin)
        # The rest describe the current request.
        self._target: Target
        self._closes = False
        self._length = 0
        self._request_id: bytes | None = None
        self._trace: Trace | None = None
        self._request: Request | None = None  # until its reply has been sent
        self._partial: BytesIO | None = None  # its body, while some is missing
        self._missing = 0  # bytes of its body still to come, even if it has been refused
        self._sending: asyncio.Task[None] | None = None  # its reply, if that takes a while
        self._pipelined = b""  # what came after it

    @property
    def answering(self) -> bool:
        return self._request is not None or super().answering

    @property
    def response_has_begun(self) -> bool:
        if self._request is None:
            return super().response_has_begun
        return self._sending is not None

    def is_receiving(self) -> bool:
        return self.receiving or self._missing > 0

    def data_received(self, data: bytes) -> None:
        if self.hanging_up or self.transport.lingers:
            return super().data_received(data)
        if self._missing or self._request is not None:
            return self._continue(data)
        if self.receiving or self.flow.write_paused or (self.cycle is not None and self.answering):
            return super().data_received(data)
        parsed = self._read_headers(data)
        if parsed is None:
            return super().data_received(data)
        target, self._closes, start, length, request_id, routing_key, traceparent = parsed
        body = data[start:]
        missing = length - len(body)
        if missing < 0:  # the packet holds the start of another request too
            return super().data_received(data)

        service = self.service
        self._target = target
        self._request_id = request_id
        self.since = monotonic()
        if type(target.route) is InfoRoute:
            self._trace = None
            return self._respond(service.answer_info(target.route, target.model_key, routing_key))
        if self._tracer is not None:
            self._trace = self._tracer.join(traceparent)
        self._missing = missing
        try:
            self._request = request = service.admit(target, length, routing_key)
            self._admission.hold(request, length - missing, length)
        except PolylogitError as error:
            return self._refuse(error)
        if missing:
            self._length = length
            self._partial = BytesIO()
            self._partial.write(body)
        else:
            service.submit(request, target, body, request_id, self._trace, self._respond)
        return None

    def _continue(self, data: bytes) -> None:
        """Take the rest of a body, or drop it if it was refused. Keep any next request for later."""
        piece = data[: self._missing]
        following = data[self._missing :]
        self._missing -= len(piece)
        if self._request is not None and self._partial is not None:
            self._add_to_body(self._request, self._partial, piece)
        if following and self._request is None:
            self.data_received(following)
        elif following:
            self._pipelined += following
            self.flow.pause_reading()

    def _add_to_body(self, request: Request, body: BytesIO, piece: bytes) -> None:
        try:
            self._admission.hold(request, self._length - self._missing, self._length)
        except PolylogitError as error:
            self._refuse(error)
            return
        body.write(piece)
        if not self._missing:
            self._partial = None
            self.service.submit(
                request, self._target, body.getvalue(), self._request_id, self._trace, self._respond
            )
        elif request.body_bytes > UNPACED_BYTES:
            self.flow.pause_reading()
            self.loop.call_soon(self.flow.resume_reading)

    def _refuse(self, error: PolylogitError) -> None:
        """Answer at once. The rest of the body is still read, as most clients listen only after sending."""
        self._partial = None
        self._respond(error)

    def _respond(self, outcome: Outcome) -> None:
        """Write the response, or the first slice of a large one, and count the request."""
        # uvicorn sets `deadline` when the server starts to drain.
        closes = self._closes or self.deadline != inf
        if isinstance(outcome, Reply):
            status = 200
            code = None
            reply = outcome
        else:
            status, reply = status_and_reply(outcome)
            code = outcome.code
            closes = closes or status == TooSlow.status
        body = reply.body
        request = self._request
        request_id = self._request_id
        if request is None:
            preamble = _preamble(status, reply.headers, closes, self._varies)
        else:
            model = request.model
            preamble = _preamble(status, reply.headers, closes, self._varies, model.version, model.digest)
            request_id = request.id or request_id
        echo = b"" if request_id is None else b"x-request-id: %b\r\n" % request_id
        date = self.server_state.default_headers[0][1]
        is_large = request is not None and request.reply_bytes > 0
        first = body[:SLICE_BYTES] if is_large else body
        if type(outcome) is not Abandoned:
            self.transport.write(b"%b%d\r\n%bdate: %b\r\n\r\n%b" % (preamble, len(body), echo, date, first))

        now = monotonic()
        seconds = now - self.since
        self.service.finish(
            self._target, request, request_id, self._trace, self.client, code, status, seconds
        )
        self.since = now
        if is_large and (len(first) < len(body) or self.flow.write_paused):
            self._sending = self.loop.create_task(self._send_the_rest(body, closes))
        else:
            self._finish(closes)

    async def _send_the_rest(self, body: bytes, closes: bool) -> None:
        """Write a large reply as the client reads it. `sweep` cuts off a client that stops reading."""
        for piece in islice(slices(body), 1, None):
            await self.flow.drain()
            self.transport.write(piece)
            await asyncio.sleep(0)
        await self.flow.drain()
        self._sending = None
        self._finish(closes)

    def _finish(self, closes: bool) -> None:
        """Release the request, and then close the connection or go on to any pipelined request."""
        if self._request is not None:
            self._admission.release(self._request)
            self._request = None
        if self.hanging_up:
            self.close_if_done()
        elif closes:
            self.transport.close()
        elif self._pipelined and not self.transport.is_closing():
            data = self._pipelined
            self._pipelined = b""
            self.flow.resume_reading()
            self.data_received(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        if self._partial is not None:
            self.hang_up(cut_short())
            self._refuse(Abandoned())
        return super().eof_received()

    def sweep(self, now: float, keep_alive: float) -> None:
        if self._partial is not None:
            if now - self.since > self.service.settings.read_timeout:
                self._refuse(self.service.too_slow())
        elif self._request is None or self._sending is not None:
            super().sweep(now, keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._partial is not None:
            self._refuse(Abandoned())
        elif self._request is not None:
            self._admission.abandon(self._request)
