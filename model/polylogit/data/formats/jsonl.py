"""JSON Lines: one object a line. The columns are the keys of all the objects, in order of appearance."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from polylogit.data import limits
from polylogit.data.cells import from_python
from polylogit.data.file import File
from polylogit.data.formats import Block, Content, column_names
from polylogit.data.formats.lines import Lines, Passage
from polylogit.errors import DataError

_ARRAY = re.compile(r'\[\s*[-0-9"][^\[\]]*\]\s*')


def recognises(head: list[str]) -> bool:
    """Whether these lines are JSON. Arrays and a stray first line are claimed too, to be refused by name."""
    if 2 * sum(line.startswith('{"') and line.endswith("}") for line in head[:100]) > len(head[:100]):
        return True
    start = "".join("".join(head[:5])[:200].split())
    return start.startswith(('{"', "{}", "[{", "[[")) or any(_ARRAY.fullmatch(line) for line in head[:1])


def open_file(file: File) -> Content:
    keys: dict[str, Any] = {}
    for record in Lines(file, limits.CHUNK_BYTES // 2, partial(_union, file))():
        keys.update(record)
        limits.check_width(len(keys), file.name)
    part = Lines(file, limits.CHUNK_BYTES // 2, partial(_blocks, file, list(keys)))
    return Content(file.name, column_names(list(keys), file.name), [part], unit="line")


def _union(file: File, passage: Passage) -> Iterator[dict[str, Any]]:
    """One object with every key of these lines."""
    union: dict[str, Any] = {}
    for record in _records(file, passage).values():
        union.update(record)
    yield union


def _blocks(file: File, keys: list[str], passage: Passage) -> Iterator[Block]:
    step = limits.chunk_rows(8 * len(keys))
    records = _records(file, passage)
    places, rows = np.array(list(records)), list(records.values())
    for at in range(0, len(rows), step):
        some = rows[at : at + step]
        yield Block([from_python([row.get(key) for row in some]) for key in keys], places[at : at + step])


def _records(file: File, passage: Passage) -> dict[int, dict[str, Any]]:
    """The objects by line number."""
    lines = enumerate(passage.lines(), passage.first)
    return {at: _record(file, at, line) for at, line in lines if line.strip()}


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
