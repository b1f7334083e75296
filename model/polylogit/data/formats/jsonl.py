"""JSON Lines: one object a line. The columns are the keys of all the objects, in order of appearance."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from polylogit.data.cells import from_python
from polylogit.data.file import File
from polylogit.data.formats import Block, Content, column_names
from polylogit.data.limits import CHUNK_BYTES, check_width, chunk_rows
from polylogit.errors import DataError


def recognises(head: list[str]) -> bool:
    """Whether these lines start as JSON does. An array is claimed too, to be refused by name."""
    start = "".join("".join(head[:5])[:200].split())
    return start.startswith(('{"', "{}", "[{"))


def open_file(file: File) -> Content:
    keys: dict[str, Any] = {}
    for records in _records(file):
        for record in records.values():
            keys.update(record)
        check_width(len(keys), file.name)
    part = partial(_blocks, file, list(keys))
    return Content(file.name, column_names(list(keys), file.name), [part], unit="line")


def _blocks(file: File, keys: list[str]) -> Iterator[Block]:
    step = chunk_rows(8 * len(keys))
    for records in _records(file):
        places, rows = np.array(list(records)), list(records.values())
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            yield Block([from_python([row.get(key) for row in some]) for key in keys], places[at : at + step])


def _records(file: File) -> Iterator[dict[int, dict[str, Any]]]:
    """The objects by line number, a chunk at a time."""
    first = 1
    with file.text() as text:
        while lines := file.lines(text, CHUNK_BYTES // 2):
            yield {at: _record(file, at, line) for at, line in enumerate(lines, first) if line.strip()}
            first += len(lines)


def _record(file: File, at: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)  # unlike the faster parsers, it takes the NaN that Python writes
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise DataError(
            f"{file.name}, line {at}: this is not one whole JSON object. JSON Lines has an object on each "
            "line, with no commas between them and no array around them."
        )
    return record
