"""Bodies that come with a Content-Encoding."""

import zlib
from collections.abc import Iterator

from polylogit.errors import quoted
from polylogit_service.errors import Unreadable, Unsupported

# A gzip file may be several joined together. Each costs time even if it is empty.
MOST_MEMBERS = 4096
# zlib copies both what it gives and what it leaves unread, so it works in small steps.
_PIECE_BYTES = 64 << 10
_STEP_BYTES = 128 << 10
_EITHER_HEADER = zlib.MAX_WBITS | 32


def check_coding(coding: str, header: str = "Content-Encoding") -> None:
    if coding not in ("", "gzip", "x-gzip", "deflate"):
        raise Unsupported(f"the {header} must be gzip or deflate, not {quoted(coding)}")


def inflate_if_plain(body: bytes, most: int) -> bytes | None:
    """In one quick step, a body that is one valid member of up to `most` bytes. `inflate` takes any other."""
    inflater = zlib.decompressobj(_EITHER_HEADER)
    try:
        inflated = inflater.decompress(body, most)
    except zlib.error:
        return None
    return inflated if inflater.eof and not inflater.unused_data else None


def inflate(body: bytes, coding: str, most: int) -> bytes | None:
    """The body as it was before compression, or None if that is over `most` bytes."""
    pieces = []
    size = 0
    for piece in _inflated_pieces(body, coding):
        size += len(piece)
        if size > most:
            return None
        pieces.append(piece)
    return b"".join(pieces)


def _inflated_pieces(body: bytes, coding: str) -> Iterator[bytes]:
    position = 0
    for _ in range(MOST_MEMBERS):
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
    raise Unreadable(f"the body is over the limit of {MOST_MEMBERS} {coding} members: compress it as one")
