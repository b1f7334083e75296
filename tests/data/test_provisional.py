"""Rows for a model are read in one pass where they can be, with the outcome that two passes give."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.data.columns import read_tables
from polylogit.data.options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError
from polylogit.rows.local import LocalRows


@pytest.mark.parametrize(
    ("kind", "cells", "passes"),
    [
        ("number", ["1", "NA", "."], 1),
        ("number", ["1.5", "1.250", ""], 1),
        ("date", ["2024-03-04", "2024-03-05 10:00"], 1),
        ("number", ["1.250"], 2),
        ("number", ["1,5"], 2),
        ("date", ["25/03/2024"], 2),
    ],
)
def test_the_input_is_read_twice_only_if_a_cell_needs_it(tmp_path, kind, cells, passes):
    (tmp_path / "rows").write_text("x,y\n" + "".join(f'"{cell}",a\n' for cell in cells))
    source = open_source(tmp_path / "rows", ReadOptions(header=True))
    started = []

    def part():
        started.append(True)
        return source.parts[0]()

    list(read_tables(LocalRows([part]), source, {"x": kind}, {}))
    assert len(started) == passes


def test_a_later_chunk_settles_the_decimal_mark_of_an_earlier_one(read, small_chunks):
    text = "x;y\n" + "7;a\n" * 100 + "1.250;a\n" * 100 + "2,5;a\n"
    assert read(text, {"x": "number", "y": "string"}, formats={})["x"] == [7] * 100 + [1250] * 100 + [2.5]


def test_a_cell_that_was_read_already_is_refused_if_later_ones_outvote_it(read, small_chunks):
    text = "x;y\n1.5;a\n" + "7;a\n" * 2000 + "2,5;a\n" * 2
    with pytest.raises(DataError, match=r"line 2, column 'x': '1.5' is not .* with a decimal comma"):
        read(text, {"x": "number", "y": "string"}, formats={})


numbers = st.sampled_from(["7", "", ".", "1.5", "1.250", "1,250", "2,5", "1,200.5", "inf", "x"])
dates = st.sampled_from(["2024-03-04", "2024-3-4", "", "03/04/2024", "25/03/2024"])


@given(st.lists(st.tuples(numbers, dates), min_size=1, max_size=3), st.sampled_from(";\t"))
def test_one_pass_gives_the_values_or_the_refusal_that_two_give(read, runs, delimiter):
    text = "x;y;z\n" + "".join(f"{number};{date};a\n" * 4 for number, date in runs)

    def outcome(formats):
        try:
            kinds = {"x": "number", "y": "date", "z": "string"}
            return read(text.replace(";", delimiter), kinds, formats=formats, header=True)
        except DataError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polylogit.data.limits.CHUNK_ROWS", 2)
        assert outcome(formats={}) == outcome(formats=None)
