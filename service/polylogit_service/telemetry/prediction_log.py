"""The prediction log's file, to which a thread appends whole lines.

No line is dropped to keep up. Lines wait while the disk is slow or failing, and once too many wait, new
predictions are refused. Those still unwritten at shutdown are counted in the server's log.

A worker's first line of each model in each file carries the model's schema, so any file can be read alone.
"""

import asyncio
import logging
import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import sleep

import orjson
from msgspec import Struct

from polylogit.errors import PolylogitError
from polylogit.runtime.predictor import Predictor
from polylogit.schema.logged import logged_schema
from polylogit_service.logs import log
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts

GATHER_SECONDS = 0.01
RETRY_SECONDS = 1
CLOSING_SECONDS = 5
MAX_ENTRIES_PER_WRITE = 1024  # which is all that `writev` takes
SCHEMA_SPACING = 100  # a schema is written again after this many times its size in its model's lines

ModelFile = tuple[str, str]  # its name and digest


class Entry(Struct, frozen=True, gc=False):
    """The lines of one batch, which are written together or not at all."""

    lines: bytes
    model: ModelFile
    schema_ending: bytes


def _schema_ending(predictor: Predictor) -> bytes:
    """What takes the place of a line's closing brace and line feed, to give it the model's schema."""
    return b',"schema":%b}\n' % orjson.dumps(logged_schema(predictor.schema))


class PredictionLog:
    """Each worker has its own, and they append to the one file under a lock."""

    def __init__(self, path: Path, counts: Counts) -> None:
        self._path = path
        self._counts = counts
        try:
            self._file = self._open()
        except OSError as error:
            raise PolylogitError(
                f"--prediction-log: cannot write {path}: {error.strerror}", code="cannot_write"
            ) from None
        self._waiting: deque[Entry] = deque()
        self._taken: deque[Entry] = deque()  # from `_waiting`, by the thread, and not yet written whole
        self._schema_due: dict[ModelFile, int] = {}  # in how many more bytes of that model's lines
        self._min_size = 0  # of the file, unless it has been truncated
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="prediction-log", daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread.start()

    async def close(self) -> None:
        self._closing = True
        self._wake.set()
        await asyncio.to_thread(self._thread.join, CLOSING_SECONDS)
        if lost := sum(entry.lines.count(b"\n") for entry in [*self._taken.copy(), *self._waiting.copy()]):
            log("prediction log lines lost at shutdown", logging.ERROR, lines=lost, file=self._path)

    def append(self, lines: list[bytes], model: ServedModel) -> None:
        entry = Entry(b"".join(lines), (model.name, model.digest), model.derived[_schema_ending])
        self._counts.unlogged_bytes += len(entry.lines)
        self._waiting.append(entry)
        if not self._wake.is_set():
            self._wake.set()

    def _run(self) -> None:
        while self._waiting or not self._closing:
            if not self._waiting:
                self._wake.wait()
                sleep(GATHER_SECONDS)  # waking for every line would take the interpreter from the loop
                self._wake.clear()
            while self._waiting and len(self._taken) < MAX_ENTRIES_PER_WRITE:
                self._taken.append(self._waiting.popleft())
            size = sum(len(entry.lines) for entry in self._taken)
            self._write_until_done()
            self._loop.call_soon_threadsafe(self._written, size)
        os.close(self._file)

    def _written(self, size: int) -> None:
        self._counts.unlogged_bytes -= size

    def _write_until_done(self) -> None:
        failing = False
        while self._taken:
            try:
                self._write_under_lock()
            except OSError as error:
                if not failing:
                    reason = error.strerror
                    log("prediction log cannot be written", logging.ERROR, file=self._path, reason=reason)
                failing = True
                self._schema_due.clear()  # a line that was to carry one may not have been written
                self._counts.log_failures += 1
                sleep(RETRY_SECONDS)
        if failing:
            log("prediction log written again", file=self._path)

    def _write_under_lock(self) -> None:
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
            texts = deque(map(self._with_schema_if_due, self._taken))
            self._min_size = size + sum(map(len, texts)) if self._path.is_file() else 0
            self._write_whole_entries(texts)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _with_schema_if_due(self, entry: Entry) -> bytes:
        due = self._schema_due.get(entry.model, 0)
        if due > 0:
            self._schema_due[entry.model] = due - len(entry.lines)
            return entry.lines
        self._schema_due[entry.model] = SCHEMA_SPACING * len(entry.schema_ending)
        return entry.lines.replace(b"}\n", entry.schema_ending, 1)

    def _end_torn_line(self, size: int) -> None:
        """A process that was killed as it wrote leaves part of a line, which must not spoil the next."""
        if size and self._path.is_file() and os.pread(self._file, 1, size - 1) != b"\n":
            os.write(self._file, b"\n")

    def _write_whole_entries(self, texts: deque[bytes]) -> None:
        """If the disk fills up within an entry, that entry is taken back, to be written whole later."""
        begun = 0  # bytes of the first that are in the file
        try:
            while texts:
                first, *others = texts
                begun += os.writev(self._file, [memoryview(first)[begun:], *others])
                while texts and begun >= len(texts[0]):
                    begun -= len(texts.popleft())
                    self._taken.popleft()
        except OSError:
            if begun:
                with suppress(OSError):  # a pipe cannot give anything back
                    os.ftruncate(self._file, os.fstat(self._file).st_size - begun)
            raise

    def _open(self) -> int:
        # A file is also read, for its last byte. A pipe that this process could read would never break.
        access = os.O_WRONLY if self._path.is_fifo() else os.O_RDWR
        return os.open(self._path, access | os.O_APPEND | os.O_CREAT, 0o600)
