"""What passes between the prediction log's queue and the file or bucket that it goes to."""

from collections import deque
from typing import Protocol, TypeVar

from msgspec import Struct

ModelFile = tuple[str, str]  # its name and digest


class Lines(Struct, frozen=True, gc=False):
    """Whole lines, plain or compressed, which are written together or not at all."""

    content: bytes
    count: int


class Entry(Lines, frozen=True):
    """The lines of one batch."""

    model: ModelFile
    schema_ending: bytes  # takes the place of a line's closing brace and line feed

    def with_schema(self) -> bytes:
        return self.content.replace(b"}\n", self.schema_ending, 1)


Packed = TypeVar("Packed", bound=Lines)


class Destination(Protocol[Packed]):
    """One thread packs and another writes."""

    held_bytes: int
    """Of the entries that it has taken, and not yet given back packed."""

    def pack(self, entries: list[Entry], is_last: bool) -> list[Packed]:
        """Take the entries, of which there may be none, and give what is now ready to be written."""

    def write(self, ready: deque[Packed]) -> None:
        """Write some of the first, and remove each that is written whole. A failure is an OSError."""

    def close(self) -> None: ...
