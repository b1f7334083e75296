"""Turns rows of text cells, from a delimited file or a sheet, into the columns of its table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.formats import ArrowBlock, Content
from polylogit.errors import DataError, MessagePart, Option, PolylogitWarning, quoted
from polylogit.schema.layout import may_repeat
from polylogit.values.table import Array

TextRow = list[str]

_TOTALS = {"total", "totals", "total:", "grand total"}


@dataclass(frozen=True)
class TableLayout:
    """Where a table's data begins, and what its columns are. `header_detection` finds it."""

    origin: str
    unit: str  # "line" or "row"
    names: Sequence[str | None]
    header_rows: int
    skip: int  # the last line or row above the data
    header: Sequence[str] = ()  # as written
    header_is_guess: bool = False
    warnings: Sequence[PolylogitWarning] = ()
    keeps_empty_rows: bool = False  # whether a row of empty cells keeps its place among the others
    quotes: bool = True  # whether quotation marks enclose cells

    def content(self, parts: Sequence[Callable[[], Iterable[ArrowBlock]]]) -> Content:
        """Return the content that has this layout, and whose rows these parts read."""
        return Content(
            self.origin,
            self.names,
            parts,
            header_rows=self.header_rows,
            header=self.header,
            header_is_guess=self.header_is_guess,
            unit=self.unit,
            warnings=self.warnings,
        )

    def as_columns(self, rows: pa.ListArray, positions: Array) -> ArrowBlock:
        """Turn lists of cells into columns, without the rows above the data.

        A row of another width is refused, unless it is blank or its extra cells are.
        """
        width = len(self.names)
        cells = rows.values
        bounds = np.asarray(rows.offsets)
        starts = bounds[:-1]
        lengths = np.diff(bounds)
        below = positions > self.skip
        short = np.flatnonzero(below & (lengths < width))
        long = np.flatnonzero(below & (lengths > width))
        wrong = np.zeros(len(rows), bool)
        wrong[short] = ~is_blank(pc.binary_join(rows.take(short), ""))
        wrong[long] = ~is_blank(pc.binary_join(pc.list_slice(rows.take(long), width), ""))
        if wrong.any():
            row = wrong.argmax()
            raise self._wrong_width(rows[row].as_py(), positions[row])
        kept = below & (lengths >= width)
        return ArrowBlock([cells.take(starts[kept] + column) for column in range(width)], positions[kept])

    def _wrong_width(self, row: TextRow, position: int) -> DataError:
        problem = (
            f"{self.origin}, {self.unit} {position}: expected {len(self.names)} cells but found {len(row)}, "
            f"starting with {quoted(row[0])}. "
        )
        cells = list(map(str.strip, row))
        opens = any(cell.startswith("'") and not cell.endswith("'") for cell in cells)
        if opens and any(cell.endswith("'") for cell in cells):
            remedy = "A cell seems to stand in single quotes, which do not enclose cells. Use double quotes."
            return DataError(problem + remedy, code="wrong_width")
        options: list[MessagePart] = [Option("delimiter"), " or ", Option("skip_rows")]
        if self.quotes:
            options = [Option("quotes", False), ", ", *options]
        remedies = [f"Correct that {self.unit}, or pass ", *options, " if the table's layout was misjudged."]
        return DataError(problem, *remedies, code="wrong_width")

    def overflows(self, block: ArrowBlock) -> bool:
        """Return whether anything is written to the right of the table."""
        return not all(is_blank(column).all() for column in block.columns[len(self.names) :])

    def data_rows(self, block: ArrowBlock, is_last: bool) -> Iterator[ArrowBlock]:
        """Yield the block without rows that are empty, above the data or its header again, if any remain.

        Spreadsheets leave runs of empty rows below a table, so a run that ends the last block is left out.
        """
        columns = block.columns[: len(self.names)]
        positions = np.asarray(block.positions)
        kept = positions > self.skip
        empty = _empty_rows(columns, np.flatnonzero(kept))
        if not self.keeps_empty_rows:
            kept[empty] = False
        elif is_last:
            is_trailing = empty + np.arange(len(empty), 0, -1) == len(kept)
            if np.count_nonzero(is_trailing) > 1:
                kept[empty[is_trailing]] = False
        kept[self._repeated_headers(columns, np.flatnonzero(kept))] = False
        if kept.any():
            block = ArrowBlock(_rows_of(columns, kept), positions[kept])
            self._refuse_totals(block)
            yield block

    def _repeated_headers(self, columns: Sequence[pa.Array], rows: Array) -> Array:
        """Return those of `rows` that repeat the header, as in files joined end to end."""
        if not may_repeat(self.header):
            return rows[:0]
        for column, name in zip(columns, self.header, strict=False):
            if name and len(rows):
                found = pc.utf8_trim(_cells_at(column, rows), ' \t"\ufeff')
                rows = rows[np.asarray(pc.equal(found, name))]
        return rows

    def _refuse_totals(self, block: ArrowBlock) -> None:
        first_column = block.columns[0]
        last = first_column[-1]
        is_total = last.as_py().strip().lower() in _TOTALS and len(first_column) > 2
        if is_total and pc.sum(pc.equal(first_column, last)).as_py() == 1:
            raise DataError(
                f"{self.origin}, {self.unit} {block.positions[-1]}: this is a totals row. Remove it.",
                code="totals_row",
            )


def _empty_rows(columns: Sequence[pa.Array], rows: Array) -> Array:
    """Return those of `rows` that are blank in every column."""
    for column in columns:
        if len(rows):
            rows = rows[is_blank(_cells_at(column, rows))]
    return rows


def _cells_at(column: pa.Array, rows: Array) -> pa.Array:
    return column if len(rows) == len(column) else column.take(rows)


def _rows_of(columns: Sequence[pa.Array], kept: Array) -> list[pa.Array]:
    first = int(kept.argmax())
    if kept[first:].all():  # as below a header, where nothing need be copied
        return [column.slice(first) for column in columns]
    mask = pa.array(kept)
    return [column.filter(mask) for column in columns]


def is_blank(cells: pa.Array) -> Array:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), ""))
