"""An object that is uploaded as it is written, and appears only when it is whole."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from polylogit.buckets.stores import as_os_errors, store_of

if TYPE_CHECKING:
    from obstore import WritableFile

PART_BYTES = 16 << 20  # an object has at most 10,000 parts
CONCURRENT_PARTS = 3


class Upload(io.RawIOBase):
    """It is written as a `Path` is."""

    def __init__(self, writer: "WritableFile") -> None:
        self._writer = writer

    def open(self, mode: str) -> Self:
        return self

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        view = memoryview(content).cast("B")
        with as_os_errors():
            for start in range(0, len(view), PART_BYTES):
                self._writer.write(bytes(view[start : start + PART_BYTES]))
        return len(view)

    def write_bytes(self, content: bytes) -> int:
        return self.write(content)

    def write_text(self, text: str, encoding: str = "utf-8", errors: str = "strict") -> int:
        return self.write(text.encode(encoding, errors))


@contextmanager
def uploading(bucket: str, key: str) -> Iterator[Upload]:
    """If the block fails, the parts so far are deleted and the old object stays."""
    with store_of(bucket) as store:
        from obstore import open_writer

        writer = open_writer(store, key, buffer_size=PART_BYTES, max_concurrency=CONCURRENT_PARTS)
    try:
        yield Upload(writer)
    except BaseException as error:
        with suppress(Exception):  # the first failure is the one to report
            writer.__exit__(type(error), error, None)
        raise
    with as_os_errors():
        writer.close()


def check_upload(bucket: str, key: str) -> None:
    """Start an upload and abort it, which needs the right to write and changes nothing."""
    has_started = False

    def parts() -> Iterator[bytes]:
        nonlocal has_started
        has_started = True
        raise InterruptedError
        yield

    try:
        with store_of(bucket) as store:
            store.put(key, parts(), use_multipart=True)
    except OSError:
        if not has_started:
            raise
