"""uvicorn's HTTP connection, with the limits that it lacks, and a lingering close that loses no reply."""

import asyncio
import socket
from collections.abc import Callable, Sized
from contextlib import suppress
from time import monotonic
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from polylogit_service.engine.request import Headers
from polylogit_service.errors import Refusal, Unreadable
from polylogit_service.http.responses import status_and_reply
from polylogit_service.http.service import Service

LINGER_SECONDS = 2  # a lingering connection is closed after this much silence
# A client that has ended its input is probed this often, to see whether it still waits. A quick reply comes
# sooner.
PROBE_SECONDS = 0.05

_FIRST_BYTE = b"H"  # of every response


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
    """One client's connection, served by uvicorn's parser and the ASGI app.

    The worker calls `sweep` on every connection in turn, which is far cheaper than a timer per request.
    """

    transport: "LingeringTransport"  # type: ignore[assignment]

    def __init__(self, service: Service, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self.service = service
        self.receiving = False  # whether uvicorn's parser is part of the way through a request
        self.since = monotonic()  # when the present wait began
        self.hanging_up = False  # whether no more requests will be read
        self._closing_error: Refusal | None = None  # why not, if the client is to be told
        self._last_received = 0.0  # while lingering
        self._unparsed = 0  # bytes since the parser last got anywhere
        # The request being answered. uvicorn's own `cycle` is the last one read, pipelined or not.
        self._active: RequestResponseCycle | None = None

    @property
    def answering(self) -> bool:
        return self._active is not None and not self._active.response_complete

    @property
    def response_has_begun(self) -> bool:
        """Whether the response to the current request has begun."""
        return self._active is not None and self._active.response_started

    def is_receiving(self) -> bool:
        return self.receiving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        lingering = cast(asyncio.Transport, LingeringTransport(transport, self.is_receiving))
        super().connection_made(lingering)
        self.flow = _Flow(lingering, self.pipeline)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.transport.forget_connection()
        self._disconnect_app()

    def data_received(self, data: bytes) -> None:
        if self.transport.lingers:
            self._last_received = monotonic()
            return
        self._unparsed += len(data)
        while data and not self.hanging_up:
            data = self._parse(data)
        # The service measures headers that end. This stops those that do not, and trailers.
        if self._unparsed > 2 * self.service.settings.max_headers:
            self.hang_up(self.service.validator.too_large())

    def eof_received(self) -> bool:  # type: ignore[override]
        """Return True to stay open, since a client may end its input and still wait for its replies."""
        transport = self.transport
        transport.input_ended = True
        if transport.lingers or transport.is_encrypted:
            return False
        self.hang_up(cut_short() if self.receiving else None)
        self._probe_later()
        return True

    def _probe_later(self) -> None:
        if not self.transport.is_closing():
            self.loop.call_later(PROBE_SECONDS, self._probe)

    def _probe(self) -> None:
        if self.transport.is_closing():
            return
        if self.answering and not self.response_has_begun and self.transport.client_has_gone():
            self.transport.abort()
        self._probe_later()

    def _parse(self, data: bytes) -> bytes:
        """Feed the parser, and return what it must read again.

        Java's HTTP client and `curl --http2` offer an upgrade along with a body, which the parser then skips.
        To decline the offer, the request is read again without it.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            if self.parser.get_method() != b"CONNECT":
                return self._decline_upgrade(rest=data[offer.args[0] :])
            self.hang_up(Unreadable("this server is not a proxy"))
        except httptools.HttpParserError:
            self.hang_up(Unreadable("the request is not valid HTTP"))
        return b""

    def _decline_upgrade(self, rest: bytes) -> bytes:
        """Start a new parser, and return the request without its Upgrade header, followed by `rest`."""
        method = self.parser.get_method()
        version = self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        fields = b"".join(b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, self.url, version, fields, rest)

    def _should_upgrade(self) -> bool:
        """Keep uvicorn from starting on a request that `_parse` will read again."""
        return True

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._active = cycle
        super()._start_asgi_task(cycle, app)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.receiving = True
        self.since = monotonic()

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
        self.close_if_done()

    def resume_writing(self) -> None:
        self.since = monotonic()
        super().resume_writing()

    def restart_idle_time(self) -> None:
        if not self.answering:
            self.since = monotonic()

    def sweep(self, now: float, keep_alive: float) -> None:
        """End the connection if it has waited too long on the client. The app times the bodies it reads."""
        read_timeout = self.service.settings.read_timeout
        waited = now - self.since
        if self.transport.get_write_buffer_size():
            if waited > self.service.write_timeout:
                self.transport.abort()
        elif self.transport.lingers:
            silence = now - max(self.since, self._last_received)
            if waited > read_timeout or silence > min(keep_alive, LINGER_SECONDS):
                self.transport.close_now()
        elif self.answering:
            self.since = now
        elif self.receiving:
            if waited > read_timeout:
                self.hang_up(self.service.too_slow())
        elif waited > keep_alive:
            self.transport.close_now()

    def hang_up(self, refusal: Refusal | None) -> None:
        """Read no more. Answer the requests that are whole, refuse the one that is not, and close."""
        if self.hanging_up:
            return
        self.hanging_up = True
        self._closing_error = refusal
        unfinished = self.cycle
        if (
            self.receiving and unfinished is not None and unfinished.scope is self.scope
        ):  # its headers were whole
            if unfinished is not self._active:
                self.pipeline.popleft()
            elif unfinished.response_started:
                self._closing_error = None
            else:
                self._disconnect_app()
        self.close_if_done()

    def close_if_done(self) -> None:
        """After `hang_up`, send any error and close, unless a request is still being answered."""
        if not self.hanging_up or self.answering:
            return
        if self._closing_error:
            status, reply = status_and_reply(self._closing_error)
            headers = (*reply.headers, ("content-length", str(len(reply.body))), ("connection", "close"))
            self.transport.write(STATUS_LINE[status] + render(headers) + b"\r\n" + reply.body)
        self.since = monotonic()
        self.transport.close()

    def _disconnect_app(self) -> None:
        if self._active is not None and not self._active.response_complete:
            self._active.disconnected = True
            self._active.message_event.set()
        self._active = None


def cut_short() -> Unreadable:
    return Unreadable("the request ended before all of it had come; check its Content-Length")


class LingeringTransport:
    """Wraps the connection's transport, for uvicorn too, so that every reply reaches its client.

    Closing a socket that has unread input resets the connection, and the client loses what it has not read
    yet. So `close` only stops the writing. The connection then lingers, and drops its input, until the client
    closes too or `close_now` is called.
    """

    def __init__(self, transport: asyncio.Transport, is_receiving: Callable[[], bool]) -> None:
        self._transport = transport
        self._is_receiving = is_receiving
        self.lingers = False
        self.input_ended = False
        self._sent_first_byte = False
        self.abort = transport.abort
        self.close_now = transport.close
        self.get_extra_info = transport.get_extra_info
        self.get_write_buffer_size = transport.get_write_buffer_size

    @property
    def is_encrypted(self) -> bool:
        """Whether it has TLS, which cannot close one direction alone."""
        return not self._transport.can_write_eof()

    def is_closing(self) -> bool:
        return self.lingers or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if self.lingers or self._transport.is_closing():
            return
        if self._sent_first_byte:
            self._sent_first_byte = False
            data = data[len(_FIRST_BYTE) :]
        self._transport.write(data)

    def close(self) -> None:
        if self.is_closing():
            return
        if self.input_ended or (self.is_encrypted and not self._is_receiving()):
            self._transport.close()
            return
        self.lingers = True
        self._transport.resume_reading()
        if not self.is_encrypted:
            with suppress(OSError):
                self._transport.write_eof()

    def forget_connection(self) -> None:
        """Break the reference cycle with a lost connection, since a busy worker seldom collects cycles."""
        self._is_receiving = lambda: False

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing() and not self.input_ended:
            self._transport.resume_reading()

    def client_has_gone(self) -> bool:
        """Probe a client that has ended its input, and is owed a response that has not begun.

        Only a write tells a client that waits from one that has closed, which answers with a reset. So the
        response's first byte is sent ahead, and the reset is seen by a later call.
        """
        if not self._sent_first_byte:
            self.write(_FIRST_BYTE)
            self._sent_first_byte = True
        return bool(self.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
