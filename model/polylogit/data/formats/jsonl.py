"""JSON Lines: one object a line."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from polylogit.data import limits
from polylogit.data.formats import ArrowBlock, Content, column_names, records
from polylogit.data.formats.text_blocks import TextBlock, TextPart
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError

_ARRAY = re.compile(r'\[\s*[-0-9"][^\[\]]*\]\s*')


def recognises(head: list[str]) -> bool:
    """Whether these lines are JSON. Arrays and a stray first line are claimed too, to be refused by name."""
    if 2 * sum(line.startswith('{"') and line.endswith("}") for line in head[:100]) > len(head[:100]):
        return True
    start = "".join("".join(head[:5])[:200].split())
    return start.startswith(('{"', "{}", "[{", "[[")) or any(_ARRAY.fullmatch(line) for line in head[:1])


def open_file(file: InputFile, hint: Sequence[str]) -> Content:
    batches = TextPart(file, limits.CHUNK_BYTES // 2, lambda text_block: [_records(file, text_block)])()
    keys = records.keys_of(batches, file.name, hint)
    part = TextPart(file, limits.CHUNK_BYTES // 2, partial(_blocks, file, keys))
    return Content(file.name, column_names(keys, file.name), [part], typed=True, unit="line")


def _blocks(file: InputFile, keys: list[str], text_block: TextBlock) -> Iterator[ArrowBlock]:
    return records.blocks(keys, _records(file, text_block))


def _records(file: InputFile, text_block: TextBlock) -> records.Records:
    lines = enumerate(text_block.lines(), text_block.first)
    return {at: _record(file, at, line) for at, line in lines if line.strip()}


def _record(file: InputFile, at: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)  # unlike the faster parsers, it takes the NaN that Python writes
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise DataError(
            f"{file.name}, line {at}: this is not one whole JSON object. Write each row as an object, with "
            "its columns' names as keys: on a line of its own, or all in one array."
        )
    return record
