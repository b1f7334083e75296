"""Where the prediction log goes: a file, or a prefix of an object store."""

import os
import zlib
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from secrets import token_hex
from time import monotonic
from typing import Protocol, TypeVar

from msgspec import Struct

from polylogit.buckets import connect
from polylogit.buckets.stores import as_os_errors
from polylogit.errors import PolylogitError

NameAndDigest = tuple[str, str]  # its name and digest

SCHEMA_SPACING = 100  # a schema is written again after this many times its size in its model's lines
MAX_OBJECT_BYTES = 16 << 20  # of lines, before compression
MAX_OBJECT_SECONDS = 30
# An open object may take this share of --max-queue. It must never be what stops predictions, since they fill
# it.
MAX_QUEUE_SHARE = 0.25
COMPRESSION_LEVEL = 1
SIZE_STEP_BYTES = 2 << 20  # objects whose sizes differ by less may share a client
_GZIP = 16 + zlib.MAX_WBITS


class LogLines(Struct, frozen=True, gc=False):
    """Whole lines, plain or compressed, which are written together or not at all."""

    content: bytes
    count: int


class LogEntry(LogLines, frozen=True):
    """The lines of one batch."""

    model: NameAndDigest
    schema_ending: bytes  # takes the place of a line's closing brace and line feed

    def with_schema(self) -> bytes:
        """Return the lines, with the model's schema added to the first."""
        return self.content.replace(b"}\n", self.schema_ending, 1)


Packed = TypeVar("Packed", bound=LogLines)


class Destination(Protocol[Packed]):
    """What the log's queue needs of a destination. One thread calls `pack`, and another `write`."""

    held_bytes: int
    """The size of the entries that it has taken, and not yet given back packed."""

    def pack(self, entries: list[LogEntry], is_last: bool) -> list[Packed]:
        """Take the entries, of which there may be none, and return what is now ready to be written."""

    def write(self, ready: deque[Packed]) -> None:
        """Write some of the first items, and remove each that is written whole. A failure is an OSError."""

    def close(self) -> None: ...


class FileDestination:
    """A file, to which every worker appends whole lines under a lock.

    A worker's first line of each model in each file carries the model's schema, so any file can be read
    alone.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = self._open()
        except OSError as error:
            raise PolylogitError(
                f"--prediction-log: cannot write {path}: {error.strerror}", code="cannot_write"
            ) from None
        self._schema_due: dict[NameAndDigest, int] = {}  # in how many more bytes of that model's lines
        self._min_size = 0  # of the file, unless it has been truncated
        self.held_bytes = 0

    def pack(self, entries: list[LogEntry], is_last: bool) -> list[LogEntry]:
        return entries

    def write(self, ready: deque[LogEntry]) -> None:
        try:
            self._write_under_lock(ready)
        except OSError:
            self._schema_due.clear()  # a line that was to carry one may not have been written
            raise

    def close(self) -> None:
        os.close(self._file)

    def _write_under_lock(self, ready: deque[LogEntry]) -> None:
        import fcntl  # here, since Windows has none

        self._reopen_if_rotated()
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            size = os.fstat(self._file).st_size
            if size < self._min_size:  # as after logrotate's copytruncate
                self._schema_due.clear()
            self._end_torn_line(size)
            texts = deque(map(self._with_schema_if_due, ready))
            self._min_size = 0
            if self._path.is_file():  # a pipe has no size
                self._min_size = size + sum(map(len, texts))
            self._write_whole_entries(texts, ready)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _reopen_if_rotated(self) -> None:
        if self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._file)):
            return
        rotated = self._file
        self._file = self._open()
        self._schema_due.clear()
        os.close(rotated)

    def _with_schema_if_due(self, entry: LogEntry) -> bytes:
        due = self._schema_due.get(entry.model, 0)
        if due > 0:
            self._schema_due[entry.model] = due - len(entry.content)
            return entry.content
        self._schema_due[entry.model] = SCHEMA_SPACING * len(entry.schema_ending)
        return entry.with_schema()

    def _end_torn_line(self, size: int) -> None:
        """End any partial line that a killed process has left, so that it does not spoil the next."""
        if size and self._path.is_file() and os.pread(self._file, 1, size - 1) != b"\n":
            os.write(self._file, b"\n")

    def _write_whole_entries(self, texts: deque[bytes], ready: deque[LogEntry]) -> None:
        """Write the texts.

        If the disk fills up within an entry, that is taken back, to be written whole later.
        """
        begun = 0  # bytes of the first that are in the file
        try:
            while texts:
                first, *others = texts
                begun += os.writev(self._file, [memoryview(first)[begun:], *others])
                while texts and begun >= len(texts[0]):
                    begun -= len(texts.popleft())
                    ready.popleft()
        except OSError:
            if begun:
                with suppress(OSError):  # a pipe cannot give anything back
                    os.ftruncate(self._file, os.fstat(self._file).st_size - begun)
            raise

    def _open(self) -> int:
        # A file is also read, for its last byte. A pipe that this process could read would never break.
        access = os.O_WRONLY if self._path.is_fifo() else os.O_RDWR
        return os.open(self._path, access | os.O_APPEND | os.O_CREAT, 0o600)


class ClosedObject(LogLines, frozen=True):
    key: str  # every try uses it, so an upload whose reply was lost is replaced and not repeated


class OpenObject:
    """A gzip object that is still being filled."""

    def __init__(self) -> None:
        self._key = f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S.%fZ}-{token_hex(6)}.jsonl.gz"
        self.deadline = monotonic() + MAX_OBJECT_SECONDS
        self.plain_bytes = 0
        self._count = 0
        self._models: set[NameAndDigest] = set()
        self._plain: list[bytes] = []
        self._compressor = zlib.compressobj(COMPRESSION_LEVEL, wbits=_GZIP)
        self.compressed = bytearray()

    def add(self, entry: LogEntry) -> None:
        self._plain.append(entry.content if entry.model in self._models else entry.with_schema())
        self._models.add(entry.model)
        self.plain_bytes += len(entry.content)
        self._count += entry.count

    def compress(self) -> None:
        """Compress all new entries in one call, since each call has to win the GIL back from the loop."""
        self.compressed += self._compressor.compress(b"".join(self._plain))
        self._plain.clear()

    def close(self) -> ClosedObject:
        self.compress()
        self.compressed += self._compressor.flush()
        return ClosedObject(bytes(self.compressed), self._count, self._key)


class BucketDestination:
    """A prefix of an object store, with gzip objects that each worker closes by size or age.

    The first line of each model in each object carries the model's schema, so any object can be read alone.
    """

    def __init__(self, url: str, max_queue: int) -> None:
        self._url = url
        self._store = cache(partial(connect, url))  # by the size of an upload, for which it waits longer
        self._max_object_bytes = min(MAX_OBJECT_BYTES, MAX_QUEUE_SHARE * max_queue)
        self._open: OpenObject | None = None
        self.held_bytes = 0

    def check_writable(self) -> None:
        """Write an empty object, or raise. Readers pass over its hidden name, should it be left behind."""
        objects = self._store(0)
        key = f".write-check-{token_hex(6)}"
        try:
            with as_os_errors():
                objects.put(key, b"")
        except OSError as error:
            raise PolylogitError(
                f"--prediction-log: cannot write {self._url}: {error.strerror}", code="cannot_write"
            ) from None
        with suppress(Exception):  # the keys of an audit trail may well have no right to delete
            objects.delete(key)

    def pack(self, entries: list[LogEntry], is_last: bool) -> list[ClosedObject]:
        closed = []
        for entry in entries:
            if self._open is None:
                self._open = OpenObject()
            self._open.add(entry)
            if self._open.plain_bytes >= self._max_object_bytes:
                closed.append(self._open.close())
                self._open = None
        if self._open and (is_last or monotonic() >= self._open.deadline):
            closed.append(self._open.close())
            self._open = None
        self.held_bytes = 0
        if self._open:
            self._open.compress()
            self.held_bytes = len(self._open.compressed)
        return closed

    def write(self, ready: deque[ClosedObject]) -> None:
        first = ready[0]
        with as_os_errors():
            rounded_size = len(first.content) // SIZE_STEP_BYTES * SIZE_STEP_BYTES
            objects = self._store(rounded_size)
            # In one request, unless a huge line has swollen it: a failed upload in parts leaves them behind.
            objects.put(first.key, first.content, chunk_size=MAX_OBJECT_BYTES)
        ready.popleft()

    def close(self) -> None:
        pass
