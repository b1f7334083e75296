"""Just enough of an HTTP/1.1 client to send prepared requests, for a small part of a general one's cost."""

import asyncio
import base64
from typing import Any, Protocol

import httptools
import httpx

MOST_REPLY_BYTES = 1 << 28
_BUFFER = memoryview(bytearray(1 << 18))  # shared, since asyncio would otherwise allocate one for each read


def prepare(url: httpx.URL, headers: dict[str, str], body: bytes) -> bytes:
    """A whole POST, as it goes on the wire."""
    fields = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
    }
    if url.username:
        fields["Authorization"] = (
            f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
        )
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | fields).items())
    return b"POST %b HTTP/1.1\r\n%b\r\n%b" % (url.raw_path, lines.encode(), body)


class Owner(Protocol):
    def answered(self, connection: "Connection", status: int, body: bytes, reusable: bool) -> None: ...
    def lost(self, connection: "Connection") -> None: ...


class Connection(asyncio.BufferedProtocol):
    """It carries one request at a time. The `on_` methods are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._parser.feed_data(_BUFFER[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()

    def on_body(self, piece: bytes) -> None:
        self._body += piece
        if len(self._body) > MOST_REPLY_BYTES:
            self.transport.abort()

    def on_message_complete(self) -> None:
        body, parser = bytes(self._body), self._parser
        self._body.clear()
        if (status := parser.get_status_code()) >= 200:
            self._owner.answered(self, status, body, parser.should_keep_alive())

    def connection_lost(self, error: Exception | None) -> None:
        if self._body and error is None and not self._parser.should_keep_alive():
            self.on_message_complete()  # a reply with no length ends with its connection
        self._owner.lost(self)
