"""A whole rollout under load, from two replicas on one MinIO bucket. The clients never retry."""

import json
import signal
import time
from collections import Counter

import numpy as np
import pytest

from polylogit.errors import PolylogitError
from polylogit_service import Settings, create_app
from tests.support import models
from tests.support.buckets import Bucket
from tests.support.servers import wait_until
from tests.support.traffic import Wire, clients, post

pytestmark = pytest.mark.slow

ROW = [[1, -2, 3, 0.5]]
KNOWN = {version: models.numeric(seed=int(version)) for version in "12"}
OUTAGE_SECONDS = 10


def test_no_request_is_lost_through_a_rollout_and_an_outage(serve, tmp_path):
    expected = {version: known.probabilities(ROW) for version, known in KNOWN.items()}
    answers = []

    def client(number, stop):
        with Wire(replicas[number % 2]) as wire:
            while not stop.wait(0.001):
                answer = wire.ask(post(ROW))
                assert answer.status == 200, answer
                reply = answer.json()
                assert np.allclose(reply["probabilities"], expected[reply["version"]], atol=1e-6)
                answers.append(reply["version"])

    def route(**routing):
        """The share of version 2 in the answers, once every worker follows this routing."""
        before = [len(replica.events("routing changed")) for replica in replicas]
        bucket.put("prod/m/routing.json", json.dumps(routing).encode())
        for replica, workers, count in zip(replicas, (1, 2), before, strict=True):
            wait_until(lambda: len(replica.events("routing changed")) == count + workers, 60)  # noqa: B023
        start = len(answers) + 50  # past those that were under way
        wait_until(lambda: len(answers) >= start + 2000, 60)
        return Counter(answers[start : start + 2000])["2"] / 2000

    with Bucket(tmp_path) as bucket:
        bucket.put("prod/m/routing.json", b'{"live": 1}')
        bucket.put("prod/m/1/model.onnx", KNOWN["1"].content)
        replicas = [serve("s3://models/prod", env=bucket.env, workers=workers) for workers in (1, 2)]
        with clients(8, client):
            bucket.put("prod/m/2/model.onnx", KNOWN["2"].content)
            assert route(live=1, shadow=2) == 0
            assert "2" not in answers
            for replica in replicas:
                wait_until(lambda: replica.http.get("/models/m/quality").json()["shadow"]["rows"], 60)  # noqa: B023
            share = route(live=1, canary={"version": 2, "share": 0.1})
            assert share == pytest.approx(0.1, abs=0.02)
            assert route(live=2) == 1
            assert route(live=1) == 0

            # The store hangs, and then refuses connections.
            bucket.process.send_signal(signal.SIGSTOP)
            time.sleep(OUTAGE_SECONDS)
            bucket.stop()
            before = len(answers)
            time.sleep(OUTAGE_SECONDS)
            assert len(answers) > before and set(answers[before:]) == {"1"}
            assert [len(replica.events("models cannot be listed")) for replica in replicas] == [1, 2]
            assert [replica.metric("polylogit_unreadable_paths") for replica in replicas] == [1, 1]
            bucket.start()
            assert route(live=2) == 1
    print(f"{len(answers):,} requests answered, and the canary had {share:.2%}")


def test_a_refusal_of_the_store_is_quoted(monkeypatch, tmp_path):
    with Bucket(tmp_path) as bucket:
        for name, value in (bucket.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(PolylogitError, match=r"cannot read s3://models/prod: .*SignatureDoesNotMatch"):
            create_app(Settings(path="s3://models/prod"))


def test_a_worker_that_starts_during_an_outage_has_the_models(serve, tmp_path):
    with Bucket(tmp_path) as bucket:
        bucket.put("m.onnx", KNOWN["1"].content)
        server = serve("s3://models", env=bucket.env, workers=2)
    wait_until(lambda: server.events("models cannot be listed"))
    for worker in server.processes()[1:]:
        worker.kill()
    assert server.predict(ROW).headers["x-model-digest"] == KNOWN["1"].digest
