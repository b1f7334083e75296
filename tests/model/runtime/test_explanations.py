import io
import json

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from polylogit import Model, PolylogitError, train
from polylogit.artifact.model_file import read_weights
from polylogit.runtime import explanations

ALL = 10_000


def values(explanation):
    return {each["feature"]: each["value"] for each in explanation["contributions"]}


def log_odds(model, rows, found):
    """From onnxruntime's probabilities, of each explanation's two classes."""
    logs = np.log(model.predict_proba(rows).astype(float))
    place = model.classes.index
    return np.array(
        [row[place(e["label"])] - row[place(e["against"])] for row, e in zip(logs, found, strict=True)]
    )


def assert_exact(model, rows, **options):
    """With every contribution listed, so that `rest` cannot hide an error."""
    found = model.explain(rows, ALL, **options)
    totals = [e["baseline"] + sum(values(e).values()) for e in found]
    np.testing.assert_allclose(totals, log_odds(model, rows, found), atol=1e-4, rtol=0)
    assert max(abs(e["rest"]) for e in found) < 1e-6
    return found


def test_every_kind_of_column_sums_to_the_log_odds(everything, table):
    rows = table(200, 1)
    rows.loc[:20, ["size", "colour", "day", "shop", "note"]] = None
    rows.loc[30:40, "colour"] = "mauve"
    with pytest.warns(UserWarning, match="not seen"):
        found = assert_exact(everything, rows)
        ranked = np.array(everything.classes)[np.argsort(-everything.predict_proba(rows))]
    assert [[e["label"], e["against"]] for e in found] == ranked[:, :2].tolist()
    words = {f"note={word}" for word in rows["note"][50].split()}
    assert values(found[50]).keys() == set(rows) - {"y", "one", "note"} | words
    assert values(found[0])["day"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"alpha": 0}, {"l1_ratio": 1, "alpha": 0.02}])
@pytest.mark.parametrize("offset", [0, 3e4, 1.7e9])
def test_folded_centred_and_float64_graphs_are_exact(table, options, offset):
    rows = table(300, 2)[["size", "colour", "y"]]
    rows["size"] = (rows["size"] * 4).round() + offset
    model = train(rows, "y", folds=0, **options)
    assert_exact(model, rows)
    stored = {
        t.name: numpy_helper.to_array(t)
        for t in onnx.load_from_string(model.predictor.content).graph.initializer
    }
    np.testing.assert_array_equal(read_weights(model.predictor.content).matrix, stored["weights"])


@pytest.mark.parametrize("column", ["size", "colour", "patchy", "shape", "stamp", "shop", "place"])
def test_a_contribution_is_the_change_from_the_average_training_value(everything, table, column):
    training = table(3000, 0)
    row = table(1, 3)
    [found] = everything.explain(row, ALL)
    swapped = pd.concat([row] * len(training), ignore_index=True).assign(**{column: training[column]})
    change = (
        log_odds(everything, row, [found])[0] - log_odds(everything, swapped, [found] * len(swapped)).mean()
    )
    assert values(found)[column] == pytest.approx(change, abs=1e-4)


def test_words_are_measured_from_the_empty_text(everything, table):
    rows = table(20, 4)
    found = everything.explain(rows, ALL)
    words = [sum(v for name, v in values(e).items() if name.startswith("note=")) for e in found]
    change = log_odds(everything, rows, found) - log_odds(everything, rows.assign(note=""), found)
    np.testing.assert_allclose(words, change, atol=1e-4)


def test_libsvm_indices_are_features_measured_from_their_means(tmp_path):
    random = np.random.default_rng(0)
    x = random.random((200, 6)).round(2) * (random.random((200, 6)) < 0.5)
    y = (x[:, 0] - x[:, 1] + random.normal(size=200) / 4 > 0).astype(int)
    lines = [
        " ".join([str(k), *(f"{j}:{v}" for j, v in enumerate(r, 1) if v)]) for k, r in zip(y, x, strict=True)
    ]
    (path := tmp_path / "rows.libsvm").write_text("\n".join(lines))
    found = assert_exact(train(path, alpha=0.01), path)
    for_one = [[values(e)[str(j)] * (2 * e["label"] - 1) for j in range(1, 7)] for e in found]
    np.testing.assert_allclose(np.mean(for_one, axis=0), 0, atol=1e-6)


@given(count=st.integers(1, 20), toward=st.sampled_from([None, "a", "b", "c"]), seed=st.integers(0, 99))
def test_the_largest_are_listed_and_the_rest_is_summed(everything, table, count, toward, seed):
    rows = table(3, seed).astype({"day": str}).to_dict("records")
    found = everything.explain(rows, count, toward=toward)
    totals = [e["baseline"] + sum(values(e).values()) + e["rest"] for e in found]
    np.testing.assert_allclose(totals, log_odds(everything, rows, found), atol=1e-4)
    for short, whole in zip(found, everything.explain(rows, ALL, toward=toward), strict=True):
        assert short["contributions"] == whole["contributions"][:count]
        sizes = [value if toward else abs(value) for value in values(whole).values()]
        assert sizes == sorted(sizes, reverse=True)
        assert toward is None or (short["label"] == toward != short["against"] and min(sizes, default=1) > 0)


def test_blocks_change_nothing(everything, table, monkeypatch):
    rows = table(50, 5)
    whole = everything.explain(rows)
    monkeypatch.setattr(explanations, "BLOCK_CELLS", 300)
    for one, other in zip(whole, everything.explain(rows), strict=True):
        assert values(one) == pytest.approx(values(other))
    assert everything.explain([]) == []


def test_a_threshold_decides_which_label_is_explained(table):
    rows = table(200, 6).query("y != 'c'")[["size", "y"]]
    model = train(rows, "y", threshold=0.1, folds=0)
    assert [e["label"] for e in assert_exact(model, rows)] == model.predict(rows).tolist()
    assert {e["label"] for e in model.explain(rows, threshold=1)} == {"a"}


def test_the_command_writes_the_same(everything, everything_file, table, command, tmp_path):
    (rows := table(30, 7)).to_parquet(path := tmp_path / "rows.parquet")
    done = command("predict", everything_file, path, "--explain", 9, "--toward", "b", "--coverage", 0.9)
    written = pd.read_csv(io.StringIO(done.stdout))
    assert list(written)[:9] == [
        "label",
        "p_a",
        "p_b",
        "p_c",
        "set",
        "against",
        "baseline",
        "feature_1",
        "value_1",
    ]
    assert written["set"].map(json.loads).tolist() == everything.predict_sets(rows, coverage=0.9)
    for line, found in zip(written.to_dict("records"), everything.explain(rows, 9, toward="b"), strict=True):
        listed = {
            line[f"feature_{n}"]: line[f"value_{n}"] for n in range(1, 10) if pd.notna(line[f"value_{n}"])
        }
        assert listed == pytest.approx(values(found))
        assert (line["against"], line["rest"]) == (found["against"], pytest.approx(found["rest"]))


def test_what_cannot_be_explained_is_refused(everything, table, tmp_path):
    with pytest.raises(PolylogitError, match="no class 'z'"):
        everything.explain(table(1, 0), toward="z")
    with pytest.raises(PolylogitError, match="from 1, not 0"):
        everything.explain(table(1, 0), 0)
    x = np.eye(2, dtype=np.float32)
    (path := tmp_path / "other.onnx").write_bytes(
        to_onnx(LogisticRegression().fit(x, [0, 1]), x).SerializeToString()
    )
    with pytest.raises(PolylogitError, match="another trainer: retrain"):
        Model.load(path).explain(x)
