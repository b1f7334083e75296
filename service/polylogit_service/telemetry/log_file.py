"""The prediction log in a file, to which every worker appends whole lines under a lock.

A worker's first line of each model in each file carries the model's schema, so any file can be read alone.
"""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from polylogit.errors import PolylogitError
from polylogit_service.telemetry.log_destination import Entry, ModelFile

SCHEMA_SPACING = 100  # a schema is written again after this many times its size in its model's lines


class LogFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = self._open()
        except OSError as error:
            raise PolylogitError(
                f"--prediction-log: cannot write {path}: {error.strerror}", code="cannot_write"
            ) from None
        self._schema_due: dict[ModelFile, int] = {}  # in how many more bytes of that model's lines
        self._min_size = 0  # of the file, unless it has been truncated
        self.held_bytes = 0

    def pack(self, entries: list[Entry], is_last: bool) -> list[Entry]:
        return entries

    def write(self, ready: deque[Entry]) -> None:
        try:
            self._write_under_lock(ready)
        except OSError:
            self._schema_due.clear()  # a line that was to carry one may not have been written
            raise

    def close(self) -> None:
        os.close(self._file)

    def _write_under_lock(self, ready: deque[Entry]) -> None:
        import fcntl  # here, since Windows has none

        if not (self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._file))):
            rotated = self._file
            self._file = self._open()
            self._schema_due.clear()
            os.close(rotated)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            size = os.fstat(self._file).st_size
            if size < self._min_size:  # as after logrotate's copytruncate
                self._schema_due.clear()
            self._end_torn_line(size)
            texts = deque(map(self._with_schema_if_due, ready))
            self._min_size = size + sum(map(len, texts)) if self._path.is_file() else 0
            self._write_whole_entries(texts, ready)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _with_schema_if_due(self, entry: Entry) -> bytes:
        due = self._schema_due.get(entry.model, 0)
        if due > 0:
            self._schema_due[entry.model] = due - len(entry.content)
            return entry.content
        self._schema_due[entry.model] = SCHEMA_SPACING * len(entry.schema_ending)
        return entry.with_schema()

    def _end_torn_line(self, size: int) -> None:
        """A process that was killed as it wrote leaves part of a line, which must not spoil the next."""
        if size and self._path.is_file() and os.pread(self._file, 1, size - 1) != b"\n":
            os.write(self._file, b"\n")

    def _write_whole_entries(self, texts: deque[bytes], ready: deque[Entry]) -> None:
        """If the disk fills up within an entry, that entry is taken back, to be written whole later."""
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
