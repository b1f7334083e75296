"""How often the proxy sends a request, before a replica that is slow or hangs up when it is told to."""

import secrets
from contextlib import ExitStack

import pytest

from tests.deploy.engine import docker, private_network, serving
from tests.support.paths import ROOT

SLOW = {"seconds": 3.5}  # past the first attempt's patience
MEGABYTE = "x" * 1_000_000


@pytest.fixture(scope="module")
def send(base_image):
    """Post a script. It gives the reply, and how often the request reached the replica."""
    with ExitStack() as cleanup:
        network = cleanup.enter_context(private_network())
        options = [f"--network={network}", "--health-interval=1s"]
        options.append("--health-cmd=curl --fail --silent http://127.0.0.1:8080/health/ready")
        script = f"--volume={ROOT}/tests/deploy/scripted_replica.py:/replica.py:ro"
        replica, _ = cleanup.enter_context(
            serving(*options, "--network-alias=replica", script, base_image, "python3", "/replica.py")
        )
        configuration = f"--volume={ROOT}/deploy/nginx.conf:/nginx.conf:ro"
        _, http = cleanup.enter_context(
            serving(*options, configuration, base_image, "nginx", "-e", "stderr", "-c", "/nginx.conf")
        )

        def post(path, script):
            path += f"?request={secrets.token_hex(4)}"
            reply = http.post(path, json=script, headers={"Authorization": "Bearer key"})
            return reply, docker("logs", replica).splitlines().count(path)

        yield post


def test_a_quick_request_is_sent_once(send):
    reply, times = send("/predict", {})
    assert (reply.status_code, times) == (200, 1)


def test_a_slow_request_is_sent_twice_and_arrives_unchanged(send):
    reply, times = send("/models/a%20b/predict", SLOW)
    assert (reply.status_code, times) == (200, 2)
    assert reply.elapsed.total_seconds() > 2.5 + 0.2 + SLOW["seconds"]  # with a pause between the two
    assert "www-authenticate" not in reply.headers
    received = reply.json()
    assert received["path"] == reply.request.url.raw_path.decode()
    assert received["headers"]["Authorization"] == "Bearer key"
    assert received["headers"]["Host"] == reply.request.headers["host"]


def test_a_slow_request_of_a_megabyte_is_sent_once(send):
    reply, times = send("/predict", SLOW | {"padding": MEGABYTE})
    assert (reply.status_code, times) == (200, 1)


def test_a_request_that_always_fails_is_sent_four_times(send):
    reply, times = send("/predict", {"hang_up": True})
    assert (reply.status_code, reply.headers["retry-after"], times) == (503, "1", 4)


def test_slow_feedback_is_sent_once(send):
    reply, times = send("/models/m/feedback", SLOW)
    assert (reply.status_code, times) == (200, 1)


def test_feedback_that_may_have_been_counted_is_not_repeated_and_invites_no_retry(send):
    reply, times = send("/models/m/feedback", {"hang_up": True})
    assert (reply.status_code, times) == (502, 1)
    assert "may or may not have been counted" in reply.json()["error"]
