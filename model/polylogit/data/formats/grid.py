"""Rows of text cells, from a delimited file or a sheet, as the columns of its table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.cells import is_figure
from polylogit.data.formats import Block
from polylogit.errors import DataError, quoted
from polylogit.table import Array

Row = list[str]

_TOTALS = {"total", "totals", "total:", "grand total"}


@dataclass(frozen=True)
class Grid:
    origin: str
    unit: str  # "line" or "row"
    names: Sequence[str | None]
    named: bool
    skip: int  # the last line or row above the data
    header: Sequence[str] = ()  # as written
    warnings: Sequence[str] = ()

    def as_columns(self, rows: pa.ListArray, places: Array) -> Block:
        """Lists of cells as columns. A row of another width is refused, unless it is empty or above them."""
        width = len(self.names)
        cells = rows.values
        bounds = np.asarray(rows.offsets)
        starts = bounds[:-1]
        lengths = np.diff(bounds)
        below = places > self.skip
        short = np.flatnonzero(below & (lengths < width))
        long = np.flatnonzero(below & (lengths > width))
        wrong = np.zeros(len(rows), bool)
        wrong[short] = ~_blank(pc.binary_join(rows.take(short), ""))
        wrong[long] = ~_blank(pc.binary_join(pc.list_slice(rows.take(long), width), ""))
        if wrong.any():
            row = wrong.argmax()
            raise DataError(
                f"{self.origin}, {self.unit} {places[row]}: expected {width} cells but found {lengths[row]}, "
                f"starting with {quoted(cells[starts[row]].as_py())}. Correct that {self.unit}, or pass "
                "--delimiter, --skip-rows or --no-quotes if the table's layout was misjudged."
            )
        kept = below & (lengths >= width)
        return Block([cells.take(starts[kept] + column) for column in range(width)], places[kept])

    def overflows(self, block: Block) -> bool:
        """Whether anything is written to the right of the table."""
        return not all(_blank(column).all() for column in block.columns[len(self.names) :])

    def data_rows(self, block: Block) -> Iterator[Block]:
        """The block without the rows that are empty, above the data or its header again, if any are left."""
        columns = block.columns[: len(self.names)]
        places = np.asarray(block.places)
        kept = places > self.skip
        kept[_empty_rows(columns, np.flatnonzero(kept))] = False
        kept[self._headers(columns, np.flatnonzero(kept))] = False
        if kept.any():
            block = Block(_rows_of(columns, kept), places[kept])
            self._refuse_totals(block)
            yield block

    @cached_property
    def _header_is_distinctive(self) -> bool:
        """Whether no row of data could match it by chance."""
        return sum(bool(name) and not is_figure(name) for name in self.header) >= 2

    def _headers(self, columns: Sequence[pa.Array], rows: Array) -> Array:
        """Which of `rows` repeat the header, as in files joined end to end."""
        if not self._header_is_distinctive:
            return rows[:0]
        for column, name in zip(columns, self.header, strict=False):
            if name and len(rows):
                found = pc.utf8_trim(_cells_at(column, rows), ' \t"\ufeff')
                rows = rows[np.asarray(pc.equal(found, name))]
        return rows

    def _refuse_totals(self, block: Block) -> None:
        first = block.columns[0]
        last = block.columns[0][-1]
        is_total = last.as_py().strip().lower() in _TOTALS and len(first) > 2
        if is_total and pc.sum(pc.equal(first, last)).as_py() == 1:
            raise DataError(
                f"{self.origin}, {self.unit} {block.places[-1]}: this is a totals row. Remove it."
            )


def _empty_rows(columns: Sequence[pa.Array], rows: Array) -> Array:
    """Which of `rows` are blank in every column."""
    for column in columns:
        if len(rows):
            rows = rows[_blank(_cells_at(column, rows))]
    return rows


def _cells_at(column: pa.Array, rows: Array) -> pa.Array:
    return column if len(rows) == len(column) else column.take(rows)


def _rows_of(columns: Sequence[pa.Array], kept: Array) -> list[pa.Array]:
    first = int(kept.argmax())
    if kept[first:].all():  # as below a header, where nothing need be copied
        return [column.slice(first) for column in columns]
    mask = pa.array(kept)
    return [column.filter(mask) for column in columns]


def _blank(cells: pa.Array) -> Array:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), ""))
