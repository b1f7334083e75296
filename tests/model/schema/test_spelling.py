"""One value matches however it is spelled, and values that training told apart stay apart."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit import Model, PolylogitError, train
from polylogit.schema.fields import MISSING, UNSEEN, CategoryField
from polylogit.schema.labels import ClassFinder
from polylogit.schema.schema import Schema
from tests.support.tables import numbers


def level_of(levels, cell):
    validated = Schema([CategoryField(name="x", levels=levels)]).validate([[cell]])
    code = validated.codes[0, 0]
    assert len(validated.warnings) == (code == UNSEEN)
    return {MISSING: "(missing)", UNSEEN: None}[code] if code < 0 else levels[code]


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["1", "2"], [1, 1.0, "1", "1.0", "1.00", " +1", "01", np.int8(1), np.float32(1), Decimal(1)], "1"),
        (["1.0", "2.0"], [1, 1.0, "1", "1.0"], "1.0"),
        (["2.50", "3"], [2.5, "2.50", "2,50"], "2.50"),
        (["3.1", "3.2"], ["3.10", "03.100"], None),
        (["3.10", "3.9"], ["3.1"], None),
        (["0.1", "0.7"], ["0.10000000149011612", 0.10000000149011612, np.float32(0.1)], "0.1"),
        (["0.10000000149011612", "0.5"], ["0.1", 0.1], "0.10000000149011612"),
        (["İzmir", "ılgaz"], ["izmir", "İZMİR", "İz\u200bmir\u200e"], "İzmir"),
        (
            ['{"left": 20, "right": 40}', "a"],
            ["(20, 40]", "[20, 40)", pd.Interval(20, 40)],
            '{"left": 20, "right": 40}',
        ),
        (["100000", "2"], ["1e+05", 1e5], "100000"),
        (["-1", "1"], [-1, "-1.0"], "-1"),
        (["00501", "10001"], [501, "501", "501.0", "0501"], "00501"),
        (["True", "False"], [True, np.True_, 1, 1.0, "1", "yes", "TRUE"], "True"),
        (["0", "1"], [False, "false", "No", 0.0], "0"),
        (["yes", "no", "maybe"], [True, 1], "yes"),
        (["north", "south"], ["'north'", "'North'"], "north"),
        (["'north'", "'south'"], ["north", " NORTH "], "'north'"),
        (["a"], [None, "", " NA ", float("nan"), pd.NA], "(missing)"),
        # What training told apart
        (["00501", "501"], [501, "501", "501.0"], "501"),
        (["00501", "501"], ["00501"], "00501"),
        (["00501", "501"], ["0501"], None),
        (["1", "1.0"], ["1.0"], "1.0"),
        (["1", "true"], [1, 1.0, "1.0"], "1"),
        (["1", "true"], [True, "yes"], "true"),
        (["1.1", "1.10"], ["1.100"], None),
        (["a", "'a'"], ["'A'"], "'a'"),
        # What only looks alike
        (["1", "2", "3"], ["yes", "true"], None),
        (["2000", "1"], ["2E3"], None),
        (["12345678901234567890", "1"], ["12345678901234567891", 12345678901234567891], None),
    ],
)
def test_spellings_of_one_level(levels, cells, expected):
    assert [level_of(levels, cell) for cell in cells] == [expected] * len(cells)


@pytest.mark.parametrize(
    ("levels", "cell"), [(["a"], 3), (["a"], True), (["1", "2"], True), (["1", "2"], float("inf"))]
)
def test_a_number_or_boolean_that_no_level_is_like_is_in_the_wrong_column(levels, cell):
    with pytest.raises(PolylogitError, match="row 0, column 'x': expected a string"):
        level_of(levels, cell)


SPELLINGS = st.from_regex(r"'?(0{0,2}[012](\.0{0,2})?|[Tt]rue|yes|no|[aA])'?", fullmatch=True)


@given(st.lists(SPELLINGS, min_size=2, max_size=8, unique=True))
def test_every_level_and_class_of_training_finds_itself(levels):
    assert [level_of(levels, level) for level in levels] == levels
    assert list(map(ClassFinder(levels).index, levels)) == list(range(len(levels)))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["0.0", "1.0"], ["0", "1"]),
        (["0", "1"], ["0.0", "1.0"]),
        (["False", "True"], ["0", "1"]),
        (["0", "1"], ["FALSE", "TRUE"]),
        (["'no way'", "'way'"], ["no way", "way"]),
        (["07", "08"], ["7", "8.0"]),
    ],
)
def test_labels_that_are_spelled_otherwise_are_scored_alike(trained, given, tmp_path):
    frame = numbers(classes=2)
    for name, labels in (("trained", trained), ("given", given)):
        frame.assign(y=np.array(labels)[frame.y]).to_csv(tmp_path / f"{name}.csv")
    model = train(tmp_path / "trained.csv", "y", test=tmp_path / "given.csv", alpha=0.01, folds=0)
    right = model.predict_proba(frame).argmax(axis=1) == frame.y
    assert model.metrics["test"]["accuracy"] == pytest.approx(right.mean())
    assert model.explain(frame[:1], toward=given[1])[0]["label"] == model.classes[1]


def test_only_a_number_that_was_always_0_or_1_takes_booleans():
    frame = numbers(columns=1).assign(paid=[0, 1] * 60, share=[0, 0.5, 1] * 40)
    model = train(frame, "y", alpha=0.01, folds=0)
    expected = model.predict_proba(frame)
    flagged = frame.assign(paid=frame.paid == 1)
    np.testing.assert_array_equal(model.predict_proba(flagged), expected)
    np.testing.assert_array_equal(model.predict_proba(flagged.to_dict("records")), expected)
    with pytest.raises(PolylogitError, match="column 'share': expected a number, got True"):
        model.predict_proba([[0, 1, True]])


@pytest.mark.parametrize(
    ("trained", "options", "given"),
    [
        ("codes.csv", {"categorical": "grade"}, "codes-float.csv"),
        ("float-label.csv", {}, "int-label.csv"),
        ("flag.csv", {}, "flag01.csv"),
        ("flag01.csv", {}, "flag.csv"),
        ("zip.csv", {"categorical": "zip"}, "zip2.csv"),
        ("single-quoted.csv", {}, "clean.csv"),
        ("clean.csv", {}, "single-quoted.csv"),
    ],
)
@pytest.mark.filterwarnings("ignore:.* no label")
def test_the_reported_cases(public_data, trained, options, given, tmp_path):
    cases = public_data / "../cases"
    train(cases / trained, "result", **options).save(tmp_path / "m.onnx")
    model = Model.load(tmp_path / "m.onnx")
    complete = pd.read_csv(cases / given).notna().all(axis=1)
    found = model.predict_proba(cases / given)
    np.testing.assert_array_equal(found[complete], model.predict_proba(cases / trained)[complete])
    with warnings.catch_warnings(action="error"):
        assert model.evaluate(cases / given)["unknown_labels"] == {}
