"""The express lane: plain requests for the table's routes, served with no task, future or ASGI message.

It takes a request only when the connection is idle and the packet starts with a whole head that is
plainly valid and passes the service's check. Anything else, byte for byte, goes to uvicorn and the app. So
it holds no rule of its own, and calls the same `Service` methods as the app does.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from polylogit.errors import PolylogitError
from polylogit_service.messages import Head, Headers, Reply, Request, error_reply
from polylogit_service.routes import Lookup
from polylogit_service.server.connection import Connection, render
from polylogit_service.service import Service

LONGEST_HEAD = 4096
# uvloop reads up to 8 MiB from a socket in one round. Past this, a body gets one read a round, so that a few
# large uploads do not hold up everyone else.
UNPACED_BYTES = 2 << 20
# Narrower than HTTP allows, so that no head is taken which another parser would read differently.
_HEAD = re.compile(r"(GET|POST) (/[!\"$-~]*) HTTP/1\.1\r\n((?:[\w-]+:[\t -~]*\r\n)*)\r\n", re.ASCII)
_FOR_THE_APP = frozenset({"expect", "origin", "proxy-connection", "transfer-encoding", "upgrade"})


@dataclass(frozen=True, slots=True)
class Plan:
    """What follows from a head alone."""

    head: Head
    length: int
    echo: bytes
    closes: bool


def planner(service: Service) -> Callable[[bytes], Plan | None]:
    """Plans are remembered, since a client sends much the same head over and over."""

    @lru_cache(maxsize=1024)
    def plan(text: bytes) -> Plan | None:
        match = _HEAD.fullmatch(text.decode("latin-1"))
        if not match:
            return None
        path, _, query = match[2].partition("?")
        lines = [line.partition(":") for line in match[3].splitlines()]
        fields = [(name.lower(), value.strip()) for name, _, value in lines]
        head = service.read_head(match[1], unquote(path), query, fields, service.settings.root_path)
        headers = head.headers
        length, connection = (
            headers.get("content-length", "0"),
            headers.get("connection", "keep-alive").lower(),
        )
        if (
            head.route is None
            or not _FOR_THE_APP.isdisjoint(headers)
            or connection not in ("keep-alive", "close")
            or not (length.isdecimal() and len(length) < 12)
            or (isinstance(head.route, Lookup) and int(length))
        ):
            return None
        try:
            service.check(head)
        except PolylogitError:
            return None
        echo = render((("x-request-id", headers["x-request-id"]),)) if "x-request-id" in headers else b""
        if service.settings.cors_origin:
            echo += b"vary: Origin\r\n"  # as the app's CORS middleware adds to every reply
        return Plan(head, int(length), echo, connection == "close")

    return plan


@lru_cache(maxsize=1024)
def _preamble(status: int, date: bytes, headers: Headers) -> bytes:
    return b"%bdate: %b\r\n%b" % (STATUS_LINE[status], date, render(headers))


class ExpressConnection(Connection):
    def __init__(
        self, service: Service, plan: Callable[[bytes], Plan | None], **uvicorn_arguments: Any
    ) -> None:
        super().__init__(service, **uvicorn_arguments)
        self._plan_for = plan
        self._plan: Plan
        self._request: Request | None = None  # the one in the lane
        self._partial: BytesIO | None = None  # its body, while some is missing
        self._pipelined = b""  # what came after it
        self._unwanted = 0  # bytes still to come of a body that has been refused

    def data_received(self, data: bytes) -> None:
        if self._request is not None:
            return self._continue(self._request, data)
        if self._unwanted:
            return self._skip(data)
        if self.receiving or self.flow.write_paused or (self.cycle is not None and self.answering):
            return super().data_received(data)
        start = data.find(b"\r\n\r\n", 0, LONGEST_HEAD) + 4
        plan = self._plan_for(data[:start])
        if plan is None or len(data) - start > plan.length:
            return super().data_received(data)

        service, head = self.service, plan.head
        self._plan = plan
        self._request = request = Request(head)
        if isinstance(head.route, Lookup):
            return self._respond(request, service.look_up(request, head.route))
        body = data[start:]
        try:
            service.admit(request)
            service.hold(request, len(body), plan.length)
        except PolylogitError as error:
            return self._refuse(request, error, plan.length - len(body))
        if len(body) == plan.length:
            request.received = body
            service.submit(request, self._respond)
        else:
            self._partial = BytesIO()
            self._partial.write(body)
        return None

    def _continue(self, request: Request, data: bytes) -> None:
        """More has come while a request is in the lane: the rest of its body, or the next request."""
        missing = self._plan.length - request.held
        if len(data) > missing:
            data, self._pipelined = data[:missing], self._pipelined + data[missing:]
            self.flow.pause_reading()
        if self._partial is None:
            return
        try:
            self.service.hold(request, len(data), self._plan.length)
        except PolylogitError as error:
            self._refuse(request, error, missing - len(data))
            return
        self._partial.write(data)
        if len(data) == missing:
            request.received, self._partial = self._partial.getvalue(), None
            self.service.submit(request, self._respond)
        elif request.held > UNPACED_BYTES:
            self.flow.pause_reading()
            self.loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _refuse(self, request: Request, error: PolylogitError, unwanted: int) -> None:
        """Answer at once. The rest of the body is still read, as most clients listen only after sending."""
        self._partial, self._unwanted = None, unwanted
        self._respond(request, error_reply(error))

    def _skip(self, data: bytes) -> None:
        rest = data[self._unwanted :]
        self._unwanted = max(0, self._unwanted - len(data))
        if rest:
            self.data_received(rest)

    def _respond(self, request: Request, reply: Reply) -> None:
        service, transport, plan, body = self.service, self.transport, self._plan, reply.body
        service.release(request)
        self._request = None
        self.since = service.finish(request, reply.status, self.client)
        if transport.is_closing():
            return
        date = self.server_state.default_headers[0][1]
        preamble = _preamble(reply.status, date, request.reply_headers(reply))
        # uvicorn sets `deadline` when the server starts to drain.
        closes = plan.closes or self.deadline != math.inf or reply.status == 408
        ending = plan.echo + b"connection: close\r\n" if closes and reply.status != 408 else plan.echo
        transport.write(b"%b%bcontent-length: %d\r\n\r\n%b" % (preamble, ending, len(body), body))
        if closes:
            transport.close()
        elif self._pipelined:
            data, self._pipelined = self._pipelined, b""
            self.flow.resume_reading()
            self.data_received(data)

    def sweep(self, now: float, keep_alive: float) -> None:
        request = self._request
        if request is None:
            super().sweep(now, keep_alive)
        elif self._partial is not None and now - request.started > self.service.settings.read_timeout:
            self._refuse(request, self.service.too_slow(), 0)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._request is not None and self._partial is not None:
            self.service.release(self._request)
            self._request = self._partial = None
