"""Cells that are not what they seem: numbers and dates among strings, and placeholders among dates."""

import calendar
import re
from collections import Counter

import numpy as np

from polylogit.errors import DataError, MessagePart, Option, any_of, quoted
from polylogit.schema.spelling import normalised
from polylogit.training.column_kinds import ID_NAME, VERSION
from polylogit.training.column_stats import FEW_ROWS, StringStats
from polylogit.values.dates import day_text
from polylogit.values.numerals import parse_numeral
from polylogit.values.table import Array

_MIN_DISTINCT = 11  # distinct values. Fewer lose little as categories.
_MAJORITY = 2 / 3
_SHAPES = 3  # one, and its variants with and without a sign or a unit
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_WORD = re.compile(r"[^\W\d_]+")
_FRACTION = re.compile(r"(?<![0-9.])[0-9]+[.,][0-9]+(?![0-9.])")
_YEAR = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?:(?:0[1-9]|1[0-2])[0-3][0-9](?:T[0-9]+)?)?(?![0-9])")
_LONG = re.compile(r"[0-9]{4}|(?:[0-9]+\W+){2}[0-9]{3}|(?:[0-9]+\.){3}")  # also as phones and addresses are
_FILE_OR_HOST = re.compile(r"\.[A-Za-z][A-Za-z0-9]+$")
_MONTH = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(calendar.month_abbr[1:])})[-/ .]+[0-9]")
_DIAGNOSIS = re.compile(r"[A-Z][0-9]{1,2}\.[0-9]$")  # such as E11.9
_BAND = re.compile("[0-9]{1,3}-[0-9]{1,3}")  # or a score
_YEAR_FIRST = r"(?:19|20)[0-9]{2}[-/.:]?[01]?[0-9][-/.:]?[0-3]?[0-9]"
_YEAR_LAST = r"[0-9]{1,2}[-/. ]+\w{1,9}[-/. ]+[0-9]{2,4}|\w{3,9} [0-9]{1,2}(?:,? [0-9]{4})?"
_CLOCK = r"(?:[0-9]{1,2}[-:.h][0-9]{2}|[0-2][0-9][0-5][0-9][0-5][0-9])[-+0-9:., ]*"
_TIMESTAMP = re.compile(
    rf"(?:\w+,? )?(?:{_YEAR_FIRST}|{_YEAR_LAST})(?:[-T _,]+| at ){_CLOCK}"
    r"(?:[A-Za-z_/\[\]]++[-+0-9: ]*){0,2}"  # such as PM and a time zone
)
_CODE_NAME = re.compile(r"(?i)zip|post|plz|code|fips|phone|sku")
# the years 1 and 9999 lie beyond these
_FIRST_DAY = -719_000
_LAST_DAY = 2_500_000
_PLACEHOLDER_DAYS = 40 * 365
_MAX_PLACEHOLDERS = 3
_MIN_ROWS_PER_LEVEL = 5  # with fewer, categories learn little


def refuse_unread(name: str, column: StringStats) -> None:
    """Refuse timestamps in an unknown format, or amounts in several units, where nothing would be learnt."""
    sample = column.sample
    if (
        len(sample) < _MIN_DISTINCT
        or _MIN_ROWS_PER_LEVEL * column.distinct <= column.present
        or ID_NAME.search(name)
    ):
        return
    timestamps = list(filter(_TIMESTAMP.fullmatch, sample))
    amounts = list(filter(_is_amount, sample))
    problem: list[MessagePart]
    if len(timestamps) >= _MAJORITY * len(sample):
        problem = [
            f"times such as {quoted(timestamps[0])}, in no format that is known. Give their ",
            Option("date_format"),
            ", or write them in ISO 8601",
        ]
    elif len(amounts) >= _MAJORITY * len(sample) and (cell := numeric_looking_cell(sample)):
        problem = [
            f"numbers such as {quoted(cell)}, in no one unit. Write them in one, and pass ",
            Option("numeric"),
        ]
    else:
        return
    raise DataError(
        f"Column {quoted(name)} holds ",
        *problem,
        ". Or name it with ",
        *any_of("categorical", "text", "drop"),
        ".",
        code="unread_column",
        column=name,
    )


def refuse_unclear_codes(name: str, column: StringStats) -> None:
    """Refuse zero-padded digits that mostly differ. They are useless as categories, and may be amounts."""
    if 2 * column.distinct <= column.present or ID_NAME.search(name) or _CODE_NAME.search(name):
        return
    numbers = [int(cell) for cell in column.sample if cell.isdecimal()]
    if column.present <= FEW_ROWS or not numbers:
        return
    counts_up = column.distinct == column.present and max(numbers) - min(numbers) <= 1.1 * column.present
    if not counts_up:
        raise DataError(
            f"Column {quoted(name)} holds digits such as {quoted(min(column.sample))}, which may be amounts "
            "or codes. Say which with ",
            *any_of("numeric", "categorical", "drop"),
            ".",
            code="unread_column",
            column=name,
        )


def placeholder_date(days: Array, is_confirmed: bool = False) -> str | None:
    """Return a day that lies far from all the others, as 9999-12-31 does. `days` are distinct and sorted.

    It would flatten the column's slope. Once the dates are confirmed, only the years 1 and 9999 are such.
    """
    if len(days) > 1 and not _FIRST_DAY < days[0] <= days[-1] < _LAST_DAY:
        return day_text(days[0] if days[0] <= _FIRST_DAY else days[-1])
    if is_confirmed:
        return None
    middle = (len(days) - 1) // 2
    distances = np.abs(days - days[middle])
    is_far = distances > max(_PLACEHOLDER_DAYS, 10 * np.sort(distances)[middle])
    if 0 < np.count_nonzero(is_far) <= min(_MAX_PLACEHOLDERS, len(days) // 3):
        return day_text(days[distances.argmax()])
    return None


def _is_amount(value: str) -> bool:
    found = parse_numeral(value)
    return bool(found and not found.is_named and " " not in found.unit)


def numeric_looking_cell(values: list[str]) -> str | None:
    """Return one of a column's distinct values, if most look like numbers or dates of one shape."""
    bands = sum(bool(_BAND.fullmatch(value)) for value in values)
    if len(values) < _MIN_DISTINCT or (bands > len(values) / 2 and len(values) < 3 * _MIN_DISTINCT):
        return None
    values = [normalised("NFKC", value) for value in values]
    # Whole numbers could be either, so the cells beside them decide.
    whole = [value for value in values if value.isdigit()]
    others = [value for value in values if _NUMBER.search(value) and not value.isdigit()]
    numeric = [value for value in others if _looks_numeric(value)]
    shapes = Counter(_WORD.sub("a", _NUMBER.sub("9", value)) for value in numeric)
    alike = sum(count for _, count in shapes.most_common(_SHAPES))
    if alike < _MAJORITY * len(others) or alike + len(whole) < _MAJORITY * len(values):
        return None
    return (numeric or whole)[0]


def _looks_numeric(value: str) -> bool:
    if _is_amount(value):
        return not re.fullmatch("[0-9]+[A-Z]", value)  # a seat, or a check letter
    if _FILE_OR_HOST.search(value) or VERSION.fullmatch(value):
        return False
    spare_words = len(_WORD.findall(value)) - len(_NUMBER.findall(value))
    if _MONTH.search(value):
        return spare_words <= 2
    if _FRACTION.search(value):
        return spare_words <= 2 and not _DIAGNOSIS.match(value)
    if _LONG.search(_YEAR.sub("", value)):
        return False
    if _YEAR.search(value):
        return spare_words <= 1
    return spare_words <= 0 and not value[0].isalpha()
