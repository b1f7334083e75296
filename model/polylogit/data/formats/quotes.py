"""Quotation marks in delimited text: how rows are split by them, and when they have swallowed other rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np

from polylogit.data.formats.table_layout import TextRow
from polylogit.data.formats.text_blocks import TextBlock
from polylogit.errors import DataError, MessagePart, Option
from polylogit.values.missing import USUAL
from polylogit.values.numerals import looks_like_value
from polylogit.values.table import Array

NO_QUOTES: list[MessagePart] = [
    "If quotation marks are ordinary characters in this file, pass ",
    Option("quotes", False),
    ".",
]
_SURE_LINES = 4  # so many lines that each have a row's width are no accident


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool = True  # whether they enclose cells

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(
            (self._standard(line) + "\n" if '\\"' in line else line + "\n" for line in lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )

    def _standard(self, line: str) -> str:
        r"""Spark and MySQL write a quote inside quotes as \". A line is read so if only that makes a row."""
        standard, escaped = _whole_rows(self.delimiter)
        if not self.quotes or standard.fullmatch(line) or not escaped.fullmatch(line):
            return line
        return re.sub(r'\\([\\"])', lambda found: '""' if found[1] == '"' else found[1], line)


@cache
def _whole_rows(delimiter: str) -> list[re.Pattern[str]]:
    between = re.escape(delimiter)
    cells = [rf'(?:"{inside}*+"|[^"{between}]*+)' for inside in (r'(?:[^"]|"")', r'(?:[^"\\]|\\.)')]
    return [re.compile(f"{cell}(?:{between}{cell})*+") for cell in cells]


@dataclass(frozen=True)
class RowPattern:
    """What a row of this file looks like, from its first ones."""

    origin: str
    delimiter: str
    width: int
    figures: frozenset[int]  # the columns of numbers or dates
    values: dict[int, frozenset[str]]  # for each column of few values, those

    @classmethod
    def of(cls, origin: str, delimiter: str, width: int, rows: Iterable[TextRow]) -> "RowPattern":
        figures = set()
        values = {}
        for at, column in enumerate(zip(*(row for row in rows if len(row) == width), strict=True)):
            sample = [cell.strip() for cell in column[:10] if cell.strip() not in USUAL.among_numbers]
            if 2 * sum(map(looks_like_value, sample)) > len(sample):
                figures.add(at)
            elif 2 * len(set(column)) <= len(column):
                values[at] = frozenset(map(str.strip, column))
        return cls(origin, delimiter, width, frozenset(figures), values)

    def refuse_swallowed(self, text_block: TextBlock, places: Array) -> None:
        """Refuse a row of several lines that each look like a whole row. Rows start on the lines `places`."""
        utf8 = text_block.utf8()
        if len(places) in (0, text_block.line_count) or self.width < 2 or b'"' not in utf8:
            return
        bounds = text_block.line_bounds()
        rows = np.append(places - text_block.first, text_block.line_count)
        spots = np.flatnonzero(np.frombuffer(utf8, np.uint8) == self.delimiter.encode()[-1])
        cells = np.diff(spots.searchsorted(bounds)) + 1
        is_whole = cells >= self.width if self.delimiter == " " else cells == self.width
        filled = np.add.reduceat(np.diff(bounds) > 1, rows[:-1], dtype=int)
        whole = np.add.reduceat(is_whole, rows[:-1], dtype=int)
        suspects = np.flatnonzero((filled > 1) & (4 * whole >= 3 * filled))
        spans = (places[suspects], bounds[rows[suspects]], bounds[rows[suspects + 1]])
        for place, start, stop in zip(*(each.tolist() for each in spans), strict=True):
            lines = utf8[start:stop].decode(errors="replace").rstrip("\n")
            if self._are_rows(lines):
                last = place + lines.count("\n")
                raise DataError(
                    f"{self.origin}, line {place}: a quote opens a cell that goes on to line {last}, though "
                    "those lines look like whole rows. ",
                    *NO_QUOTES,
                    " Otherwise pass ",
                    Option("quotes", True),
                    ".",
                    code="unclosed_quote",
                )

    def _are_rows(self, lines: str) -> bool:
        """Only the cells between the one that a quote opens and the one that it closes tell anything."""
        between = None if self.delimiter == " " else self.delimiter
        rows = [line.split(between) for line in lines.split("\n")]
        rows = [row for row in rows if len(row) == self.width]
        if len(rows) < 2:
            return False
        inside = Counter(_between_quotes(rows))
        fitting = judged = 0
        for (column, cell), count in inside.items():
            if cell in USUAL.among_numbers:
                continue
            if column in self.figures:
                judged += count
                fitting += count * looks_like_value(cell)
            elif column in self.values:  # in a sorted file, the first rows lack some values
                judged += count
                fitting += count * (cell in self.values[column] or (count > 1 and len(rows) >= _SURE_LINES))
        if not judged:
            return len(rows) >= _SURE_LINES
        return fitting >= (0.5 if self.delimiter == "\t" else 0.75) * judged  # text seldom holds tabs


def _between_quotes(rows: list[TextRow]) -> Iterator[tuple[int, str]]:
    """Each such cell, after its column."""
    first, *middle, last = rows
    for column in reversed(range(len(first))):
        if first[column].lstrip().startswith('"'):
            break
        yield column, first[column].strip()
    for row in middle:
        yield from enumerate(map(str.strip, row))
    yield from enumerate(takewhile(lambda cell: not cell.endswith('"'), map(str.strip, last)))
