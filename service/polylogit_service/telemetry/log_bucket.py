"""The prediction log in an object store, as gzip objects that each worker closes by size or age.

The first line of each model in each object carries the model's schema, so any object can be read alone.
"""

import zlib
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from secrets import token_hex
from time import monotonic

from polylogit.buckets import connect
from polylogit.buckets.stores import as_os_errors
from polylogit.errors import PolylogitError
from polylogit_service.telemetry.log_destination import Entry, Lines, ModelFile

MAX_OBJECT_BYTES = 16 << 20  # of lines, before compression
MAX_OBJECT_SECONDS = 30
# Of `--max-queue`. An object that is still open must never be what stops predictions, since they fill it.
MAX_QUEUE_SHARE = 0.25
COMPRESSION_LEVEL = 1
SIZE_STEP_BYTES = 2 << 20  # objects whose sizes differ by less may share a client
_GZIP = 16 + zlib.MAX_WBITS


class ClosedObject(Lines, frozen=True):
    key: str  # every try uses it, so an upload whose reply was lost is replaced and not repeated


class OpenObject:
    def __init__(self) -> None:
        self._key = f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S.%fZ}-{token_hex(6)}.jsonl.gz"
        self.deadline = monotonic() + MAX_OBJECT_SECONDS
        self.plain_bytes = 0
        self._count = 0
        self._models: set[ModelFile] = set()
        self._plain: list[bytes] = []
        self._compressor = zlib.compressobj(COMPRESSION_LEVEL, wbits=_GZIP)
        self.compressed = bytearray()

    def add(self, entry: Entry) -> None:
        self._plain.append(entry.content if entry.model in self._models else entry.with_schema())
        self._models.add(entry.model)
        self.plain_bytes += len(entry.content)
        self._count += entry.count

    def compress(self) -> None:
        """Many entries in one call, since each call has to win the interpreter back from the loop."""
        self.compressed += self._compressor.compress(b"".join(self._plain))
        self._plain.clear()

    def close(self) -> ClosedObject:
        self.compress()
        self.compressed += self._compressor.flush()
        return ClosedObject(bytes(self.compressed), self._count, self._key)


class LogBucket:
    def __init__(self, url: str, max_queue: int) -> None:
        self._url = url
        self._store = cache(partial(connect, url))  # by the size of an upload, for which it waits longer
        self._max_object_bytes = min(MAX_OBJECT_BYTES, MAX_QUEUE_SHARE * max_queue)
        self._open: OpenObject | None = None
        self.held_bytes = 0

    def check_writable(self) -> None:
        """With an empty object. Readers pass over its hidden name, should it be left behind."""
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

    def pack(self, entries: list[Entry], is_last: bool) -> list[ClosedObject]:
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
            objects = self._store(len(first.content) // SIZE_STEP_BYTES * SIZE_STEP_BYTES)
            # In one request, unless a huge line has swollen it: a failed upload in parts leaves them behind.
            objects.put(first.key, first.content, chunk_size=MAX_OBJECT_BYTES)
        ready.popleft()

    def close(self) -> None:
        pass
