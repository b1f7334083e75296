"""Rows of text cells, from a delimited file or a sheet: where the table starts, and what its columns are."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.cells import is_figure
from polylogit.data.formats import Block, column_names
from polylogit.data.limits import check_width
from polylogit.data.options import ReadOptions
from polylogit.errors import DataError, quoted
from polylogit.schema.names import numbered
from polylogit.table import NO_NUMBER, Array

Row = list[str]

_TOTALS = {"total", "totals", "total:", "grand total"}
_COMMENTS = ("#", "//")


@dataclass(frozen=True)
class Grid:
    origin: str
    unit: str  # "line" or "row"
    names: Sequence[str | None]
    named: bool
    skip: int  # the last line or row above the data
    header: Sequence[str] = ()  # as written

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
                "--delimiter or --skip-rows if the table's layout was misjudged."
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
        first, last = block.columns[0], block.columns[0][-1]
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


def find_grid(
    head: dict[int, Row], origin: str, unit: str, options: ReadOptions, hint: Sequence[str]
) -> Grid:
    """The layout of a table from its first rows, given by the number of their line or row."""
    check_width(max(map(len, head.values()), default=0), origin)
    trimmed = {
        at: [cell.strip() for cell in row] for at, row in head.items() if at > (options.skip_rows or 0)
    }
    places = [at for at, row in trimmed.items() if any(row)]
    rows = [trimmed[at] for at in places]
    if not rows:
        raise DataError(f"{origin} is empty.")
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    known = {name.strip().casefold() for name in hint if not is_figure(name)}

    def is_header(index: int) -> bool | None:
        if options.header is not None:
            return options.header
        return _names_known(rows[index], known) or _looks_like_header(rows[index], rows[index + 1 :])

    top = 0
    if options.skip_rows is None:
        top, unsure = _titles(rows, width)
        # Sparse rows as wide as the table are titles only above a header. Otherwise they are data.
        if unsure > top and not _names_known(rows[top], known) and is_header(unsure):
            top = unsure
    header = is_header(top)
    if header is None:
        raise DataError(
            f"Cannot tell whether {unit} {places[top]} of {origin} holds column names or data. "
            "Pass --header or --no-header."
        )
    if header:
        return Grid(origin, unit, _names(rows[top], rows[top + 1 :], origin), True, places[top], rows[top])
    if any(any(map(is_figure, row)) and not row[0].startswith(_COMMENTS) for row in rows[:top]):
        top = 0  # no title, but a row cut short, which is then refused by its line
    if width > len(hint) and not any(any(row[width - 1 :]) for row in rows[top:]):
        width -= 1  # a separator ends every line
    return Grid(origin, unit, numbered(width), False, places[top] - 1)


def _titles(rows: list[Row], width: int) -> tuple[int, int]:
    """How many of the first rows are surely titles or comments, and how many may be."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high(filled)
    sure = maybe = 0
    for row, count in zip(rows[:-1], filled, strict=False):
        comment = row[0].startswith(_COMMENTS) and len(row) != width
        if not comment and 2 * count > usual:
            break
        if sure == maybe and len(row) != width:
            sure += 1
        maybe += 1
    return sure, maybe


def _names_known(row: Row, known: set[str]) -> bool:
    matches = len(known & {cell.casefold() for cell in row})
    return matches > 0 and 2 * matches >= min(len(known), len(row))


def _looks_like_header(top: Row, rows: list[Row]) -> bool | None:
    """Whether `top` differs from the rows below as names differ from values. None if it could be either."""
    rows = [row for row in rows if row != top and len(row) >= len(top) - 1]
    if not rows:
        return not any(map(is_figure, top))
    votes = Counter(
        _vote(cell, [row[column] for row in rows if column < len(row) and row[column] not in NO_NUMBER])
        for column, cell in enumerate(top)
        if cell
    )
    figures = [cell for cell in top if is_figure(cell)]
    if len(figures) > 2 and figures == list(map(str, range(len(figures)))) and top not in rows:
        return True if not votes["seen"] else None  # a data frame's default names
    if votes["word"]:
        return not (votes["seen"] and votes["figure"] > votes["word"])
    if not figures:
        return votes["seen"] <= votes["new"]
    return None if votes["new"] > votes["seen"] else False


def _vote(cell: str, below: list[str]) -> str:
    """A "word" or a "figure" above figures, or a value "seen" in or "new" to a column of few values."""
    sample = below[:20]
    if 2 * sum(map(is_figure, sample)) > len(sample):
        return "" if cell in NO_NUMBER else "figure" if is_figure(cell) else "word"
    if cell in below:
        return "seen"
    return "new" if below and 10 * len(set(below)) <= len(below) and cell not in NO_NUMBER else ""


def _names(header: Row, rows: list[Row], origin: str) -> list[str | None]:
    """A name for each column. One that has neither a name nor values is dropped."""
    header = [header[0].removeprefix("# "), *header[1:]]
    one_short = (
        header[-1] and all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    )
    if one_short and len({row[0] for row in rows}) == len(rows):
        header = ["", *header]  # R gives its column of row names no cell in the header
    empty = [not name and not any(any(row[at : at + 1]) for row in rows) for at, name in enumerate(header)]
    while empty[-1]:
        empty.pop()
    return [None if drop else name for name, drop in zip(column_names(header, origin), empty, strict=False)]
