"""A call's messages and status, as the body and the trailers of an HTTP/2 exchange under ASGI.

A message is a byte that says whether it is compressed, its length in four bytes, and then its content.
"""

from math import inf
from time import monotonic
from urllib.parse import quote

from starlette.types import Receive, Send

from polylogit.errors import PolylogitError
from polylogit_service.engine.admission import body_too_large
from polylogit_service.errors import Abandoned, TooLarge, Unreadable, grpc_status, http_status
from polylogit_service.http.decompression import check_coding
from polylogit_service.http.responses import SLICE_BYTES, slices
from polylogit_service.http.service import Service

GRPC_ENCODING = "grpc-encoding"
PREFIX_BYTES = 5
# Up to this, a message is not in the buffer budget, so that health checks are answered when that is full.
SMALL_MESSAGE_BYTES = 4096
MAX_ERROR_BYTES = 2000  # before escaping. Clients refuse trailers of over 8 KiB

_UNESCAPED = bytes(range(ord(" "), ord("~") + 1)).replace(b"%", b"")
_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"identity,gzip,deflate")]
_OK = [(b"grpc-status", b"0")]

CallMetadata = list[tuple[bytes, bytes]]


class MessageReader:
    """Reads the client's messages.

    Only a whole message names its model, so until then this object holds it in the buffer budget.
    """

    is_waiting = True  # or the call's task would have been cancelled

    def __init__(self, service: Service, receive: Receive, coding: str) -> None:
        self._service = service
        self._receive = receive
        self._coding = coding
        self._unread = bytearray()
        self._more_body = True
        self.due = inf
        """When the message that is being read must have come."""
        self.body = b""
        self.body_bytes = 0

    async def only(self, max_bytes: int) -> bytes:
        """Return the message of a call that must have exactly one."""
        message = await self.next(max_bytes, is_last=True)
        if message is None:
            raise Unreadable("the call has no message")
        return message

    async def next(self, max_bytes: int, is_last: bool = False) -> bytes | None:
        """Return the next message, which then leaves the buffer budget.

        Return None after the client's last.
        """
        unread = self._unread
        self.due = monotonic() + self._service.settings.read_timeout
        await self._read_up_to(PREFIX_BYTES, expected=0)
        if not unread:
            return None
        length = int.from_bytes(unread[1:PREFIX_BYTES])
        if length > max_bytes:
            raise body_too_large(max_bytes)
        end = PREFIX_BYTES + length
        await self._read_up_to(end + 1 if is_last else end, expected=length)
        self.due = inf
        if len(unread) < end:
            raise Unreadable(f"the message is truncated: only {len(unread)} bytes came")
        if is_last and len(unread) > end:
            raise Unreadable("this method takes one message, and more came")
        if len(unread) > end + SMALL_MESSAGE_BYTES:
            raise TooLarge("too many messages wait: read the answer to each before you send more")

        is_compressed = unread[0]
        self.body = bytes(memoryview(unread)[PREFIX_BYTES:end])
        del unread[:end]
        if is_compressed:
            await self._inflate(max_bytes)
        message = self.body
        self._service.admission.release_body(self)
        return message

    def close(self) -> None:
        self._unread.clear()
        self._service.admission.release_body(self)

    async def _read_up_to(self, size: int, expected: int) -> None:
        """Receive until `size` bytes are unread, or the client has sent everything."""
        unread = self._unread
        while True:
            if expected > SMALL_MESSAGE_BYTES:
                self._service.admission.hold(self, min(len(unread), expected), expected)
            if len(unread) >= size or not self._more_body:
                return
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise Abandoned
            self._more_body = event.get("more_body", False)
            unread += event.get("body", b"")

    async def _inflate(self, max_bytes: int) -> None:
        if self._coding == "identity":
            raise Unreadable("the message is marked as compressed, and grpc-encoding does not say how")
        check_coding(self._coding, GRPC_ENCODING)
        await self._service.inflater.inflate(self, self._coding, max_bytes)


class MessageWriter:
    """Writes the server's messages, and then the call's status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._has_begun = False
        self.metadata: CallMetadata = []

    async def message(self, content: bytes, is_last: bool = False) -> None:
        """Send a message.

        A large one goes a slice at a time, as the client reads. The last also ends the call.
        """
        if not self._has_begun:
            self._has_begun = True
            headers = _HEADERS + self.metadata
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": headers, "trailers": True}
            )
        unsent = len(content).to_bytes(PREFIX_BYTES)
        if len(content) <= SLICE_BYTES:
            unsent += content
        else:
            for piece in slices(content):
                await self._send({"type": "http.response.body", "body": unsent, "more_body": True})
                unsent = piece
        await self._send({"type": "http.response.body", "body": unsent, "more_body": not is_last})
        if is_last:
            await self._send({"type": "http.response.trailers", "headers": _OK})

    async def end(self, error: PolylogitError | None) -> None:
        """Send the status.

        With no message before it, it goes in the headers, and a client may then retry the call.
        """
        status = _OK if error is None else _error_fields(error)
        if self._has_begun:
            await self._send({"type": "http.response.body"})
            await self._send({"type": "http.response.trailers", "headers": status})
        else:
            headers = _HEADERS + self.metadata + status
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send({"type": "http.response.body"})


def _error_fields(error: PolylogitError) -> CallMetadata:
    encoded = error.with_flags().encode(errors="replace")
    message = encoded[:MAX_ERROR_BYTES].decode(errors="ignore")  # the cut may fall within a character
    return [
        (b"grpc-status", b"%d" % grpc_status(http_status(error))),
        (b"grpc-message", quote(message, _UNESCAPED).strip().encode()),
        (b"x-error-code", error.code.encode()),
    ]
