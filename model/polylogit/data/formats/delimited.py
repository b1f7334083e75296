"""Delimited text: commas, semicolons, tabs, bars or runs of spaces."""

import csv
import itertools
import re
import statistics
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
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
    is_like_training = options.unquoted is not None and delimiter in (options.unquoted, _ONE_COLUMN)
    dialect = Dialect(delimiter, not is_like_training if options.quotes is None else options.quotes)
    rows = dict(itertools.islice(_records(file, head, iter(()), dialect, skip + 1, True), _HEAD_ROWS))
    table_layout = detect_layout(rows, file.name, "line", options, expected)
    size = max(limits.CHUNK_BYTES // 2, 8 * limits.MIN_CHUNK_ROWS * len(table_layout.names))
    # Separators at the end of every line make rows wider than the table.
    below = [row for line, row in rows.items() if line > table_layout.skip]
    width = max(statistics.mode(map(len, below or rows.values())), len(table_layout.names))
    row_pattern = None
    if dialect.quotes and options.quotes is None:
        row_pattern = RowPattern.of(file.name, delimiter, width, below)
    parse = partial(_blocks, file, dialect, table_layout, width, row_pattern)
    part = TextPart(file, size, parse, partial(_finish, file, dialect), skip)
    return Content(
        file.name,
        table_layout.names,
        [part],
        table_layout.header_rows,
        table_layout.header,
        table_layout.header_is_guess,
        unit="line",
        delimiter=delimiter,
        warnings=table_layout.warnings,
    )


def _delimiter(head: list[str], expected: Expected, quotes: bool) -> str:
    """The delimiter that gives the most rows the same number of cells.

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
            marked = delimiter != " "
            if (share > 0.5 or (marked and widths[0] > 1)) and not _is_prose(
                lines, rows, delimiter, expected
            ):
                agreement[delimiter] = share + (marked and share > 0.5 and widths[0] == usual)
    return max(agreement, key=lambda delimiter: agreement[delimiter])


def _is_prose(lines: list[str], rows: list[TextRow], delimiter: str, expected: Expected) -> bool:
    """Whether each line is one cell, in which the delimiter is only punctuation."""
    schema = expected.schema
    if schema and isinstance(schema.sole_field, NumberField):
        return delimiter == schema.sole_field.decimal and all(
            looks_like_value(line.strip()) for line in lines
        )
    if delimiter == "\t" or (
        schema and not isinstance(schema.sole_field, TextField | CategoryField | DateField)
    ):
        return False
    unspaced = re.compile(rf"{re.escape(delimiter)}[^ ]")
    is_punctuation = delimiter == " " or not any(map(unspaced.search, lines))
    widths = Counter(map(len, rows))
    usual, count = widths.most_common(1)[0]
    top = [list(map(header_name, row)) for row in rows[:MAX_TITLE_ROWS] if len(row) == usual > 1]
    if schema is None:
        has_names = any(set(row) & set(expected.names) for row in top)
        has_figures = any(map(looks_like_value, rows[-1]))
        return is_punctuation and count <= 0.9 * len(rows) and not (has_names or has_figures)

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
        places = np.asarray(block.places)
    else:
        rows, places = _split(file, text_block, dialect)
        block = table_layout.as_columns(rows, places)
    if row_pattern is not None:
        row_pattern.refuse_swallowed(text_block, places)
    if width > 1:
        return table_layout.data_rows(block, text_block.is_last)
    return table_layout.data_rows(_without_blank_lines(block, text_block), is_last=False)


def _without_blank_lines(block: ArrowBlock, text_block: TextBlock) -> ArrowBlock:
    """In one column, only its quotes tell a row whose cell is empty from a blank line."""
    [cells] = block.columns
    empty = np.flatnonzero(is_blank(cells))
    if not len(empty):
        return block
    lines = text_block.lines()
    places = np.asarray(block.places)
    blank = [row for row in empty.tolist() if not lines[places[row] - text_block.first].strip()]
    kept = np.delete(np.arange(len(cells)), blank)
    return ArrowBlock([cells.take(kept)], places[kept])


def _finish(file: InputFile, dialect: Dialect, text_block: TextBlock) -> None:
    if dialect.quotes and not fast_csv.finish(text_block, dialect.delimiter) and b'"' in text_block.utf8():
        deque(_records(file, text_block.lines(), text_block.draw(), dialect, text_block.first), 0)


def _split(file: InputFile, text_block: TextBlock, dialect: Dialect) -> tuple[pa.ListArray, Array]:
    """The careful splitter: the rows as lists of cells, and the line on which each starts."""
    lines = text_block.lines()
    if dialect.delimiter != " " and not (dialect.quotes and b'"' in text_block.utf8()):
        return pc.split_pattern(pa.array(lines), dialect.delimiter), text_block.first + np.arange(len(lines))
    rows = dict(_records(file, lines, text_block.draw(), dialect, text_block.first))
    return pa.array(rows.values(), pa.list_(pa.string())), np.array(list(rows))


def _records(
    file: InputFile, lines: list[str], more: Iterator[str], dialect: Dialect, first: int, sample: bool = False
) -> Iterator[tuple[int, TextRow]]:
    """Each row that starts in `lines`, with its line. A quote left open draws `more` onto their end."""

    def drawn() -> Iterator[str]:
        for line in more:
            lines.append(line)
            yield line

    count = len(lines)
    at = 0
    reader = dialect.reader(itertools.chain(lines[:], drawn()))
    while at < count:
        try:
            row = next(reader)
        except csv.Error:
            error = limits.too_long(f"{file.name}, line {first + at}")
            if reader.line_num > at + 1:
                raise DataError(*error.parts, " ", *NO_QUOTES, code=error.code) from None
            raise error from None
        if reader.line_num > at + 1 and not sample:
            _check_quotes(file, lines[at : reader.line_num], dialect, first + at)
        yield first + at, row or [""]
        at = reader.line_num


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
