"""The log: one JSON object a line, on stderr. It never holds a value from a request's body."""

import json
import logging
import traceback
from datetime import UTC, datetime

_LOGGER = logging.getLogger("polylogit.service")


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


def configure_logging(level: str) -> None:
    """Write the log as JSON, unless the program that holds the app has set up logging of its own."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    _LOGGER.setLevel(level.upper())
