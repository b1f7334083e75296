"""Files and frames put to a trained model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import accuracy_score, log_loss

from polylogit import PolylogitError, PolylogitWarning, train
from tests.support.tables import customers, numbers

FRAME = customers()[["id", "age", "city", "tier", "joined"]]


@pytest.fixture(scope="module")
def model():
    return train(FRAME, "tier", alpha=0.01, folds=0)


@pytest.mark.parametrize(
    "save",
    [
        lambda f: f.to_csv(index=False),
        lambda f: f[f.columns[::-1]].assign(extra="x").to_csv(sep=";", decimal=","),
        lambda f: f.drop(columns=["id", "tier"]).rename(columns=lambda name: f" {name.upper()} ").to_csv(),
        lambda f: f.assign(city=f.city.str.upper() + " ").to_csv(na_rep="N/A"),
        lambda f: f.to_csv(index=False, header=False),
        lambda f: f.drop(columns="tier").to_csv(index=False, header=False),
        lambda f: f.to_csv(date_format="%d/%m/%Y"),
    ],
)
def test_a_file_as_people_save_it_predicts_as_records_do(model, write, save):
    records = FRAME.astype(object).where(FRAME.notna(), None).to_dict("records")
    np.testing.assert_allclose(
        model.predict_proba(write(save(FRAME))), model.predict_proba(records), atol=1e-6
    )


def test_a_column_that_was_empty_in_training_may_be_filled_later():
    model = train(FRAME.assign(remark=None), "tier", alpha=0.01, folds=0)
    filled = FRAME.assign(remark="call back")
    np.testing.assert_array_equal(model.predict_proba(filled.to_dict("records")), model.predict_proba(FRAME))


def test_polars_and_pandas_agree(model):
    np.testing.assert_array_equal(model.predict_proba(pl.from_pandas(FRAME)), model.predict_proba(FRAME))
    assert model.predict_proba(FRAME[:0]).shape == (0, 3)


def test_a_day_and_month_that_one_row_cannot_settle_are_read_as_in_training(write):
    model = train(write(FRAME.to_csv(date_format="%d/%m/%Y")), "tier", alpha=0.01, folds=0)
    expected = model.predict_proba([[0, 30, "Paris", "2021-02-01"]])
    np.testing.assert_array_equal(
        model.predict_proba(write("age,city,joined\n30,Paris,01/02/2021\n")), expected
    )


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_decimal_mark_that_one_row_cannot_settle_is_read_as_in_training(write, delimiter):
    model = train(write(numbers(columns=2).to_csv(sep=delimiter, decimal=",")), "y", alpha=0.01, folds=0)

    def predicted(*cells):
        return model.predict_proba(write(pd.DataFrame([cells], columns=["x0", "x1"]).to_csv(sep=delimiter)))

    expected = model.predict_proba([[1.906, 2]])
    np.testing.assert_array_equal(predicted("1,906", "2"), expected)
    np.testing.assert_array_equal(predicted("1.906", "2.0"), expected)
    if delimiter != ";":
        np.testing.assert_array_equal(predicted("1.906", "2"), expected)
        return
    with pytest.raises(PolylogitError, match="--decimal"):
        predicted("1.906", "2")


def test_with_no_header_a_width_that_could_hold_the_label_is_told_by_its_cells(write):
    frame = numbers()
    model = train(frame, "y", drop="x0", folds=0)
    with pytest.raises(PolylogitError, match="If one is the label, remove it"):
        model.predict_proba(write(frame.drop(columns="x0").to_csv(header=False, index=False)))
    found = model.predict_proba(write(frame.drop(columns="y").to_csv(header=False, index=False)))
    np.testing.assert_allclose(found, model.predict_proba(frame), atol=1e-6)


def test_a_model_of_an_array_takes_columns_by_position():
    frame = numbers()
    x = frame.drop(columns="y")
    model = train(x.to_numpy(), labels=frame.y.tolist(), folds=0)
    np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(x.to_numpy()), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee,city,joined\n1,Paris,2020-01-01\n", "needs a column 'age'.*nearest is 'agee'"),
        (
            "age,city,joined\n1,Paris,2020-01-01\n\nold,Paris,2020-01-01\n",
            "line 4, column 'age': expected a number, got 'old'",
        ),
        ("age,city,joined\n1e39,Paris,2020-01-01\n", "line 2, column 'age'.*float32"),
        ("1,2\n3,4\n", "2 columns, and no header .* The model takes 4"),
    ],
)
def test_a_fault_is_named_by_its_position_in_the_file(model, write, text, message):
    with pytest.raises(PolylogitError, match=message):
        model.predict_proba(write(text))


def test_unseen_categories_are_told_once_a_column(model):
    with pytest.warns(PolylogitWarning, match="row 1, column 'city'.*'Oslo'.*200 such rows") as caught:
        model.predict_proba(FRAME.assign(city="Oslo"))
    assert len(caught) == 1


def test_test_metrics_are_scikit_learns_and_an_unknown_label_is_wrong():
    test = customers(seed=1)[FRAME.columns]
    written = test.assign(tier=["platinum"] * 4 + [None] + test.tier[5:].str.upper().tolist())
    with pytest.warns(PolylogitWarning, match="'platinum', in 4 of 199 rows"):
        model = train(FRAME, "tier", test=written, alpha=0.01, folds=0)
    known, figures = test[5:], model.metrics["test"]
    assert figures["accuracy"] == pytest.approx(accuracy_score(known.tier, model.predict(known)) * 195 / 199)
    assert figures["log_loss"] == pytest.approx(log_loss(known.tier, model.predict_proba(known)), rel=1e-5)
    assert (figures["unknown_labels"], figures["unlabelled_rows"]) == ({"platinum": 4}, 1)


def test_the_stored_threshold_decides_and_can_be_overridden():
    frame = numbers(classes=2)
    model = train(frame, "y", threshold=0.2, test=frame, folds=0)
    second = model.predict_proba(frame)[:, 1]
    np.testing.assert_array_equal(model.predict(frame), second >= 0.2)
    np.testing.assert_array_equal(model.predict(frame, threshold=0.9), second >= 0.9)
    assert model.metrics["test"]["accuracy"] == pytest.approx(((second >= 0.2) == frame.y).mean())


def test_a_libsvm_model_takes_files_records_and_frames(write):
    path = write("1 1:0.5 7:1\n-1 2:1\n1 7:2\n-1 2:0.5 50000000:1\n", "rows.svm")
    model = train(path)
    records = [{"1": 0.5, "7": 1}, {"2": 1}, {"7": 2}, {"2": 0.5, "50000000": 1}]
    assert model.predict(records).tolist() == [1, -1, 1, -1]
    np.testing.assert_array_equal(model.predict_proba(path), model.predict_proba(records))
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame(records)), model.predict_proba(records))
    matrix, _ = load_svmlight_file(path)
    np.testing.assert_array_equal(model.predict_proba(matrix), model.predict_proba(records))
    with pytest.raises(PolylogitError, match=r"a matrix of 50000000 columns, got shape \(4, 7\)"):
        model.predict_proba(matrix[:, :7])


def test_a_libsvm_model_says_what_it_takes_in_place_of_a_table(write):
    model = train(write("1 1:0.5 3:1\n-1 2:1\n", "rows.svm"), alpha=0.1)
    with pytest.raises(PolylogitError, match="index:value pairs, or columns that are named by index"):
        model.predict_proba(write("0.5,0,1\n0,1,0\n"))
