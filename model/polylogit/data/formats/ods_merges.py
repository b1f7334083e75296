"""The merged cells of an OpenDocument sheet, which calamine does not report."""

import zipfile
from typing import IO, TypeAlias
from xml.etree import ElementTree

# The row and column, from 0, of its first cell and of its last.
CellRange: TypeAlias = tuple[tuple[int, int], tuple[int, int]]

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def merged_ranges(stream: IO[bytes], sheet: str) -> list[CellRange]:
    ranges: list[CellRange] = []
    row = 0
    with zipfile.ZipFile(stream) as archive, archive.open("content.xml") as xml:
        for _, element in ElementTree.iterparse(xml):
            if element.tag == f"{_TABLE}table-row":
                ranges += _ranges_from(element, row)
                row += _count(element, "number-rows-repeated")
                element.clear()
            elif element.tag == f"{_TABLE}table":
                if element.get(f"{_TABLE}name") == sheet:
                    return ranges
                ranges = []
                row = 0
    return []


def _ranges_from(cells: ElementTree.Element, top: int) -> list[CellRange]:
    """Return the ranges that start in one row. Equal rows are stored once, with their number."""
    ranges = []
    left = 0
    for cell in cells:
        bottom = top + _count(cell, "number-rows-spanned") - 1
        right = left + _count(cell, "number-columns-spanned") - 1
        if len(cell) and (bottom, right) != (top, left):  # an empty one has no value to spread
            for repeat in range(_count(cells, "number-rows-repeated")):
                ranges.append(((top + repeat, left), (bottom + repeat, right)))
        left += _count(cell, "number-columns-repeated")
    return ranges


def _count(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(_TABLE + attribute, 1))
