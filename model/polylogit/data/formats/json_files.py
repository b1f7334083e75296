"""Files of JSON objects, one for each row. The columns are all the objects' keys, in order of appearance.

JSON Lines has one object a line, so workers can divide the file. Otherwise the objects are in an array, or
follow one another over several lines each, as jq prints them. Such a file is read a piece at a time, since it
may be one line of any length.

The standard library parses both, because the faster parsers refuse the NaN that Python writes.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np

from polylogit.data import limits
from polylogit.data.arrow_cells import from_python
from polylogit.data.formats import ArrowBlock, Content, column_names
from polylogit.data.formats.text_blocks import TextBlock, TextPart
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, listed

Records: TypeAlias = Mapping[int, dict[str, Any]]  # by each one's line, or its position in the array

# Objects with all these keys are the lines of a prediction log, which `log_table` reads.
LOG_FIELDS = frozenset({"time", "request_id", "model", "version", "digest", "inputs", "outputs"})
NOT_JSON: Any = object()

_ARRAY_START = re.compile(r'\s*(?:\[\s*\{\s*["}]|\{[ \t]*\n\s*")')
_ARRAY_OF_VALUES = re.compile(r'\[\s*[-0-9"][^\[\]]*\]\s*')
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_decode_from = json.JSONDecoder().raw_decode


def is_array(start: str) -> bool:
    """Return whether a text starts as an array of objects does, or as an object of several lines."""
    return bool(_ARRAY_START.match(start))


def is_lines(head: list[str]) -> bool:
    """Return whether these lines are JSON. Arrays and a stray first line count, to be refused by name."""
    if not head:
        return False
    sample = head[:100]
    objects = sum(line.startswith('{"') and line.endswith("}") for line in sample)
    if 2 * objects > len(sample):
        return True
    start = "".join(head[:5])[:200]
    unspaced = "".join(start.split())
    return unspaced.startswith(('{"', "{}", "[{", "[[")) or bool(_ARRAY_OF_VALUES.fullmatch(head[0]))


def open_array(file: InputFile, expected_names: Sequence[str]) -> Content:
    keys = _find_keys(_array_batches(file), file.name, expected_names)
    return _content(file, keys, partial(_array_blocks, file, keys), unit="record")


def open_lines(file: InputFile, expected_names: Sequence[str]) -> Content:
    size = limits.CHUNK_BYTES // 2
    batches = TextPart(file, size, lambda text_block: [_line_records(file, text_block)])
    keys = _find_keys(batches(), file.name, expected_names)
    return _content(file, keys, TextPart(file, size, partial(_line_blocks, file, keys)), unit="line")


def parse_line(line: str) -> Any:
    """Return the JSON value on a line, or NOT_JSON if it is not one whole value."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return NOT_JSON


def _content(
    file: InputFile, keys: list[str], part: Callable[[], Iterable[ArrowBlock]], unit: str
) -> Content:
    return Content(file.name, column_names(keys, file.name), [part], typed=True, unit=unit)


def _find_keys(batches: Iterable[Records], origin: str, expected_names: Sequence[str]) -> list[str]:
    union: dict[str, Any] = {}
    count = 0
    for records in batches:
        for record in records.values():
            union.update(record)
        count += len(records)
        limits.check_width(len(union), origin)
    if union.keys() >= LOG_FIELDS:
        raise DataError(f"{origin} is a prediction log in another layout. Give it one object a line: jq -c.")
    if count == 1:
        _refuse_whole_table(union, origin, expected_names)
    return list(union)


def _refuse_whole_table(record: dict[str, Any], origin: str, expected_names: Sequence[str]) -> None:
    """Refuse a file's only object if it holds all the rows, and is not itself a row."""
    tables = [key for key, value in record.items() if _holds_cells(value)]
    has_expected_column = any(key in expected_names for key in record if key not in tables)
    if tables and not has_expected_column:
        raise DataError(
            f"{origin} is one JSON object with a whole table inside it, under {listed(tables, 3)}. Save it "
            "with an object for each row: in pandas, to_json(path, orient='records')."
        )


def _holds_cells(value: Any) -> bool:
    """Return whether this is more than one cell. A list of numbers is one cell, a vector."""
    if isinstance(value, list):
        return not all(isinstance(item, int | float) for item in value)
    return isinstance(value, dict)


def _as_blocks(keys: list[str], records: Records) -> Iterator[ArrowBlock]:
    step = limits.chunk_rows(8 * len(keys))
    positions = np.array(list(records))
    all_rows = list(records.values())
    for start in range(0, len(all_rows), step):
        rows = all_rows[start : start + step]
        columns = []
        for key in keys:
            columns.append(from_python([row.get(key) for row in rows]))
        yield ArrowBlock(columns, positions[start : start + step])


# JSON Lines


def _line_blocks(file: InputFile, keys: list[str], text_block: TextBlock) -> Iterator[ArrowBlock]:
    return _as_blocks(keys, _line_records(file, text_block))


def _line_records(file: InputFile, text_block: TextBlock) -> Records:
    records = {}
    for number, line in enumerate(text_block.lines(), text_block.first_line):
        if not line.strip():
            continue
        record = parse_line(line)
        if not isinstance(record, dict):
            raise DataError(
                f"{file.name}, line {number}: this is not one whole JSON object. Write each row as an "
                "object, with its columns' names as keys: on a line of its own, or all in one array."
            )
        records[number] = record
    return records


# Arrays


def _array_blocks(file: InputFile, keys: list[str]) -> Iterator[ArrowBlock]:
    for batch in _array_batches(file):
        yield from _as_blocks(keys, batch)


def _array_batches(file: InputFile) -> Iterator[Records]:
    with file.text() as text:
        yield from _ArrayScanner(file.name, text).batches()


class _ArrayScanner:
    """Finds the objects in a text that is read a piece at a time."""

    def __init__(self, origin: str, text: IO[str]) -> None:
        self._origin = origin
        self._text = text
        self._unread = ""
        self._record_count = 0
        self._open_arrays = 0

    def batches(self) -> Iterator[Records]:
        # A record that goes on is decoded again with the next piece, so the pieces grow with it.
        while piece := self._text.read(max(limits.CHUNK_BYTES // 2, len(self._unread))):
            self._unread += piece
            if batch := self._take_whole_records():
                yield batch
            if len(self._unread) > limits.MAX_LINE_BYTES:
                raise self._error(f"it is damaged, or longer than {limits.MAX_LINE_BYTES >> 20} MiB")
        if self._unread:
            raise self._error("this is not one whole JSON object")
        if self._open_arrays:
            raise self._error("the array has no end, so the file is cut short")

    def _take_whole_records(self) -> Records:
        batch: dict[int, dict[str, Any]] = {}
        offset = self._skip_separators(0)
        while offset < len(self._unread):
            if self._unread[offset] != "{":
                raise self._error("this is not a JSON object")
            try:
                record, end = _decode_from(self._unread, offset)
            except (ValueError, RecursionError):
                break
            self._record_count += 1
            batch[self._record_count] = record
            offset = self._skip_separators(end)
        self._unread = self._unread[offset:]
        return batch

    def _skip_separators(self, offset: int) -> int:
        """Pass over what stands between two records, and return where the next one starts."""
        between = _BETWEEN_RECORDS.match(self._unread, offset)
        assert between is not None
        self._open_arrays += between[0].count("[") - between[0].count("]")
        return between.end()

    def _error(self, problem: str) -> DataError:
        return DataError(f"{self._origin}, record {self._record_count + 1}: {problem}.")
