from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.errors import DataError

MEASURED = [str(n) for n in range(100)]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1e3", "+2", ".5", "5.", "007"], [1000, 2, 0.5, 5, 7]),
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1.234,5", "1.234", "-0,052"], [1234.5, 1234, -0.052]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1\u00a0234,5", "1'234", "−2"], [1234.5, 1234, -2]),
        (["$1,200.50", "-$3", "4"], [1200.5, -3, 4]),
        (["1", "NA", "?", "N/A", "", "NaN", "null", "#N/A"], [1] + [None] * 7),
    ],
)
def test_numbers(column, cells, numbers):
    assert column(cells) == column(cells, "number") == numbers


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_amounts_are_read_back(column, cents, separators):
    cells = [f"{n / 100:,.2f}".translate(str.maketrans(",.", separators)) for n in cents]
    assert column(cells) == [n / 100 for n in cents]


def test_a_separator_that_could_be_either_is_settled_by_the_file_or_asked_for(column, read):
    for cells in (["1,234", "12"], ["1.234", "12"]):
        with pytest.raises(DataError, match=r"'1.234' could have .* decimal="):
            column(cells)
    assert column(["1,234"], decimal=",") == column(["1.234"], delimiter=",") == [1.234]
    assert column(["1,234"], decimal=".") == column(["1,234"], delimiter=",") == [1234]
    assert read("x;y;z\n1,234;0,5;1.234\n") == {"x": [1.234], "y": [0.5], "z": [1234]}


def test_the_last_chunk_can_settle_a_column(column, small_chunks):
    assert column(["1.234"] * 100 + ["0,5"]) == [1234] * 100 + [0.5]
    assert column(["1"] * 100 + ["a", "b"] * 50) == ["1"] * 100 + ["a", "b"] * 50


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "five", "4"], "line 4, column 'x': expected a number, got 'five'.*categorical="),
        (MEASURED + ["unknown"] * 100, "line 102.*'unknown'"),
        ([*MEASURED, "#DIV/0!", "about 3", "x", "y", "z"], "line 102.*'#DIV/0!'"),
        ([*(f"{n} kg" for n in MEASURED), "3 lb"], "line 102.*a number in 'kg', got '3 lb'"),
        (["1", "inf", "2"], "line 3.*'inf'"),
        (["1", "1e999", "2"], "line 3.*'1e999'"),
        (["1,5", "2,5", "3.5"], "line 4.*decimal comma"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "line 3.*expected a date"),
        (
            ["13/01/2024", "14/01/2024", "01/15/2024", "01/16/2024", "17/01/2024"],
            "line 4.*with the day first",
        ),
        (["[1, 2]", "[3, 4]", "[5]"], "line 4.*list of 2"),
    ],
)
def test_a_stray_cell_is_named_with_its_line(column, cells, message):
    with pytest.raises(DataError, match=message):
        column(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["2", "3", "4", "5more"] * 9,
        ["36 months", "60 months"] * 20,
        MEASURED + [f"PC {n}" for n in range(30)],
        ["true", "false", "yes", "None"],
        ["1.2.3", "1.10.2"],
    ],
)
def test_codes_and_words_stay_text(column, cells):
    assert column(cells) == cells


def test_labels_are_as_written(column):
    labels = ["NA", "EU", "None", "01", "1", "1.0", "?"]
    assert column([*labels, " a ", ""], "verbatim") == [*labels, "a", None]
    assert column(labels, "string") == [None, "EU", "None", "01", "1", "1.0", None]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31",
        "31/01/2024",
        "1/31/2024",
        "1/31/24",
        "31.01.2024",
        "2024/01/31",
        "31 Jan 2024",
        "January 31, 2024",
    ],
)
def test_days(column, cell):
    assert column([cell, "NA"]) == [datetime(2024, 1, 31), None]


def test_times_are_in_utc(column):
    cells = ["2024-01-31T14:05:00Z", "2024-01-31 19:35:00+05:30", "2024-01-31T15:05+0100"]
    moment = [datetime(2024, 1, 31, 14, 5)]
    assert column(cells) == moment * 3
    assert column([cells[0], "2024-01-31 14:05", "1/31/2024 2:05 PM", "1/31/2024 14:05:00"]) == moment * 4
    assert column([cells[1], "1/31/2024 7:35 PM"]) == moment * 2
    with pytest.raises(DataError, match=r"line 5.*needs an offset from UTC"):
        column([*cells, "2024-01-31 14:05"])


def test_day_and_month_order_is_settled_by_the_file_or_the_option(column, read):
    february, january = datetime(2024, 2, 1), datetime(2024, 1, 2)
    with pytest.raises(DataError, match=r"'01/02/2024' .* date_order="):
        column(["01/02/2024"])
    assert column(["01/02/2024"], date_order="dmy") == [february]
    assert column(["01/02/2024", "13/02/2024"])[0] == february
    assert read("x,y\n01/02/2024,01/13/2024\n")["x"] == [january]


def test_vectors(column):
    assert column(["[1, 2.5]", "", "[ 3.  -4e-1]"]) == [[1, 2.5], None, [3, -0.4]]


@pytest.mark.parametrize("kind", [None, "number", "date", "vector", "string", "verbatim"])
def test_an_empty_column_is_missing_as_any_type(column, kind):
    assert column(["", ""], kind) == [None, None]


@pytest.mark.parametrize("kind", ["number", "date", "vector"])
def test_a_word_fits_no_forced_type(column, kind):
    with pytest.raises(
        DataError,
        match=r"line 3, column 'x': expected .* got 'soon'.* leave it empty, or give it as missing=",
    ):
        column(["", "soon"], kind)
