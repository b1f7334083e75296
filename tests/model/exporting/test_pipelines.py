"""Pipelines through skl2onnx: ending in our estimator, and loaded from one input for each column."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
    TargetEncoder,
)

from polylogit import Model, PolylogitError, SoftmaxRegression, train
from polylogit_service import Client
from tests.model.exporting.bare import every_kind
from tests.support.servers import Server

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(3, size=90)
NAMES = np.array(["ant", "bee", "käfer"])[Y]
FRAME = pd.DataFrame(
    {
        "age": np.float32(np.where(RANDOM.random(90) < 0.1, np.nan, Y + RANDOM.normal(size=90))),
        "fare": np.float32(2000 + Y + RANDOM.normal(size=90)),
        "deck": 1 + (Y + RANDOM.integers(2, size=90)) % 3,
        "area": pd.Series(RANDOM.choice(["NA", "EU", "?"], 90), dtype=object),
        "port": pd.Series(RANDOM.choice(["Cork", "Dover", ""], 90), dtype=object),
    }
)


def pipeline(last, labels=NAMES):
    strings = make_pipeline(SimpleImputer(missing_values="", strategy="most_frequent"), OneHotEncoder())
    columns = make_column_transformer(
        (SimpleImputer(), ["age"]),
        (StandardScaler(), ["fare"]),
        (OneHotEncoder(), ["deck"]),
        (strings, ["area", "port"]),
    )
    return make_pipeline(columns, last).fit(FRAME, labels)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With what each model in it answers for FRAME."""
    folder = tmp_path_factory.mktemp("pipelines")
    fitted = {"theirs": pipeline(LogisticRegression()), "ours": pipeline(SoftmaxRegression(0.01))}
    for name, each in fitted.items():
        onnx.save(to_onnx(each, FRAME[:1]), folder / f"{name}.onnx")
    return folder, {name: each.predict_proba(FRAME) for name, each in fitted.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("labels", [NAMES, 5 * (Y > 0)], ids=["names", "two integers"])
@pytest.mark.parametrize("options", [None, {"zipmap": False}])
def test_our_estimator_converts_alone_or_in_a_pipeline(dtype, labels, options):
    x = FRAME[["fare", "deck"]].to_numpy(dtype)
    for fitted in SoftmaxRegression(), make_pipeline(SimpleImputer(), SoftmaxRegression()):
        if dtype is np.float64 and not isinstance(fitted, SoftmaxRegression):
            fitted.steps[0] = ("scale", StandardScaler())  # onnxruntime imputes only float32
        converted = to_onnx(fitted.fit(x, labels), x[:1], options=options)
        found, probabilities = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"X": x})
        assert_allclose(probabilities, fitted.predict_proba(x), atol=1e-5)
        assert found.tolist() == fitted.predict(x).tolist()


@pytest.mark.parametrize("name", ["theirs", "ours"])
def test_a_pipeline_over_mixed_columns_loads(folder, write, name):
    model = Model.load(folder[0] / f"{name}.onnx")
    assert model.classes == ["ant", "bee", "käfer"]
    for rows in FRAME, FRAME.to_dict("records"), write(FRAME.to_csv(index=False)):
        assert_allclose(model.predict_proba(rows), folder[1][name], atol=1e-4)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"fare": None}, "row 1500, column 'fare': the value is missing"),
        ({"deck": 1.5}, "row 1500, column 'deck': expected a whole number"),
        ({"area": "Asia"}, "row 1500: the model's own graph refuses it: .*[Uu]nknown"),
        ({"port": 3}, "row 1500, column 'port': expected a string"),
    ],
)
def test_a_bad_row_is_named(folder, cell, message):
    rows = FRAME.to_dict("records") * 20
    rows[1500] = rows[1500] | cell
    with pytest.raises(PolylogitError, match=message):
        Model.load(folder[0] / "theirs.onnx").predict(rows)


@pytest.mark.parametrize(
    ("steps", "cells"),
    [
        ([OrdinalEncoder()], ["NA", "EU", "?"]),
        ([TargetEncoder()], ["NA", "EU", "None"]),
        ([OrdinalEncoder(), OneHotEncoder()], ["a", "b", "c"]),
        ([SimpleImputer(missing_values="?", strategy="most_frequent"), OneHotEncoder()], ["a", "b", "?"]),
        ([OneHotEncoder(handle_unknown="ignore")], [" a", " b", " ?"]),
        ([PowerTransformer("box-cox")], np.float32([1, 2, 7])),
        ([], [True, False, True]),
    ],
)
def test_a_column_reaches_the_graph_as_its_encoder_knows_it(write, tmp_path, steps, cells):
    frame = pd.DataFrame({"x": np.array(cells)[Y], "fare": FRAME["fare"] - 2000})
    columns = make_column_transformer(
        (make_pipeline(*steps) if steps else "passthrough", ["x"]), (StandardScaler(), ["fare"])
    )
    fitted = make_pipeline(columns, LogisticRegression()).fit(frame, Y == 1)
    onnx.save(to_onnx(fitted, frame[:1]), tmp_path / "model.onnx")
    model = Model.load(tmp_path / "model.onnx")
    for rows in frame, frame.to_dict("records"), write(frame.to_csv(index=False)):
        assert_allclose(model.predict_proba(rows), fitted.predict_proba(frame), atol=1e-4)


def test_another_trainers_model_is_not_exported(folder, tmp_path):
    with pytest.raises(PolylogitError, match="from another trainer"):
        Model.load(folder[0] / "theirs.onnx").export(tmp_path / "model.onnx")


@pytest.mark.slow
def test_pipelines_and_exported_files_are_served_by_every_protocol(folder):
    table = every_kind()[["net größe", "label", "day", "note", "y"]]
    own = train(table, "y", alpha=0.01, folds=0)
    own.export(folder[0] / "exported.onnx")
    cases = {"theirs": (FRAME, folder[1]["theirs"]), "exported": (table, own.predict_proba(table))}
    with Server(folder[0]) as server:
        assert [model["error"] for model in server.http.get("/models").json()["models"]] == [None] * 3
        for name, (frame, expected) in cases.items():
            columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
            tensors = server.http.get(f"/v2/models/{name}").json()["inputs"]
            inputs = [each | {"shape": [len(frame), 1], "data": columns[each["name"]]} for each in tensors]
            v2 = server.http.post(f"/v2/models/{name}/infer", json={"inputs": inputs}).json()
            v1 = server.http.post(f"/v1/models/{name}:predict", json={"inputs": columns}).json()
            text = {"content": frame.to_csv(index=False), "headers": {"Content-Type": "text/csv"}}
            native = server.http.post(f"/models/{name}/predict", **text).json()
            with Client(server.url, model=name) as client:
                found = [client.predict_proba(frame), v2["outputs"][0]["data"], v1["outputs"]]
            for each in [*found, native["probabilities"]]:
                assert_allclose(np.reshape(each, expected.shape), expected, atol=1e-4)
            console = server.http.get("/", params={"model": name}, headers={"Accept": "text/html"})
            assert ("probability, and why" in console.text) == (name == "exported")
        assert server.http.get("/openapi.json").is_success
