"""The `serve` image on a bucket, which is MinIO in a container on a private network."""

import gzip
import json
import shutil
from contextlib import contextmanager

import pytest
from numpy.testing import assert_allclose
from obstore.store import S3Store

from tests.deploy.engine import PATIENCE, docker, inspect, private_network, serving
from tests.support import models
from tests.support.buckets import KEY, SECRET
from tests.support.grpc_calls import Channel, matrix, traffic
from tests.support.servers import free_port, wait_until

URL = "s3://models/live"
ROWS = [[1, 2, 3, 4]]
ACCESS = {
    "AWS_ENDPOINT_URL": "http://minio:9000",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
}

pytestmark = pytest.mark.skipif(not shutil.which("minio"), reason="needs minio")


@contextmanager
def bucket(base_image, network):
    """The objects under URL, which containers on that network reach with ACCESS."""
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
    options = [f"--env=MINIO_{name}={value}" for name, value in settings.items()]
    options += [
        f"--network={network}",
        "--network-alias=minio",
        f"--volume={shutil.which('minio')}:/minio:ro",
    ]
    options += ["--health-interval=1s", "--health-start-period=60s"]
    options.append("--health-cmd=curl --fail --silent http://127.0.0.1:9000/minio/health/cluster")
    command = ["sh", "-c", "mkdir -p /data/models && exec /minio server --quiet /data"]
    with serving(*options, base_image, *command, port=9000) as (_, http):
        config = {"endpoint": str(http.base_url), "access_key_id": KEY, "secret_access_key": SECRET}
        yield S3Store.from_url(URL, config=config, client_options={"allow_http": True})


def assert_serves(http, model):
    answer = http.post("/predict", json={"instances": ROWS}).raise_for_status().json()
    assert_allclose(answer["probabilities"], model.probabilities(ROWS), atol=1e-5)


def test_it_reads_the_bucket_that_vertex_ai_names(base_image, serve_image):
    model = models.numeric()
    variables = [f"--env={name}={value}" for name, value in (ACCESS | {"AIP_STORAGE_URI": URL}).items()]
    with private_network() as network, bucket(base_image, network) as objects:
        objects.put("model.onnx", model.content)
        with serving("--read-only", f"--network={network}", *variables, serve_image) as (_, http):
            assert_serves(http, model)


def test_the_stack_follows_a_bucket_and_takes_feedback(base_image, serve_image, new_stack, monkeypatch):
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)  # which would not go with these keys
    first = models.numeric(seed=1)
    second = models.numeric(seed=2)
    variables = {"POLYLOGIT_IMAGE": serve_image, "POLYLOGIT_PATH": URL, "POLYLOGIT_QUALITY_WINDOW": 600}
    with new_stack(**variables, **ACCESS, REPLICAS=1) as stack:
        stack.compose("up", "--no-start", "--no-deps", "replica")  # which makes the network
        with bucket(base_image, f"{stack.env['COMPOSE_PROJECT_NAME']}_default") as objects:
            objects.put("m/1/model.onnx", first.content)
            stack.up()
            assert_serves(stack.http, first)
            objects.put("m/2/model.onnx", second.content)
            wait_until(lambda: stack.http.get("/models/m").json()["version"] == "2")
        assert_serves(stack.http, second)  # with the store gone

        stack.http.post("/models/m/feedback", json={"instances": ROWS, "labels": [0]}).raise_for_status()
        quality = stack.http.get("/models/m/quality").json()
        assert [version["rows"] for version in quality["versions"]] == [1, 1]
        [replica] = stack.containers("replica")
        assert "POLYLOGIT_QUALITY_WINDOW=600" in inspect(replica)["Config"]["Env"]


def test_the_stack_takes_grpc_traces_it_logs_to_a_bucket_and_loses_no_call_to_an_update(
    base_image, serve_image, new_stack, monkeypatch
):
    """No collector listens in the replicas' containers, which holds nothing up."""
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    variables = {"POLYLOGIT_IMAGE": serve_image, "POLYLOGIT_PATH": f"{URL}/models", "GRPC_PORT": free_port()}
    variables["POLYLOGIT_PREDICTION_LOG"] = f"{URL}/log/"
    variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:4318"
    with new_stack(**variables, **ACCESS) as stack:
        stack.compose("up", "--no-start", "--no-deps", "replica")
        with bucket(base_image, f"{stack.env['COMPOSE_PROJECT_NAME']}_default") as objects:
            objects.put("models/numeric.onnx", models.numeric().content)
            stack.up()
            stack.compose("--profile", "grpc", "up", "--detach", "--no-deps", "grpc-proxy")
            with Channel(f"127.0.0.1:{variables['GRPC_PORT']}") as channel:
                channel.infer(matrix(ROWS), wait_for_ready=True, timeout=PATIENCE)
                with traffic(channel, models.numeric(), ROWS, clients=4) as outcomes:
                    assert stack.rolling_update().returncode == 0
                    wanted = len(outcomes) + 100
                    wait_until(lambda: len(outcomes) > wanted)
            docker("stop", *stack.containers("replica"))
            keys = [each["path"] for each in objects.list("log").collect()]
            texts = [gzip.decompress(bytes(objects.get(key).bytes())) for key in keys]
    print(f"{len(outcomes):,} calls")
    assert [outcome for outcome in outcomes if outcome is not True] == []
    traces = {json.loads(line)["trace_id"] for text in texts for line in text.splitlines()}
    assert len(traces) == len(outcomes) + 1
