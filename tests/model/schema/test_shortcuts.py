"""The shortcuts for plain cells give what the long way does."""

import random

import pytest

from polylogit.schema.date_field import DateField
from polylogit.schema.numbers import CellError
from polylogit.schema.spelling import LevelSpellings, Spellings
from polylogit.values.missing import USUAL, Missing

DATE_PARTS = [
    ["2024", "2023", "1000", "2999", "0001", "9999", "1900"],
    ["-01-01", "-02-29", "-03-04", "-12-31", "-13-01", "-00-10", "-W01-1", "0304"],
    ["", "T", " ", "T", " ", "x"],
    ["00:00:00", "05:45:10", "23:59:59", "24:00:00", "12:60:00", "12:00:60", "05:45", "0545"],
    ["", "", ".5", ".123", ".123456", ".123456789", ",5", "."],
    ["", "", "Z", "+00:00", "-05:30", "+23:59", "+24:00", "+01:75", "+0100"],
]


def days_or_error(read, text):
    try:
        return repr(read(text))
    except CellError as error:
        return str(error), error.code


@pytest.mark.parametrize("missing", [USUAL, Missing.of(["1900-01-01", "2024-01-01 00:00:00"])])
@pytest.mark.parametrize("utc_offset", [0, 120, None])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"format": "%d/%m/%Y"},
        {"format": "%Y-%d-%m"},
        {"format": "%Y-%m-%d %H:%S:%M"},
        {"stated_format": "%Y-%d-%m"},
        {"stated_format": "%m/%d/%y", "format": "%Y-%d-%m"},
    ],
)
def test_a_date_in_iso_8601_is_read_as_it_is_parsed(options, utc_offset, missing):
    field = DateField(name="day", utc_offset=utc_offset, missing=missing, **options)
    draw = random.Random(0)
    texts = ["2024-01-01 00:00:00", "1900-01-01T05:45:10"]
    for _ in range(500):
        parts = list(map(draw.choice, DATE_PARTS))
        texts.append("".join(parts if parts[2] else parts[:2]))
    for text in texts:
        parsed = days_or_error(lambda text: field.read(field.parse(text)), text)
        assert days_or_error(field.read, text) == parsed, text


WORDS = ["a", "A", "i", "İ", "ı", "ss", "ß", "K", "\u212a", "yes", "True", "no", "1", "0", "e", ".0", ",5"]
WRAPPINGS = ["{}", "{}", "{}", " {}", "{} ", "'{}'", "' {}'", "{}\0", "\u200b{}", "{}\x1f"]


@pytest.mark.parametrize("by_value", [False, True])
def test_a_level_is_found_whenever_a_step_would_find_it(by_value):
    draw = random.Random(0)

    def text():
        return draw.choice(WRAPPINGS).format("".join(draw.choices(WORDS, k=draw.choice([1, 1, 2]))))

    for _ in range(300):
        levels = LevelSpellings([(text(), code) for code in range(draw.randint(1, 6))], by_value)
        for cell in [text() for _ in range(40)]:
            assert levels.get_loosely(cell) == Spellings.get_loosely(levels, cell), (cell, levels.exact)
