"""Codes, short texts, labels and pandas' own types come out as what they are."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import Model, PolylogitWarning, train
from polylogit.errors import DataError
from tests.model.exporting.bare import bare_probabilities

ROWS = 120
RANDOM = np.random.default_rng(0)
GROUP = np.arange(ROWS) % 4
X = (GROUP % 2 + RANDOM.normal(size=ROWS)).round(2)
Y = np.where(GROUP % 2 ^ (RANDOM.random(ROWS) < 0.1), "odd", "even")


def quick(data, label="y", **options):
    return train(data, label, **{"alpha": 1e-3, "folds": 0} | options)


def table(cells):
    return pd.DataFrame({"v": cells, "x": X, "y": Y})


def column(cells, **options):
    return quick(table(cells), **options).predictor.metadata.columns[0]


def chosen(*levels):
    return [levels[group] for group in GROUP]


@pytest.mark.parametrize(
    "cells",
    [
        chosen("00120", "10500", "20100", "30000"),
        chosen("001", "0044", "00353", "49"),
        chosen("2.9.12", "2.10.10", "3.1.11", "3.12.15"),
        [f"{row % 4 + 1}.{row // 10 + 1}.{10 + row % 10}" for row in range(ROWS // 2)] * 2,
        chosen(*range(2**60, 2**60 + 4)),
        chosen(*map(str, range(10**19, 10**19 + 4))),
    ],
)
def test_codes_and_versions_are_categories(cells):
    found = column(cells)
    assert (found.kind, found.ignored) == ("categorical", None)
    assert {*found.levels, *found.rare} == set(map(str, cells))


def test_codes_match_without_their_zeros_in_an_exported_graph(tmp_path):
    rows = table(chosen("00120", "10500", "00007", "30000"))
    model = quick(rows)
    model.export(tmp_path / "e.onnx")
    found = bare_probabilities(tmp_path / "e.onnx", {"v": [str(int(cell)) for cell in rows.v], "x": list(X)})
    assert_allclose(found, model.predict_proba(rows), atol=1e-5)


def test_padded_digits_that_mostly_differ_are_asked_about():
    amounts = [f"{round(500 + 100 * x):06}" for x in X]
    with pytest.raises(DataError, match=r"amounts or codes. Say which with numeric=, categorical= or drop="):
        column(amounts)
    assert column(amounts, numeric="v").kind == "numeric"
    assert column([f"{row:05}" for row in range(ROWS)]).ignored
    assert column(["012", *(str(7 * row % 2000) for row in range(1, ROWS))]).kind == "numeric"


def test_months_with_dots_are_no_versions():
    assert column([f"1.{row % 12 + 1}.{20 + row // 40}" for row in range(ROWS)]).kind == "date"


def test_libsvm_indices_that_are_one_off_are_refused_away_from_the_ends(write):
    def file(first):
        rows = [f"{y} {first + 5}:{x} {first + 9}:{x * x}\n" for x, y in zip(X, Y, strict=True)]
        return write("".join(rows), f"{first}.svm")

    with pytest.raises(DataError) as caught:
        quick(file(1), None).predict(file(0))
    assert caught.value.code == "shifted_indices"


def test_a_clock_at_midnight_is_no_code():
    assert column([f"{row % 24:02}:00" for row in range(ROWS)]).unit == "h:mm"


def test_a_typed_fraction_matches_a_level_by_value_and_its_text_does_not():
    model = quick(table(chosen("1.10", "1.2", "2.0", "x")))
    typed = pd.DataFrame({"v": [1.1, 2.0], "x": 0})
    assert_allclose(model.predict_proba(typed), model.predict_proba([["1.10", 0], ["2", 0]]))
    with pytest.raises(DataError, match=r"'1.1' was not seen"):
        model.predict(typed.astype(str), strict=True)


@pytest.mark.parametrize(
    "cell",
    [
        lambda row: f"{['GROCER', 'CINEMA', 'GARAGE', 'AIRLINE'][row % 4]} {7919 * row % 100_000}",
        lambda row: f"{'abcd'[row % 4]}|{'efghijk'[row % 7]}|{'mnopq'[row % 5]}",
        lambda row: [["жёлтый", "синий", "белый", "серый"][row % 4]],
    ],
)
def test_short_texts_tags_and_lists_of_words_are_text(cell):
    rows = table(list(map(cell, range(ROWS))))
    model = quick(rows)
    text = model.predictor.metadata.columns[0]
    assert (text.kind, text.ignored) == ("text", None)
    assert text.vocabulary[0].isalpha()
    assert_allclose(model.predict_proba(rows.to_dict("records")), model.predict_proba(rows), atol=1e-6)


def test_turkish_in_capitals_gets_the_same_answer():
    model = quick(table(chosen("iyi ürün", "kırık çıktı", "güzel iş", "iade istiyorum")), text="v")
    found = model.predict_proba([["KIRIK ÇIKTI", 0], ["İADE İSTİYORUM", 0]])
    assert_allclose(found, model.predict_proba([["kırık çıktı", 0], ["iade istiyorum", 0]]))


STEPS = RANDOM.integers(0, 400, ROWS)
SHOWN = {
    **{
        frequency: pd.period_range("2021-03-05 10:00", periods=4, freq=frequency)[GROUP]
        for frequency in ("Y", "Q", "Q-MAR", "M", "W", "W-MON", "W-WED", "W-THU", "D", "h", "min", "s")
    },
    "intervals": pd.arrays.IntervalArray.from_breaks([0, 20, 40, 60, 90])[GROUP],
    "left": pd.arrays.IntervalArray.from_breaks([0, 0.5, 1, 1.5, 2], closed="left")[GROUP],
    "durations": pd.to_timedelta(np.array([-90, 61, 90_000, 200_000.5])[GROUP], "s"),
}


@pytest.mark.parametrize("name", SHOWN)
def test_pandas_types_are_read_as_pandas_shows_them(tmp_path, name):
    rows = pd.DataFrame({"x": X + GROUP, "y": SHOWN[name]})
    rows.to_parquet(tmp_path / "rows.parquet")
    for data in (rows, tmp_path / "rows.parquet"):
        assert set(map(str, quick(data).classes)) == set(map(str, rows.y))


def test_they_are_read_so_without_pandas_too(tmp_path):
    pd.DataFrame({"v": SHOWN["intervals"], "x": X, "y": SHOWN["M"]}).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "pandas.py").write_text("raise ImportError")  # which hides the real one
    script = (
        "import json, sys; import polylogit; "
        "m = polylogit.train(sys.argv[1], 'y', folds=0); "
        "print(json.dumps([m.classes[0], m.predictor.schema.example()]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "rows.parquet"],
        capture_output=True,
        check=True,
        cwd=tmp_path,
    )
    label, example = json.loads(done.stdout)
    assert (label, example["v"]) == ("2021-03", "(0, 20]")


@pytest.mark.parametrize(
    "cells",
    [
        SHOWN["M"],
        SHOWN["Q"],
        pd.cut(STEPS, 4),
        pd.to_timedelta(STEPS * 999, "s"),
        pd.to_timedelta(STEPS, "D"),
    ],
)
def test_a_frames_own_csv_and_records_get_its_answers(write, cells):
    rows = table(cells)
    model = quick(rows)
    for same in (write(rows.to_csv()), rows.to_dict("records")):
        assert_allclose(model.predict_proba(same, strict=True), model.predict_proba(rows), atol=1e-6)
    from_csv = quick(write(rows.to_csv()))
    assert_allclose(from_csv.predict_proba(rows), model.predict_proba(rows), atol=1e-4)


@pytest.mark.parametrize("classes", [[False, True], ["10", "9"], [0.5, 1.5], [3, 10]])
@pytest.mark.parametrize("route", ["frame", "parquet", "jsonl", "list", "array", "joined"])
def test_a_typed_label_keeps_its_type(tmp_path, classes, route):
    rows = pd.DataFrame({"x": X, "y": [classes[int(label == "odd")] for label in Y]})
    rows.to_parquet(tmp_path / "parquet")
    rows.to_json(tmp_path / "jsonl", orient="records", lines=True)
    keyed = rows.assign(key=rows.index)
    trained = {
        "frame": lambda: quick(rows),
        "list": lambda: quick(rows[["x"]], None, labels=rows.y.tolist()),
        "array": lambda: quick(rows[["x"]], None, labels=np.array(rows.y.tolist())),
        "joined": lambda: quick(keyed[["key", "x"]], None, labels=keyed[["key", "y"]], on="key"),
    }.get(route, lambda: quick(tmp_path / route))()
    trained.save(tmp_path / "m.onnx")
    model = Model.load(tmp_path / "m.onnx")
    assert list(map(repr, model.classes)) == list(map(repr, classes))
    assert (model.predict(rows) == rows.y).mean() == pytest.approx(model.evaluate(rows, "y")["accuracy"])


@pytest.mark.parametrize("cell", ["NA", "?", "null", "NaN"])
def test_a_label_that_may_be_missing_is_asked_about(cell):
    rows = table(0).assign(y=np.where(GROUP == 3, cell, Y))
    with pytest.raises(DataError) as caught:
        quick(rows)
    assert (caught.value.code, caught.value.column) == ("ambiguous_label", "y")
    assert cell in quick(rows, missing="").classes
    assert quick(table(0)).evaluate(rows)["unlabelled_rows"] == ROWS / 4


@pytest.mark.parametrize(
    "labels",
    [[["a"], ["a", "b"]], [[0, 1], [1, 0]], ["['a']", "['a', 'b']"], ["[1]", "[1, 2]"], [{"a"}, {"b"}]],
)
def test_lists_are_no_labels(labels):
    with pytest.raises(DataError, match="holds lists, and a row has one class"):
        quick(table(0).assign(y=labels * (ROWS // 2)))


@pytest.mark.parametrize("hidden", ["\u200b", "\u200e", "\u2060", "\u00ad", "\u200d"])
def test_what_cannot_be_seen_makes_no_class_and_no_level(hidden):
    clean = table(chosen("red", "blue", "red", "green"))
    marked = clean.assign(
        **{name: clean[name].mask(clean.index % 3 > 0, clean[name] + hidden) for name in "vy"}
    )
    model = quick(marked)
    assert model.classes == ["even", "odd"]
    assert_allclose(model.predict_proba(marked), quick(clean).predict_proba(clean), atol=1e-6)


@pytest.mark.parametrize("other", ["ODD", "Odd.", "odd;", "ｏｄｄ"])
def test_labels_that_are_spelled_almost_alike_are_one_class(other):
    rows = table(0).assign(y=np.where((Y == "odd") & (GROUP == 1) & (X > 1), other, Y))
    with pytest.warns(PolylogitWarning, match="count as one class.*categorical='y' keeps them apart"):
        model = quick(rows)
    assert_allclose(model.predict_proba(rows), quick(table(0)).predict_proba(rows), atol=1e-6)
    assert model.evaluate(rows)["unknown_labels"] == {}
    assert quick(rows, categorical="y").classes == sorted(["even", "odd", other])


@pytest.mark.parametrize("classes", [["A", "a"], ["CO", "Co"], ["None", "none"]])
def test_case_tells_short_codes_apart(classes):
    with pytest.warns(PolylogitWarning, match="separate classes"):
        assert quick(table(0).assign(y=classes * (ROWS // 2))).classes == classes


def commit(folder, version, *actions):
    (folder / "_delta_log").mkdir(exist_ok=True)
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_delta_table_has_only_its_current_rows(tmp_path):
    for name, rows in {"old": 120, "new part": 70, "uncommitted": 5}.items():
        table(0)[:rows].to_parquet(tmp_path / f"{name}.parquet")
    commit(tmp_path, 0, {"metaData": {"configuration": {}}}, {"add": {"path": "old.parquet"}})
    commit(tmp_path, 1, {"remove": {"path": "old.parquet"}}, {"add": {"path": "new%20part.parquet"}})
    for data in (tmp_path, f"{tmp_path}/*.parquet"):
        assert quick(data).metrics["rows"] == 70
    commit(tmp_path, 2, {"add": {"path": "new%20part.parquet", "deletionVector": {"cardinality": 3}}})
    with pytest.raises(DataError, match=r"deletion vectors.*Export it to Parquet"):
        quick(tmp_path)
