import io
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest

from polylogit import train
from polylogit.metrics.drift import DriftMonitor
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry import windows
from polylogit_service.telemetry import windows as watching
from tests.support import models
from tests.support.servers import APP, Server, wait_until


def flagged(found):
    return [each["name"] for each in found["features"] if each["drifted"]]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Four standard normal columns."""
    x = np.random.default_rng(0).normal(size=(2000, 4))
    model = train(x, labels=(x[:, 0] + x[:, 2] > 0).astype(int), alpha=0.1)
    model.save(path := tmp_path_factory.mktemp("plain") / "plain.onnx")
    return model, path


@pytest.mark.slow
def test_adult_flags_nothing_and_then_age_alone(adult, public_data, tmp_path):
    adult.save(tmp_path / "same.onnx")
    adult.save(tmp_path / "older.onnx")
    frame = pd.read_csv(
        public_data / "adult/adult.test", header=None, skiprows=1, nrows=2000, skipinitialspace=True
    )
    rows = frame.iloc[:, :-1].to_numpy().tolist()
    with Server(tmp_path, workers=2) as server:
        for name, years in (("same", 0), ("older", 15)):
            for start in range(0, 2000, 50):
                batch = [[row[0] + years, *row[1:]] for row in rows[start : start + 50]]
                server.http.post(
                    f"/models/{name}/predict", json={"instances": batch}, headers={"connection": "close"}
                )
        same, older = (server.http.get(f"/models/{name}/drift").json() for name in ("same", "older"))
    assert (same["rows"], same["drifted"], len(same["features"])) == (2000, False, 14)
    assert (older["rows"], flagged(older)) == (2000, ["c1"])


def test_workers_and_subprocesses_add_up_to_what_one_process_would_say(plain):
    model, path = plain
    rows = np.random.default_rng(1).normal([0, 2, 0, 0], size=(60_000, 4))
    rows[::4, 3] = np.nan
    with Server(path, workers=2) as server:

        def send(batch):
            np.save(body := io.BytesIO(), batch)
            headers = {"content-type": "application/x-npy", "connection": "close"}
            server.http.post("/predict", content=body.getvalue(), headers=headers).raise_for_status()

        assert server.http.get("/models/plain/drift").json()["rows"] == 0
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, np.split(rows, range(25, 1000, 25))))
        server.predict([[1, 2, 3, "refused"]])
        found = server.http.get("/models/plain/versions/1/drift").json()
        monitor = DriftMonitor(model.predictor.metadata, model.predictor.featurizer)
        summary = monitor.summarise(model.predictor.schema.validate(rows), model.predict_proba(rows))
        expected = monitor.compare(summary, len(rows))
        assert found == {"model": "plain", "version": "1", "window_seconds": 3600} | expected
        assert flagged(found) == ["c2", "c4"]
        assert server.metric("polylogit_drift_rows", model="plain") == 60_000
        assert server.metric("polylogit_drift_drifted") == 2
        assert server.metric("polylogit_drift_score", feature="c2") == found["features"][1]["score"]
        assert server.metric("polylogit_drift_missing_ratio", feature="c4") == 0.25


@pytest.mark.slow
def test_traffic_leaves_the_window_and_a_new_file_starts_afresh(plain, tmp_path):
    plain[0].save(path := tmp_path / "m.onnx")
    with Server(tmp_path, APP, drift_window=2, poll_interval=0.05) as server:
        rows = lambda: server.http.get("/models/m/drift").json().get("rows")  # noqa: E731
        sent = time.time()
        server.predict([[9, 9, 9, 9]] * 200)
        wait_until(lambda: rows() == 0)
        assert time.time() - sent >= 2
        server.predict([[9, 9, 9, 9]] * 200)
        train(np.eye(3), labels=[0, 1, 1], terms="linear", alpha=0.1).save(path)
        wait_until(lambda: server.http.get("/models/m").json()["error"])  # it has other columns
        (tmp_path / "m").mkdir()
        (tmp_path / "m/routing.json").write_text('{"live": 1}')
        wait_until(lambda: len(server.http.get("/models/m").json()["features"]) == 3)
        assert rows() == 0


@pytest.mark.slow
def test_what_has_no_drift_says_why(plain, tmp_path):
    models.numeric().save(tmp_path / "bare.onnx")
    plain[0].save(tmp_path / "plain.onnx")
    with Server(tmp_path, api_key="k") as server, Server(tmp_path, drift_window=0) as off:
        assert server.http.get("/models/plain/drift").status_code == 401
        server.http.headers = httpx.Headers({"authorization": "Bearer k"})
        assert server.http.get("/models/nothing/drift").status_code == 404
        assert "retrain" in server.http.get("/models/bare/drift").json()["error"]
        assert "--drift-window" in off.http.get("/models/plain/drift").json()["error"]
        supports = [s.http.get("/models/plain").json()["supports"]["drift"] for s in (server, off)]
        assert supports == [True, False]


def test_heavy_traffic_is_sampled_without_bias(plain, monkeypatch):
    """Light traffic is all summarised and a burst only in part, and each must still count by its rows."""
    model = ServedModel("plain", "1", plain[0].predictor.content, "cpu", 1)
    recent, clock = windows.SlidingWindow(watching.DriftSample()), [1e9]
    ticks = iter(np.arange(1e5) / 2000)
    for module in (watching, windows):
        monkeypatch.setattr(module, "time", lambda: clock[0])
    monkeypatch.setattr(watching, "monotonic", ticks.__next__)
    monkeypatch.setattr(watching, "thread_time", iter(range(10**6)).__next__)
    monkeypatch.setattr(watching, "MAX_CELLS", 4 * 20)
    watching.random.seed(0)
    sampler = watching.DriftSampler(3600)
    for value, batches, seconds in ((0.0, 1000, 0.1), (np.nan, 19_000, 0.001)):
        inputs = model.schema.validate(np.full((50, 4), value))
        probabilities = model.predictor.probabilities(inputs)
        for _ in range(batches):
            clock[0] += seconds
            sampler.observe(model, inputs, probabilities, recent)
    found = watching.compare(model, recent, 3600)
    assert next(ticks) / 2 < 0.9  # two ticks a summary; summarising everything would take 10 seconds
    assert found["rows"] == 1_000_000
    assert found["features"][0]["missing"]["observed"] == pytest.approx(0.95, abs=0.01)
