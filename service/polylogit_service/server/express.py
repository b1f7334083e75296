"""The express lane: plain requests for the table's routes, served with no task, future or ASGI message.

It takes a request only when the connection is idle and the packet starts with a whole head that is
plainly valid and that the service admits. Anything else, byte for byte, goes to uvicorn and the app. So it
holds no rule of its own, and calls the same `Service` methods as the app does.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from polylogit.errors import PolylogitError
from polylogit_service.messages import Head, Headers, Reply, Request, error_reply
from polylogit_service.routes import Lookup
from polylogit_service.server.connection import Connection, render
from polylogit_service.service import Service

LONGEST_HEAD = 4096
# Narrower than HTTP allows, so that no head is taken which another parser would read differently.
_HEAD = re.compile(r"(GET|POST) (/[!\"$-~]*) HTTP/1\.1\r\n((?:[\w-]+:[\t -~]*\r\n)*)\r\n", re.ASCII)
_FOR_THE_APP = frozenset({"expect", "origin", "proxy-connection", "transfer-encoding", "upgrade"})


class Plan(NamedTuple):
    """What follows from a head alone."""

    text: bytes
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
        return Plan(text, head, int(length), echo, connection == "close")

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
        # The request in the lane, and the pieces of its body while some are missing.
        self._plan: Plan
        self._request: Request | None = None
        self._pieces: list[bytes] = []
        self._pipelined = b""  # what came after it

    def data_received(self, data: bytes) -> None:
        if self._request is not None:
            return self._continue(self._request, data)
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
        except PolylogitError:
            return self._hand_over(request, data)
        if len(body) == plan.length:
            request.received = body
            service.submit(request, self._respond)
        else:
            self._pieces.append(body)
        return None

    def _continue(self, request: Request, data: bytes) -> None:
        """More has come while a request is in the lane: the rest of its body, or the next request."""
        missing = self._plan.length - request.held
        if missing:
            try:
                self.service.hold(request, min(missing, len(data)), self._plan.length)
            except PolylogitError:
                return self._hand_over(request, b"".join([self._plan.text, *self._pieces, data]))
            self._pieces.append(data[:missing])
            if len(data) >= missing:
                request.received = b"".join(self._pieces)
                self._pieces.clear()
                self.service.submit(request, self._respond)
        if len(data) > missing:
            self._pipelined += data[missing:]
            self.flow.pause_reading()
        return None

    def _hand_over(self, request: Request, data: bytes) -> None:
        """Let the app refuse the request, and skip the rest of its body."""
        self._leave(request)
        super().data_received(data)

    def _leave(self, request: Request) -> None:
        self.service.release(request)
        self._request = None
        self._pieces.clear()

    def _respond(self, request: Request, reply: Reply, close: bool = False) -> None:
        service, transport, plan = self.service, self.transport, self._plan
        service.release(request)
        self._request = None
        self.since = service.finish(request, reply.status, self.client)
        if transport.is_closing():
            return
        preamble = _preamble(
            reply.status, self.server_state.default_headers[0][1], request.reply_headers(reply)
        )
        # uvicorn sets `deadline` when the server starts to drain.
        closes = plan.closes or self.deadline != math.inf
        ending = plan.echo + b"connection: close\r\n" if closes and not close else plan.echo
        transport.write(b"%b%bcontent-length: %d\r\n\r\n%b" % (preamble, ending, len(reply.body), reply.body))
        if closes or close:
            transport.close()
        elif self._pipelined:
            data, self._pipelined = self._pipelined, b""
            self.flow.resume_reading()
            self.data_received(data)

    def sweep(self, now: float, keep_alive: float) -> None:
        request = self._request
        if request is None:
            super().sweep(now, keep_alive)
        elif self._pieces and monotonic() - request.started > self.service.settings.read_timeout:
            self._pieces.clear()
            self._respond(request, error_reply(self.service.too_slow()), close=True)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._request is not None and self._pieces:
            self._leave(self._request)
