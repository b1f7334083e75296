"""Labels that are joined to any input by a key."""

import numpy as np
import pandas as pd
import pytest

from polylogit import PolylogitWarning, train
from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError, PolylogitError

ROWS = "id,x\n7,1\n007,2\nNA,3\n,4\n8,5\n8,6\n"


@pytest.mark.parametrize(
    "labels",
    [
        "id,y\n8,c\nNA,b\n7,a\n",
        "y;ID\nc;8\nb;NA\na;7\nc;8\n;007\nd;\nd;never\n",
        '{"id": 7.0, "y": "a"}\n{"id": "NA", "y": "b"}\n{"id": 8, "y": "c"}\n',
    ],
)
def test_keys_match_as_text_in_any_order(read, write, small_chunks, labels):
    found = read(ROWS, {"id": "verbatim"}, labels=write(labels, "labels"), on="id")
    assert (found["x"], found["y"]) == ([1, 2, 3, 4, 5, 6], ["a", None, "b", None, "c", "c"])


def test_keys_match_however_their_accents_are_encoded(read, write):
    assert read("id,x\n\u00e9,1\n", labels=write("id,y\ne\u0301,a\n", "labels"), on="id")["y"] == ["a"]


def test_labels_with_no_header_have_the_key_first(read, write):
    found = read("id,x\n1,5\n2,6\n", labels=write("2,0\n1,1\n", "labels"), on="id")
    assert found["label"] == [1, 0]


def test_what_is_left_out_is_said(write):
    source = open_labelled(
        write(ROWS), ReadOptions(on="id"), write("id,y\n8,c\n,a\n9,b\n", "labels"), Expected()
    )
    assert list(map(str, source.warnings)) == [
        "Labels with no key are left out: 1.",
        "Labels whose 'id' is in no row are left out: 1 of 2, such as '9'.",
        "Keys that are in several rows give their label to each: 1, such as '8'. "
        "In training, group='id' keeps those rows in one fold.",
    ]


def test_a_late_label_comes_before_the_rows_own(read, write):
    found = read("id,y\n1,a\n2,a\n3,\n", labels=write("id,y\n2,b\n", "labels"), on="id")
    assert found["y"] == ["a", "b", None]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("id,y\n7,a\n8,a\n7,b\n", "line 4: the key '7' has the label 'b', and 'a' further up"),
        ("id,y\n07,a\n", "The labels have '07', and the rows have '7', '007', 'NA'"),
        ("key,y\n7,a\n", "the labels have no column 'id'"),
        ("id,y,when\n7,a,today\n", "Name the labels' column with label="),
        ('{"id": 1.2345678901234567e18, "y": 1}\n{"id": 1, "y": 1}\n', "line 1, column 'id'.* lost digits"),
    ],
)
def test_a_doubtful_join_is_refused(write, labels, message):
    with pytest.raises(DataError, match=message):
        open_labelled(write(ROWS), ReadOptions(on="id"), write(labels, "labels"), Expected())


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    return pd.DataFrame(
        {
            "order": random.permutation(600)[:60],
            "x": x,
            "y": np.where(x > random.logistic(size=60), "up", "down"),
        }
    )


def test_joined_labels_train_and_score_as_a_column_does(frame):
    rows = frame[["order", "x"]]
    labels = frame.sample(frac=1, random_state=0)
    plain = train(frame[["x", "y"]], "y", alpha=0.1)
    joined = train(
        rows, "y", labels=labels, on="order", test=rows, test_labels=labels[["order", "y"]], alpha=0.1
    )
    assert joined.predictor.schema.names == ["x"]
    assert joined.coefficients() == plain.coefficients()
    assert joined.metrics["test"]["log_loss"] == plain.evaluate(frame)["log_loss"]
    assert plain.evaluate(rows, labels=labels, on="order") == plain.evaluate(frame)
    with pytest.warns(PolylogitWarning, match="30 rows have no label"):
        train(rows, labels=labels[["order", "y"]][:30], on="order", group="order")


def test_options_that_do_not_fit_a_join_are_refused(frame):
    model = train(frame[["x", "y"]], "y", alpha=0.1)
    labels = frame[["order", "y"]]
    for call in (lambda: train(frame, "y", on="order"), lambda: model.evaluate(frame, on="order")):
        with pytest.raises(PolylogitError, match="on needs labels="):
            call()
    with pytest.raises(PolylogitError, match="given for on= and numeric="):
        train(frame, labels=labels, on="order", numeric="order")
    with pytest.raises(DataError, match="has the name of another column"):
        model.evaluate(frame, labels=labels.rename(columns={"y": "x"}), on="order")
    with pytest.raises(DataError, match="the key of on= must stand where training had one"):
        model.evaluate(frame[["order"]].to_numpy(), labels=labels.to_numpy(), on=1)
