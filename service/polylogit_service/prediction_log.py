"""The prediction log: a JSON line for each answered request, written by a thread.

No line is dropped to keep up. Lines wait while the disk is slow or failing, and once too many wait, new
predictions are refused. Those still unwritten at shutdown are counted in the server's log.
"""

import asyncio
import json
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
import orjson

from polylogit.errors import PolylogitError
from polylogit.schema.shapes import as_records
from polylogit_service.logs import log
from polylogit_service.messages import Refusal, Reply, Request, error_reply
from polylogit_service.stats import Stats

if TYPE_CHECKING:
    from polylogit_service.inference import Result

Respond = Callable[[Request, Reply], None]

GATHER_SECONDS, RETRY_SECONDS, CLOSING_SECONDS = 0.01, 1, 5


def attach_line(request: Request, result: "Result") -> None:
    """Put the line on the request's reply, which is how it comes back from the helper process."""
    reply, model = request.reply, request.model
    if (request_id := request.head.headers.get("x-request-id")) is None:
        request_id = uuid4().hex
        reply.headers += (("x-request-id", request_id),)
    line = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": request_id,
        "model": model.name,
        "version": model.version,
        "digest": model.predictor.digest,
        "options": request.options.model_dump(exclude_defaults=True),
        "inputs": _rows(request.batch),
        "outputs": {"labels": result.labels, "probabilities": result.probabilities} | result.extras,
    }
    try:
        reply.log_line = orjson.dumps(line, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:  # an integer past 64 bits, or half of a surrogate pair
        reply.log_line = json.dumps(line, default=_plain).encode() + b"\n"


def _rows(batch: Any) -> Any:
    """The batch as `instances`, whatever protocol it came in."""
    if isinstance(batch, Mapping):
        return as_records(batch)
    if isinstance(batch, np.ndarray):
        return np.ascontiguousarray(
            batch, np.float64 if batch.itemsize > 8 else batch.dtype.newbyteorder("=")
        )
    return batch


def _plain(value: Any) -> Any:
    return value.tolist()


class PredictionLog:
    """Stands between the transport and `submit`. Each worker has its own, and they append under a lock."""

    def __init__(
        self, path: Path, most_bytes: int, stats: Stats, submit: Callable[[Request, Respond], None]
    ) -> None:
        self._path, self._most_bytes, self._stats, self._submit = path, most_bytes, stats, submit
        try:
            self._file = self._open()
        except OSError as error:
            raise PolylogitError(f"--prediction-log: cannot write {path}: {error.strerror}") from None
        self._lines: deque[bytes] = deque()
        self._unwritten = memoryview(b"")  # taken from `_lines`, by the thread
        self._wake, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="prediction-log", daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread.start()

    async def close(self) -> None:
        self._closing = True
        self._wake.set()
        await asyncio.to_thread(self._thread.join, CLOSING_SECONDS)
        if lost := len(self._lines) + bytes(self._unwritten).count(b"\n"):
            log("prediction log lines lost at shutdown", logging.ERROR, lines=lost, file=self._path)

    def submit(self, request: Request, respond: Respond) -> None:
        def keep(request: Request, reply: Reply) -> None:
            if reply.log_line:
                self._stats.unlogged_bytes += len(reply.log_line)
                self._lines.append(reply.log_line)
                if not self._wake.is_set():
                    self._wake.set()
            respond(request, reply)

        if self._stats.unlogged_bytes < self._most_bytes:
            self._submit(request, keep)
        else:
            refusal = Refusal(503, "the prediction log cannot be written fast enough; retry in a moment")
            self._loop.call_soon(respond, request, error_reply(refusal))

    def _run(self) -> None:
        while not self._closing or self._lines:
            self._wake.wait(0 if self._closing else None)
            sleep(GATHER_SECONDS)  # waking for every line would take the interpreter from the loop
            self._wake.clear()
            lines = b"".join(self._lines.popleft() for _ in range(len(self._lines)))
            self._unwritten = memoryview(lines)
            self._write_all()
            self._loop.call_soon_threadsafe(self._written, len(lines))
        os.close(self._file)

    def _written(self, size: int) -> None:
        self._stats.unlogged_bytes -= size

    def _write_all(self) -> None:
        failing = False
        while self._unwritten:
            try:
                self._write()
            except OSError as error:
                if not failing:
                    log(
                        "prediction log cannot be written",
                        logging.ERROR,
                        file=self._path,
                        reason=error.strerror,
                    )
                failing = True
                self._stats.log_failures += 1
                sleep(RETRY_SECONDS)
        if failing:
            log("prediction log written again", file=self._path)

    def _write(self) -> None:
        import fcntl  # here, since only the log needs Unix

        if not (self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._file))):
            old, self._file = self._file, self._open()  # it was rotated
            os.close(old)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        while self._unwritten:
            self._unwritten = self._unwritten[os.write(self._file, self._unwritten) :]
        # After a failure the lock is still held, so that no other worker writes into the middle of a line.
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def _open(self) -> int:
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
