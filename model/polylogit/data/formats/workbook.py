"""One sheet of a workbook: xlsx, xls or ods."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from polylogit.data import packing, unread
from polylogit.data.file import File
from polylogit.data.formats import Block, Content, Expected, xlsx
from polylogit.data.formats.heading import find_grid
from polylogit.data.limits import check_width
from polylogit.data.objects import from_python, spelled
from polylogit.errors import DataError, Option, listed, quoted

MAGIC = (packing.ZIP, b"\xd0\xcf\x11\xe0")
_HEAD_ROWS = 1000


class _Sheet(NamedTuple):
    cells: CalamineSheet
    origin: str
    uncomputed: list[xlsx.Cell]


def open_file(file: File, expected: Expected) -> Content:
    try:
        with file.binary() as stream:
            sheet, origin, uncomputed = _chosen_sheet(CalamineWorkbook.from_filelike(stream), file)
    except CalamineError as error:
        raise _no_workbook(file, error) from None
    check_width(sheet.width, origin)
    values = sheet.to_python()
    places = np.arange(len(values)) + (sheet.start or (0, 0))[0] + 1
    head = [list(map(spelled, row)) for row in values[: _HEAD_ROWS + (file.options.skip_rows or 0)]]
    grid = find_grid(dict(zip(places.tolist(), head, strict=False)), origin, "row", file.options, expected)
    _fill_merged(sheet, values, grid.skip, len(grid.names))
    # Text serves only to find empty rows and repeated headers, and it is slow to spell every number.
    names = {cell: spelled(cell) for row in values[: max(grid.skip + 1 - places[0], 0)] for cell in row}
    rows = [[cell if type(cell) is str else names.get(cell, "0") for cell in row] for row in values]
    text = grid.as_columns(pa.array(rows, pa.list_(pa.string())), places)
    blocks = [
        _typed(block, [values[row] for row in (block.places - places[0]).tolist()])
        for block in grid.data_rows(text, is_last=True)
    ]
    name_at = dict(enumerate(grid.names, (sheet.start or (0, 0))[1] + 1))
    formulas = {name_at.get(cell.column): cell.name for cell in reversed(uncomputed) if cell.row > grid.skip}
    return Content(
        origin,
        grid.names,
        [partial(iter, blocks)],
        grid.header_rows,
        grid.header,
        grid.header_is_guess,
        uncomputed={name: cell for name, cell in formulas.items() if name},
        warnings=grid.warnings,
    )


def _no_workbook(file: File, error: CalamineError) -> DataError:
    with file.binary() as stream:
        start = stream.read(unread.START_BYTES)
        names = packing.members(stream)
    if names and not {"[Content_Types].xml", "mimetype"} & set(names):  # which an office document has
        return DataError(
            f"{file.name} is a zip archive of {len(names):,} files: {listed(names, 5)}. "
            "Unpack it, and give the file or the folder."
        )
    if names and not any(name.startswith(("xl/", "content.xml")) for name in names):
        unread.refuse_binary(file.name, start)
    return DataError(f"Cannot read {file.name} as a workbook or a zip archive ({error}).")


def _fill_merged(sheet: CalamineSheet, values: list[list[Any]], above: int, width: int) -> None:
    """Give every cell of a merged range its value, which is stored in the first alone.

    A range among the `above` rows over the data, or as wide as the table, is a heading and not a value.
    """
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        rows = values[max(top - first_row, 0) : bottom - first_row + 1]
        columns = range(sheet.width)[max(left - first_column, 0) : max(right - first_column + 1, 0)]
        is_heading = top < above or len(columns) >= max(width, 2)
        if is_heading or left < first_column or not columns:
            continue
        for row in rows:
            row[columns.start : columns.stop] = [rows[0][columns.start]] * len(columns)


def _typed(block: Block, rows: list[list[Any]]) -> Block:
    """Only a sheet's text cells are text. The others keep their types."""

    def column(text: pa.Array, cells: tuple[Any, ...]) -> pa.Array:
        if set(map(type, cells)) == {str}:
            return text
        return from_python([None if cell == "" else cell for cell in cells])

    return Block(list(map(column, block.columns, zip(*rows, strict=True))), block.places)


def _chosen_sheet(book: CalamineWorkbook, file: File) -> _Sheet:
    """The sheet that --sheet names, or else the only one that holds a table."""
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    listing = ", ".join(map(quoted, names))
    if file.options.sheet is not None:
        choices = {str(at): name for at, name in enumerate(names, 1)} | {n.casefold(): n for n in names}
        if (name := choices.get(str(file.options.sheet).casefold())) is None:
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


def _visible(book: CalamineWorkbook, file: File, names: list[str]) -> Iterator[_Sheet]:
    for sheet in book.sheets_metadata:
        if sheet.name in names and sheet.visible == SheetVisibleEnum.Visible:
            yield _load(book, file, sheet.name)


def _load(book: CalamineWorkbook, file: File, name: str) -> _Sheet:
    origin = f"{file.name}, sheet {quoted(name)}"
    with file.binary() as stream:
        uncomputed = xlsx.check_sheet(stream, name, origin)
    return _Sheet(book.get_sheet_by_name(name), origin, uncomputed)
