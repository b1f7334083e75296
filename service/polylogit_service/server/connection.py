"""uvicorn's HTTP connection, with the limits on time and on header bytes that it lacks."""

import asyncio
from collections.abc import Sized
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from polylogit_service.messages import Headers, Refusal, error_reply
from polylogit_service.service import Service


def render(headers: Headers) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers).encode("latin-1")


class _Flow(FlowControl):
    """Reads nothing while pipelined requests wait, or a client could queue them without end."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """The worker calls `sweep` on every connection in turn, which is far cheaper than a timer per request."""

    def __init__(self, service: Service, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self.service = service
        self.receiving = False  # whether uvicorn's parser is part of the way through a request
        self.since = monotonic()  # when the present wait began
        self._unparsed = 0  # bytes since the parser last got anywhere

    @property
    def answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        while data:
            data = self._parse(data)
        # The service measures headers that end. This stops those that do not, and trailers.
        if self._unparsed > 2 * self.service.settings.max_headers:
            self.hang_up(self.service.headers_too_large())

    def _parse(self, data: bytes) -> bytes:
        """Feed the parser, and give what it must read again.

        Java's HTTP client and `curl --http2` offer an upgrade along with a body, which the parser then
        skips. To decline the offer, the request is read again without it.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method != b"CONNECT":
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
                fields = b"".join(b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
                return b"%b %b HTTP/%b\r\n%b\r\n%b" % (
                    method,
                    self.url,
                    version,
                    fields,
                    data[offer.args[0] :],
                )
            self.hang_up(Refusal(400, "this server is not a proxy"))
        except httptools.HttpParserError:
            self.hang_up(Refusal(400, "the request is not valid HTTP"))
        return b""

    def _should_upgrade(self) -> bool:
        """This keeps uvicorn from starting on a request that `_parse` will read again."""
        return True

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.receiving, self.since = True, monotonic()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.receiving = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.since = monotonic()
        super().on_response_complete()
        self._unset_keepalive_if_required()  # `sweep` does that timer's work

    def sweep(self, now: float, keep_alive: float) -> None:
        """End the connection if it has waited too long on the client. The app times the bodies it reads."""
        settings, waited = self.service.settings, now - self.since
        if self.transport.get_write_buffer_size():
            if waited > max(settings.keep_alive, settings.read_timeout):
                self.transport.abort()
        elif self.answering:
            self.since = now
        elif self.receiving:
            if waited > settings.read_timeout:
                self.hang_up(self.service.too_slow())
        elif waited > keep_alive:
            self.transport.close()

    def hang_up(self, refusal: Refusal) -> None:
        """Close, saying why unless the client would take that for the reply to another request."""
        if self.transport.is_closing():
            return
        cycle = self.cycle
        is_next_reply = not self.answering
        if cycle is not None and cycle.more_body and self.receiving and cycle.scope is self.scope:
            is_next_reply = not cycle.response_started and not self.pipeline
        if is_next_reply:
            reply = error_reply(refusal)
            headers = dict(reply.headers) | {"content-length": str(len(reply.body)), "connection": "close"}
            self.transport.write(
                STATUS_LINE[reply.status] + render(tuple(headers.items())) + b"\r\n" + reply.body
            )
        if self.answering:
            cycle.disconnected = True
        self.transport.close()
