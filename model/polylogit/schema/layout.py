"""Which line of an input is its header, and which column is which field where it has none.

Files and CSV bodies both go by these rules, so that they give a line the same answer.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from polylogit.errors import DataError, listed, quoted
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import UNSEEN, CategoryField, Field, TextField
from polylogit.schema.names import header_name, renamed_repeats
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import BOOLEANS
from polylogit.values.numerals import looks_like_value

Line = Sequence[str]
ColumnSampler = Callable[[int], Sequence[str]]  # the first cells of the column at a position

SAMPLE_ROWS = 1000
_LEVEL_ROWS = 100  # in which a category's cell is looked for
_MIN_SURE_COUNT = 5  # a row of data seldom counts 0, 1, 2, … this far
# Any word could be a text, but these are far likelier to be the name of a column of texts.
_TEXT_NAME = re.compile(
    r"(\w+_)?(text|message|msg|question|query|request|sentence|utterance|review|comment|feedback|tweet"
    r"|body|content|description|document|subject|title|input|prompt)s?",
    re.IGNORECASE,
)


def holds_names(schema: Schema, line: Line) -> bool:
    """Whether a line holds the model's column names. Half of them will do, so a misspelt one is reported."""
    cells = renamed_repeats(list(map(header_name, line)))
    unindexed = cells if cells[0] else cells[1:]
    if unindexed in (schema.names, schema.names_in_order(len(unindexed))):
        return True
    located = schema.locate(set(cells))
    words = sum(not looks_like_value(cell) for cell, field in located.items() if not field.ignored)
    if 2 * words >= len(schema.used):
        return True
    # Names such as 2021 could be a row's values, so every one must be there, and nothing that a row has.
    if schema.absent(located):
        return False
    others = [cell for cell in cells if cell and cell not in located]
    are_field_names = all(name in schema.record_keys for name in located)  # and not LIBSVM's indices
    if schema.label in others or (are_field_names and min(map(len, located)) > 2):
        return True
    is_row = any(looks_like_value(each) or each in schema.missing.among_numbers for each in others)
    if is_row or any(map(schema.is_class, others)) or len(located) < schema.row_width:
        return False
    return bool(others) or are_field_names


def is_header(schema: Schema, line: Line, following: Sequence[Line]) -> bool | None:
    """Whether the line holds the model's names, or is plainly not a row. None if it could be either."""
    if holds_names(schema, line):
        return True
    names = schema.names_in_order(len(line)) or ()
    used = {field.name: field for field in schema.used}
    fields = {position: used[name] for position, name in enumerate(names) if name in used}
    counted = list(line[1:] if line[0] == "" else line)
    if len(counted) > 2 and following and counted == list(map(str, range(len(counted)))):
        if line[0] == "":  # a data frame's index has no name
            return True
        return _are_default_names(len(counted), fields, following[0])
    if len(set(line)) < len(line):
        return False

    # One odd cell could as well be a faulty one, which must be refused and not passed over.
    words = []
    new_levels = []
    text_names = []
    for position, field in fields.items():
        if isinstance(field, NumberField | DateField):
            words.append(_is_word(schema, line[position]))
        elif isinstance(field, CategoryField):
            below = [row[position].strip() for row in following[:_LEVEL_ROWS] if len(row) == len(line)]
            new_levels.append(_is_new_level(field, line[position].strip(), below))
        elif isinstance(field, TextField):
            text_names.append(bool(_TEXT_NAME.fullmatch(line[position].strip())))
    if words:
        return all(words) and len(words) + sum(new_levels) > 1
    if len(new_levels) > 1 and all(new_levels):
        return None
    if following and text_names and all(text_names) and all(new_levels):
        return None
    return False


def _are_default_names(count: int, fields: Mapping[int, Field], following: Line) -> bool | None:
    """Whether 0, 1, 2, … are a data frame's default names, and not a row. None if they could be either."""
    spans = [(position, field.span) for position, field in fields.items() if field.span]
    is_out_of_range = any(not minimum <= position <= maximum for position, (minimum, maximum) in spans)
    if count >= _MIN_SURE_COUNT or is_out_of_range:
        return True
    if any("." in cell for cell in following):
        return None
    return False


def _is_new_level(field: CategoryField, cell: str, below: list[str]) -> bool:
    """Whether a cell is unseen both in training and in the rows below, where a few values keep recurring."""
    if field.read(cell) != UNSEEN or cell in below:
        return False
    return 0 < 2 * len(set(below)) <= len(below)


def _is_word(schema: Schema, cell: str) -> bool:
    """Whether a cell of a numeric or date column looks like a name instead of a value."""
    text = cell.strip()
    is_value = text in schema.missing.among_numbers or text.casefold() in BOOLEANS
    return text[:1].isalpha() and not is_value and len(text.split()) < 3 and not _has_quantity(text)


def _has_quantity(text: str) -> bool:
    """Whether it is like USD 12 or Oct 2023. A name such as x1 has no space before its digit."""
    return " " in text and text[-1].isdigit()


def names_by_position(schema: Schema, width: int, sample: ColumnSampler) -> list[str]:
    """Name the columns of an input with no header, as the model's or the training file's, or refuse it."""
    names = schema.names_in_order(width)
    columns = "1 column" if width == 1 else f"{width:,} columns"
    refusal = (
        f"The input has {columns}, and no header with the model's names. The model takes "
        f"{schema.row_width:,}: {listed(schema.names)}. Give those in order, or under their names."
    )
    if names is None:
        raise DataError(refusal, code="wrong_width")
    if schema.label in names:
        labels = sample(names.index(schema.label))
        non_labels = [cell for cell in labels if not _is_label(schema, cell)]
        if non_labels and not holds_classes(schema, labels):
            cell = quoted(non_labels[0])
            refusal += f" It is as wide as the training file, but has {cell} for a label, which is no class."
            raise DataError(refusal, code="wrong_width")
    elif width == schema.row_width + 1:
        first_and_last = map(sample, (0, width - 1))
        if any(holds_classes(schema, cells) for cells in first_and_last):
            raise DataError(f"{refusal} If one is the label, remove it.", code="wrong_width")
    return names


def holds_classes(schema: Schema, cells: Sequence[str]) -> bool:
    """Whether most cells that are not empty are labels. New rows may have a few new classes."""
    labels = [_is_label(schema, cell) for cell in cells if cell.strip()]
    return 2 * sum(labels) > len(labels)


def _is_label(schema: Schema, cell: str) -> bool:
    return cell.strip() in schema.missing.among_strings or schema.is_class(cell)


def may_repeat(header: Line) -> bool:
    """Whether a later line that equals this one is the header again, as in files joined end to end."""
    return sum(bool(name) and not looks_like_value(name) for name in header) >= 2
