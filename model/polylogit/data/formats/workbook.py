"""One sheet of a workbook: xlsx, xls or ods."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from polylogit.data.cells import from_python, spelled
from polylogit.data.file import File
from polylogit.data.formats import Block, Content
from polylogit.data.formats.grid import find_grid
from polylogit.data.limits import check_width
from polylogit.errors import DataError, quoted

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_ROWS = 1000


def open_file(file: File, hint: Sequence[str]) -> Content:
    try:
        with file.binary() as stream:
            sheet = _sheet(CalamineWorkbook.from_filelike(stream), file)
    except CalamineError as error:
        raise DataError(
            f"Cannot read {file.name} as a workbook ({error}). If it is an archive, unpack it first."
        ) from None
    origin = f"{file.name}, sheet {quoted(sheet.name)}"
    check_width(sheet.width, origin)
    values = sheet.to_python()
    rows = [list(map(spelled, row)) for row in values]
    places = np.arange(len(rows)) + (sheet.start or (0, 0))[0] + 1
    head = dict(zip(places.tolist(), rows[: _HEAD_ROWS + (file.options.skip_rows or 0)], strict=False))
    grid = find_grid(head, origin, "row", file.options, hint)
    text = grid.as_columns(pa.array(rows, pa.list_(pa.string())), places)
    blocks = [
        _with_numbers(block, [values[place - places[0]] for place in block.places])
        for block in grid.data_rows(text)
    ]
    return Content(origin, grid.names, [partial(iter, blocks)], grid.named)


def _with_numbers(block: Block, rows: list[list[Any]]) -> Block:
    """Columns of number cells stay numbers, whatever decimal mark the sheet's text cells have."""

    def column(text: pa.Array, cells: tuple[Any, ...]) -> pa.Array:
        values = [None if cell == "" else cell for cell in cells]
        return from_python(values) if set(map(type, values)) <= {int, float, type(None)} else text

    return Block(list(map(column, block.columns, zip(*rows, strict=True))), block.places)


def _sheet(book: CalamineWorkbook, file: File) -> CalamineSheet:
    """The sheet that --sheet names, or else the only one that holds a table."""
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    listing = ", ".join(map(quoted, names))
    if file.options.sheet is not None:
        choices = {str(at): name for at, name in enumerate(names, 1)} | {n.casefold(): n for n in names}
        if (name := choices.get(str(file.options.sheet).casefold())) is None:
            raise DataError(
                f"{file.name} has no sheet {quoted(file.options.sheet)}. Its sheets are {listing}."
            )
        return book.get_sheet_by_name(name)
    tables = [sheet for sheet in _visible(book, names) if sheet.height > 1]
    tables = [sheet for sheet in tables if sheet.width > 1] or tables  # a single column is most often notes
    if len(tables) > 1:
        raise DataError(f"{file.name} has more than one table. Choose with --sheet from {listing}.")
    return tables[0] if tables else book.get_sheet_by_index(0)


def _visible(book: CalamineWorkbook, names: list[str]) -> Iterator[CalamineSheet]:
    for sheet in book.sheets_metadata:
        if sheet.name in names and sheet.visible == SheetVisibleEnum.Visible:
            yield book.get_sheet_by_name(sheet.name)
