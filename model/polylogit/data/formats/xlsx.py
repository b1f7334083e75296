"""What calamine does not tell of an xlsx sheet, found in its XML before it is loaded."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple
from xml.etree import ElementTree

from polylogit.data import limits
from polylogit.errors import DataError

_WORKBOOK = "xl/workbook.xml"
_RELATIONS = "xl/_rels/workbook.xml.rels"
_PIECE_BYTES = 1 << 20
_MOST_CELLS_FOR_A_VALUE = 10  # in a sheet past limits.MAX_EMPTY_CELLS

# A cell that only has a style is written <c r="A1" s="1"/>.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,8})"[^<>/]*><(?!/)')
_FORMULA = re.compile(
    rb' r="([A-Z]+)([0-9]+)"([^<>/]*)><(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[^<>]*>)(?:<(?:\w+:)?v>([^<]*))?'
)


class Cell(NamedTuple):
    name: str  # such as B2
    row: int  # from 1
    column: int


def check_sheet(stream: IO[bytes], sheet: str, origin: str) -> list[Cell]:
    """Refuse an xlsx sheet that would not fit in memory, and give its formulas that were never computed."""
    if not zipfile.is_zipfile(stream):
        return []
    with zipfile.ZipFile(stream) as archive:
        path = None
        with suppress(ElementTree.ParseError):  # calamine is more lenient
            path = _path(archive, sheet)
        if path is None:
            return []
        # A program that cannot compute formulas stores 0 or nothing, and asks for them to be computed.
        is_stale = re.search(rb'fullCalcOnLoad="(?:1|true)"', archive.read(_WORKBOOK)) is not None
        extent = _Extent()
        uncomputed: list[Cell] = []
        with archive.open(path) as xml:
            for piece in _whole_cells(xml):
                extent.add(piece)
                uncomputed += _uncomputed(piece, is_stale)
    extent.check(origin)
    return uncomputed


def _path(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """Where the archive keeps the sheet's XML."""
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
    """The XML in pieces that end between two cells."""
    rest = b""
    while piece := xml.read(_PIECE_BYTES):
        whole, mark, rest = (rest + piece).rpartition(b' r="')
        rest = mark + rest
        if len(rest) > limits.MAX_CELL_BYTES:
            rest = b""  # cells that do not state their place lie side by side
        yield whole
    yield rest


def _uncomputed(piece: bytes, is_stale: bool) -> list[Cell]:
    if b"f>" not in piece and b"f " not in piece:
        return []
    return [
        Cell((column + row).decode(), int(row), _number(column))
        for column, row, attributes, value in _FORMULA.findall(piece)
        if (not value and b't="str"' not in attributes) or (is_stale and value == b"0")
    ]


class _Extent:
    """calamine takes memory for every cell in the rectangle around a sheet's values, however few they are."""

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
        rightmost = max(self._columns.items(), key=lambda cell: _number(cell[0]))
        area = int(lowest[1]) * _number(rightmost[0])
        if area > max(limits.MAX_EMPTY_CELLS, _MOST_CELLS_FOR_A_VALUE * self._filled):
            cells = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (lowest, rightmost)))
            raise DataError(
                f"{origin} reaches {cells}, which makes {area:,} cells for {self._filled:,} values. "
                "Clear the stray cells outside the table.",
                code="too_large",
            )


def _number(column: bytes) -> int:
    """A is 1, Z is 26 and AA is 27."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(column)))
