"""The Compose stack, under steady load through the proxy's published port."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sklearn.datasets import load_digits

from tests.deploy.engine import PATIENCE, attempt, docker, events, inspect
from tests.deploy.load import Load
from tests.support import models
from tests.support.servers import wait_until

PREDICT = "/models/digits/predict"
DIGITS = load_digits()
ROWS = DIGITS.data[:3].tolist()
LARGE_ROWS = DIGITS.data.tolist() * 2  # over a megabyte
FROZEN_SECONDS = 15  # long enough for Docker to call it unhealthy, and for many new connections


@pytest.fixture(scope="module")
def started(new_stack, checkout, image):
    """The stack with its default images, which `up` has to build. They are renamed, to spare your own."""
    unbuilt = image.replace(":", "-")
    file = checkout / "docker-compose.yml"
    file.write_text(file.read_text().replace("POLYLOGIT_IMAGE:-polylogit", f"POLYLOGIT_IMAGE:-{unbuilt}"))
    with new_stack(POLYLOGIT_IMAGE="") as stack:
        stack.up()
        yield stack
    docker("rmi", "--no-prune", unbuilt, f"{unbuilt}:serve")


@pytest.fixture
def stack(started):
    """The stack, with whatever an earlier test stopped started again."""
    docker("start", *started.containers("replica"))
    started.await_health()
    return started


def answered(replica):
    """How many predictions this replica has answered, by its own count."""
    metrics = docker("exec", replica, "curl", "--silent", "http://127.0.0.1:8080/metrics")
    return sum(map(float, re.findall(r'^polylogit_requests_total\{.*status="200".*\} (.*)', metrics, re.M)))


def await_traffic(replicas):
    for replica in replicas:
        before = answered(replica)
        wait_until(lambda: answered(replica) > before, PATIENCE)  # noqa: B023 (called at once)


@contextmanager
def frozen(replica):
    docker("pause", replica)  # its kernel still takes connections, so requests get stuck in it
    try:
        yield
    finally:
        docker("unpause", replica)
        wait_until(lambda: inspect(replica)["State"]["Health"]["Status"] == "healthy", PATIENCE)


def test_up_builds_trains_the_demo_and_serves_it_on_the_loopback_only(stack):
    assert stack.http.post("/predict", json={"instances": ROWS}).json()["labels"] == [0, 1, 2]
    assert len(stack.containers("replica")) == 2
    published = [line for container in stack.containers() for line in docker("port", container).splitlines()]
    assert published == [f"8080/tcp -> 127.0.0.1:{stack.env['PORT']}"]


def test_the_replicas_have_no_trainer(stack):
    for replica in stack.containers("replica"):
        assert "has no trainer" in attempt("docker", "exec", replica, "polylogit", "demo").stderr


def test_a_replica_of_one_cpu_has_one_worker_no_root_and_under_200_mib(stack):
    replicas = stack.containers("replica")
    with Load(stack.http, PREDICT, ROWS) as load:
        await_traffic(replicas)
        load.go_on(500)
    for replica in replicas:
        limits = inspect(replica)["HostConfig"]
        assert 1e9 in (limits["NanoCpus"], limits["CpuQuota"] * 1e4)
        assert limits["ReadonlyRootfs"]
        assert events(replica, "ready")[-1]["workers"] == 1
        status = docker("exec", replica, "sh", "-c", "cat /proc/[0-9]*/status || true")
        assert set(re.findall(r"^Uid:\s+(\d+)", status, re.M)) == {"10001"}
        peak_mib = sum(map(int, re.findall(r"^VmHWM:\s+(\d+) kB", status, re.M))) / 1024
        print(f"the peaks of its processes sum to {peak_mib:.0f} MiB")
        assert 20 < peak_mib < 200


@pytest.mark.parametrize(("verb", "exit_code"), [("stop", 0), ("kill", 137)])
def test_ending_a_replica_and_starting_it_again_loses_no_request(stack, verb, exit_code):
    replicas = stack.containers("replica")
    with Load(stack.http, PREDICT, ROWS) as load:
        for replica in replicas:
            await_traffic([replica])
            docker(verb, replica)
            assert int(docker("wait", replica)) == exit_code
            load.go_on()
            docker("start", replica)
            stack.await_health()
            await_traffic([replica])


def test_a_replica_that_crashes_comes_back_by_itself(stack):
    victim = stack.containers("replica")[0]
    with Load(stack.http, PREDICT, ROWS):
        await_traffic([victim])
        # Docker does not restart after its own `kill`. The shell may end with the container, so it can fail.
        attempt("docker", "exec", victim, "sh", "-c", "kill -KILL $(cat /proc/1/task/1/children)")
        wait_until(lambda: inspect(victim)["RestartCount"], PATIENCE)
        stack.await_health()
        await_traffic([victim])


def test_a_replica_that_freezes_under_load_delays_no_request_by_5_seconds(stack):
    victim = stack.containers("replica")[0]
    with Load(stack.http, PREDICT, ROWS) as load:
        await_traffic([victim])
        with frozen(victim):
            time.sleep(FROZEN_SECONDS)
            load.go_on()
        await_traffic([victim])
    assert 2 < load.slowest_seconds < 5


@pytest.mark.parametrize("rows", [ROWS, LARGE_ROWS], ids=["small", "large"])
def test_requests_that_come_while_a_replica_is_frozen_go_to_the_other(stack, rows):
    body = json.dumps({"instances": rows})
    expected = stack.http.post(PREDICT, content=body).json()["labels"]
    with frozen(stack.containers("replica")[0]), ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: stack.http.post(PREDICT, content=body, timeout=20), range(16)))
    assert all(reply.json()["labels"] == expected for reply in replies)


def test_large_requests_inside_a_killed_replica_are_answered_by_the_other(stack):
    body = json.dumps({"instances": DIGITS.data.tolist()})  # more than the proxy keeps in memory
    expected = stack.http.post(PREDICT, content=body).json()["labels"]
    victim = stack.containers("replica")[0]
    docker("pause", victim)  # its kernel still takes connections, so requests get stuck in it
    with ThreadPoolExecutor(24) as pool:
        try:
            replies = [pool.submit(stack.http.post, PREDICT, content=body) for _ in range(24)]
            wait_until(lambda: any(reply.done() for reply in replies), PATIENCE)
            time.sleep(1)  # the other replica answers its share, and the proxy has not yet retried the rest
            assert not all(reply.done() for reply in replies)
        finally:
            docker("kill", victim)
    assert all(reply.result().json()["labels"] == expected for reply in replies)


def test_a_rolling_update_replaces_both_and_loses_no_request(stack):
    old = stack.containers("replica")
    with Load(stack.http, PREDICT, ROWS):
        done = stack.rolling_update(POLYLOGIT_DEFAULT_MODEL="digits")
        assert done.returncode == 0, done.stderr
        new = stack.containers("replica")
        assert len(new) == 2 and not set(new) & set(old)
        await_traffic(new)
    assert all("POLYLOGIT_DEFAULT_MODEL=digits" in inspect(replica)["Config"]["Env"] for replica in new)


def test_an_update_that_cannot_start_leaves_the_old_replicas_serving(stack):
    old = stack.containers("replica")
    with Load(stack.http, PREDICT, ROWS):
        done = stack.rolling_update(POLYLOGIT_DEFAULT_MODEL="absent")
    assert done.returncode == 1
    assert "is not among those loaded" in done.stderr
    assert stack.containers("replica") == old


def test_a_model_dropped_into_the_volume_is_served_by_both_within_5_seconds(stack, folder):
    file = models.numeric().save(folder / "dropped.onnx")
    ask = ["curl", "--silent", "http://127.0.0.1:8080/models/dropped/predict", "--json"]
    ask.append(json.dumps({"instances": [[1, 2, 3, 4]]}))
    with Load(stack.http, PREDICT, ROWS):
        replicas = stack.containers("replica")
        docker("cp", file, f"{stack.containers('demo')[0]}:/models/")
        dropped = time.monotonic()
        for replica in replicas:
            wait_until(lambda: "probabilities" in docker("exec", replica, *ask))  # noqa: B023 (called at once)
        seconds = time.monotonic() - dropped
    print(f"served by both after {seconds:.1f} s")
    assert seconds < 5


def test_the_proxy_refuses_as_the_service_does(stack):
    too_large = stack.http.post(PREDICT, content=b" " * ((16 << 20) + 1))
    assert too_large.status_code == 413 and "split the request" in too_large.json()["error"]
    docker("stop", *stack.containers("replica"))
    unavailable = stack.http.post(PREDICT, json={"instances": ROWS})
    assert (unavailable.status_code, unavailable.headers["retry-after"]) == (503, "1")
    assert "no replica" in unavailable.json()["error"]
    assert (too_large.json()["code"], unavailable.json()["code"]) == ("body_too_large", "no_replica")


def test_the_stack_comes_back_with_its_models_after_down_and_up(stack):
    before = stack.http.get("/models").raise_for_status().json()
    mounts = [mount for container in stack.containers() for mount in inspect(container)["Mounts"]]
    stack.compose("down")
    docker("volume", "rm", *(mount["Name"] for mount in mounts if mount["Destination"].endswith("/tmp")))
    stack.up()
    assert stack.http.get("/models").json() == before
