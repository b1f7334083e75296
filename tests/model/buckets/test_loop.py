"""The whole loop on a platform, by the commands alone: train, route, serve, log and retrain, all in MinIO."""

import gzip
import json
import time
from contextlib import ExitStack
from itertools import count

import numpy as np
import pandas as pd
import pytest

from polylogit import Model
from tests.support.clusters import local_cluster
from tests.support.grpc_calls import Channel, matrix, probabilities_of
from tests.support.servers import Server, wait_until
from tests.support.traffic import clients

LOG = "s3://models/log/"
MODELS = "s3://models/served"
OUTAGE_SECONDS = 10
COLUMNS = list("abcd")


def loans(rows, seed, slope):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.integers(-40, 40, (rows, 4)) / 16, columns=COLUMNS)
    return table.assign(label=np.where(slope * table.a + random.logistic(size=rows) > 0, "bad", "good"))


@pytest.mark.slow
def test_from_a_bucket_to_two_replicas_and_back_through_an_outage(bucket, command):
    def run(*arguments):
        done = command(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def logged():
        keys = [each["path"] for each in bucket.objects.list("log").collect()]
        return [json.loads(line) for key in keys for line in gzip.decompress(bucket.get(key)).splitlines()]

    past = loans(4000, seed=0, slope=2)
    present = loans(100_000, seed=1, slope=-2)  # the world has changed
    for part in range(4):
        bucket.put(f"data/{part}.parquet", past[part::4].to_parquet(index=False))

    with ExitStack() as stack:
        on_dask = ["--label", "label", "--scheduler", stack.enter_context(local_cluster()).scheduler_address]
        run("train", "s3://models/data/*.parquet", *on_dask, "--out", f"{MODELS}/risk/1/model.onnx")
        run("route", f"{MODELS}/risk", "--live", 1)
        first = Model.load(f"{MODELS}/risk/1/model.onnx")

        options = {"prediction_log": LOG, "grpc_port": 0, "max_queue": "1MiB"}
        replicas = [stack.enter_context(Server(MODELS, workers=n, **options)) for n in (1, 2)]
        channels = [stack.enter_context(Channel(replica.grpc_address)) for replica in replicas]
        rows = present[COLUMNS].to_numpy()
        answers = {}

        def client(number, done):
            """Each replica gets HTTP from one, and gRPC from another."""
            for row in count(number, 4):
                if number < 2:
                    request = {
                        "json": {"instances": [rows[row].tolist()]},
                        "headers": {"X-Request-ID": f"r{row}"},
                    }
                    reply = replicas[number].http.post("/predict", **request).raise_for_status()
                    [answers[row]] = reply.json()["probabilities"]
                else:
                    request = matrix(rows[row : row + 1], "risk")
                    response = channels[number % 2].infer(request, metadata=[("x-request-id", f"r{row}")])
                    [answers[row]] = probabilities_of(response)
                if done.wait(0.01):
                    return

        with clients(4, client):
            wait_until(lambda: len(answers) > 200)
            bucket.stop()
            before = len(answers)
            time.sleep(OUTAGE_SECONDS)
            wait_until(lambda: replicas[0].events("prediction log cannot be written"), 60)
            assert len(answers) > before
            bucket.start()
        replicas[0].process.terminate()  # the other closes its objects by their age
        assert replicas[0].process.wait(30) == 0
        wait_until(lambda: len(logged()) >= len(answers), 60)
        assert sorted(line["request_id"] for line in logged()) == sorted(f"r{row}" for row in answers)
        np.testing.assert_allclose(
            list(answers.values()), first.predict_proba(rows[list(answers)]), atol=1e-6
        )

        outcomes = pd.DataFrame({"request_id": [f"r{row}" for row in answers]})
        outcomes["label"] = present.label[list(answers)].to_numpy()
        bucket.put("outcomes.csv", outcomes.to_csv(index=False).encode())
        joined = [LOG, "--labels", "s3://models/outcomes.csv", "--on", "request_id"]
        scored = json.loads(run("evaluate", f"{MODELS}/risk/1/model.onnx", *joined, "--json"))
        assert scored["rows"] == len(answers) and scored["accuracy"] < 0.3

        run("train", *joined, *on_dask, "--out", f"{MODELS}/risk/2/model.onnx")
        run("route", f"{MODELS}/risk", "--live", 2)
        wait_until(lambda: replicas[1].predict([[0] * 4]).json()["version"] == "2")
        found = replicas[1].predict(rows[-1000:].tolist(), "/models/risk/versions/2/predict")
        assert np.mean(found.json()["labels"] == present.label[-1000:]) > 0.8
