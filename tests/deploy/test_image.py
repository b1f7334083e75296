"""The image under plain `docker run`."""

import json
import os
import socket
import subprocess

import numpy as np
import pytest

from tests.deploy import stand_ins
from tests.deploy.engine import attempt, docker, events, inspect, refusal, serving
from tests.model.artifact.test_saved_models import ANSWERS, SAVED
from tests.support import models
from tests.support.paths import ROOT
from tests.support.servers import wait_until

ROW = [1, 2, 3, 4]


@pytest.fixture
def model(folder):
    known = models.numeric()
    known.save(folder / "m.onnx")
    return known


def test_it_serves_a_mounted_folder_from_a_read_only_root(image, folder, model):
    with serving("--read-only", "--volume", f"{folder}:/models", image) as (_, http):
        answer = http.post("/predict", json={"instances": [ROW]}).json()
        np.testing.assert_allclose(answer["probabilities"], model.probabilities([ROW]), atol=1e-5)


def test_it_serves_a_model_that_has_an_encoder(image, folder):
    name = "format-4-encoder.onnx"
    (folder / name).write_bytes((SAVED / name).read_bytes())
    with serving("--read-only", "--volume", f"{folder}:/models", image) as (_, http):
        answer = http.post("/predict", json={"instances": ANSWERS[name]["rows"]}).json()
        np.testing.assert_allclose(answer["probabilities"], ANSWERS[name]["probabilities"], atol=1e-5)


def test_it_reads_object_stores(image):
    assert "obstore" in docker("run", "--rm", "--entrypoint", "pip", image, "freeze")


def test_every_package_in_it_is_pinned(image):
    line = ["run", "--rm", "--entrypoint", "pip", image, "freeze", "--exclude", "polylogit"]
    installed = docker(*line).splitlines()
    assert installed
    assert not set(installed) - set((ROOT / "constraints.txt").read_text().splitlines())


def test_it_trains_and_reports_as_the_user_who_owns_the_folder(image, folder, command):
    (folder / "rows.csv").write_text("x,label\n" + "".join(f"{i},{'ab'[i > 14]}\n" for i in range(30)))
    options = ["--rm", "--read-only", "--user", f"{os.getuid()}:{os.getgid()}", "--volume", f"{folder}:/data"]
    train = ["train", "rows.csv", "--label", "label", "--out", "m.onnx", "--report", "m.html"]
    docker("run", *options, image, *train)
    assert "<svg" in (folder / "m.html").read_text()
    assert json.loads(command("inspect", folder / "m.onnx", "--json").stdout)["classes"] == ["a", "b"]


def test_it_runs_as_sagemaker_runs_it(image, folder, model):
    options = ["--volume", f"{folder}:/opt/ml/model:ro", "--env", "SAGEMAKER_BIND_TO_PORT=9000"]
    with serving(*options, image, "serve", port=9000) as (_, http):
        assert http.get("/ping").status_code == 200
        answer = http.post("/invocations", json={"instances": [ROW]}).raise_for_status().json()
        assert len(answer["predictions"]) == 1


def test_a_build_argument_makes_it_run_as_root(image, serve_image, checkout, folder, model):
    assert {inspect(each)["Config"]["User"] for each in (image, serve_image)} == {"10001:10001"}
    (folder / "m.onnx").chmod(0o600)  # which the default user cannot read
    root_image = stand_ins.build(checkout, "serve", f"{image}-root", "--build-arg", "RUN_AS=0:0")
    try:
        with serving("--volume", f"{folder}:/opt/ml/model:ro", root_image, "serve") as (container, http):
            assert docker("exec", container, "id", "-u") == "0"
            assert http.post("/invocations", json={"instances": [ROW]}).status_code == 200
    finally:
        docker("rmi", "--no-prune", root_image)


def test_stop_finishes_a_request_that_has_begun(image, folder, model):
    body = json.dumps({"instances": [ROW]}).encode()
    with (
        serving("--volume", f"{folder}:/models", image) as (container, http),
        socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30) as sock,
    ):
        sock.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n{" % len(body))
        wait_until(lambda: "polylogit_queue_requests 1.0" in http.get("/metrics").text)
        with subprocess.Popen(["docker", "stop", "-t", "30", container]):
            wait_until(lambda: events(container, "draining"))
            sock.sendall(body[1:])
            assert sock.recv(1024).startswith(b"HTTP/1.1 200")
        assert inspect(container)["State"]["ExitCode"] == 0


def test_the_health_check_fails_until_there_is_a_model(image, folder):
    container = docker("run", "--detach", "--volume", f"{folder}:/models", image, "serve", "--allow-empty")
    try:
        check = ["docker", "exec", container, *inspect(container)["Config"]["Healthcheck"]["Test"][1:]]
        wait_until(lambda: events(container, "ready"), 60)
        unready = attempt(*check)
        assert (unready.returncode, unready.stdout.split()[1]) == (1, "503")
        models.numeric().save(folder / "m.onnx")
        wait_until(lambda: attempt(*check).returncode == 0)
    finally:
        docker("rm", "--force", "--volumes", container)


def test_cuda_with_no_gpu_exits_within_5_seconds_with_the_cause(image, folder, model):
    cause, seconds = refusal("--volume", f"{folder}:/models", image, "serve", "--device", "cuda")
    assert "no CUDA provider" in cause
    assert seconds < 5
