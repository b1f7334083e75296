"""The log: one JSON object a line, on stderr. It never holds a value from a request's body."""

import json
import logging
import os
import threading
import traceback
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from queue import SimpleQueue

MAX_WAITING_LINES = 10_000
FLUSH_SECONDS = 0.5

_LOGGER = logging.getLogger("polylogit.service")
_STDERR = 2


def log(
    message: str, level: int = logging.INFO, *, error: BaseException | None = None, **fields: object
) -> None:
    """Log a fixed message. Whatever varies goes in `fields`."""
    _LOGGER.log(level, message, exc_info=error, extra={"fields": fields})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            # An exception's own text is left out, since it may quote a row.
            kind, _, trace = record.exc_info
            line |= {"exception": getattr(kind, "__name__", None), "traceback": traceback.format_tb(trace)}
        return json.dumps(line, default=str)


class StderrHandler(logging.Handler):
    """Writes from a thread, so that a pipe which nobody reads holds up nothing else.

    Once too many lines wait, later ones are dropped. Their number is logged when writing goes on.
    """

    def __init__(self) -> None:
        super().__init__()
        self._writer_pid: int | None = None
        self._waiting: SimpleQueue[str | threading.Event] = SimpleQueue()
        self._dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        if self._writer_pid != os.getpid():
            self._start_writer()
        if self._waiting.qsize() < MAX_WAITING_LINES:
            self._waiting.put(self.format(record))
        else:
            self._dropped += 1

    def flush(self) -> None:
        """Wait until the lines so far are written, but not for long."""
        if self._writer_pid == os.getpid():
            written = threading.Event()
            self._waiting.put(written)
            written.wait(FLUSH_SECONDS)

    def _start_writer(self) -> None:
        """Start afresh.

        A forked worker inherits no thread, and the lines that it inherits are its parent's.
        """
        self._writer_pid = os.getpid()
        self._waiting = SimpleQueue()
        self._dropped = 0
        threading.Thread(target=self._write_lines, name="log", daemon=True).start()

    def _write_lines(self) -> None:
        reported = 0
        while True:
            item = self._waiting.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            _write_line(item)
            lines = self._dropped - reported
            if lines:
                reported += lines
                notice = {"msg": "log lines dropped", "levelname": "ERROR", "fields": {"lines": lines}}
                _write_line(self.format(logging.makeLogRecord(notice)))


def _write_line(line: str) -> None:
    """Write to the descriptor, and not to `sys.stderr`, whose lock a stuck thread would hold at exit."""
    data = f"{line}\n".encode()
    with suppress(OSError):
        while data:
            written = os.write(_STDERR, data)
            data = data[written:]


def configure_logging(level: str) -> None:
    """Write the log as JSON, unless the program that holds the app has set up logging of its own."""
    handler = StderrHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    # These quote a caller's picture, and Python would remember each text for ever.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    _LOGGER.setLevel(level.upper())


def flush_log() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()
