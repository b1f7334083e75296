import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from polylogit import train
from polylogit.data.inputs import ModelInput
from polylogit.metrics.drift import DriftMonitor
from polylogit.scoring.assessment import measure_drift


def drift(model, rows):
    return measure_drift(model.predictor, ModelInput(model.predictor.schema, rows))


def flagged(found):
    return [each["name"] for each in found["features"] if each["drifted"]]


def monitor(model):
    return DriftMonitor(model.predictor.metadata, model.predictor.featurizer)


def summarise(model, batch, kept=slice(None)):
    inputs = model.predictor.schema.validate(batch)[kept]
    return monitor(model).summarise(inputs, model.predictor.probabilities(inputs))


@pytest.mark.parametrize("rows", [1, 10, 100, 300, 5000])
def test_rows_like_training_flag_nothing(everything, table, rows):
    for seed in range(1, 2 + 1000 // max(rows, 100)):
        found = drift(everything, table(rows, seed))
        assert (found["rows"], found["drifted"], found["enough_rows"]) == (rows, False, rows >= 100)
    assert [each["name"] for each in found["features"]] == [n for n in table(1, 0) if n not in ("one", "y")]


def test_many_columns_and_few_rows_flag_nothing():
    random = np.random.default_rng(0)
    model = train(random.normal(size=(150, 1000)), labels=np.arange(150) % 2, alpha=1, folds=0)
    for rows in (100, 150, 2000):
        assert flagged(drift(model, random.normal(size=(rows, 1000)))) == []


CHANGES = {
    "size": lambda values: values + 1,
    "colour": lambda values: values.replace("red", "blue"),
    "patchy": lambda values: values.fillna(0),
    "shape": lambda values: values.fillna("flat"),
    "stamp": lambda values: values + 100,
    "day": lambda values: values + pd.Timedelta(days=100),
    "shop": lambda values: values.mask(values.index % 2 == 0, "s7"),
    "note": lambda values: values.str.replace("card", "carte"),
    "place": lambda values: [[a, b, 3 * c] for a, b, c in values],
}


@pytest.mark.parametrize("column", CHANGES)
def test_a_change_flags_its_column_and_no_other(everything, table, column):
    rows = table(1000, 1)
    rows[column] = CHANGES[column](rows[column])
    assert flagged(drift(everything, rows)) == [column]
    assert flagged(drift(everything, rows[:30])) == []


@pytest.mark.parametrize("column", CHANGES)
def test_missing_cells_are_seen_though_they_are_imputed(everything, table, column):
    rows = table(1000, 1)
    rows.loc[:299, column] = None
    found = drift(everything, rows)
    [feature] = [each for each in found["features"] if each["drifted"]]
    expected = {"training": table(3000, 0)[column].isna().mean(), "observed": rows[column].isna().mean()}
    assert (feature["name"], feature["missing"]) == (column, pytest.approx(expected, abs=1e-6))


def test_an_unseen_category_is_not_taken_for_the_base_level(table):
    model = train(table(1000, 0)[["colour", "y"]], "y", alpha=0, base={"colour": "red"})
    rows = table(1000, 1).replace("red", "mauve")
    [feature] = drift(model, rows)["features"]
    assert feature["drifted"]
    assert feature["unseen"] == {"training": 0, "observed": (rows["colour"] == "mauve").mean()}


def test_the_score_is_the_population_stability_index():
    model = train(pd.DataFrame({"x": [0, 0, 0, 1, 2] * 200, "y": [0, 0, 1, 1, 1] * 200}), "y")
    found = drift(model, pd.DataFrame({"x": [0, 1, 2, 2] * 100}))
    p, q = np.array([0.6, 0.2, 0.2]), np.array([0.25, 0.25, 0.5])
    assert found["features"][0]["score"] == pytest.approx((q - p) @ np.log(q / p), abs=1e-6)
    assert found["predictions"]["drifted"]
    assert found["predictions"]["classes"][1] == {"label": 1, "training": 0.4, "observed": 0.75}
    assert flagged(drift(model, pd.DataFrame({"x": [0, 0, 0, 1, 200] * 100}))) == ["x"]


def test_float32_rows_fall_in_the_bins_of_their_float64_selves():
    x, y = load_digits(return_X_y=True)
    model = train(x / 10 + y[:, None] - y[:, None], labels=y, alpha=0.01, folds=0)
    found = monitor(model).compare(summarise(model, (x / 10).astype(np.float32)), len(x))
    assert max(each["score"] for each in found["features"]) == 0


def test_a_weight_counts_as_that_many_rows(table):
    rows = table(2000, 0)[["size", "y"]].assign(count=lambda rows: 1 + 4 * (rows["size"] > 1))
    model = train(rows, "y", weight="count", alpha=0.01)
    assert flagged(drift(model, rows)) == ["size"]
    assert not drift(model, rows.loc[rows.index.repeat(rows["count"])])["drifted"]


def test_libsvm_indices_are_features(tmp_path):
    def write(name, scale):
        values = np.random.default_rng(scale).random((400, 2)).round(3)
        lines = [f"{int(a > b)} 3:{a}" + f" 9:{scale * b}" * bool(b > 0.5) for a, b in values]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    assert flagged(drift(train(write("train.libsvm", 1), alpha=0.01), write("new.libsvm", 2))) == ["9"]


@given(cut=st.integers(0, 40), seed=st.integers(0, 9))
def test_summaries_merge_and_do_not_depend_on_the_form_of_the_rows(everything, table, cut, seed):
    frame = table(40, seed).astype({"day": str}).drop(columns="y")
    frame.loc[:5, ["size", "colour", "day"]] = None
    records = frame.to_dict("records")
    whole = summarise(everything, {name: frame[name].tolist() for name in frame})
    parts = summarise(everything, records[:cut]) + summarise(
        everything, [list(r.values()) for r in records[cut:]]
    )
    early = np.arange(40) < cut
    masked = summarise(everything, records, kept=early) + summarise(everything, records, kept=~early)
    for other in (parts, masked):
        np.testing.assert_array_equal(other.signals.counts, whole.signals.counts)
        np.testing.assert_array_equal(other.predicted.counts, whole.predicted.counts)


@pytest.mark.slow
def test_evaluate_needs_no_labels_for_drift(everything_file, table, command, tmp_path):
    rows = table(500, 1).assign(size=lambda rows: rows["size"] + 2)
    rows.to_parquet(tmp_path / "labelled.parquet")
    labelled = json.loads(
        command("evaluate", everything_file, tmp_path / "labelled.parquet", "--json").stdout
    )
    text = rows.drop(columns="y").to_csv(index=False)
    done = command("evaluate", everything_file, "-", "--json", input=text)
    assert (done.returncode, "Only drift is measured" in done.stderr) == (0, True)
    bare = json.loads(done.stdout)
    assert (bare["accuracy"], bare["drift"]) == (None, labelled["drift"])
    assert flagged(bare["drift"]) == ["size"]
    assert (
        "drift: 1 of 9 columns, in 500 rows" in command("evaluate", everything_file, "-", input=text).stdout
    )
