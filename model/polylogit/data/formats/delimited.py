"""Delimited text: commas, semicolons, tabs, bars or runs of spaces."""

import csv
import itertools
import statistics
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import limits
from polylogit.data.file import File
from polylogit.data.formats import Block, Content, regular
from polylogit.data.formats.grid import Grid, Row, find_grid
from polylogit.data.formats.lines import Lines, Passage
from polylogit.errors import DataError
from polylogit.table import Array

_DELIMITERS = "\t;|, "  # a tie goes to the earlier, which is the less likely to stand inside a cell
_ONE_COLUMN = "\x1f"
_HEAD_ROWS = 1000

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_BYTES))


def open_file(file: File, head: list[str], hint: Sequence[str]) -> Content:
    skip = file.options.skip_rows or 0
    head = head[skip:]
    delimiter = file.options.separator or _delimiter(head, hint)
    rows = dict(itertools.islice(_records(file, head, iter(()), delimiter, skip + 1, True), _HEAD_ROWS))
    grid = find_grid(rows, file.name, "line", file.options, hint)
    size = max(limits.CHUNK_BYTES // 2, 8 * limits.MIN_CHUNK_ROWS * len(grid.names))
    # Separators at the end of every line make rows wider than the table.
    width = max(statistics.mode(map(len, rows.values())), len(grid.names))
    parse = partial(_blocks, file, delimiter, grid, width)
    part = Lines(file, size, parse, partial(_finish, file, delimiter), skip)
    return Content(file.name, grid.names, [part], grid.named, "line", delimiter)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(head: list[str], hint: Sequence[str]) -> str:
    """The delimiter that gives the most rows the same number of cells.

    Spaces stand inside many cells, so they lose to any other that splits the first row like most.
    """
    lines = [line for line in head[:_HEAD_ROWS] if line.strip()]
    if not lines or lines[0].strip(' "').casefold() in map(str.casefold, hint):
        return _ONE_COLUMN
    agreement = {_ONE_COLUMN: 0.0}
    for delimiter in _DELIMITERS:
        with suppress(csv.Error, IndexError):  # split this way, a cell is too long or no line is split
            widths = [len(row) for row in _reader(lines, delimiter)]
            usual, count = Counter(width for width in widths if width > 1).most_common(1)[0]
            share, marked = count / len(widths), delimiter != " "
            if share > 0.5 or (marked and widths[0] > 1):
                agreement[delimiter] = share + (marked and share > 0.5 and widths[0] == usual)
    return max(agreement, key=lambda delimiter: agreement[delimiter])


def _blocks(file: File, delimiter: str, grid: Grid, width: int, passage: Passage) -> Iterator[Block]:
    block = regular.split(passage, delimiter, width)
    if block is None or grid.overflows(block):
        block = grid.as_columns(*_split(file, passage, delimiter))
    return grid.data_rows(block)


def _finish(file: File, delimiter: str, passage: Passage) -> None:
    if not regular.finish(passage, delimiter) and b'"' in passage.utf8():
        deque(_records(file, passage.lines(), passage.draw(), delimiter, passage.first), 0)


def _split(file: File, passage: Passage, delimiter: str) -> tuple[pa.ListArray, Array]:
    """The careful splitter: the rows as lists of cells, and the line on which each starts."""
    lines = passage.lines()
    if delimiter != " " and b'"' not in passage.utf8():
        return pc.split_pattern(pa.array(lines), delimiter), passage.first + np.arange(len(lines))
    rows = dict(_records(file, lines, passage.draw(), delimiter, passage.first))
    return pa.array(rows.values(), pa.list_(pa.string())), np.array(list(rows))


def _records(
    file: File, lines: list[str], more: Iterator[str], delimiter: str, first: int, sample: bool = False
) -> Iterator[tuple[int, Row]]:
    """Each row that starts in `lines`, with its line. A quote left open draws `more` onto their end."""

    def drawn() -> Iterator[str]:
        for line in more:
            lines.append(line)
            yield line

    count, at = len(lines), 0
    reader = _reader(itertools.chain(lines[:], drawn()), delimiter)
    while at < count:
        try:
            row = next(reader)
        except csv.Error:
            raise limits.too_long(f"{file.name}, line {first + at}") from None
        if reader.line_num > at + 1 and not sample:
            _check_quotes(file, lines[at : reader.line_num], delimiter, first + at)
        yield first + at, row or [""]
        at = reader.line_num


def _check_quotes(file: File, lines: list[str], delimiter: str, first: int) -> None:
    """Refuse a row of several lines unless its quotes are exact, since a stray one swallows other rows."""
    try:
        next(_reader(lines, delimiter, strict=True))
    except csv.Error:
        raise DataError(
            f"{file.name}, line {first}: a quote opens a cell and does not close it. "
            'Close it, and write a quote inside a quoted cell twice ("").'
        ) from None
