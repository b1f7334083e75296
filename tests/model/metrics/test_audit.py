import hashlib
import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from polylogit import train
from tests.support import models
from tests.support.servers import SERVER_KINDS, Server, wait_until


@pytest.fixture
def folder(tmp_path):
    models.numeric().save(tmp_path / "models/numeric.onnx")
    models.mixed().save(tmp_path / "models/mixed.onnx")
    return tmp_path / "models"


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_the_service_shows_how_a_model_was_made(table, tmp_path):
    table(100, 0)[["size", "y"]].to_csv(data := tmp_path / "rows.csv", index=False)
    train(data, "y", alpha=0.005, seed=7).save(tmp_path / "m.onnx")
    with Server(tmp_path / "m.onnx") as server:
        shown = server.http.get("/models/m").json()
    assert shown["provenance"]["polylogit"] == version("polylogit")
    assert shown["provenance"]["data"] == [
        {"name": "rows.csv", "sha256": hashlib.sha256(data.read_bytes()).hexdigest()}
    ]
    assert (shown["settings"]["alpha"], shown["settings"]["seed"]) == (0.005, 7)
    assert shown["supports"] == {"explain": True, "coverage": True, "abstain": True, "drift": True}


@pytest.mark.parametrize("lane", SERVER_KINDS)
def test_a_line_has_the_inputs_and_outputs_of_any_body(folder, tmp_path, lane):
    np.save(array := io.BytesIO(), np.array([[1, np.nan, 3, 4]] * 2, ">f2", order="F"))
    record = {"island": 'line\nbreak "', "mass": None}
    with Server(folder, lane, prediction_log=tmp_path / "log", default_model="mixed") as server:
        post = server.http.post
        replies = [
            post("/predict?explain=1", json={"instances": [record]}, headers={"x-request-id": "first"}),
            post("/predict", content="mass,island\n2,Dream\n", headers={"content-type": "text/csv"}),
            post(
                "/models/numeric/predict",
                content=array.getvalue(),
                headers={"content-type": "application/x-npy"},
            ),
            post("/predict", content='{"instances": [{"island": "Dream", "mass": 1, "x": "\\ud800"}]}'),
        ]
        assert server.predict([[1]]).status_code == 422
    logged = lines(tmp_path / "log")
    assert [line["inputs"] for line in logged] == [
        [record],
        [{"mass": 2, "island": "Dream"}],
        [[1, None, 3, 4]] * 2,
        [{"island": "Dream", "mass": 1, "x": "\ud800"}],
    ]
    for line, reply in zip(logged, replies, strict=True):
        assert (line["request_id"], line["digest"]) == (
            reply.headers["x-request-id"],
            reply.headers["x-model-digest"],
        )
        assert line["outputs"]["labels"] == reply.json()["labels"]
        np.testing.assert_allclose(line["outputs"]["probabilities"], reply.json()["probabilities"], atol=1e-7)
        assert 0 < (datetime.now(UTC) - datetime.fromisoformat(line["time"])).total_seconds() < 120
    assert (logged[0]["request_id"], logged[0]["options"]) == ("first", {"explain": 1})
    assert logged[0]["outputs"]["explanations"] == replies[0].json()["explanations"]
    assert (tmp_path / "log").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_workers_and_subprocesses_lose_no_line_through_rotation_and_shutdown(folder, tmp_path):
    sizes = [40_000 if number == 20 else 1 + number % 7 * 100 for number in range(200)]
    with Server(folder / "numeric.onnx", workers=2, prediction_log=tmp_path / "log") as server:

        def send(number):
            if number == 100:
                (tmp_path / "log").rename(tmp_path / "old")
            server.predict([[number, 0, 0, 0]] * sizes[number]).raise_for_status()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, range(200)))
    logged = lines(tmp_path / "old") + lines(tmp_path / "log")
    assert sorted((line["inputs"][0][0], len(line["inputs"])) for line in logged) == list(enumerate(sizes))


@pytest.mark.slow
def test_a_stalled_log_refuses_predictions_and_drops_none(folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader, ThreadPoolExecutor(1) as pool:
        with Server(folder / "numeric.onnx", prediction_log=pipe, max_queue="200KiB") as server:
            statuses = [server.predict([[1, 2, 3, 4]] * 500).status_code for _ in range(30)]
            assert (statuses[0], statuses[-1]) == (200, 503)
            assert server.http.get("/health/live").status_code == 200
            os.set_blocking(reader.fileno(), True)
            content = pool.submit(reader.read)
            wait_until(lambda: server.metric("polylogit_prediction_log_backlog_bytes") == 0)
            assert server.predict([[1, 2, 3, 4]]).status_code == 200
        assert content.result().count(b"\n") == statuses.count(200) + 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full, a disk that is always full")
@pytest.mark.slow
def test_a_full_disk_is_reported_and_lines_wait_for_it(folder, tmp_path):
    (log := tmp_path / "log").symlink_to("/dev/full")
    with Server(folder / "numeric.onnx", prediction_log=log) as server:
        assert server.predict([[1, 2, 3, 4]]).status_code == 200
        assert "space" in wait_until(lambda: server.events("prediction log cannot be written"))[0]["reason"]
        wait_until(lambda: server.metric("polylogit_prediction_log_failures_total"))
        log.unlink()
        wait_until(lambda: server.events("prediction log written again"))
        assert len(lines(log)) == 1
        log.unlink()
        log.symlink_to("/dev/full")
        server.predict([[1, 2, 3, 4]])
        server.process.terminate()
        assert wait_until(lambda: server.events("prediction log lines lost at shutdown"))[0]["lines"] == 1


def test_a_log_that_cannot_be_opened_stops_the_start(folder, tmp_path, command):
    done = command("serve", folder, "--port", 0, "--workers", 1, "--prediction-log", tmp_path / "no/log")
    assert (done.returncode != 0, "--prediction-log: cannot write" in done.stderr) == (True, True)
    assert "Traceback" not in done.stderr
