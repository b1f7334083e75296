"""CSV bodies: RFC 4180, in UTF-8. Unlike a training file's, their dialect is never guessed."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any

import orjson

from polylogit.errors import DataError, RowError, quoted
from polylogit.features.batch import Batch
from polylogit.features.columns import Column
from polylogit.features.names import folded
from polylogit.table import NO_NUMBER
from polylogit_service.bodies import OBJECTS_COST, too_many_rows
from polylogit_service.messages import Refusal, Request

csv.field_size_limit(2**31 - 1)  # the limit on a body is the only one on a cell


def read_csv(request: Request) -> Batch:
    """The first line is a header only if it holds the model's column names."""
    request.spend(len(request.body) * OBJECTS_COST)
    columns, settings = request.model.predictor.metadata.columns, request.head.settings
    try:
        lines = _lines(request.body.decode("utf-8-sig"), len(columns), settings.max_rows + 2)
    except (UnicodeDecodeError, csv.Error) as error:
        raise Refusal(400, f"the body is not valid CSV in UTF-8: {error}") from None
    if len(lines) > settings.max_rows + 1:
        raise too_many_rows(settings)
    if lines and _is_header(lines[0], columns):
        return _by_name(lines[0], lines[1:], columns)
    return _by_position(lines, columns)


def _lines(text: str, width: int, most: int) -> list[list[str]]:
    """A blank line is no row, unless there is just one column: then it is a missing value."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    first = next(reader, [])
    lines = chain([first], reader)
    if len(first) == width == 1:
        return [line or [""] for line in islice(lines, most)]
    return list(islice((line for line in filter(None, lines) if line[1:] or not line[0].isspace()), most))


def _is_header(line: list[str], columns: Sequence[Column]) -> bool:
    """Most of the names will do, so that a misspelt one is reported. Names like `0` must all be there."""
    needed = {folded(column.name) for column in columns if not column.ignored}
    found = {folded(cell) for cell in set(line) if folded(cell) in needed and isinstance(_number(cell), str)}
    return 2 * len(found) > len(needed) or line == [column.name for column in columns]


def _by_position(lines: list[list[str]], columns: Sequence[Column]) -> Batch:
    if columns[0].kind == "indexed":  # each line is the one column's cell, of any length
        return [list(map(_number, line)) for line in lines]
    for index, line in enumerate(lines):
        if len(line) != len(columns):
            problem = f"expected {len(columns)} values, one per column, got {len(line)}"
            if not index:  # most often semicolons, tabs or a title
                problem += (
                    f", in {quoted(','.join(line))}. The first line must be the model's column names "
                    "or a row, with commas between them."
                )
            raise RowError(index, None, problem)
    readers = [_CELL_READERS.get(column.kind, str) for column in columns]
    return [[read(cell) for read, cell in zip(readers, line, strict=True)] for line in lines]


def _by_name(header: list[str], lines: list[list[str]], columns: Sequence[Column]) -> Batch:
    kinds = {folded(column.name): column.kind for column in columns}
    for index, line in enumerate(lines):
        if len(line) != len(header):
            raise RowError(index, None, f"expected {len(header)} values, as in the header, got {len(line)}")
    for name, count in Counter(header).items():
        if count > 1 and folded(name) in kinds:
            raise DataError(f"the header has the column {quoted(name)} twice")
    table: dict[str, Any] = {}
    for name, place in {name: place for place, name in enumerate(header)}.items():
        read = _CELL_READERS.get(kinds.get(folded(name), ""), str)
        table[name] = [read(line[place]) for line in lines]
    return table


def _number(cell: str) -> float | str | None:
    """What is no number stays text, for the predictor to refuse by row and column."""
    try:
        return cell if "_" in cell else float(cell)
    except ValueError:
        return None if cell.strip() in NO_NUMBER else cell


def _vector(cell: str) -> Any:
    try:
        return orjson.loads(cell)
    except orjson.JSONDecodeError:
        return _number(cell)


_CELL_READERS: dict[str, Callable[[str], Any]] = {"numeric": _number, "indexed": _number, "vector": _vector}
