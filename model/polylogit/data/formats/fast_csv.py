"""The fast path for delimited text: Arrow splits a text block that is plainly regular.

Regular text has the same number of cells in every row, and quotes only around whole cells. Any reader of CSV
splits it alike. Any other is left to the careful splitter in `delimited`, which names the faults.
"""

import codecs
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from polylogit.data import limits
from polylogit.data.arrow_cells import contiguous
from polylogit.data.formats import ArrowBlock
from polylogit.data.formats.text_blocks import TextBlock
from polylogit.values.table import Array

# The patterns are read by both Python's `re` and Arrow's RE2.
_INSIDE_QUOTES = '[^"]*(?:""[^"]*)*'


def split(text_block: TextBlock, delimiter: str, width: int, quotes: bool = True) -> ArrowBlock | None:
    """Return the text block as `width` columns, or None if it is not regular. Empty lines are left out."""
    if not finish(text_block, delimiter, quotes):
        return None
    utf8 = text_block.utf8()
    # Arrow would drop a byte-order mark, and its search for delimiters can stop at a zero byte.
    if utf8.startswith(codecs.BOM_UTF8) or b"\0" in utf8:
        return None
    try:
        columns = _columns(utf8, delimiter, width, quotes)
    except pa.ArrowInvalid:
        return None
    rows = len(columns[0])
    starts = np.arange(rows) if rows == text_block.line_count else _row_starts(text_block, quotes)
    if len(starts) != rows or any(map(_has_long_cell, columns)):
        return None
    return ArrowBlock(columns, text_block.first_line + starts)


def finish(text_block: TextBlock, delimiter: str, quotes: bool = True) -> bool:
    """Read the rest of the last row while its quotes are regular. Return whether all the block's are."""
    if delimiter == " " or not "\0" < delimiter <= "\x7f":  # Arrow splits at one ASCII character
        return False
    utf8 = text_block.utf8()
    if not quotes or b'"' not in utf8:
        return True
    row, unfinished_row = _row_patterns(delimiter)
    if _fits(utf8, rf"(?:{row}\n)*"):
        return True
    if not _fits(utf8, rf"(?:{row}\n)*{unfinished_row}"):
        return False
    added_characters = 0
    for line in text_block.more_lines():
        reopened = '"' + line  # the line starts inside a quoted cell
        added_characters += len(line) + 1
        if re.fullmatch(row, reopened):
            return True
        if added_characters > limits.MAX_CELL_BYTES or not re.fullmatch(unfinished_row, reopened):
            break
    return False


def _row_patterns(delimiter: str) -> tuple[str, str]:
    """Return the pattern of a whole row, and that of one that stops inside a quoted cell."""
    between = rf"\x{ord(delimiter):02x}"
    cell = rf'(?:"{_INSIDE_QUOTES}"|[^"\n{between}]*)'
    # The careful splitter drops spaces before a cell, and a totals row is told by its first cell untrimmed.
    first = rf'(?:"{_INSIDE_QUOTES}"|[^ "\n{between}][^"\n{between}]*|)'
    row = rf"{first}(?:{between}{cell})*"
    return row, rf'(?:{row}{between})?"{_INSIDE_QUOTES}'


def _fits(utf8: bytes, pattern: str) -> bool:
    """Return whether the pattern matches all the text. RE2 does that in linear time, with no copy."""
    offsets = np.array([0, len(utf8)], np.int64)
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(utf8)])
    return bool(pc.match_substring_regex(whole, f"^{pattern}$").true_count)


def _columns(utf8: bytes, delimiter: str, width: int, quotes: bool) -> list[pa.Array]:
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(utf8),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(utf8) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char='"' if quotes else False, newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[],
            true_values=[],
            false_values=[],
            check_utf8=not utf8.isascii(),
        ),
    )
    return list(map(contiguous, table.columns))


def _row_starts(text_block: TextBlock, quotes: bool) -> Array:
    """Return the lines that start a row, counted from 0: those that are neither empty nor inside quotes."""
    utf8 = text_block.utf8()
    starts = text_block.line_bounds()[:-1]
    starts_row = np.diff(text_block.line_bounds()) > 1
    if quotes and b'"' in utf8:
        quote_offsets = np.flatnonzero(np.frombuffer(utf8, np.uint8) == ord('"'))
        quotes_before = np.searchsorted(quote_offsets, starts)
        starts_row &= quotes_before % 2 == 0
    return np.flatnonzero(starts_row)


def _has_long_cell(column: pa.Array) -> bool:
    if column.get_total_buffer_size() <= limits.MAX_CELL_BYTES:
        return False
    return bool(pc.max(pc.binary_length(column)).as_py() > limits.MAX_CELL_BYTES)
