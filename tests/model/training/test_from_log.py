"""Training and scoring on a real server's prediction log, against the same rows in a clean file."""

import gzip
import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from polylogit import Model, train
from tests.support import models
from tests.support.marks import first_quick
from tests.support.servers import Server
from tests.support.warning_filters import allowing, allows

ROWS = 240
CSV = {"content-type": "text/csv"}
NPY = {"content-type": "application/x-npy"}


def orders():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"order_id": [f"{n:05}" for n in random.permutation(9000)[:ROWS]]})
    frame["shop"] = random.choice(["007", "012", "120"], ROWS)
    frame["price"] = random.normal(50, 20, ROWS).round(2)
    frame["day"] = [f"{day}/03/2025" for day in random.integers(1, 32, ROWS)]
    frame["gift"] = random.integers(2, size=ROWS)
    score = frame["price"] / 10 + 2 * (frame["shop"] == "007") + frame["gift"] + random.logistic(size=ROWS)
    frame["price"] = frame["price"].mask(random.random(ROWS) < 0.1)
    frame["fate"] = np.where(score > 6, "returned", "kept")
    return frame


def ask_about_orders(server, frame):
    path = "/models/orders/predict"
    rows = frame.drop(columns="fate")
    records = json.loads(rows.to_json(orient="records"))
    for record in records[:60]:
        record |= {"gift": bool(record["gift"]), "trace": "abc"}
        record["SHOP"] = record.pop("shop")
    lists = [[int(record.pop("order_id")), *record.values()] for record in records[60:120]]
    frame.loc[60:119, "order_id"] = [str(row[0]) for row in lists]
    replies = [
        server.predict(records[:60], path),
        server.predict(lists, path),
        server.predict(records[:10], path),
        server.http.post(path, content=rows[120:180].to_csv(index=False, decimal=","), headers=CSV),
        server.http.post(path, content=rows[180:].to_csv(index=False, header=False), headers=CSV),
    ]
    assert [reply.status_code for reply in replies] == [200] * 5, [reply.text for reply in replies]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """One log of four models: a table, named numbers, LIBSVM rows, and many numbers."""
    folder = tmp_path_factory.mktemp("logged")
    (folder / "models").mkdir()
    frame = orders()
    frame.to_csv(folder / "orders.csv", index=False)
    points = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 2)).round(3), columns=["up", "across"])
    points["side"] = np.where(points["across"] > 0, "right", "left")
    sparse = [{str(1 + n % 5): 1.0, str(20 + n % 2): 2.0} for n in range(40)]
    lines = (f"{n % 2} " + " ".join(f"{i}:{x}" for i, x in row.items()) for n, row in enumerate(sparse))
    (folder / "sparse.svm").write_text("\n".join(lines))
    train(folder / "orders.csv", "fate", categorical="shop", alpha=0.1).save(folder / "models/orders.onnx")
    with allowing("label_leak"):
        train(points, "side", alpha=0.1).save(folder / "models/points.onnx")
    train(folder / "sparse.svm", alpha=0.1).save(folder / "models/sparse.onnx")
    models.numeric(500).save(folder / "models/wide.onnx")

    with Server(folder / "models", prediction_log=folder / "log") as server:
        ask_about_orders(server, frame)
        for number, row in enumerate(points[["up", "across"]].to_numpy()):
            np.save(body := io.BytesIO(), row[None])
            headers = NPY | {"x-request-id": f"r{number}"}
            server.http.post("/models/points/predict", content=body.getvalue(), headers=headers)
        server.predict([row | {"y": n % 2} for n, row in enumerate(sparse)], "/models/sparse/predict")
        server.predict([[0] * 21], "/models/sparse/predict")
        for _ in range(20):
            server.predict([[0] * 500], "/models/wide/predict")

    late = frame.sample(frac=0.7, random_state=0)[["order_id", "fate"]]
    late.to_csv(folder / "late.csv", index=False)
    frame["fate"] = late["fate"]
    frame.drop(columns="order_id").to_csv(folder / "clean.csv", index=False)
    return SimpleNamespace(folder=folder, log=folder / "log", late=folder / "late.csv", points=points)


def weights(model):
    return {(each["class"], each["term"]): each["estimate"] for each in model.coefficients()}


@allows("unlabelled_rows")
def test_the_commands_train_and_score_as_on_a_clean_file(logged, command, tmp_path):
    joining = ["--labels", logged.late, "--on", "order_id"]
    done = command("train", logged.log, *joining, "--out", tmp_path / "new.onnx")
    assert "'orders', 'points', 'sparse', 'wide'. Name one with --model." in done.stderr
    joining += ["--model", "orders"]
    done = command("train", logged.log, *joining, "--alpha", 0.1, "--out", tmp_path / "new.onnx")
    for said in ("cells, are left out: 8.", "74 rows have no label", "did without are left out: 'trace'"):
        assert said in done.stderr
    new = Model.load(tmp_path / "new.onnx")
    clean = train(logged.folder / "clean.csv", "fate", categorical="shop", alpha=0.1)
    assert weights(new) == pytest.approx(weights(clean), abs=1e-6)

    served = logged.folder / "models/orders.onnx"
    assert new.predictor.schema.names == Model.load(served).predictor.schema.names
    done = command("evaluate", tmp_path / "new.onnx", logged.log, *joining, "--baseline", served, "--json")
    found = json.loads(done.stdout)
    expected = new.evaluate(logged.folder / "clean.csv", baseline=served)
    assert found["unlabelled_rows"] == 74  # with two retries
    for name in ("rows", "accuracy", "log_loss"):
        assert found[name] == pytest.approx(expected[name])
    assert found["comparison"]["log_loss"]["baseline"] == pytest.approx(
        expected["comparison"]["log_loss"]["baseline"]
    )


@pytest.mark.parametrize("name", first_quick(["orders", "points", "sparse"]))
def test_predict_gives_the_answers_that_were_logged(logged, command, name):
    done = command(
        "predict", logged.folder / f"models/{name}.onnx", logged.log, "--model", name, "--keep", "time"
    )
    found = pd.read_csv(io.StringIO(done.stdout))
    lines = [line for line in map(json.loads, logged.log.read_text().splitlines()) if line["model"] == name]
    assert found["time"].unique().tolist() == list(dict.fromkeys(line["time"] for line in lines))
    expected = np.concatenate([line["outputs"]["probabilities"] for line in lines])
    np.testing.assert_allclose(found.iloc[:, 2:], expected, atol=1e-6)


@allows("label_leak", "labels_no_better")
def test_the_logs_own_time_orders_the_rows_and_is_no_feature(logged):
    labels = pd.DataFrame({"request_id": [f"r{n}" for n in range(60)], "side": logged.points["side"]})
    new = train(logged.log, labels=labels, on="request_id", model="points", time="time")
    assert new.predictor.schema.names == ["up", "across"]
    assert "takes the same requests" in new.metrics["notes"][0]


@allows("label_leak")
def test_arrays_are_joined_by_request_and_keep_the_models_names(logged):
    labels = pd.DataFrame({"request_id": [f"r{n}" for n in range(60)], "side": logged.points["side"]})
    new = train(logged.log, labels=labels[::-1], on="request_id", model="points", alpha=0.1)
    served = Model.load(logged.folder / "models/points.onnx")
    assert new.predictor.metadata.layout == ["up", "across", "side"]
    assert weights(new) == pytest.approx(weights(served))
    found = served.evaluate(logged.log, labels=labels, on="request_id", model="points")
    assert found == served.evaluate(logged.points)


@allows("unlabelled_rows")
def test_libsvm_records_train_with_the_label_that_was_sent(logged):
    new = train(logged.log, "y", model="sparse", alpha=0.1)
    assert weights(new) == pytest.approx(weights(Model.load(logged.folder / "models/sparse.onnx")))


def test_long_names_are_not_on_every_line(logged):
    lines = [line for line in map(json.loads, logged.log.read_text().splitlines()) if line["model"] == "wide"]
    assert len(lines[0]["columns"]) == 500
    assert sum("columns" in line for line in lines) < len(lines) / 2


@pytest.mark.parametrize(
    "backend", [{"memory_limit": "300MB"}, pytest.param({"scheduler": "local"}, marks=pytest.mark.slow)]
)
@allows("extra_keys", "over_memory_limit", "retried_rows", "torn_line", "unlabelled_rows")
def test_rotated_files_train_alike_on_every_backend(logged, tmp_path, backend):
    lines = logged.log.read_bytes().splitlines(keepends=True)
    (tmp_path / "log.1.gz").write_bytes(gzip.compress(b"".join(lines[:2])))
    (tmp_path / "log.2").write_bytes(b"".join(lines[2:]) + lines[0][:99])
    joined = {"labels": logged.late, "on": "order_id", "model": "orders"}
    for options in (joined, {"label": "y", "model": "sparse"}):
        whole = train(logged.log, alpha=0.1, **options)
        rotated = train(tmp_path / "log.*", alpha=0.1, **options, **backend)
        assert weights(rotated) == pytest.approx(weights(whole), abs=1e-6)
