"""A log that cannot be written neither stops the server nor spoils a record."""

import json
import os

import psutil
import pytest
from numpy.testing import assert_allclose

from tests.faults.watching import ROW, assert_serves, healthy, needs_prlimit
from tests.support import models
from tests.support.servers import wait_until
from tests.support.traffic import Wire, post

MODEL = models.numeric()
EXPECTED = MODEL.probabilities([ROW])
RECORD = {"c1": 1, "c2": 2, "c3": 3, "c4": 4}


@pytest.fixture
def model(tmp_path):
    return MODEL.save(tmp_path / "m.onnx")


@pytest.mark.parametrize("workers", [1, 2])
def test_with_a_stderr_that_nobody_reads_it_answers_and_sigterm_ends_it(serve, model, workers):
    reading, writing = os.pipe()
    # Closing the pipe on the way out frees a worker that is stuck on it.
    with os.fdopen(reading, "rb", buffering=0) as unread, os.fdopen(writing, "wb"):
        server = serve(model, stderr=writing, access_log=True, workers=workers)
        request = post([ROW], fields=["X-Request-ID: " + "x" * 2000])
        with healthy(server), Wire(server, timeout=5) as wire:
            for _ in range(2000):  # 4 MB of log, where a pipe holds 64 KiB
                assert_allclose(wire.ask(request).json()["probabilities"], EXPECTED, atol=1e-6)
        server.http.close()
        server.process.terminate()
        assert server.process.wait(10) == 0
        first_lines = unread.read(1 << 14).splitlines()[:-1]
    assert "request" in [json.loads(line)["message"] for line in first_lines]


def predict(server, request_id, padding=0):
    body = {"instances": [RECORD | {"padding": "x" * padding}]}
    response = server.http.post("/predict", json=body, headers={"X-Request-ID": request_id})
    assert_allclose(response.json()["probabilities"], EXPECTED, atol=1e-6)


def has_logged(file, request_id):
    content = file.read_bytes() if file.exists() else b""
    return content.endswith(b"\n") and f'"{request_id}"'.encode() in content


def logged_ids(content):
    """Of each line in turn, all of which must be whole and right."""
    *lines, unfinished = content.split(b"\n")
    assert unfinished == b"", "the last line is torn"
    records = [json.loads(line) for line in lines]
    for record in records:
        assert_allclose(record["outputs"]["probabilities"], EXPECTED, atol=1e-6)
    return [record["request_id"] for record in records]


def limit_file_size(server, size):
    worker = server.processes()[0]
    worker.rlimit(psutil.RLIMIT_FSIZE, (size, worker.rlimit(psutil.RLIMIT_FSIZE)[1]))


def free_the_disk(server):
    worker = server.processes()[0]
    limit_file_size(server, worker.rlimit(psutil.RLIMIT_FSIZE)[1])


def fill_the_disk(server, file):
    """Log `before`, and leave `during` with room for only a part of its line."""
    # The limit holds for stderr's file too, so the prediction log is first made much the longer.
    predict(server, "before", padding=100_000)
    wait_until(lambda: has_logged(file, "before"))
    limit_file_size(server, file.stat().st_size + 100)
    predict(server, "during")
    wait_until(lambda: server.metric("polylogit_prediction_log_failures_total"))


@needs_prlimit
def test_when_space_returns_every_line_is_whole(serve, model, tmp_path):
    file = tmp_path / "predictions.jsonl"
    server = serve(model, prediction_log=file)
    with healthy(server):
        fill_the_disk(server, file)
        free_the_disk(server)
        predict(server, "after")
        wait_until(lambda: has_logged(file, "after"))
    assert logged_ids(file.read_bytes()) == ["before", "during", "after"]


@needs_prlimit
def test_rotating_on_a_full_disk_spoils_no_record(serve, model, tmp_path):
    file = tmp_path / "predictions.jsonl"
    server = serve(model, prediction_log=file)
    with healthy(server):
        fill_the_disk(server, file)
        rotated = file.rename(tmp_path / "predictions.jsonl.1")
        free_the_disk(server)
        predict(server, "after")
        wait_until(lambda: has_logged(file, "after"))
    assert logged_ids(rotated.read_bytes()) + logged_ids(file.read_bytes()) == ["before", "during", "after"]


@needs_prlimit
def test_restarting_on_a_full_disk_spoils_no_record(serve, model, tmp_path):
    file = tmp_path / "predictions.jsonl"
    first = serve(model, prediction_log=file)
    fill_the_disk(first, file)
    first.process.terminate()
    assert first.process.wait(15) == 0
    assert [event["lines"] for event in first.events("prediction log lines lost at shutdown")] == [1]

    second = serve(model, prediction_log=file)
    predict(second, "after")
    wait_until(lambda: has_logged(file, "after"))
    assert logged_ids(file.read_bytes()) == ["before", "after"]


def test_a_line_torn_by_a_crash_is_not_glued_to_the_next_record(serve, model, tmp_path):
    whole = json.dumps({"request_id": "before", "outputs": {"probabilities": EXPECTED.tolist()}}).encode()
    torn = b'{"time":"2026-01-01T00:00:00.000+00:00","request_id":"to'
    file = tmp_path / "predictions.jsonl"
    file.write_bytes(whole + b"\n" + torn)
    server = serve(model, prediction_log=file)
    with healthy(server):
        predict(server, "after")
        wait_until(lambda: has_logged(file, "after"))
        # The fragment may be removed, or left on a line of its own.
        assert logged_ids(file.read_bytes().replace(torn + b"\n", b"")) == ["before", "after"]
        assert_serves(server, MODEL)
