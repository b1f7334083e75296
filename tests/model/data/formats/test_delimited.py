import bz2
import csv
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.errors import DataError, PolylogitError

CLEAN = "kind,mass,site\na,1.5,north\nb,,south\na,1200.25,north\nb,-3,south\n"
COLUMNS = {"kind": list("abab"), "mass": [1.5, None, 1200.25, -3], "site": ["north", "south"] * 2}
LINES = CLEAN.splitlines()
BODY = CLEAN.partition("\n")[2]

SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN.replace("kind", '"kind"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": "".join(
        f"  {line}  \n" for line in CLEAN.replace(",,", ",NA,").replace(",", "   ").split("\n")
    ),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "spaces around cells": CLEAN.replace(",", " , "),
    "spaces before quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in LINES),
    "empty rows": "\n" + CLEAN.replace("north\n", "north\n\n   \n,,\n") + ",,\n\n",
    "files joined end to end": "\n".join([*LINES[:2], LINES[0], LINES[2], "\ufeff" + LINES[0], *LINES[3:]]),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "comments": "# Exported: Monday, 9:00\n# Source: field\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "# " + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": LINES[0] + "\n" + BODY.replace("\n", ",\n"),
    "pandas index": "".join(f"{at - 1 if at else ''},{line}\n" for at, line in enumerate(LINES)),
    "pandas index saved twice": "".join(f"{at or 'Unnamed: 0'},{line}\n" for at, line in enumerate(LINES)),
    "R row names": "".join(f'"{at}",{line}\n' if at else f"{line}\n" for at, line in enumerate(LINES)),
    "empty first column": "".join(f",{line}\n" for line in LINES),
    "names in single quotes": "'kind','mass','site'\n" + BODY,
    "question mark": CLEAN.replace(",,", ",?,"),
    "N/A": CLEAN.replace(",,", ",N/A,"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, way):
    assert read(SAVED[way]) == COLUMNS


@pytest.mark.parametrize("text", [BODY, "|a stray line\n" + BODY, BODY.replace("\n", ",\n")])
def test_columns_without_a_header_are_numbered(read, text):
    assert read(text) == dict(zip(["c1", "c2", "c3"], COLUMNS.values(), strict=True))


def test_a_sparse_first_row_of_data_is_not_taken_for_a_title(read):
    assert read("a,,\n" + BODY)["c1"] == list("aabab")


def test_a_table_of_words_has_a_header_unless_its_first_row_recurs(read):
    rows = "x,s\ny,t\nx,t\ny,s\n"
    assert list(read("shape,colour\n" + rows)) == ["shape", "colour"]
    assert read(rows)["c1"] == list("xyxy")


def test_a_header_of_numbers_is_asked_about_unless_a_name_is_known(read):
    text = "400,410,kind\n" + "".join(f"{n},{n + 1},{'ab'[n % 2]}\n" for n in range(30))
    with pytest.raises(DataError, match=r"line 1 .* header=True or header=False"):
        read(text)
    assert list(read(text, header=True)) == list(read(text, hint=["Kind"])) == ["400", "410", "kind"]
    assert len(read(text, header=False)["c1"]) == 31


def test_the_default_names_of_a_data_frame_are_a_header(read):
    assert read("0,1,2\n5.5,1,7\n6.5,0,8\n") == {"0": [5.5, 6.5], "1": [1, 0], "2": [7, 8]}


def test_one_expected_column_is_not_split(read):
    assert read("text\nwell, no\nyes, yes\n", hint=["text"]) == {"text": ["well, no", "yes, yes"]}


def test_options_settle_the_layout(read):
    assert (
        read('A "long:title:here\nx:y:z\n' + CLEAN.replace(",", ":"), delimiter=":", skip_rows=2) == COLUMNS
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(read, encoding):
    data = "kind,n\ncafé,1\n".encode(encoding)
    with pytest.raises(DataError, match="encoding="):
        read(data)
    assert read(data, encoding=encoding)["kind"] == ["café"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1\n" + "a,1,x,2\nb,2,y,3\n" * 2, "line 1: expected 4 cells but found 2"),
        (CLEAN + "a,1\n", "line 6: expected 3 cells but found 2"),
        (CLEAN + '\n"a\nb",1,x\na,1,x,y\n', "line 9: expected 3 cells but found 4"),
        (CLEAN.replace(",south", ',"south', 1), "line 3: a quote opens"),
        (CLEAN.replace(",south", ',"south'), "line 3: a quote opens"),
        (CLEAN + "Total,1198.75,\n", "line 6: this is a totals row"),
        ("\n\n", "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    "option",
    [{"encoding": "hex"}, {"delimiter": "ab"}, {"decimal": ";"}, {"date_order": "x"}, {"skip_rows": -1}],
)
def test_a_wrong_option_is_named(read, option):
    with pytest.raises(PolylogitError, match=next(iter(option))):
        read(CLEAN, **option)


def test_quoted_line_breaks_and_line_numbers_survive_chunk_edges(read, small_chunks):
    text = "note,n\n" + "".join(f'"row {n}\n\nends",{n}\n' for n in range(100))
    assert read(text) == {"note": [f"row {n}\n\nends" for n in range(100)], "n": list(range(100))}
    with pytest.raises(DataError, match=r"line 302, column 'n': .* got 'x'"):
        read(text + "last,x\n")


def test_errors_name_the_limits(read, monkeypatch):
    with pytest.raises(DataError, match="limit is 100,000"):
        read("a," * 100_000 + "a\n")
    for quote in ("", '"'):
        with pytest.raises(DataError, match=r"line 6.*limit of 8 MiB"):
            read(f"{CLEAN}a,1,{quote}{'x' * (9 << 20)}{quote}\n")
    monkeypatch.setattr("polylogit.data.limits.MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(DataError, match="a line is longer than the limit"):
        read(b"x" * (2 << 20))


cell = st.text(alphabet="ab ,;|\t\"\n'é=", max_size=8).map(lambda text: f"<{text}>")


@given(
    st.lists(st.tuples(cell, st.floats(-3e38, 3e38), cell), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_what_the_standard_library_writes_is_read_back(read, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("first", "number", "last"), *rows])
    assert list(zip(*read(text.getvalue(), decimal=".").values(), strict=True)) == rows
