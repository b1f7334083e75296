"""Numbers with signs, units and clocks around them, and dates in formats of their own."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polylogit.errors import DataError, PolylogitError

AMOUNTS = [n * 1.25 for n in range(1, 30)]
DAYS = [datetime(2022, 11, 3) + timedelta(days=17 * n) for n in range(40)]


@pytest.mark.parametrize(
    "written",
    ["EUR {}", "{} EUR", "CHF{}", "US${}", "R$ {}", "Rs. {}", "{}mm", "{} km/h", "{} °C", "{} m2", '="{}"'],
)
def test_one_unit_around_every_number_is_left_out(column, written):
    cells = [written.format(amount) for amount in AMOUNTS]
    assert column([*cells, "NA", "0"]) == [*AMOUNTS, None, 0]
    assert column([cell.replace(".25", ",25") for cell in cells[:1]]) == [1.25]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["(1,200.50)", "3", "$(4)", "($ 5.5)", "7.25-"], [-1200.5, 3, -4, -5.5, -7.25]),
        (["(1.200,50 €)", "3 €"], [-1200.5, 3]),
        (["12.5%", "-3 %", "(50%)"], [0.125, -0.03, -0.5]),
        (["12,34,567.5", "1,00,000", "999"], [1234567.5, 100000, 999]),
        (["0:00:01.5", "25:01:02", "12:00:00 AM", "1:00:00 pm"], [1.5, 90062, 0, 46800]),
        ([f"7:{minute:02}" for minute in range(30)], [25200 + 60 * minute for minute in range(30)]),
    ],
)
def test_signs_percentages_and_times(column, cells, numbers):
    assert column(cells) == column(cells, "number") == numbers


@pytest.mark.parametrize(
    "cells",
    [
        [f"{amount} {unit}" for amount in AMOUNTS for unit in ("kg", "lb")],
        [f"{amount}k" for amount in AMOUNTS] + [str(n) for n in range(900, 930)],
        [f"Room {n}" for n in range(40)],
        [f"({n},{n + 10})" for n in range(40)],
        ["1", "1-", "2", "2-"],
        [f"{160721575 + 7 * n}V" for n in range(40)],
        [f"{n} Main St" for n in range(40)],
        ["RM101", "RM102"] * 9,
        ["2.0T", "1.4T"] * 30 + ["3.0D"],
        [f"{year}/{year % 100 + 1:02}" for year in range(2003, 2012)],
    ],
)
def test_what_is_not_plainly_one_quantity_stays_text(column, cells):
    assert column(cells) == cells


def test_a_bare_number_among_units_is_refused_unless_the_column_is_declared_numeric(column):
    cells = [f"{amount}k" for amount in AMOUNTS] + ["950"]
    with pytest.raises(DataError, match=r"line 31.*a number in 'k', got '950'"):
        column(cells)
    assert column(cells, "number") == [*AMOUNTS, 950]
    assert column(["Room 1", "Room 2"], "number") == [1, 2]
    with pytest.raises(DataError, match=r"line 3.*'12'"):
        column(["10%", "12"], "number")


def test_a_unit_may_be_singular(column):
    assert column(["1 day", *(f"{n} days" for n in range(2, 30))]) == list(range(1, 30))


def test_a_point_beside_small_whole_numbers_could_group_thousands(column):
    with pytest.raises(DataError, match=r"'2.480' .* decimal="):
        column(["2.480", "-912", "7"], delimiter="\t")
    assert column(["2.480", "7"], delimiter="|", decimal=",") == [2480, 7]
    for cells in (["2.480", "1.100"], ["2.480", "1500"], ["2.480", "0"], ["2.480", "7", "0.125"]):
        assert column(cells, delimiter="\t") == list(map(float, cells))


@pytest.mark.parametrize("cell", ["(0.5, -1)", "{0.5,-1}", "[0.5 -1]"])
def test_a_vector_may_have_any_brackets(column, cell):
    assert column([cell, ""]) == [[0.5, -1], None]


@pytest.mark.parametrize(
    "pattern",
    [
        *("%d%b%Y", "%d%b%y", "%d-%m-%y", "%m-%d-%y", "%b %d %Y", "%d. %B %Y", "%Y-%b-%d", "%m.%d.%Y"),
        *("%A, %B %d, %Y", "%a %d/%m/%Y", "%Y年%m月%d日", "%d/%b/%Y:%H:%M:%S +0000", "%d%b%Y:%H:%M:%S"),
        *("%a %b %d %H:%M:%S UTC %Y", "%B %d, %Y at %I:%M %p", "%H:%M %d.%m.%Y"),
    ],
)
def test_a_dates_format_is_found_from_its_cells(column, small_chunks, pattern):
    assert column([day.strftime(pattern) for day in DAYS]) == DAYS


@pytest.mark.parametrize("pattern", ["%Y-%m", "%m/%Y", "%B %Y", "%YM%m"])
def test_a_month_is_its_first_day(column, pattern):
    assert column([day.strftime(pattern) for day in DAYS]) == [day.replace(day=1) for day in DAYS]


def test_ordinals_and_dotted_days(column):
    assert column(["1st Sept 2021", "22nd Oct 2021"]) == [datetime(2021, 9, 1), datetime(2021, 10, 22)]
    assert column(["01.02.2021"]) == [datetime(2021, 2, 1)]


@settings(max_examples=30)
@given(
    st.lists(st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)), min_size=1, max_size=5),
    st.integers(-48, 56),
    st.sampled_from(["%Y-%m-%d %H:%M:%S.%f %z", "%a, %d %b %Y %H:%M:%S.%f GMT%z (Local)"]),
)
def test_an_offset_is_taken_off_wherever_it_stands(column, moments, quarters, pattern):
    zone = timezone(timedelta(minutes=15 * quarters))
    assert column([m.replace(tzinfo=UTC).astimezone(zone).strftime(pattern) for m in moments]) == moments


def test_a_short_year_that_seems_to_come_first_is_asked_about(column):
    cells = [day.strftime("%y/%m/%d") for day in DAYS]
    with pytest.raises(DataError, match=r"year first or last.*date_format='%y/%m/%d'"):
        column(cells)
    assert column(cells, date_format="%y/%m/%d") == DAYS
    months = [datetime(year, 6, 1) for year in range(2001, 2023)]
    assert column([month.strftime("%d-%b-%y") for month in months]) == months


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y-%d-%m", "day %j of %Y", "%d.%m.%Y %H.%M", "%Y-%m-%d_%H%M"])
def test_a_given_format_overrules_every_guess(read, pattern):
    text = "x,n,iso\n" + "".join(f"{day.strftime(pattern)},2023111,2020-01-02T00:00\n" for day in DAYS)
    found = read(text, date_format=pattern)
    assert found == {"x": DAYS, "n": [2023111] * 40, "iso": [datetime(2020, 1, 2)] * 40}


@pytest.mark.parametrize("pattern", ["dd/mm/yyyy", "%d.%m.", "%Y %Y", "%Q", "%Y-W%W"])
def test_a_pattern_that_reads_no_date_is_refused(read, pattern):
    with pytest.raises(PolylogitError, match="date_format is a strptime pattern"):
        read("x\n1\n", date_format=pattern)
