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
    """How a delimited file's lines are split into cells."""

    delimiter: str
    quotes: bool = True  # whether they enclose cells

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        """Return a `csv.reader` of these lines, which have no line feeds."""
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
        r"""Rewrite a \" inside quotes, as Spark and MySQL write it, if only that makes the line a row."""
        standard, escaped = _whole_rows(self.delimiter)
        if not self.quotes or standard.fullmatch(line) or not escaped.fullmatch(line):
            return line
        return re.sub(r'\\([\\"])', lambda found: '""' if found[1] == '"' else found[1], line)


@cache
def _whole_rows(delimiter: str) -> list[re.Pattern[str]]:
    """Return the patterns of a row whose inner quotes are doubled, and of one where they are escaped."""
    between = re.escape(delimiter)
    patterns = []
    for inside_quotes in (r'(?:[^"]|"")', r'(?:[^"\\]|\\.)'):
        cell = rf'(?:"{inside_quotes}*+"|[^"{between}]*+)'
        patterns.append(re.compile(f"{cell}(?:{between}{cell})*+"))
    return patterns


@dataclass(frozen=True)
class RowPattern:
    """What a row of this file looks like, from its first ones."""

    origin: str
    delimiter: str
    width: int
    numeric_columns: frozenset[int]  # the columns of numbers or dates
    values: dict[int, frozenset[str]]  # the values of each column that has few

    @classmethod
    def of(cls, origin: str, delimiter: str, width: int, rows: Iterable[TextRow]) -> "RowPattern":
        numeric_columns = set()
        values = {}
        whole_rows = [row for row in rows if len(row) == width]
        for index, column in enumerate(zip(*whole_rows, strict=True)):
            sample = [cell.strip() for cell in column[:10] if cell.strip() not in USUAL.among_numbers]
            if 2 * sum(map(looks_like_value, sample)) > len(sample):
                numeric_columns.add(index)
            elif 2 * len(set(column)) <= len(column):
                values[index] = frozenset(map(str.strip, column))
        return cls(origin, delimiter, width, frozenset(numeric_columns), values)

    def refuse_swallowed(self, text_block: TextBlock, positions: Array) -> None:
        """Refuse a row of several lines that each look like a whole row. Rows start at `positions`."""
        utf8 = text_block.utf8()
        if len(positions) in (0, text_block.line_count) or self.width < 2 or b'"' not in utf8:
            return
        bounds = text_block.line_bounds()
        rows = np.append(positions - text_block.first_line, text_block.line_count)
        delimiter_offsets = np.flatnonzero(np.frombuffer(utf8, np.uint8) == self.delimiter.encode()[-1])
        cells = np.diff(delimiter_offsets.searchsorted(bounds)) + 1
        is_whole = cells >= self.width if self.delimiter == " " else cells == self.width
        filled = np.add.reduceat(np.diff(bounds) > 1, rows[:-1], dtype=int)
        whole = np.add.reduceat(is_whole, rows[:-1], dtype=int)
        suspects = np.flatnonzero((filled > 1) & (4 * whole >= 3 * filled))
        first_lines = positions[suspects].tolist()
        starts = bounds[rows[suspects]].tolist()
        stops = bounds[rows[suspects + 1]].tolist()
        for line, start, stop in zip(first_lines, starts, stops, strict=True):
            lines = utf8[start:stop].decode(errors="replace").rstrip("\n")
            if self._are_rows(lines):
                last = line + lines.count("\n")
                raise DataError(
                    f"{self.origin}, line {line}: a quote opens a cell that goes on to line {last}, though "
                    "those lines look like whole rows. ",
                    *NO_QUOTES,
                    " Otherwise pass ",
                    Option("quotes", True),
                    ".",
                    code="unclosed_quote",
                )

    def _are_rows(self, lines: str) -> bool:
        """Return whether these lines look like rows, by the cells that lie between the two quotes."""
        between = None if self.delimiter == " " else self.delimiter
        rows = [line.split(between) for line in lines.split("\n")]
        rows = [row for row in rows if len(row) == self.width]
        if len(rows) < 2:
            return False
        inside = Counter(_between_quotes(rows))
        fitting = 0
        judged = 0
        for (column, cell), count in inside.items():
            if cell in USUAL.among_numbers:
                continue
            if column in self.numeric_columns:
                judged += count
                if looks_like_value(cell):
                    fitting += count
            elif column in self.values:  # in a sorted file, the first rows lack some values
                judged += count
                if cell in self.values[column] or (count > 1 and len(rows) >= _SURE_LINES):
                    fitting += count
        if not judged:
            return len(rows) >= _SURE_LINES
        return fitting >= (0.5 if self.delimiter == "\t" else 0.75) * judged  # text seldom holds tabs


def _between_quotes(rows: list[TextRow]) -> Iterator[tuple[int, str]]:
    """Yield the column and the text of each cell after the opening quote's and before the closing one's."""
    first, *middle, last = rows
    for column in reversed(range(len(first))):
        if first[column].lstrip().startswith('"'):
            break
        yield column, first[column].strip()
    for row in middle:
        yield from enumerate(map(str.strip, row))
    yield from enumerate(takewhile(lambda cell: not cell.endswith('"'), map(str.strip, last)))
