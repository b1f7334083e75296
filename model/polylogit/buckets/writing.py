"""An object that is uploaded as it is written, and appears only when it is whole."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from polylogit.buckets import connect_patiently
from polylogit.buckets.stores import as_os_errors, request_pool, store_of

if TYPE_CHECKING:
    from obstore import WritableFile

PART_BYTES = 16 << 20  # an object has at most 10,000 parts
CONCURRENT_PARTS = 3


class Upload(io.RawIOBase):
    """An upload in progress, with the methods by which a `Path` is written."""

    def __init__(self, writer: "WritableFile") -> None:
        self._writer = writer

    def open(self, mode: str) -> Self:
        return self

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        view = memoryview(content).cast("B")
        for start in range(0, len(view), PART_BYTES):
            _wait_for(self._writer.write, bytes(view[start : start + PART_BYTES]))
        return len(view)

    def write_bytes(self, content: bytes) -> int:
        return self.write(content)

    def write_text(self, text: str, encoding: str = "utf-8", errors: str = "strict") -> int:
        return self.write(text.encode(encoding, errors))


@contextmanager
def uploading(bucket: str, key: str) -> Iterator[Upload]:
    """Yield an upload. If the block fails, the parts so far are deleted and the old object stays."""
    store = connect_patiently(bucket, upload_bytes=CONCURRENT_PARTS * PART_BYTES)
    from obstore import open_writer

    with as_os_errors():
        writer = open_writer(store, key, buffer_size=PART_BYTES, max_concurrency=CONCURRENT_PARTS)
    try:
        yield Upload(writer)
        _wait_for(writer.close)
    except BaseException as error:
        with suppress(Exception):  # the first failure is the one to report
            _wait_for(writer.__exit__, type(error), error, None)
        raise


def _wait_for(call: Callable[..., object], *arguments: object) -> None:
    """Make the call on another thread, since obstore does not notice Ctrl-C while it waits for the store."""
    with as_os_errors():
        request_pool().submit(call, *arguments).result()


def check_upload(bucket: str, key: str) -> None:
    """Start an upload and abort it, which needs the right to write and changes nothing."""
    has_started = False

    def parts() -> Iterator[bytes]:
        nonlocal has_started
        has_started = True
        raise InterruptedError
        yield  # makes this a generator, so that it runs only once the upload has started

    try:
        with store_of(bucket) as store:
            store.put(key, parts(), use_multipart=True)
    except OSError:
        if not has_started:
            raise
