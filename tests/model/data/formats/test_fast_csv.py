"""Whichever splitter takes a text block, it finds the rows and lines that the csv module does."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polylogit.data.formats import fast_csv
from polylogit.data.formats.text_blocks import TextBlock
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError


def by_csv_module(text, delimiter=","):
    """Each row by the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    line = 1
    for row in reader:
        rows[line] = row
        line = reader.line_num + 1
    return rows


def rows_of(positions, columns):
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return {place: [cell.strip() for cell in row] for place, row in zip(positions, rows, strict=True)}


def quoted(cell):
    return '"' + cell.replace('"', '""') + '"'


bare_cells = st.text("ab é\\'", max_size=4)
quoted_cells = st.text('a ,;\t"\né', max_size=6).map(quoted)
loose_cells = st.sampled_from(['5" pipe', ' "a"', '"a" ', '"a"b', 'a""'])
regular_rows = st.lists(bare_cells | quoted_cells, min_size=3, max_size=3)
loose_rows = st.tuples(bare_cells, loose_cells, bare_cells)


@settings(max_examples=150)
@given(
    rows=st.lists(st.one_of(*[regular_rows] * 4, loose_rows, st.just([])), min_size=5, max_size=30),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    chunk_bytes=st.sampled_from([1, 100, 10_000]),
)
def test_a_file_has_the_rows_and_lines_that_the_csv_module_finds(
    tmp_path_factory, rows, delimiter, ending, chunk_bytes
):
    text = "".join(delimiter.join(row) + ending for row in [["x", "y", "z"], *rows])
    path = tmp_path_factory.getbasetemp() / "regular.csv"
    path.write_bytes(text.encode())
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polylogit.data.limits.CHUNK_BYTES", chunk_bytes)
        patch.setattr("polylogit.data.limits.MIN_CHUNK_ROWS", 1)
        options = ReadOptions(delimiter=delimiter, header=True, skip_rows=0, quotes=True)
        (part,) = open_source(path, options).parts
        for chunk in part():
            found |= rows_of(chunk.origin.positions, chunk.columns.values())
    expected = {line: [cell.strip() for cell in row] for line, row in by_csv_module(text, delimiter).items()}
    assert found == {line: row for line, row in expected.items() if line > 1 and any(row)}


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a", " ", ",", '"', '""', "\n", '"a",b\n', 'a,"\n"\n']), min_size=1))
def test_whatever_arrow_accepts_it_splits_as_the_csv_module_does(pieces):
    text = "".join(pieces) + "\n"
    block = fast_csv.split(TextBlock([text], 1, iter([])), ",", 2)
    if block is not None:
        expected = {line: [cell.strip() for cell in row] for line, row in by_csv_module(text).items() if row}
        assert rows_of(block.positions, block.columns) == expected


def test_arrow_takes_quotes_and_empty_lines_and_reads_only_the_rest_of_the_last_row():
    following = iter(["", 'still ""in""', 'out",4', "next,5"])
    text_block = TextBlock(['"a,""b""", 1\n\n"c\nd",2\ne,3\n"open\n'], 10, following)
    block = fast_csv.split(text_block, ",", 2)
    assert rows_of(block.positions, block.columns) == {
        10: ['a,"b"', "1"],
        12: ["c\nd", "2"],
        14: ["e", "3"],
        15: ['open\n\nstill "in"\nout', "4"],
    }
    assert (text_block.line_count, list(following)) == (9, ["next,5"])


@pytest.mark.parametrize("text", ['a, "b"\n', 'a,"b"c\n', 'a,"b\n', "a\n", '\ufeff"a",b\n', "a\0,b\n"])
def test_arrow_is_not_given_what_it_could_read_differently(text):
    assert fast_csv.split(TextBlock([text], 1, iter([])), ",", 2) is None


def test_a_cell_after_the_separator_that_ends_every_line_is_refused(read, small_chunks):
    with pytest.raises(DataError, match="line 202: expected 2 cells but found 3"):
        read("x,y\n" + "1,a,\n" * 200 + "2,b,c\n")
