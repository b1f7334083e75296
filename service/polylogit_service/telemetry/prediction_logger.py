"""The prediction log's queue, on the way to a file or a bucket.

No line is dropped to keep up. Lines wait while the destination is slow or failing, and once too many wait,
new predictions are refused. Those still unwritten at shutdown are counted in the server's log.

One thread packs lines and another writes them. So while a write hangs, lines are still compressed, and
count against the bound only at that size.
"""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import orjson

from polylogit.buckets import refuse_forked
from polylogit.runtime.predictor import Predictor
from polylogit.schema.descriptions import logged_schema
from polylogit_service.logs import log
from polylogit_service.models.served_model import ServedModel
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counters
from polylogit_service.telemetry.log_destinations import (
    BucketDestination,
    Destination,
    FileDestination,
    LogEntry,
    LogLines,
)

GATHER_SECONDS = 0.01
IDLE_SECONDS = 1  # between checks of what the destination holds, while no line comes
RETRY_SECONDS = 1
CLOSING_SECONDS = 5
MAX_PER_WRITE = 1024  # which is all that `writev` takes
CHECKED_FILE = "log-checked"  # in the workers' shared folder, once one of them has written to the bucket


def _schema_ending(predictor: Predictor) -> bytes:
    return b',"schema":%b}\n' % orjson.dumps(logged_schema(predictor.schema))


def _open_destination(settings: Settings, shared_folder: Path | None) -> Destination[Any]:
    assert settings.prediction_log
    if isinstance(settings.prediction_log, Path):
        return FileDestination(settings.prediction_log)
    bucket = BucketDestination(settings.prediction_log, int(settings.max_queue))
    # Only as the server starts, so that a worker can be replaced while the store is down.
    if not (shared_folder and (shared_folder / CHECKED_FILE).exists()):
        bucket.check_writable()
    if shared_folder:
        (shared_folder / CHECKED_FILE).touch()
    return bucket


class PredictionLog:
    """One worker's queue of log lines, with the two threads that empty it."""

    def __init__(self, settings: Settings, counts: Counters, shared_folder: Path | None = None) -> None:
        self._address = settings.prediction_log
        self._counts = counts
        self._destination = _open_destination(settings, shared_folder)
        self.deadline: float | None = None
        """When the worker must have stopped, on the monotonic clock. It is set as the drain begins."""
        self._waiting: deque[LogEntry] = deque()
        self._packed: deque[LogLines] = deque()
        self._taken: deque[LogLines] = deque()  # from `_packed`, by the writer, and not yet written whole
        self._has_waiting = threading.Event()
        self._has_packed = threading.Event()
        self._appended_lines = 0
        self._taken_lines = 0
        self._closing = False
        self._is_all_packed = False
        self._packer = threading.Thread(target=self._pack, name="prediction-log-pack", daemon=True)
        self._writer = threading.Thread(target=self._write, name="prediction-log-write", daemon=True)

    def start(self) -> None:
        if isinstance(self._destination, BucketDestination):
            refuse_forked()  # as by a server that loads the app before it forks
        self._loop = asyncio.get_running_loop()
        self._packer.start()
        self._writer.start()

    async def close(self) -> None:
        """Write the remaining lines.

        A bucket gets all the time that the drain has left, since an outage may pass.
        """
        self._closing = True
        self._has_waiting.set()
        seconds: float = CLOSING_SECONDS
        if self.deadline and isinstance(self._destination, BucketDestination):
            seconds = self.deadline - monotonic()
        await asyncio.to_thread(self._writer.join, seconds)
        not_taken = self._appended_lines - self._taken_lines
        lost = not_taken + sum(lines.count for lines in self._taken.copy())
        if lost:
            log("prediction log lines lost at shutdown", logging.ERROR, lines=lost, file=self._address)

    def append(self, lines: list[bytes], model: ServedModel) -> None:
        entry = LogEntry(
            b"".join(lines), len(lines), (model.name, model.digest), model.derived[_schema_ending]
        )
        self._counts.unlogged_bytes += len(entry.content)
        self._appended_lines += entry.count
        self._waiting.append(entry)
        if not self._has_waiting.is_set():
            self._has_waiting.set()

    def _pack(self) -> None:
        while not self._is_all_packed:
            self._has_waiting.wait(IDLE_SECONDS)
            sleep(GATHER_SECONDS)  # waking for every line would take the GIL from the loop
            self._has_waiting.clear()
            is_last = self._closing
            self._pack_waiting(is_last)
            self._is_all_packed = is_last
            self._has_packed.set()

    def _pack_waiting(self, is_last: bool) -> None:
        entries = [self._waiting.popleft() for _ in range(len(self._waiting))]
        before = _size(entries) + self._destination.held_bytes
        packed = self._destination.pack(entries, is_last)
        self._release(before - _size(packed) - self._destination.held_bytes)
        self._packed.extend(packed)

    def _write(self) -> None:
        while not self._is_all_packed or self._packed:
            if not self._packed:
                self._has_packed.wait()
                self._has_packed.clear()
            while self._packed and len(self._taken) < MAX_PER_WRITE:
                lines = self._packed.popleft()
                self._taken.append(lines)
                self._taken_lines += lines.count
            self._write_until_done()
        self._destination.close()

    def _write_until_done(self) -> None:
        """Write all that has been taken, and retry for as long as the destination fails."""
        failing = False
        while self._taken:
            size = _size(self._taken)
            try:
                self._destination.write(self._taken)
            except OSError as error:
                if not failing:
                    reason = error.strerror
                    log("prediction log cannot be written", logging.ERROR, file=self._address, reason=reason)
                failing = True
                self._counts.log_failures += 1
                sleep(RETRY_SECONDS)
            self._release(size - _size(self._taken))
        if failing:
            log("prediction log written again", file=self._address)

    def _release(self, size: int) -> None:
        """Subtract bytes from the backlog, which only the loop may change."""

        def release() -> None:
            self._counts.unlogged_bytes -= size

        if size:
            with suppress(RuntimeError):  # the loop has closed, after `close` gave up waiting
                self._loop.call_soon_threadsafe(release)


def _size(items: Iterable[LogLines]) -> int:
    return sum(len(lines.content) for lines in items)
