"""No row is lost unseen: to a quote, a comment or a further header row."""

import pytest

from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError

TEXTS = [f"note number {n}" for n in range(30)]
BODY = "".join(f"{n},{n * 2.5},{'ab'[n % 2]}\n" for n in range(30))


def table(texts, delimiter):
    return "".join(delimiter.join(row) + "\n" for row in [("y", "t"), *zip("ab" * 15, texts, strict=True)])


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("last", [5, 28])
@pytest.mark.parametrize("chunks", ["one", "many"])
def test_quotes_that_swallow_whole_rows_are_refused_by_line(read, request, delimiter, last, chunks):
    if chunks == "many":
        request.getfixturevalue("small_chunks")
    texts = [*TEXTS]
    texts[4] = '"Never again'
    texts[last] = 'a nail of 2"'
    text = table(texts, delimiter)
    with pytest.raises(DataError, match=rf"line 6: .* line {last + 2}, .*quotes=False"):
        read(text)
    assert read(text, quotes=False)["t"] == texts
    assert len(read(text, quotes=True)["t"]) == 30 - (last - 4)


def test_an_unclosed_quote_names_the_option(read):
    texts = ['"Hi" she said', '"Never', *TEXTS[2:]]
    with pytest.raises(DataError, match=r"line 3: .*quotes=False"):
        read(table(texts, "\t"))
    assert read(table(texts, "\t"), quotes=False)["t"] == texts


def test_a_letter_of_several_lines_is_one_cell(read):
    letter = "Dear Jo\nThanks, and more\nYours, Al"
    assert read(table([f'"{letter}"', *TEXTS[1:]], ","))["t"] == [letter, *TEXTS[1:]]


def test_quotes_may_be_escaped_with_a_backslash(read):
    cells = [r'"say \"hi\", Al"', r'"5\""', r'"C:\dir\"', r"a\b"]
    assert read(table(cells + TEXTS[4:], ","))["t"][:4] == ['say "hi", Al', '5"', "C:\\dir\\", r"a\b"]


@pytest.mark.parametrize(
    "further",
    [["s,m/s,"], ["[h],,"], ["How old are you?,How far?,Which?", '"{""id"":1}","{""id"":2}","{""id"":3}"']],
)
def test_further_header_rows_are_left_out_by_line(read, write, further):
    text = "\n".join(["t,v,y", *further, BODY])
    assert read(text) == read("t,v,y\n" + BODY)
    warnings = open_source(write(text), ReadOptions()).warnings
    assert len(warnings) == len(further)
    assert "line 2 is left out as a further header row" in str(warnings[0])


def test_a_row_of_questions_above_categories_is_named_and_kept(write):
    text = "q1,q2\nDo you agree?,And now?\n" + "yes,no\nno,yes\n" * 20
    (warning,) = open_source(write(text), ReadOptions()).warnings
    assert "line 2 is read as data" in str(warning)


@pytest.mark.parametrize("first", ["unknown,2.5,a", "unknown,unknown,a"])
def test_a_first_row_with_a_stray_word_is_no_header(read, first):
    with pytest.raises(DataError, match=r"line 2.*'unknown'"):
        read(f"t,v,y\n{first}\n{BODY}")


@pytest.mark.parametrize(
    "top", ["# run 4, bench 2, night\nt,v,y\n", "// a,b,c\n#d,e,f\nt,v,y\n", "# by, the, lab\n# t,v,y\n"]
)
def test_a_comment_as_wide_as_the_table_is_no_header(read, top):
    assert read(top + BODY) == read("t,v,y\n" + BODY)


def test_numpys_header_names_the_columns_unless_they_are_asked_for_by_number(read):
    text = "# made by hand\n# t v y\n" + BODY.replace(",", " ")
    assert read(text) == read("t,v,y\n" + BODY)
    assert list(read(text, hint=["c3"])) == ["c1", "c2", "c3"]
    assert list(read("#,v,y\n" + BODY)) == ["#", "v", "y"]


def test_rows_that_start_like_comments_are_data(read):
    rows = [f"# tag {n},{n}.5,a\n" for n in range(4)] + [f"tag {n},{n}.5,a\n" for n in range(4)]
    assert len(read("".join(rows))["c1"]) == 8


def test_comments_do_not_choose_the_delimiter_or_the_width(read):
    assert read("# a few words here\n" * 50 + "# t v y\n" + BODY) == read("t,v,y\n" + BODY)


def test_a_rough_number_in_the_first_row_is_data_and_header_keeps_any_row(read):
    assert read("t,y\n6+,\n1,a\n2,b\n3,a\n4,b\n", {"t": "string"})["t"][0] == "6+"
    assert read("t,y\nkg,\n1,a\n2,b\n3,a\n4,b\n", {"t": "string"}, header=True)["t"][0] == "kg"


@pytest.mark.parametrize("delimiter", "\t,")
def test_quotes_may_swallow_a_whole_class_or_a_line_of_another_width(read, delimiter):
    rows = [["abc"[n // 10], text] for n, text in enumerate(TEXTS)]
    rows[8][1] = '"Never'
    rows[15][1] = f"one{delimiter}two"
    rows[22][1] = 'a nail of 2"'
    with pytest.raises(DataError, match=r"line 10: .* line 24, .*quotes=False"):
        read("".join(delimiter.join(row) + "\n" for row in [["y", "t"], *rows]))


def test_indented_code_in_a_tab_separated_cell_is_one_cell(read):
    assert read(table(['"def f():\n\treturn 1"', *TEXTS[1:]], "\t"))["t"][0] == "def f():\n\treturn 1"
