"""Warnings of rows as a header, for a reply whose body holds only probabilities."""

import json

from polylogit.runtime.row_warnings import by_topic, warning_record
from polylogit_service.engine.request import Headers
from polylogit_service.engine.result import Result

NAME = "x-warnings"
MOST_BYTES = 2_000  # proxies refuse a reply whose headers pass 4 KB
SHORT_NAME = 40  # the characters that are kept of a column's name, if the whole of it would never fit


def warning_header(result: Result) -> Headers:
    """A JSON list in ASCII: each topic's first warning, and how many `rows` have one. It may be cut."""
    if not result.warnings:
        return ()
    entries: list[str] = []
    room = MOST_BYTES
    for first, *others in by_topic(result.warnings).values():
        entry = warning_record(first) | {"rows": 1 + len(others)}
        text = _as_json(entry)
        if first.column and len(text) >= MOST_BYTES:
            text = _as_json(entry | {"column": first.column[:SHORT_NAME]})
        room -= len(text) + 1
        if room < 0:
            break
        entries.append(text)
    return ((NAME, f"[{','.join(entries)}]"),)


def _as_json(entry: dict[str, object]) -> str:
    return json.dumps(entry, separators=(",", ":")).replace("\x7f", "\\u007f")
