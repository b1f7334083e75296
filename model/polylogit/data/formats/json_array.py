"""A JSON array of objects, or objects one after another over several lines each, as jq prints them.

The file is read a piece at a time, since it may be one line of any length.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

from polylogit.data import limits
from polylogit.data.formats import ArrowBlock, Content, column_names, records
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError

_START = re.compile(r'\s*(?:\[\s*\{\s*["}]|\{[ \t]*\n\s*")')
_BETWEEN = re.compile(r"[\s,\[\]]*")
_decode = json.JSONDecoder().raw_decode


def recognises(start: str) -> bool:
    return bool(_START.match(start))


def open_file(file: InputFile, hint: Sequence[str]) -> Content:
    keys = records.keys_of(_batches(file), file.name, hint)
    parts = [partial(_blocks, file, keys)]
    return Content(file.name, column_names(keys, file.name), parts, typed=True, unit="record")


def _blocks(file: InputFile, keys: list[str]) -> Iterator[ArrowBlock]:
    for batch in _batches(file):
        yield from records.blocks(keys, batch)


def _batches(file: InputFile) -> Iterator[records.Records]:
    with file.text() as text:
        yield from _Scanner(file.name, text).batches()


class _Scanner:
    def __init__(self, origin: str, text: IO[str]) -> None:
        self._origin = origin
        self._text = text
        self._unread = ""
        self._count = 0  # of the records so far
        self._open_arrays = 0

    def batches(self) -> Iterator[records.Records]:
        # A record that goes on is decoded again with the next piece, so the pieces grow with it.
        while piece := self._text.read(max(limits.CHUNK_BYTES // 2, len(self._unread))):
            self._unread += piece
            if batch := self._whole_records():
                yield batch
            if len(self._unread) > limits.MAX_LINE_BYTES:
                raise self._fault(f"it is damaged, or longer than {limits.MAX_LINE_BYTES >> 20} MiB")
        if self._unread:
            raise self._fault("this is not one whole JSON object")
        if self._open_arrays:
            raise self._fault("the array has no end, so the file is cut short")

    def _whole_records(self) -> records.Records:
        batch: dict[int, dict[str, Any]] = {}
        at = self._skip(0)
        while at < len(self._unread):
            if self._unread[at] != "{":
                raise self._fault("this is not a JSON object")
            try:
                record, end = _decode(self._unread, at)
            except (ValueError, RecursionError):
                break
            self._count += 1
            batch[self._count] = record
            at = self._skip(end)
        self._unread = self._unread[at:]
        return batch

    def _skip(self, at: int) -> int:
        """Pass over what stands between two records."""
        between = _BETWEEN.match(self._unread, at)
        assert between is not None
        self._open_arrays += between[0].count("[") - between[0].count("]")
        return between.end()

    def _fault(self, problem: str) -> DataError:
        return DataError(f"{self._origin}, record {self._count + 1}: {problem}.")
