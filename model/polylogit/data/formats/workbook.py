"""One sheet of a workbook: xlsx, xls or ods.

calamine reads the cells. What it does not tell of an xlsx sheet is found in the sheet's XML before that: how
much memory the sheet would take, and which formulas were never computed.
"""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from polylogit.data import input_file, limits, unsupported
from polylogit.data.arrow_cells import from_python, value_as_text
from polylogit.data.formats import ArrowBlock, Content, Expected, ods_merges
from polylogit.data.formats.header_detection import detect_layout
from polylogit.data.input_file import InputFile
from polylogit.data.limits import check_width
from polylogit.errors import DataError, Option, listed, quoted

MAGIC = (input_file.ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
_HEAD_ROWS = 1000


_WORKBOOK = "xl/workbook.xml"
_RELATIONS = "xl/_rels/workbook.xml.rels"
_PIECE_BYTES = 1 << 20
_MAX_CELLS_PER_VALUE = 10  # in a sheet past limits.MAX_EMPTY_CELLS
# A cell that only has a style is written <c r="A1" s="1"/>.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,8})"[^<>/]*><(?!/)')
_FORMULA = re.compile(
    rb' r="([A-Z]+)([0-9]+)"([^<>/]*)><(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[^<>]*>)(?:<(?:\w+:)?v>([^<]*))?'
)


class _CellAddress(NamedTuple):
    name: str  # such as B2
    row: int  # from 1
    column: int


class _Sheet(NamedTuple):
    cells: CalamineSheet
    origin: str
    uncomputed: list[_CellAddress]
    merged: list[ods_merges.CellRange]


def open_file(file: InputFile, expected: Expected) -> Content:
    try:
        with file.binary() as stream:
            sheet, origin, uncomputed, merged = _chosen_sheet(CalamineWorkbook.from_filelike(stream), file)
    except (CalamineError, ElementTree.ParseError) as error:
        raise _no_workbook(file, error) from None
    check_width(sheet.width, origin)
    values = sheet.to_python()
    rows_above, columns_before = sheet.start or (0, 0)
    first_row = rows_above + 1

    head = {}
    for number, row in enumerate(values[: _HEAD_ROWS + (file.options.skip_rows or 0)], first_row):
        head[number] = list(map(value_as_text, row))
    layout = detect_layout(head, origin, "row", file.options, expected)
    _fill_merged(sheet, merged, values, layout.skip, len(layout.names))

    rows = _rough_text(values, rows_above_data=max(layout.skip - rows_above, 0))
    text = layout.as_columns(rows, first_row + np.arange(len(values)))
    blocks = []
    for block in layout.data_rows(text, is_last=True):
        indices = np.asarray(block.positions) - first_row
        blocks.append(_typed(block, [values[index] for index in indices.tolist()]))

    name_by_column = dict(enumerate(layout.names, columns_before + 1))
    first_formulas = {}
    for cell in reversed(uncomputed):
        name = name_by_column.get(cell.column)
        if name and cell.row > layout.skip:
            first_formulas[name] = cell.name
    return replace(layout.content([partial(iter, blocks)]), uncomputed=first_formulas)


def _rough_text(values: list[list[Any]], rows_above_data: int) -> pa.ListArray:
    """Return the rows as text that is just good enough to find empty rows and repeated headers.

    It is slow to write out every number, so one that stands nowhere above the data is "0".
    """
    header_text = {}
    for row in values[:rows_above_data]:
        header_text.update({cell: value_as_text(cell) for cell in row})
    rows = []
    for row in values:
        rows.append([cell if type(cell) is str else header_text.get(cell, "0") for cell in row])
    return pa.array(rows, pa.list_(pa.string()))


def _no_workbook(file: InputFile, error: Exception) -> DataError:
    with file.binary() as stream:
        start = stream.read(unsupported.START_BYTES)
        names = input_file.zip_members(stream)
    if names and not {"[Content_Types].xml", "mimetype"} & set(names):  # which an office document has
        return DataError(
            f"{file.name} is a zip archive of {len(names):,} files: {listed(names, 5)}. "
            "Unpack it, and give the file or the folder."
        )
    if names and not any(name.startswith(("xl/", "content.xml")) for name in names):
        unsupported.refuse_binary(file.name, start)
    return DataError(f"Cannot read {file.name} as a workbook or a zip archive ({error}).")


def _fill_merged(
    sheet: CalamineSheet, merged: list[ods_merges.CellRange], values: list[list[Any]], above: int, width: int
) -> None:
    """Give every cell of a merged range its value, which is stored in the first alone.

    A range among the `above` rows over the data, or as wide as the table, is a heading and not a value.
    """
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, right) in merged:
        rows = values[max(top - first_row, 0) : bottom - first_row + 1]
        columns = range(sheet.width)[max(left - first_column, 0) : max(right - first_column + 1, 0)]
        is_heading = top < above or len(columns) >= max(width, 2)
        if is_heading or left < first_column or not columns:
            continue
        for row in rows:
            row[columns.start : columns.stop] = [rows[0][columns.start]] * len(columns)


def _typed(block: ArrowBlock, rows: list[list[Any]]) -> ArrowBlock:
    """Give the cells that are not text their own types back."""

    def column(text: pa.Array, cells: tuple[Any, ...]) -> pa.Array:
        if set(map(type, cells)) == {str}:
            return text
        return from_python([None if cell == "" else cell for cell in cells])

    return ArrowBlock(list(map(column, block.columns, zip(*rows, strict=True))), block.positions)


def _chosen_sheet(book: CalamineWorkbook, file: InputFile) -> _Sheet:
    """Load the sheet that --sheet names, or else the only one that holds a table."""
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    listing = ", ".join(map(quoted, names))
    if file.options.sheet is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        by_name = {name.casefold(): name for name in names}
        name = (by_number | by_name).get(str(file.options.sheet).casefold())
        if name is None:
            raise DataError(
                f"{file.name} has no sheet {quoted(file.options.sheet)}. Its sheets are {listing}."
            )
        return _load(book, file, name)
    tables = [sheet for sheet in _visible(book, file, names) if sheet.cells.height > 1]
    tables = [sheet for sheet in tables if sheet.cells.width > 1] or tables  # one column is most often notes
    if len(tables) > 1:
        raise DataError(
            f"{file.name} has more than one table. Choose with ",
            Option("sheet"),
            f" from {listing}.",
            code="ambiguous_sheet",
        )
    if not names:
        raise DataError(f"{file.name} has no sheet of cells.")
    return tables[0] if tables else _load(book, file, names[0])


def _visible(book: CalamineWorkbook, file: InputFile, names: list[str]) -> Iterator[_Sheet]:
    for sheet in book.sheets_metadata:
        if sheet.name in names and sheet.visible == SheetVisibleEnum.Visible:
            yield _load(book, file, sheet.name)


def _load(book: CalamineWorkbook, file: InputFile, name: str) -> _Sheet:
    origin = f"{file.name}, sheet {quoted(name)}"
    with file.binary() as stream:
        uncomputed = _check_xlsx_sheet(stream, name, origin)
    try:
        cells = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = cells.merged_cell_ranges
    except MergedCellsNotSupported:
        cells = book.get_sheet_by_name(name, load_merged_cells=False)
        with file.binary() as stream:
            merged = ods_merges.merged_ranges(stream, name)
    return _Sheet(cells, origin, uncomputed, merged)


def _check_xlsx_sheet(stream: IO[bytes], sheet: str, origin: str) -> list[_CellAddress]:
    """Refuse an xlsx sheet that would not fit in memory, and return its formulas that were never computed."""
    if not zipfile.is_zipfile(stream):
        return []
    with zipfile.ZipFile(stream) as archive:
        path = None
        with suppress(ElementTree.ParseError):  # calamine is more lenient
            path = _sheet_path(archive, sheet)
        if path is None:
            return []
        # A program that cannot compute formulas stores 0 or nothing, and asks for them to be computed.
        is_stale = re.search(rb'fullCalcOnLoad="(?:1|true)"', archive.read(_WORKBOOK)) is not None
        extent = _Extent()
        uncomputed: list[_CellAddress] = []
        with archive.open(path) as xml:
            for piece in _whole_cells(xml):
                extent.add(piece)
                uncomputed += _uncomputed(piece, is_stale)
    extent.check(origin)
    return uncomputed


def _sheet_path(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """Return where the archive keeps the sheet's XML."""
    if not {_WORKBOOK, _RELATIONS} <= set(archive.namelist()):
        return None
    targets = {
        each.get("Id"): each.get("Target", "") for each in ElementTree.fromstring(archive.read(_RELATIONS))
    }
    for each in ElementTree.fromstring(archive.read(_WORKBOOK)).iterfind("{*}sheets/{*}sheet"):
        if each.get("name") == sheet:
            target = next((targets.get(value, "") for key, value in each.items() if key.endswith("}id")), "")
            path = "xl/" + target.removeprefix("/").removeprefix("xl/")
            return path if path in archive.namelist() else None
    return None


def _whole_cells(xml: IO[bytes]) -> Iterator[bytes]:
    """Yield the XML in pieces that end between two cells."""
    rest = b""
    while piece := xml.read(_PIECE_BYTES):
        whole, separator, rest = (rest + piece).rpartition(b' r="')
        rest = separator + rest
        if len(rest) > limits.MAX_CELL_BYTES:
            rest = b""  # cells that do not give their address lie side by side
        yield whole
    yield rest


def _uncomputed(piece: bytes, is_stale: bool) -> list[_CellAddress]:
    if b"f>" not in piece and b"f " not in piece:
        return []
    cells = []
    for column, row, attributes, value in _FORMULA.findall(piece):
        has_no_value = not value and b't="str"' not in attributes
        if has_no_value or (is_stale and value == b"0"):
            cells.append(_CellAddress((column + row).decode(), int(row), _column_number(column)))
    return cells


class _Extent:
    """The rectangle around a sheet's values. calamine takes memory for all its cells, even empty ones."""

    def __init__(self) -> None:
        self._filled = 0
        self._columns: dict[bytes, bytes] = {}  # by column, the last of its rows that has a value

    def add(self, piece: bytes) -> None:
        found = _FILLED_CELL.findall(piece)
        self._filled += len(found)
        self._columns.update(found)

    def check(self, origin: str) -> None:
        if not self._filled:
            return
        lowest = max(self._columns.items(), key=lambda cell: int(cell[1]))
        rightmost = max(self._columns.items(), key=lambda cell: _column_number(cell[0]))
        area = int(lowest[1]) * _column_number(rightmost[0])
        if area > max(limits.MAX_EMPTY_CELLS, _MAX_CELLS_PER_VALUE * self._filled):
            cells = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (lowest, rightmost)))
            raise DataError(
                f"{origin} reaches {cells}, which makes {area:,} cells for {self._filled:,} values. "
                "Clear the stray cells outside the table.",
                code="too_large",
            )


def _column_number(column: bytes) -> int:
    """Return 1 for A, 26 for Z and 27 for AA."""
    number = 0
    for letter in column:
        number = 26 * number + letter - ord("A") + 1
    return number
