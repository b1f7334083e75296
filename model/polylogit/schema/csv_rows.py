"""Lines of text cells, as a CSV body holds them, turned into rows to bind.

Their dialect is never guessed, but their columns are found and their cells are parsed as a file's are.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from polylogit.errors import RowError, quoted
from polylogit.schema import layout
from polylogit.schema.batches import RawRows, wrong_width
from polylogit.schema.date_field import AMBIGUOUS_DATE
from polylogit.schema.fields import Field
from polylogit.schema.names import header_name, renamed_repeats
from polylogit.schema.number_field import NumberField, with_separators
from polylogit.schema.numbers import CellError
from polylogit.schema.schema import Schema
from polylogit.values.numerals import DECIMAL_PROOF

Line = list[str]

_PROOF = {separator: re.compile(pattern, re.MULTILINE) for separator, pattern in DECIMAL_PROOF.items()}
_POINTS_AS_GROUPS = re.compile(r"\.[0-9]{3}\.")
_SHORT_WHOLE = re.compile("0|[1-9][0-9]{0,14}")  # which a float holds with every digit


def read_lines(schema: Schema, lines: list[Line]) -> RawRows:
    if not lines:
        return []
    first, *others = lines
    has_header = layout.is_header(schema, first, others)
    if has_header is None:
        problem = f"{quoted(','.join(first))} may be a header or a row. Start with the model's column names"
        raise RowError(0, None, problem, "ambiguous_header")
    if has_header:
        lines = [line for line in others if line != first] if layout.may_repeat(first) else others
    elif len(first) != schema.row_width and schema.names_in_order(len(first)) is None:
        # Most often it has semicolons or tabs, or is a title.
        error = wrong_width(0, len(first), schema.row_width)
        remedy = "The first line must be the model's column names or a row, with commas between them."
        raise RowError(0, None, f"{error.problem}, in {quoted(','.join(first))}. {remedy}", error.code)
    for row, line in enumerate(lines):
        if len(line) != len(first):
            raise wrong_width(row, len(line), len(first))
    texts = list(zip(*lines, strict=True)) or [()] * len(first)

    header = list(map(header_name, first))
    if has_header and not schema.disregards(header):
        return _by_name(schema, header, texts)
    if has_header and not header[0]:  # a data frame's index
        texts = texts[1:]
    if len(texts) == schema.row_width:
        fields = dict(zip(map(str, range(len(texts))), schema.fields_in_order, strict=True))
        values = parse_columns(fields, dict(zip(fields, texts, strict=True)))
        return list(zip(*values.values(), strict=True))
    names = layout.names_by_position(schema, len(texts), lambda at: texts[at][: layout.SAMPLE_ROWS])
    return _by_name(schema, names, texts)


def _by_name(schema: Schema, header: Line, texts: Sequence[Sequence[str]]) -> RawRows:
    names = renamed_repeats(header)
    columns: dict[str, Sequence[Any]] = dict(zip(names, texts, strict=True))
    located = schema.locate(columns)
    schema.refuse_repeats(dict(zip(names, header, strict=True)), located)
    return columns | parse_columns(located, columns)


def parse_columns(fields: Mapping[str, Field], texts: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
    """The values of each field's column. The first fault, row by row, is a RowError."""
    numbers = {
        key: each for key, each in fields.items() if isinstance(each, NumberField) and not each.ignored
    }
    if _may_have_decimal_commas(numbers, texts):
        proven = {key: _proven_separators("\n".join(texts[key])) for key in numbers}
        fields = {**fields, **with_separators(numbers, proven)}
    values = {}
    faults = []
    for key, field in fields.items():
        try:
            values[key] = _unused(field, texts[key]) if field.ignored else parse_cells(field, texts[key])
        except RowError as error:
            faults.append(error)
    if faults:
        raise min(faults, key=lambda fault: fault.row)
    return values


def _may_have_decimal_commas(fields: Mapping[str, NumberField], texts: Mapping[str, Sequence[str]]) -> bool:
    """This is quick to rule out."""
    written = "\n".join(["\n".join(texts[key]) for key in fields])
    if "," in written or _POINTS_AS_GROUPS.search(written):
        return True
    return not all(field.takes_plain_numbers for field in fields.values())


def _proven_separators(cells: str) -> set[str]:
    if "." not in cells and "," not in cells:
        return set()
    return {separator for separator, proof in _PROOF.items() if proof.search(cells)}


def parse_cells(field: Field, cells: Sequence[str]) -> list[Any]:
    """The values of one column, whose other cells may settle an ambiguous one."""
    try:
        return _parsed(field, cells)
    except RowError as error:
        if error.code != AMBIGUOUS_DATE:
            raise
    return _parsed(field.beside(list(set(cells))), cells)


def _parsed(field: Field, cells: Sequence[str]) -> list[Any]:
    values: list[Any] = []
    try:
        values.extend(map(field.parse, cells))
    except CellError as error:
        raise error.at(len(values), field.name) from None
    return values


def _unused(field: Field, cells: Sequence[str]) -> list[Any]:
    """Such cells may hold anything. They are only logged, so an ID such as 007 stays as it was sent."""
    if not isinstance(field, NumberField):
        return list(cells)
    return [_unused_number(field, cell) for cell in cells]


def _unused_number(field: NumberField, cell: str) -> Any:
    if not field.is_read and not _SHORT_WHOLE.fullmatch(cell):
        return cell
    try:
        return field.parse(cell)
    except CellError:
        return None
