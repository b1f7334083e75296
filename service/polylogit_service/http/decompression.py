"""Decompressing a body before it is queued, so that the buffer budget counts its real size."""

import asyncio
import zlib
from collections.abc import Callable, Iterator

from polylogit.errors import quoted
from polylogit_service.engine.admission import Admission, body_too_large
from polylogit_service.engine.request import BodyHolder, Request
from polylogit_service.errors import TooLarge, Unreadable, Unsupported, for_client

# A gzip file may be several members joined together. Each costs time, even if it is empty.
MAX_MEMBERS = 4096
# zlib copies both what it gives and what it leaves unread, so it works in small steps.
_PIECE_BYTES = 64 << 10
_STEP_BYTES = 128 << 10
_EITHER_HEADER = zlib.MAX_WBITS | 32

MAX_BYTES_ON_THE_LOOP = 64 << 10


def check_coding(coding: str, header: str = "Content-Encoding") -> None:
    """Refuse a content coding that the service cannot decompress."""
    if coding not in ("", "gzip", "x-gzip", "deflate"):
        raise Unsupported(f"the {header} must be gzip or deflate, not {quoted(coding)}")


def inflate_if_plain(body: bytes, limit: int) -> bytes | None:
    """Decompress in one quick step, if the body is one valid member of at most `limit` bytes.

    Return None for any other body, which `inflate` can take.
    """
    inflater = zlib.decompressobj(_EITHER_HEADER)
    try:
        inflated = inflater.decompress(body, limit)
    except zlib.error:
        return None
    return inflated if inflater.eof and not inflater.unused_data else None


def inflate(body: bytes, coding: str, limit: int) -> bytes | None:
    """Return the decompressed body, or None if that is over `limit` bytes."""
    pieces = []
    size = 0
    for piece in _inflated_pieces(body, coding):
        size += len(piece)
        if size > limit:
            return None
        pieces.append(piece)
    return b"".join(pieces)


def _inflated_pieces(body: bytes, coding: str) -> Iterator[bytes]:
    position = 0
    for _ in range(MAX_MEMBERS):
        inflater = zlib.decompressobj(_EITHER_HEADER)
        while not inflater.eof:
            piece = body[position : position + _PIECE_BYTES]
            if not piece:
                raise Unreadable(f"the body is not one whole {coding} stream: it ends too soon")
            try:
                yield inflater.decompress(piece, _STEP_BYTES)
            except zlib.error as error:
                raise Unreadable(f"the body is not valid {coding} data: {error}") from None
            unread = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            position += len(piece) - len(unread)
        if position == len(body):
            return
    raise Unreadable(f"the body is over the limit of {MAX_MEMBERS} {coding} members: compress it as one")


class Inflater:
    """Decompresses bodies, never past the free space of the buffer budget.

    Small bodies are decompressed on the event loop, and large ones on a thread, one at a time.
    """

    def __init__(self, admission: Admission, max_body: int, submit: Callable[[Request], None]) -> None:
        self._admission = admission
        self._max_body = max_body
        self._submit = submit
        self._thread_is_free = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, request: Request, coding: str) -> None:
        """Take a request with a whole, compressed body. It is submitted or settled later."""
        task = asyncio.create_task(self._inflate_and_submit(request, coding))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _inflate_and_submit(self, request: Request, coding: str) -> None:
        try:
            await self.inflate(request, coding, self._max_body)
        except Exception as error:
            self._admission.refuse(request, for_client(error))
        else:
            self._submit(request)

    async def inflate(self, holder: BodyHolder, coding: str, max_bytes: int) -> None:
        """Replace the holder's body with the decompressed one."""
        body = None
        if len(holder.body) <= MAX_BYTES_ON_THE_LOOP:
            body = inflate_if_plain(holder.body, min(max_bytes, MAX_BYTES_ON_THE_LOOP))
        if body is None:
            async with self._thread_is_free:
                body = await self._inflate_on_thread(holder, coding, max_bytes)
        if holder.is_waiting:
            self._admission.hold(holder, len(body))
            holder.body = body

    async def _inflate_on_thread(self, holder: BodyHolder, coding: str, max_bytes: int) -> bytes:
        if not holder.is_waiting:
            return b""
        space = max(0, min(max_bytes, self._admission.space_for(holder)))
        body = await asyncio.to_thread(inflate, holder.body, coding, space)
        if body is not None:
            return body
        if space < max_bytes:
            raise self._admission.overloaded()
        raise TooLarge("decompressed, ", *body_too_large(max_bytes).parts)
