"""SageMaker's batch transform, which fills each request with as many lines as its payload holds."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.faults.watching import MIB, healthy
from tests.support import models

MODEL = models.numeric()
BATCH = {"SAGEMAKER_BATCH": "true"}
CSV = {"Content-Type": "text/csv", "Accept": "text/csv"}


def assert_answers_a_full_payload(server, megabytes, block):
    """The payload is the rows of `block`, over and over."""
    lines = "".join(",".join(map(str, row)) + "\n" for row in block.tolist()).encode()
    repeats = megabytes * MIB // len(lines)
    with healthy(server):
        response = server.http.post("/invocations", content=lines * repeats, headers=CSV, timeout=60)
    assert response.status_code == 200, response.text
    found = np.loadtxt(io.BytesIO(response.content), delimiter=",")
    assert_allclose(found, np.tile(MODEL.probabilities(block), (repeats, 1)), atol=1e-6)


@pytest.fixture
def model(tmp_path):
    return MODEL.save(tmp_path / "m.onnx")


def test_the_default_payload_of_the_shortest_rows_is_answered(serve, model):
    server = serve(model, env=BATCH)
    single_digits = np.random.default_rng(0).integers(0, 10, size=(16, 4))
    assert_answers_a_full_payload(server, 6, single_digits)
    assert server.http.get("/execution-parameters").json()["MaxPayloadInMB"] >= 6


def test_a_payload_over_the_usual_body_limit_is_followed(serve, model):
    server = serve(model, env=BATCH | {"SAGEMAKER_MAX_PAYLOAD_IN_MB": "17"}, workers=2)
    assert_answers_a_full_payload(server, 17, np.random.default_rng(0).normal(size=(16, 4)))
    assert server.http.get("/execution-parameters").json() == {
        "MaxConcurrentTransforms": 2,
        "BatchStrategy": "MULTI_RECORD",
        "MaxPayloadInMB": 17,
    }


def test_limits_that_the_user_sets_are_kept(serve, model):
    server = serve(model, env=BATCH, max_body="2MiB", max_rows=10)
    limits = server.http.get("/models/m").json()["limits"]
    assert (limits["max_body"], limits["max_rows"]) == (2 * MIB, 10)
    assert server.http.post("/invocations", content=b"1,2,3,4\n" * 11, headers=CSV).status_code == 413
    assert server.http.get("/execution-parameters").json().get("MaxPayloadInMB") in (1, 2)
