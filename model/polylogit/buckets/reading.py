"""One version of an object as a seekable file, read in byte ranges.

A round trip costs as much as megabytes do. So sequential reads are prefetched, further ahead the longer they
have gone on. The objects under a prefix are read in order, in several passes that mostly want only a file's
first or last bytes. So those bytes are cached, and are prefetched for the next objects.
"""

import errno
import io
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from polylogit.buckets.stores import request_pool, store_of

if TYPE_CHECKING:
    from obstore import GetOptions

SMALL_OBJECT_BYTES = 1 << 20  # an object up to this size is fetched whole
END_BYTES = 64 << 10  # at each end of a larger one. Arrow asks for as much to find a Parquet file's footer
CACHE_BYTES = 64 << 20
MIN_RANGE_BYTES = 512 << 10
MAX_RANGE_BYTES = 4 << 20
MAX_READ_AHEAD_BYTES = 16 << 20
_ENTRY_BYTES = 2000  # the overhead of a cached range


class ObjectVersion(NamedTuple):
    """One version of an object. It holds no credentials, so it can be sent to a worker, which has its own."""

    bucket: str
    key: str
    size: int
    e_tag: str | None

    def ends(self) -> list[range]:
        """Return the ranges that are cached: both ends of a large object, or all of a small one."""
        if self.size > SMALL_OBJECT_BYTES:
            return [range(END_BYTES), range(self.size - END_BYTES, self.size)]
        return [range(self.size)] if self.size else []

    def fetch(self, span: range) -> memoryview:
        """Download a range. If the object has been replaced, this fails as a missing file does."""
        options: GetOptions = {"if_match": self.e_tag}
        if len(span) < self.size:
            options["range"] = (span.start, span.stop)
        with store_of(self.bucket) as store:
            content = memoryview(store.get(self.key, options=options).bytes())
        if len(content) != len(span):
            raise FileNotFoundError(errno.ENOENT, "the object has changed")
        return content


class _EndsCache:
    """The first and last bytes of the most recently read objects."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._downloads: OrderedDict[tuple[ObjectVersion, range], Future[memoryview]] = OrderedDict()
        self._bytes = 0

    def get(self, version: ObjectVersion, span: range) -> Future[memoryview]:
        with self._lock:
            download = self._downloads.pop((version, span), None)
            if download is None:
                self._bytes += len(span) + _ENTRY_BYTES
            if download is None or (download.done() and download.exception()):
                download = request_pool().submit(version.fetch, span)
            self._downloads[version, span] = download
            while self._bytes > CACHE_BYTES:
                (_, oldest), _ = self._downloads.popitem(last=False)
                self._bytes -= len(oldest) + _ENTRY_BYTES
            return download


_ends = _EndsCache()


class ObjectReader(io.RawIOBase):
    """A raw, seekable stream. `following` are the objects that are likely to be read next."""

    def __init__(self, version: ObjectVersion, following: Sequence[ObjectVersion]) -> None:
        self._version = version
        self._following = following
        self._position = 0
        self._held = range(0)  # the bytes that `_content` holds
        self._content = memoryview(b"")
        self._run_start = 0  # where the current sequential read began
        self._ahead: deque[tuple[range, Future[memoryview]]] = deque()
        self._kept_span = range(0)
        self._kept: dict[range, Future[memoryview]] = {}

    def keep(self, span: range) -> None:
        """Fetch these bytes in large ranges and keep them, since all will be read, in any order."""
        self._kept_span = range(span.start, min(span.stop, self._version.size))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._version.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._version.size:
            return 0
        if self._position not in self._held:
            span, download = self._download(len(buffer))
            self._content = download.result()
            self._held = span
        start = self._position - self._held.start
        piece = self._content[start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._cancel()
        self._kept.clear()
        super().close()

    def _download(self, wanted: int) -> tuple[range, Future[memoryview]]:
        """Return a range that holds the current position, and its download."""
        if self._ahead and self._position in self._ahead[0][0]:
            self._read_ahead(wanted)
            return self._ahead.popleft()
        self._cancel()
        for span in self._version.ends():
            if self._position in span:
                self._run_start = span.start
                return span, self._end(span)
        if self._position in self._kept_span:
            return self._kept_range()
        if self._position == self._held.stop:
            self._read_ahead(wanted)
        else:
            self._run_start = self._position
            self._request(wanted + END_BYTES)  # a buffered reader goes on to fill its buffer
        return self._ahead.popleft()

    def _end(self, span: range) -> Future[memoryview]:
        """Return the download of one end, and prefetch the ends of this object and the following ones."""
        download = _ends.get(self._version, span)
        for version in (self._version, *self._following):
            for each in version.ends():
                _ends.get(version, each)
        return download

    def _kept_range(self) -> tuple[range, Future[memoryview]]:
        """Return the kept range that holds the current position, and prefetch the next few."""
        ranges_before = (self._position - self._kept_span.start) // MAX_RANGE_BYTES
        rest = self._kept_span[ranges_before * MAX_RANGE_BYTES :]
        spans = [rest[at : at + MAX_RANGE_BYTES] for at in range(0, MAX_READ_AHEAD_BYTES, MAX_RANGE_BYTES)]
        for span in filter(None, spans):
            if span not in self._kept:
                self._kept[span] = request_pool().submit(self._version.fetch, span)
        return spans[0], self._kept[spans[0]]

    def _read_ahead(self, wanted: int) -> None:
        """Prefetch a quarter of the run so far, which bounds the waste when the reader stops or jumps."""
        distance = min((self._position - self._run_start) // 4, MAX_READ_AHEAD_BYTES)
        goal = min(self._position + max(wanted, distance), self._version.size)
        while self._requested_to() < min(goal, self._position + MAX_READ_AHEAD_BYTES):
            self._request(max(wanted, distance // 2, MIN_RANGE_BYTES))

    def _requested_to(self) -> int:
        return self._ahead[-1][0].stop if self._ahead else self._position

    def _request(self, size: int) -> None:
        start = self._requested_to()
        span = range(start, min(start + min(size, MAX_RANGE_BYTES), self._version.size))
        self._ahead.append((span, request_pool().submit(self._version.fetch, span)))

    def _cancel(self) -> None:
        while self._ahead:
            self._ahead.pop()[1].cancel()


def object_reader(stream: object) -> ObjectReader | None:
    """Return the reader behind a stream, if the stream gives an object's bytes as they are stored."""
    raw = getattr(stream, "raw", None)
    return raw if isinstance(raw, ObjectReader) else None
