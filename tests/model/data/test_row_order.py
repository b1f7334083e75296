"""Rows in, answers out: no line is taken for a header, cut or passed over, so that later answers move up."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import train
from polylogit.errors import DataError
from polylogit.schema.csv_rows import read_lines

RANDOM = np.random.default_rng(0)
LABELS = ["spam", "ham", "ham"] * 20
TEXTS = [f"{'win a prize' if y == 'spam' else 'see you at lunch'} n{at}" for at, y in enumerate(LABELS)]
SIZES = (RANDOM.normal(size=(60, 2)) + np.equal(LABELS, "spam")[:, None]).round(2)
TABLE = pd.DataFrame(SIZES, columns=["a", "b"]).assign(y=LABELS)


def quick(data, label=None, **options):
    return train(data, label, alpha=0.01, folds=0, **options)


def lines(cells):
    return "".join(f"{cell}\n" for cell in cells)


@pytest.fixture(scope="module", params=[True, False], ids=["named", "unnamed"])
def text_model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "texts.csv"
    pd.DataFrame({"text": TEXTS, "y": LABELS}).to_csv(path, index=False, header=request.param)
    return quick(path, 2)


@pytest.mark.parametrize(
    "texts",
    [
        ["prize"],
        ["text me at", "see you then"],
        ["win", "lunch", "prize"],
        ["win prize", "see lunch", "a prize"],
        ["win, a prize", "see you, at lunch"],
        ["win 1,000 now", "see you"],
        ["win; now", "lunch; later"],
        ["# win a prize", "see you"],
    ],
)
def test_each_line_is_one_text(text_model, write, texts):
    assert_allclose(text_model.predict_proba(write(lines(texts))), text_model.predict_proba(texts))


@pytest.mark.parametrize("name", ["message", "Question", "review_text"])
def test_another_name_above_texts_is_asked_about(text_model, write, name):
    with pytest.raises(DataError) as caught:
        text_model.predict(write(lines([name, *TEXTS[:2]])))
    assert caught.value.code == "ambiguous_header"
    with pytest.raises(DataError) as caught:
        read_lines(text_model.predictor.schema, [[name], TEXTS[:1]])
    assert caught.value.code == "ambiguous_header"
    with pytest.warns(UserWarning, match="no word that the model knows"):
        assert len(text_model.predict(write(lines([name])))) == 1


def test_lines_that_could_be_two_columns_are_refused(text_model, write):
    with pytest.raises(DataError, match="which is no class"):
        text_model.predict(write("7,win a prize\n8,see you\n"))


def test_a_model_of_one_column_takes_bare_values(text_model):
    expected = text_model.predict_proba([[text] for text in TEXTS])
    for rows in (TEXTS, tuple(TEXTS), pd.Series(TEXTS), np.array(TEXTS)):
        assert_allclose(text_model.predict_proba(rows), expected)
    model = quick(TABLE[["a", "y"]], "y")
    for rows in (list(TABLE.a), TABLE.a, TABLE.a.to_numpy()):
        assert_allclose(model.predict_proba(rows), model.predict_proba(TABLE))


@pytest.mark.parametrize("first", ["spam", "rare"])
@pytest.mark.parametrize("header", [[], ["label"], ["outcome"]])
@pytest.mark.parametrize(
    "rows", [lines(TEXTS), lines(["text", *TEXTS]), TABLE[["a", "b"]].to_csv(index=False)]
)
def test_labels_pair_with_rows_whichever_has_a_header(write, rows, header, first):
    model = quick(write(rows), labels=write(lines([*header, first, *LABELS[1:]]), "labels.txt"))
    assert model.metrics["rows"] == len(LABELS)
    assert model.classes == sorted({first, *LABELS})


def test_the_labels_count_shows_that_a_first_word_is_no_header(write):
    words = ["mauve"] + ["red", "blue"] * 29 + ["red"]
    assert quick(write(lines(words)), labels=LABELS).metrics["rows"] == len(LABELS)


@pytest.mark.parametrize("names", [["1990", "2000"], ["0", "1"], ["0.5", "1.5"]])
def test_names_that_are_numbers_are_a_header(write, names):
    table = TABLE.set_axis([*names, "y"], axis=1)
    model = quick(table, "y")
    for saved in (table, table[names], table[["y", *names]]):
        for index in (True, False):
            assert_allclose(model.predict_proba(write(saved.to_csv(index=index))), model.predict_proba(SIZES))


@pytest.mark.parametrize("extra", [1, 2])
def test_unnamed_columns_too_many_are_refused(write, extra):
    model = quick(write(TABLE.to_csv(index=False, header=False)), 3)
    wider = pd.DataFrame(np.hstack([RANDOM.normal(size=(60, extra)), SIZES]))
    for rows in (write(wider.to_csv(index=False, header=False)), wider):
        with pytest.raises(DataError, match="The model takes 2") as caught:
            model.predict(rows)
        assert caught.value.code == "wrong_width"


def test_a_header_is_passed_over_where_training_had_none(write):
    model = quick(SIZES, labels=LABELS)
    assert_allclose(
        model.predict_proba(write(TABLE[["a", "b"]].to_csv(index=False))), model.predict_proba(SIZES)
    )


@pytest.mark.parametrize("had_header", [True, False])
def test_other_names_above_categories_are_asked_about(write, had_header):
    levels = pd.DataFrame(np.where(SIZES > 0, ["red", "round"], ["blue", "square"]), columns=["hue", "shape"])
    model = quick(write(levels.assign(y=LABELS).to_csv(index=False, header=had_header)), 3)
    with pytest.raises(DataError) as caught:
        model.predict(write(levels.set_axis(["colour", "pattern"], axis=1).to_csv(index=False)))
    assert caught.value.code == "ambiguous_header"


def test_a_frames_default_names_are_a_header_where_no_row_could_be_so(write):
    counts = RANDOM.integers(5, 50, size=(60, 3))
    model = quick(counts, labels=LABELS)
    assert len(model.predict(write(pd.DataFrame(counts).to_csv(index=False)))) == len(counts)


def test_lengths_make_no_label_of_a_header(write):
    for header, blank in (("Outcome", []), ("outcome", [""])):
        labels = write(lines([header, *LABELS[:30], *blank, *LABELS[31:]]), "labels.txt")
        with pytest.raises(DataError, match="60 rows but 59 labels"):
            quick(SIZES, labels=labels)
    assert quick(SIZES, labels=write(pd.Series(LABELS).to_csv(index=False))).classes == ["ham", "spam"]


def test_lone_numbers_with_decimal_commas_are_one_column(write):
    model = quick(write(TABLE[["a", "y"]].to_csv(index=False, sep=";", decimal=",")), "y")
    assert_allclose(model.predict_proba(write("1,565\n-0,5\n")), model.predict_proba([1.565, -0.5]))


def test_a_header_below_notes_of_its_width_is_asked_about(write):
    model = quick(pd.DataFrame({"text": TEXTS, "y": LABELS}), "y")
    with pytest.raises(DataError, match=r"line 2 .*skip_rows="):
        model.predict(write("Export\ntext\nwin a prize\n"))


def test_a_row_of_units_is_passed_over_only_if_training_had_one(write):
    text = TABLE.to_csv(index=False).replace("\n", "\nkg,cm,\n", 1)
    with pytest.raises(DataError, match="line 2, column 'a': expected a number, got 'kg'"):
        quick(TABLE, "y").predict(write(text))
    with pytest.warns(UserWarning, match="further header row"):
        assert len(quick(write(text), "y").predict(write(text))) == len(TABLE)


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_a_row_of_empty_cells_keeps_its_place(tmp_path, names, suffix):
    rows = TABLE[names].mask(TABLE.index.to_series().isin([0, 7, 8] if suffix == "xlsx" else [0, 7, 8, 59]))
    path = tmp_path / f"rows.{suffix}"
    if suffix == "xlsx":
        rows.to_excel(path, index=False)
    else:
        rows.to_csv(path, index=False, sep="\t" if suffix == "tsv" else ",")
    model = quick(path, labels=LABELS)
    assert_allclose(model.predict_proba(path), quick(rows, labels=LABELS).predict_proba(rows), atol=1e-6)


def test_an_empty_label_keeps_its_place(write):
    labels = pd.Series(LABELS).mask(TABLE.index == 4)
    with pytest.warns(UserWarning, match="1 row has no label"):
        model = quick(SIZES, labels=write(labels.to_csv(index=False, header=False)))
    assert_allclose(model.predict_proba(SIZES), quick(TABLE.drop(4), "y").predict_proba(SIZES), atol=1e-6)


def test_blank_lines_and_empty_rows_below_the_table_are_no_rows(write):
    model = quick(TABLE, "y")
    expected = model.predict_proba([[1, 2], [None, None], [3, 4]])
    assert_allclose(model.predict_proba(write("a,b\n\n1,2\n  \n,\n3,4\n,\n\n,\n")), expected)
    assert len(quick(TABLE[["a", "y"]], "y").predict(write('a\n1\n\n  \n""\n2\n\n'))) == 3


def test_a_repeated_name_is_numbered_as_pandas_has_it(write):
    path = write(TABLE.set_axis(["a", "a", "y"], axis=1).to_csv(index=False))
    model = quick(path, "y")
    assert model.predictor.schema.names == list(pd.read_csv(path))[:2] == ["a", "a.1"]
    assert_allclose(model.predict_proba(path), quick(TABLE, "y").predict_proba(TABLE), atol=1e-6)
    with pytest.raises(DataError, match="more than one column 'a'"):
        quick(TABLE[["a", "y"]], "y").predict(path)


def test_single_quotes_are_named_and_an_option_that_was_given_is_not(write):
    rows = [f"{y};{text}" for y, text in zip(LABELS, TEXTS, strict=True)]
    with pytest.raises(DataError, match=r"line 61: .* single quotes"):
        quick(write(lines([*rows, "ham;'yes; at noon'"])), 1)
    with pytest.raises(DataError, match=r"line 61: .* or pass delimiter= or skip_rows= if"):
        quick(write(lines([*rows, "ham;yes; at noon"])), 1, quotes=False)


def test_a_fault_has_its_row_whatever_stands_above_it(write):
    with pytest.raises(DataError, match="line 6") as caught:
        quick(TABLE, "y").predict(write("# new rows\nb,a\n1,2\n\n,\n3,x\ny,4\n"))
    assert (caught.value.code, caught.value.row, caught.value.column) == ("not_a_number", 2, "a")
