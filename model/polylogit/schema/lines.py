"""Lines of text cells, as a CSV body holds them, turned into rows to bind.

Their dialect is never guessed, but their columns are found and their cells are read as a file's are.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import starmap
from typing import Any

from polylogit.errors import DataError, RowError, quoted
from polylogit.numerals import commonest, decimal_mark, fitting_marks, parse_number
from polylogit.schema.fields import Field, NumberField
from polylogit.schema.labels import ClassFinder
from polylogit.schema.schema import Schema
from polylogit.schema.shapes import RawRows, wrong_width

Line = list[str]


def read_lines(schema: Schema, lines: list[Line], classes: ClassFinder) -> RawRows:
    if not lines:
        return []
    if not _is_header(schema, lines[0]):
        if names := _training_layout(schema, lines, classes):
            return _by_name(schema, names, lines)
        if not _is_header_of_numbers(schema, lines[0]):
            return _by_position(schema, lines)
    return _by_name(schema, lines[0], lines[1:])


def _is_header(schema: Schema, line: Line) -> bool:
    """Most of the names will do, so that a misspelt one is reported. Names such as `1` prove nothing."""
    located = schema.locate(set(line))
    named = sum(_is_word(cell) for cell, field in located.items() if not field.ignored)
    return 2 * named > len(schema.used) or line == schema.names or line == schema.names_in_order(len(line))


def _is_header_of_numbers(schema: Schema, line: Line) -> bool:
    """Whether names such as `1` stand beside the label's name or, if every one is there, beside any word."""
    located = schema.locate(set(line))
    if schema.absent(located):
        return False
    others = [cell for cell in line if cell not in located]
    words = [cell for cell in others if _is_word(cell) and cell.strip() not in schema.missing.among_numbers]
    return schema.label in words or (bool(words) and len(located) >= schema.row_width)


def _is_word(cell: str) -> bool:
    return not fitting_marks(cell.strip())


def _training_layout(schema: Schema, lines: list[Line], classes: ClassFinder) -> list[str] | None:
    """The names of lines that are laid out as the training file was, where that is beyond doubt."""
    width = len(lines[0])
    names = schema.names_in_order(width)
    if names is None or names == schema.names or schema.could_hold_label(names):
        return None
    if any(len(line) != width for line in lines):
        return None
    if schema.label in names:
        place = names.index(schema.label)
        labels = {line[place] for line in lines} - set(schema.missing.stated or ())
        if any(classes.place(label) < 0 for label in labels):
            return None
    return names


def _by_position(schema: Schema, lines: list[Line]) -> RawRows:
    width = schema.row_width
    for row, line in enumerate(lines):
        if len(line) != width:
            error = wrong_width(row, len(line), width)
            if row:
                raise error
            # Most often it has semicolons or tabs, or is a title.
            remedy = "The first line must be the model's column names or a row, with commas between them."
            raise RowError(row, None, f"{error.problem}, in {quoted(','.join(line))}. {remedy}")
    columns = _values(schema.fields_in_order, list(zip(*lines, strict=True)))
    return list(zip(*columns, strict=True))


def _by_name(schema: Schema, header: Line, lines: list[Line]) -> RawRows:
    for row, line in enumerate(lines):
        if len(line) != len(header):
            raise RowError(row, None, f"expected {len(header)} values, as in the header, got {len(line)}")
    counts = Counter(header)
    located = schema.locate(counts)
    for name in located:
        if counts[name] > 1:
            raise DataError(f"the header has the column {quoted(name)} twice")
    texts = list(zip(*lines, strict=True)) or [()] * len(header)
    columns: dict[str, Sequence[Any]] = dict(zip(header, texts, strict=True))
    values = _values(list(located.values()), [columns[name] for name in located])
    return columns | dict(zip(located, values, strict=True))


def _values(fields: Sequence[Field], texts: Sequence[Sequence[str]]) -> list[list[Any]]:
    values = [list(map(field.parse, cells)) for field, cells in zip(fields, texts, strict=True)]
    numbers = [at for at, field in enumerate(fields) if isinstance(field, NumberField) and field.is_read]
    # Where every number is as programs write them, the decimal mark is a point.
    unread = ((cell.strip(), fields[at].unit) for at in numbers for cell in values[at] if type(cell) is str)
    if any(starmap(fitting_marks, unread)):
        marks = _decimal_marks([fields[at] for at in numbers], [texts[at] for at in numbers])
        for at, mark in zip(numbers, marks, strict=True):
            parsed = {cell: _number(fields[at], cell, mark) for cell in set(texts[at])}
            values[at] = [parsed[cell] for cell in texts[at]]
    return values


def _decimal_marks(fields: list[Field], texts: list[Sequence[str]]) -> list[str]:
    evidence = list(map(_evidence, fields, texts))
    elsewhere = {mark for marks, _ in evidence for mark in commonest(marks)}
    return [
        decimal_mark(field.name, *found, elsewhere=elsewhere, delimiter=",", trained=field.format or ".")
        for field, found in zip(fields, evidence, strict=True)
    ]


def _evidence(field: Field, cells: Sequence[str]) -> tuple[Counter[str], dict[str, str]]:
    """What `decimal_mark` needs to know of a column."""
    marks: Counter[str] = Counter()
    unclear: dict[str, str] = {}
    for cell, count in Counter(map(str.strip, cells)).items():
        fitting = [] if cell in field.missing.among_numbers else fitting_marks(cell, field.unit)
        if len(fitting) == 1:
            marks[fitting[0]] += count
        else:
            unclear = {mark: cell for mark in fitting if mark in cell} | unclear
    return marks, unclear


def _number(field: Field, cell: str, mark: str) -> Any:
    """A number with the other mark stays text, to be refused by row and column."""
    text = cell.strip()
    if text in field.missing.among_numbers or not fitting_marks(text, field.unit):
        return field.parse(cell)
    value = parse_number(text, mark, field.unit)
    return cell if value is None else value
