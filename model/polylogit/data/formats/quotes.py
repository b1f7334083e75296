"""Quotation marks in delimited text: how rows are split by them, and when they have swallowed other rows."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from polylogit.data.cells import is_figure
from polylogit.data.formats.grid import Row
from polylogit.data.formats.lines import Passage
from polylogit.errors import DataError
from polylogit.missing import USUAL
from polylogit.table import Array

NO_QUOTES = "If quotation marks are ordinary characters in this file, pass --no-quotes."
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
class RowLikeness:
    """What a row of this file looks like, from its first ones."""

    origin: str
    delimiter: str
    width: int
    figures: frozenset[int]  # the columns of numbers or dates
    values: dict[int, frozenset[str]]  # for each column of few values, those

    @classmethod
    def of(cls, origin: str, delimiter: str, width: int, rows: Iterable[Row]) -> "RowLikeness":
        figures = set()
        values = {}
        for at, column in enumerate(zip(*(row for row in rows if len(row) == width), strict=True)):
            sample = [cell.strip() for cell in column[:10] if cell.strip() not in USUAL.among_numbers]
            if 2 * sum(map(is_figure, sample)) > len(sample):
                figures.add(at)
            elif 2 * len(set(column)) <= len(column):
                values[at] = frozenset(map(str.strip, column))
        return cls(origin, delimiter, width, frozenset(figures), values)

    def refuse_swallowed(self, passage: Passage, places: Array) -> None:
        """Refuse a row of several lines that each look like a whole row. Rows start on the lines `places`."""
        utf8 = passage.utf8()
        if len(places) in (0, passage.line_count) or self.width < 2 or b'"' not in utf8:
            return
        text = np.frombuffer(utf8, np.uint8)
        bounds = np.append(0, np.flatnonzero(text == ord("\n")) + 1)  # of the lines
        rows = np.append(places - passage.first, passage.line_count)
        is_filled = np.diff(bounds) > 1
        delimiters = np.diff(np.flatnonzero(text == self.delimiter.encode()[-1]).searchsorted(bounds))
        is_whole = delimiters >= self.width - 1 if self.delimiter == " " else delimiters == self.width - 1
        filled = np.add.reduceat(is_filled, rows[:-1], dtype=int)
        whole = np.add.reduceat(is_whole, rows[:-1], dtype=int)
        for row in np.flatnonzero((filled > 1) & (whole == filled)).tolist():
            span = utf8[bounds[rows[row]] : bounds[rows[row + 1]]].decode(errors="replace")
            lines = span.rstrip("\n").split("\n")
            if self._are_rows(list(Dialect(self.delimiter, quotes=False).reader(filter(None, lines)))):
                raise DataError(
                    f"{self.origin}, line {places[row]}: a quote opens a cell that goes on to line "
                    f"{places[row] + len(lines) - 1}, though each of those lines looks like a whole row. "
                    f"{NO_QUOTES} If they are one row, pass --quotes."
                )

    def _are_rows(self, rows: Sequence[Row]) -> bool:
        if any(len(row) != self.width for row in rows):
            return False
        # Only what stands inside the quotes tells anything.
        flat = [cell.strip() for row in rows for cell in row]
        start = max((at for at in range(self.width) if flat[at].startswith('"')), default=0)
        last_row = range(len(flat) - self.width, len(flat))
        stop = min((at for at in last_row if flat[at].endswith('"')), default=len(flat))
        inside = range(start + 1, stop)
        cells = [(at % self.width, flat[at]) for at in inside if flat[at] not in USUAL.among_numbers]
        fits = [is_figure(cell) for at, cell in cells if at in self.figures]
        fits += [cell in self.values[at] for at, cell in cells if at in self.values]
        if self.delimiter == "\t":  # which text seldom holds
            return 2 * sum(fits) > len(fits) or not fits
        return 5 * sum(fits) >= 4 * len(fits) if fits else len(rows) >= _SURE_LINES
