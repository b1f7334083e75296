"""Lines of text cells, as a CSV body holds them, turned into rows to validate.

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

_DECIMAL_PROOF = {
    separator: re.compile(pattern, re.MULTILINE) for separator, pattern in DECIMAL_PROOF.items()
}
_POINTS_AS_GROUPS = re.compile(r"\.[0-9]{3}\.")
_SHORT_WHOLE = re.compile("0|[1-9][0-9]{0,14}")  # which a float holds with every digit


def read_lines(schema: Schema, lines: list[list[str]]) -> RawRows:
    """Find any header among the lines, and parse their cells."""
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
    texts: list[Sequence[str]]  # by column
    if lines:
        texts = list(zip(*lines, strict=True))
    else:
        texts = [()] * len(first)

    header = list(map(header_name, first))
    if has_header and not schema.disregards(header):
        return _parse_by_name(schema, header, texts)
    if has_header and not header[0]:  # a data frame's index
        texts = texts[1:]
    if len(texts) == schema.row_width:
        return _parse_by_position(schema, texts)
    names = layout.names_by_position(schema, len(texts), lambda at: texts[at][: layout.SAMPLE_ROWS])
    return _parse_by_name(schema, names, texts)


def _parse_by_position(schema: Schema, texts: Sequence[Sequence[str]]) -> RawRows:
    keys = [str(position) for position in range(len(texts))]
    fields = dict(zip(keys, schema.fields_in_order, strict=True))
    values = parse_columns(fields, dict(zip(keys, texts, strict=True)))
    return list(zip(*values.values(), strict=True))


def _parse_by_name(schema: Schema, header: list[str], texts: Sequence[Sequence[str]]) -> RawRows:
    names = renamed_repeats(header)
    columns: dict[str, Sequence[Any]] = dict(zip(names, texts, strict=True))
    located = schema.locate(columns)
    schema.refuse_repeats(dict(zip(names, header, strict=True)), located)
    return columns | parse_columns(located, columns)


def parse_columns(fields: Mapping[str, Field], texts: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
    """Parse each field's column. The first wrong cell, row by row, is a RowError."""
    numbers = {}
    for key, field in fields.items():
        if isinstance(field, NumberField) and not field.ignored:
            numbers[key] = field
    if _may_have_decimal_commas(numbers, texts):
        proven = {key: _proven_separators("\n".join(texts[key])) for key in numbers}
        fields = {**fields, **with_separators(numbers, proven)}
    values = {}
    errors = []
    for key, field in fields.items():
        try:
            if field.ignored:
                values[key] = _parse_ignored(field, texts[key])
            else:
                values[key] = parse_cells(field, texts[key])
        except RowError as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: error.row)
    return values


def _may_have_decimal_commas(fields: Mapping[str, NumberField], texts: Mapping[str, Sequence[str]]) -> bool:
    """Whether the decimal separators need a closer look. This is a quick test, which most bodies fail."""
    written = "\n".join(["\n".join(texts[key]) for key in fields])
    if "," in written or _POINTS_AS_GROUPS.search(written):
        return True
    return not all(field.takes_plain_numbers for field in fields.values())


def _proven_separators(cells: str) -> set[str]:
    if "." not in cells and "," not in cells:
        return set()
    return {separator for separator, proof in _DECIMAL_PROOF.items() if proof.search(cells)}


def parse_cells(field: Field, cells: Sequence[str]) -> list[Any]:
    """Parse one column, whose other cells may settle an ambiguous one."""
    try:
        return _parse_each(field, cells)
    except RowError as error:
        if error.code != AMBIGUOUS_DATE:
            raise
    return _parse_each(field.in_context(list(set(cells))), cells)


def _parse_each(field: Field, cells: Sequence[str]) -> list[Any]:
    values: list[Any] = []
    try:
        values.extend(map(field.parse, cells))
    except CellError as error:
        raise error.at(len(values), field.name) from None
    return values


def _parse_ignored(field: Field, cells: Sequence[str]) -> list[Any]:
    """Parse a column that may hold anything. It is only logged, so an ID such as 007 stays as it was sent."""
    if not isinstance(field, NumberField):
        return list(cells)
    return [_parse_ignored_number(field, cell) for cell in cells]


def _parse_ignored_number(field: NumberField, cell: str) -> Any:
    if not field.is_read and not _SHORT_WHOLE.fullmatch(cell):
        return cell
    try:
        return field.parse(cell)
    except CellError:
        return None
