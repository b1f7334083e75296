"""How each column of a user's table is taken."""

import numpy as np
import pandas as pd
import pytest

from polylogit import PolylogitError, PolylogitWarning, train
from polylogit.training import classes, column_stats
from polylogit.training import column_choice as chooser
from tests.support.tables import customers, numbers
from tests.support.warning_filters import allows

QUICK = {"alpha": 0.01, "folds": 0}


def columns(frame, label="y", **options):
    return {c.name: c for c in train(frame, label, **QUICK | options).predictor.metadata.columns}


def test_every_kind_is_found_and_ignored_columns_keep_their_position():
    found = columns(customers(), "tier")
    assert {name: column.ignored or column.kind for name, column in found.items()} == {
        "id": chooser.IDENTIFIER,
        "age": "numeric",
        "city": "categorical",
        "member": "categorical",
        "joined": "date",
        "note": "text",
        "taste": "vector",
        "country": "constant",
    }
    assert [name for name, column in found.items() if getattr(column, "indicator", False)] == ["age", "city"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx"])
def test_every_format_gives_the_frames_model(tmp_path, suffix):
    frame, path = customers(), tmp_path / f"rows.{suffix}"
    {
        "csv": lambda: frame.to_csv(path),
        "parquet": lambda: frame.to_parquet(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True, date_format="iso"),
        "xlsx": lambda: frame.to_excel(path),
    }[suffix]()
    expected = train(frame, "tier", **QUICK).predict_proba(frame)
    model = train(path, "tier", **QUICK)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(path), expected, atol=1e-6)


def test_options_name_columns_by_name_case_or_position():
    frame = numbers().assign(zip=lambda f: (f.x0 > 0) + 8000, row=range(120))
    found = columns(frame, "Y", drop=["x1", 1], categorical="zip", numeric=-1)
    assert [(c.name, c.kind, c.ignored) for c in found.values()] == [
        ("x2", "numeric", None),
        ("zip", "categorical", None),
        ("row", "numeric", None),
    ]


@pytest.mark.parametrize(
    ("name", "values", "ignored"),
    [
        ("customer_id", np.arange(120) * 37 + 1000, True),
        ("PassengerId", np.arange(120) + 892, True),
        ("n", np.arange(120)[::-1], True),
        ("code", [f"A{n:04}" for n in range(120)], True),
        ("paid", np.arange(120) * 37 + 1000, False),
        ("year", np.arange(120) + 1900, False),
        ("store_id", np.arange(120) % 7, False),
    ],
)
def test_identifiers(name, values, ignored):
    assert bool(columns(numbers().assign(**{name: values}))[name].ignored) == ignored


def test_a_frames_category_of_numbers_is_categorical_unless_overruled():
    frame = numbers().assign(shop=pd.Categorical([7, 8, 9] * 40))
    assert columns(frame)["shop"].levels == ["7", "8", "9"]
    assert columns(frame, numeric="shop")["shop"].kind == "numeric"


def test_an_identifier_is_used_when_it_is_the_only_column():
    frame = pd.DataFrame({"x": range(60), "y": np.random.default_rng(0).random(60) < np.linspace(0, 1, 60)})
    assert columns(frame)["x"].ignored is None


def test_rare_levels_share_a_term_and_yes_is_true():
    frame = numbers(600).assign(
        shop=["a", "b"] * 298 + ["r1", "r2", "r2", "r3"], paid=["yes", "no", "TRUE", "yes", "No", "no"] * 100
    )
    found = columns(frame)
    assert found["shop"].term_levels == ["a", "b", "(rare)"]
    assert found["paid"].levels == ["no", "yes"]


def test_without_a_penalty_the_base_is_the_commonest_level_or_the_one_named():
    frame = numbers().assign(shop=["b", "a", "b", "c"] * 30)
    assert columns(frame, alpha=0)["shop"].term_levels == ["a", "c"]
    assert columns(frame, alpha=0, base={"shop": "C"})["shop"].term_levels == ["b", "a"]


def test_a_column_of_ones_stands_in_for_the_intercept():
    frame = numbers()
    plain = train(frame, "y", alpha=0, folds=0)
    by_hand = train(frame.assign(one=1), "y", alpha=0, folds=0, intercept=False)
    assert by_hand.metrics["log_likelihood"] == pytest.approx(plain.metrics["log_likelihood"], rel=1e-10)


def test_a_weight_of_three_is_three_rows_and_zero_is_none():
    frame = customers(90).drop(columns="id")
    frame["note"] = frame.note.str.rstrip("0123456789")  # a word of one row is left out, whatever its weight
    weights = np.arange(90) % 4
    weighted = train(frame.assign(n=weights), "tier", weight="n", text="note", **QUICK)
    repeated = train(frame.loc[frame.index.repeat(weights)], "tier", text="note", **QUICK)
    assert weighted.metrics["objective"] == pytest.approx(repeated.metrics["objective"], rel=1e-6)


def test_the_model_does_not_depend_on_how_rows_are_chunked(monkeypatch):
    frame = customers(300)
    whole = train(frame, "tier", alpha=0.01)
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 70)
    chunked = train(frame, "tier", alpha=0.01)
    assert chunked.metrics["objective"] == pytest.approx(whole.metrics["objective"], rel=1e-6)
    assert chunked.metrics["validation"] == pytest.approx(whole.metrics["validation"], abs=0.02)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["US", "EU", "None"], ["EU", "None", "US"]),
        (["10", "+1", "-1"], [-1, 1, 10]),
        (["07", "7", "8"], ["07", "7", "8"]),
    ],
)
@allows("model_no_better")
def test_labels_are_integers_or_the_text_as_written(write, labels, expected):
    path = write("x,y\n" + "".join(f"{n % 5},{labels[n % 3]}\n" for n in range(12)))
    assert train(path, "y").classes == expected


@allows("model_no_better")
def test_spellings_of_one_number_stay_separate_labels(write):
    labels = ["01", "1", "1.0"]
    path = write("x,y\n" + "".join(f"{n % 5},{labels[n % 3]}\n" for n in range(12)))
    with pytest.warns(PolylogitWarning, match="spelled almost alike"):
        assert train(path, "y").classes == labels


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(y=f.y.astype(object).where(f.index > 2)), "3 rows have no label"),
        (lambda f: f.assign(refund=f.y * 10 + f.x0.abs()), "follows from one column alone: 'refund'"),
        (lambda f: f.assign(state=f.y.map({0: "u", 1: "v", 2: "w"})), "one column alone: 'state'"),
        (lambda f: f.assign(y=f.y == 0, left=f.x0.where(f.y == 0)), "one column alone: 'left'"),
        (lambda f: f.assign(y=f.y.map({0: "yes", 1: "Yes.", 2: "no"})), "almost alike.*'Yes.', 'yes'"),
        (lambda f: f.assign(sex=["m", "M", "f"] * 40), "'sex', these are separate categories: 'M', 'm'"),
        (lambda f: f.assign(y=f.index // 2), "60 classes in 120 rows"),
        (lambda f: f.assign(mark=[1, 2, 3, 4, 5, "-"] * 20), "'mark' is read as categories.* '-' among"),
        (lambda f: f.assign(user=[{"age": at} for at in f.index]), "'user' holds objects or lists"),
        (lambda f: f.assign(v=[[0.5] * (1 + at % 3) for at in f.index]), "'v' holds objects or lists"),
    ],
)
def test_doubtful_data_is_warned_of(change, message):
    with pytest.warns(PolylogitWarning) as caught:
        model = train(change(numbers()), "y", **QUICK)
    assert pd.Series([str(each.message) for each in caught]).str.contains(message).any()
    assert model.metrics["warnings"] == [each.message.with_flags() for each in caught]


def test_rows_sorted_by_label_are_no_leak():
    frame = numbers().sort_values("y").assign(few=[0] * 119 + [1], some=np.arange(120) % 40)
    assert train(frame, "y", **QUICK).metrics["warnings"] == []


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f, {"label": "yy"}, "no column 'yy'.*'y'"),
        (lambda f: f, {"label": 9}, "no column 9. They count from 1 to 4"),
        (lambda f: f, {"label": None}, "label=.*'x0', 'x1', 'x2', 'y'"),
        (lambda f: f, {"label": "x0"}, "not a classification"),
        (lambda f: f, {"label": numbers().y, "labels": numbers().y}, "given twice"),
        (lambda f: f, {"weight": np.ones(120)}, "weight names one column"),
        (lambda f: f, {"fit_intercept": False}, "no option 'fit_intercept'. The nearest is 'intercept'"),
        (lambda f: f, {"drop": "y"}, "'y' is given for label= and drop="),
        (lambda f: f, {"threshold": 0.3}, "two classes"),
        (lambda f: f, {"reference": 7}, "no class 7. The classes are 0, 1, 2"),
        (lambda f: f, {"base": {"x0": 1}}, "'x0' is not one"),
        (
            lambda f: f.assign(x0=1 - f.index),
            {"weight": "x0"},
            "row 3, column 'x0': a weight must be 0 or more",
        ),
        (lambda f: f.assign(t="soon"), {"time": "t"}, "dates or numbers"),
        (lambda f: f.assign(y="a"), {}, "only one class, 'a'"),
        (lambda f: f.assign(y=None), {}, "is empty"),
        (lambda f: f[["y"]], {}, "no column to learn from"),
        (lambda f: f[["y"]].assign(k=1), {}, "'k' is constant"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f.assign(x1=f.x1.where(f.index != 4, 1e39)), {}, "row 5, column 'x1'.*float32"),
    ],
)
def test_what_cannot_train_is_refused_with_the_cause(change, options, message):
    with pytest.raises(PolylogitError, match=message):
        train(change(numbers()), **{"label": "y"} | options)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (classes, "MAX_CLASSES", "more classes than the limit"),
        (column_stats, "MAX_LEVELS", "'shop' has more levels than the limit"),
        (chooser, "MAX_WEIGHTS", "more weights than the limit"),
    ],
)
def test_limits(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 3)
    frame = numbers(classes=4 if module is classes else 3).assign(shop=list("abcde") * 24)
    with pytest.raises(PolylogitError, match=message):
        train(frame, "y")


def test_groups_and_time_decide_the_validation_and_are_no_features():
    frame = numbers(200).assign(patient=np.arange(200) // 4, seen=pd.date_range("2024-01-01", periods=200))
    grouped = train(frame, "y", group="patient", drop="seen")
    timed = train(frame, "y", time="seen", drop="patient", terms="linear")
    assert "group" in grouped.metrics["validated_on"]
    assert timed.metrics["validation"]["rows"] == 40
    assert grouped.predictor.schema.names == timed.predictor.schema.names == ["x0", "x1", "x2"]


def test_a_table_of_picture_paths_is_pointed_to_folders():
    frame = pd.DataFrame({"file": [f"photos/{row}.JPG" for row in range(40)], "y": [0, 1] * 20})
    with pytest.raises(PolylogitError, match=r"'file' is an identifier.*a subfolder for each class"):
        train(frame, "y")
