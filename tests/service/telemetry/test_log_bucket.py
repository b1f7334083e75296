"""The prediction log in MinIO, from real servers."""

import gzip
import json
import signal
import time
from itertools import count

import numpy as np
import pandas as pd
import psutil
import pytest

import polylogit
from polylogit.buckets import SILENCE_SECONDS, connect
from polylogit_service.telemetry.prediction_logger import CLOSING_SECONDS
from tests.support import models
from tests.support.buckets import Bucket
from tests.support.servers import wait_until
from tests.support.traffic import Wire, clients, post

pytestmark = pytest.mark.slow

LOG = "s3://models/log/"
OUTAGE_SECONDS = 10


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with Bucket(tmp_path / "minio") as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


def objects():
    store = connect(LOG)
    keys = sorted(found["path"] for batch in store.list() for found in batch)
    return {key: bytes(store.get(key).bytes()) for key in keys}


def logged_ids():
    lines = [line for content in objects().values() for line in gzip.decompress(content).splitlines()]
    return sorted(json.loads(line)["request_id"] for line in lines)


def ask(wire, name, row=(1, 2, 3, 4)):
    answer = wire.ask(post([list(row)], fields=[f"X-Request-ID: {name}"]))
    assert answer.status == 200, answer.body


def stop(server):
    server.process.terminate()
    assert server.process.wait(40) == 0, server.log


@pytest.mark.parametrize("outage", ["refusing", "silent"])
def test_an_outage_of_ten_seconds_loses_no_request_and_no_line(bucket, serve, outage):
    """The models are in the bucket too, so the supervisor has used obstore before its workers start."""
    bucket.put("served/m.onnx", models.numeric().content)
    server = serve("s3://models/served", workers=2, prediction_log=LOG, max_queue="1MiB")
    answered = []

    def client(number, done):
        with Wire(server) as wire:
            for sent in count():
                ask(wire, f"{number}-{sent}")
                answered.append(f"{number}-{sent}")
                if done.wait(0.005):
                    return

    with clients(4, client):
        wait_until(objects, 60)
        if outage == "refusing":
            bucket.stop()
            time.sleep(OUTAGE_SECONDS)
            wait_until(lambda: server.events("prediction log cannot be written"), 60)
            bucket.start()
            wait_until(lambda: server.events("prediction log written again"))
        else:
            bucket.process.send_signal(signal.SIGSTOP)
            time.sleep(SILENCE_SECONDS + 2)  # past the client's timeout, so an upload is sent again
            bucket.process.send_signal(signal.SIGCONT)
    stop(server)
    assert logged_ids() == sorted(answered)


def test_shutdown_waits_for_the_store_to_return(bucket, serve, folder):
    server = serve(folder.path, workers=2, prediction_log=LOG, drain_timeout=60)
    with Wire(server) as wire:
        ask(wire, "a")
    bucket.stop()
    server.process.terminate()
    wait_until(lambda: server.events("prediction log cannot be written"))
    time.sleep(CLOSING_SECONDS + 1)  # longer than a file is waited for
    bucket.start()
    assert server.process.wait(30) == 0
    assert logged_ids() == ["a"]


@pytest.mark.parametrize("workers", [1, 2])
def test_lines_that_a_silent_store_has_not_taken_at_shutdown_are_counted(bucket, serve, folder, workers):
    server = serve(folder.path, workers=workers, prediction_log=LOG, drain_timeout=1)
    with Wire(server) as wire:
        for name in "abc":
            ask(wire, name)
    bucket.process.send_signal(signal.SIGSTOP)
    stop(server)
    [event] = server.events("prediction log lines lost at shutdown")
    assert (event["lines"], event["file"]) == (3, LOG)


def test_a_worker_is_replaced_while_the_store_is_down(bucket, serve, folder):
    server = serve(folder.path, workers=2, prediction_log=LOG)
    bucket.stop()
    for worker in psutil.Process(server.process.pid).children():
        worker.kill()
    wait_until(lambda: len(server.events("worker died and is being replaced")) == 2)
    with Wire(server) as wire:
        ask(wire, "a")
    bucket.start()
    stop(server)
    assert logged_ids() == ["a"]


@pytest.mark.parametrize(
    ("url", "env", "reason"),
    [
        ("s3://absent/log", {}, "there is no such bucket"),
        (LOG, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
    ],
)
def test_a_server_that_cannot_write_its_log_does_not_start(bucket, serve, folder, url, env, reason):
    with pytest.raises(AssertionError, match=f"--prediction-log: cannot write {url}: .*{reason}"):
        serve(folder.path, workers=2, prediction_log=url, env=env)
    assert objects() == {}


def test_the_objects_of_two_replicas_train_the_model_that_their_rows_do(bucket, serve, tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 4)).round(3)
    table = pd.DataFrame(rows, columns=[f"{'long ' * 60}{letter}" for letter in "abcd"])
    table["label"] = np.where(rows[:, 0] + random.normal(size=len(rows)) > 0, "yes", "no")
    options = {"label": "label", "alpha": 0.01}
    direct = polylogit.train(table, **options)
    direct.save(tmp_path / "m.onnx")

    replicas = [serve(tmp_path / "m.onnx", workers=2, prediction_log=LOG, max_queue=40_000) for _ in range(2)]
    retried = range(0, len(rows), 50)  # by the other replica, as after a proxy's timeout
    for attempt, numbers in enumerate([range(len(rows)), retried]):
        for number in numbers:
            request = post([rows[number].tolist()], fields=[f"X-Request-ID: r{number}"])
            with Wire(replicas[(number + attempt) % 2]) as wire:
                wait_until(lambda wire=wire, request=request: wire.ask(request).status == 200)
    for replica in replicas:
        stop(replica)

    copy = tmp_path / "log"
    copy.mkdir()
    for key, content in objects().items():
        (copy / key).write_bytes(content)
    assert len(list(copy.iterdir())) > 10
    labels = pd.DataFrame({"request_id": [f"r{number}" for number in table.index], "label": table["label"]})
    with pytest.warns(polylogit.PolylogitWarning, match=f"Retries .* left out: {len(retried)}"):
        again = polylogit.train(copy, labels=labels, on="request_id", **options)
    np.testing.assert_allclose(again.predict_proba(table), direct.predict_proba(table), atol=1e-4)
    # The names are too long for every line, so an object that is read alone relies on its schema.
    for file in copy.iterdir():
        inputs = [json.loads(line)["inputs"][0] for line in gzip.decompress(file.read_bytes()).splitlines()]
        np.testing.assert_allclose(direct.predict_proba(file), direct.predict_proba(inputs), atol=1e-6)
