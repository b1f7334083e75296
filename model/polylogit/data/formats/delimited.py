"""Delimited text: commas, semicolons, tabs, bars or runs of spaces."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import limits
from polylogit.data.formats import ArrowBlock, Content, Expected, fast_csv
from polylogit.data.formats.header_detection import COMMENTS, MAX_TITLE_ROWS, detect_layout
from polylogit.data.formats.quotes import NO_QUOTES, Dialect, RowPattern
from polylogit.data.formats.table_layout import TableLayout, TextRow, is_blank
from polylogit.data.formats.text_blocks import TextBlock, TextPart
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError
from polylogit.schema import layout
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CategoryField, TextField
from polylogit.schema.names import header_name
from polylogit.schema.number_field import NumberField
from polylogit.values.numerals import looks_like_value
from polylogit.values.table import Array

_DELIMITERS = "\t;|, "  # a tie goes to the earlier, which is the less likely to stand inside a cell
_ONE_COLUMN = "\x1f"
_HEAD_ROWS = 1000

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_BYTES))


def open_file(file: InputFile, head: list[str], expected: Expected) -> Content:
    options = file.options
    skip = options.skip_rows or 0
    head = head[skip:]
    delimiter = options.separator or _delimiter(head, expected, quotes=options.quotes is not False)
    quotes = options.quotes
    if quotes is None:
        is_like_unquoted = options.unquoted is not None and delimiter in (options.unquoted, _ONE_COLUMN)
        quotes = not is_like_unquoted
    dialect = Dialect(delimiter, quotes)

    head_rows = _csv_rows(file, head, iter(()), dialect, first=skip + 1, sample=True)
    rows = dict(itertools.islice(head_rows, _HEAD_ROWS))
    table_layout = detect_layout(rows, file.name, "line", options, expected)
    # Separators at the end of every line make rows wider than the table.
    below = [row for line, row in rows.items() if line > table_layout.skip]
    width = max(statistics.mode(map(len, below or rows.values())), len(table_layout.names))
    row_pattern = None
    if dialect.quotes and options.quotes is None:
        row_pattern = RowPattern.of(file.name, delimiter, width, below)

    part = TextPart(
        file,
        size=max(limits.CHUNK_BYTES // 2, 8 * limits.MIN_CHUNK_ROWS * len(table_layout.names)),
        parse=partial(_blocks, file, dialect, table_layout, width, row_pattern),
        finish=partial(_finish_last_row, file, dialect),
        skip=skip,
    )
    return replace(table_layout.content([part]), delimiter=delimiter)


def _delimiter(head: list[str], expected: Expected, quotes: bool) -> str:
    """Return the delimiter that gives the most rows the same number of cells.

    Spaces stand inside many cells, so they lose to any other that splits the first row like most.
    """
    lines = [line for line in head[:_HEAD_ROWS] if line.strip()]
    lines = list(itertools.dropwhile(lambda line: line.startswith(COMMENTS), lines)) or lines
    if not lines or lines[0].strip(' "').casefold() in map(str.casefold, expected.names):
        return _ONE_COLUMN
    agreement = {_ONE_COLUMN: 0.0}
    for delimiter in _DELIMITERS:
        with suppress(csv.Error, IndexError):  # split this way, a cell is too long or no line is split
            rows = list(Dialect(delimiter, quotes).reader(lines))
            widths = list(map(len, rows))
            usual, count = Counter(width for width in widths if width > 1).most_common(1)[0]
            share = count / len(widths)
            is_visible = delimiter != " "
            is_plausible = share > 0.5 or (is_visible and widths[0] > 1)
            if not is_plausible or _is_prose(lines, rows, delimiter, expected):
                continue
            agreement[delimiter] = share
            if is_visible and share > 0.5 and widths[0] == usual:
                agreement[delimiter] += 1
    return max(agreement, key=lambda delimiter: agreement[delimiter])


def _is_prose(lines: list[str], rows: list[TextRow], delimiter: str, expected: Expected) -> bool:
    """Return whether each line is one cell, in which the delimiter is only punctuation."""
    schema = expected.schema
    if schema and isinstance(schema.sole_field, NumberField):
        return delimiter == schema.sole_field.decimal and all(
            looks_like_value(line.strip()) for line in lines
        )
    if delimiter == "\t":
        return False
    if schema and not isinstance(schema.sole_field, TextField | CategoryField | DateField):
        return False
    unspaced = re.compile(rf"{re.escape(delimiter)}[^ ]")
    is_punctuation = delimiter == " " or not any(map(unspaced.search, lines))
    widths = Counter(map(len, rows))
    usual, count = widths.most_common(1)[0]
    top = [list(map(header_name, row)) for row in rows[:MAX_TITLE_ROWS] if usual > 1 and len(row) == usual]
    if schema is None:
        has_names = any(set(row) & set(expected.names) for row in top)
        has_numbers = any(map(looks_like_value, rows[-1]))
        return is_punctuation and count <= 0.9 * len(rows) and not (has_names or has_numbers)

    # A text may well have its column's name among its words.
    names = schema.names_in_order(usual) or []
    if any(row == names or (delimiter != " " and layout.holds_names(schema, row)) for row in top):
        return False
    if schema.label is not None and schema.label in names:
        labels = [row[names.index(schema.label)] for row in rows if len(row) == usual]
        if layout.holds_classes(schema, labels):
            return False
    return is_punctuation or 1 in widths


def _blocks(
    file: InputFile,
    dialect: Dialect,
    table_layout: TableLayout,
    width: int,
    row_pattern: RowPattern | None,
    text_block: TextBlock,
) -> Iterator[ArrowBlock]:
    block = fast_csv.split(text_block, dialect.delimiter, width, dialect.quotes)
    if block is not None and not table_layout.overflows(block):
        positions = np.asarray(block.positions)
    else:
        rows, positions = _split_carefully(file, text_block, dialect)
        block = table_layout.as_columns(rows, positions)
    if row_pattern is not None:
        row_pattern.refuse_swallowed(text_block, positions)
    if width > 1:
        return table_layout.data_rows(block, text_block.is_last)
    return table_layout.data_rows(_without_blank_lines(block, text_block), is_last=False)


def _without_blank_lines(block: ArrowBlock, text_block: TextBlock) -> ArrowBlock:
    """Drop the blank lines of a one-column file. Only its quotes tell an empty cell from a blank line."""
    [cells] = block.columns
    empty = np.flatnonzero(is_blank(cells))
    if not len(empty):
        return block
    lines = text_block.lines()
    positions = np.asarray(block.positions)
    blank = [row for row in empty.tolist() if not lines[positions[row] - text_block.first_line].strip()]
    kept = np.delete(np.arange(len(cells)), blank)
    return ArrowBlock([cells.take(kept)], positions[kept])


def _finish_last_row(file: InputFile, dialect: Dialect, text_block: TextBlock) -> None:
    """Extend the text block to the end of its last row, which may go on inside quotes."""
    if not dialect.quotes or fast_csv.finish(text_block, dialect.delimiter):
        return
    if b'"' in text_block.utf8():
        for _ in _csv_rows(file, text_block.lines(), text_block.more_lines(), dialect, text_block.first_line):
            pass


def _split_carefully(file: InputFile, text_block: TextBlock, dialect: Dialect) -> tuple[pa.ListArray, Array]:
    """Split any text block, slowly. Return the rows as lists of cells, and the line on which each starts."""
    lines = text_block.lines()
    if dialect.delimiter != " " and not (dialect.quotes and b'"' in text_block.utf8()):
        line_numbers = text_block.first_line + np.arange(len(lines))
        return pc.split_pattern(pa.array(lines), dialect.delimiter), line_numbers
    rows = dict(_csv_rows(file, lines, text_block.more_lines(), dialect, text_block.first_line))
    return pa.array(rows.values(), pa.list_(pa.string())), np.array(list(rows))


def _csv_rows(
    file: InputFile, lines: list[str], more: Iterator[str], dialect: Dialect, first: int, sample: bool = False
) -> Iterator[tuple[int, TextRow]]:
    """Yield each row that starts in `lines`, with its line number.

    A quote that is left open appends lines from `more`. A `sample` may end anywhere, so it is not checked.
    """

    def further_lines() -> Iterator[str]:
        for line in more:
            lines.append(line)
            yield line

    count = len(lines)
    index = 0
    reader = dialect.reader(itertools.chain(lines[:], further_lines()))
    while index < count:
        try:
            row = next(reader)
        except csv.Error:
            error = limits.too_long(f"{file.name}, line {first + index}")
            if reader.line_num > index + 1:
                raise DataError(*error.parts, " ", *NO_QUOTES, code=error.code) from None
            raise error from None
        if reader.line_num > index + 1 and not sample:
            _check_quotes(file, lines[index : reader.line_num], dialect, first + index)
        yield first + index, row or [""]
        index = reader.line_num


def _check_quotes(file: InputFile, lines: list[str], dialect: Dialect, first: int) -> None:
    """Refuse a row of several lines unless its quotes are exact, since a stray one swallows other rows."""
    try:
        next(dialect.reader(lines, strict=True))
    except csv.Error:
        raise DataError(
            f"{file.name}, line {first}: a quote opens a cell and does not close it. "
            'Close it, and write a quote inside a quoted cell twice (""). ',
            *NO_QUOTES,
            code="unclosed_quote",
        ) from None
