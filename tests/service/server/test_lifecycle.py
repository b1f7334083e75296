"""Starting, draining, and workers."""

import os
import signal
import socket
import time
from contextlib import ExitStack

import onnxruntime
import pytest

from polylogit_service.server.worker import DRAIN_KEEP_ALIVE_SECONDS
from tests.support.servers import frozen, has_ended, wait_until
from tests.support.traffic import HEALTH, Wire, clients, post, request_headers

pytestmark = pytest.mark.slow

ROW = [1, 2, 3, 4]
# A Proxy-Connection header sends a request through the app, even under `serve`.
FAST_PATH_AND_APP = [[], ["Proxy-Connection: keep-alive"]]


@pytest.fixture
def model(model_folder):
    return model_folder / "numeric.onnx"


def is_refusing(server):
    with socket.socket() as probe:
        return probe.connect_ex(server.address) != 0


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_under_load_loses_no_request_and_exits_0(serve, model, workers):
    server = serve(model, workers=workers)
    answered = [0] * 8

    def client(number, _):
        """Every request that it sends is answered, until one answer says that it was the last."""
        request = post([ROW], fields=FAST_PATH_AND_APP[number % 2])
        with Wire(server) as wire:
            while True:
                answer = wire.ask(request)
                assert answer.status == 200
                answered[number] += 1
                if answer.headers.get("connection") == "close":
                    return

    with ExitStack() as stack, clients(len(answered), client):
        unfinished = [(stack.enter_context(Wire(server)), post([ROW], fields=f)) for f in FAST_PATH_AND_APP]
        for wire, request in unfinished:
            wire.send(request[:-5])
        heavy = stack.enter_context(Wire(server))
        wait_until(lambda: min(answered) > 20)
        heavy.send(post([{"c1": None, "c2": 2, "c3": 3, "c4": 4}] * 50_000))
        server.process.terminate()
        wait_until(lambda: is_refusing(server))
        time.sleep(DRAIN_KEEP_ALIVE_SECONDS + 0.2)  # longer than an idle connection is kept
        assert [wire.ask(request[-5:]).status for wire, request in unfinished] == [200, 200]
        assert len(heavy.read().json()["labels"]) == 50_000
    assert server.process.wait(10) == 0
    assert '"error"' not in server.log


def test_during_the_drain_delay_it_is_not_ready_but_still_serves(serve, model):
    server = serve(model, drain_delay=4)
    server.process.terminate()
    wait_until(lambda: server.events("draining"))
    assert server.http.get("/health/ready").status_code == 503
    for request in [HEALTH, *(post([ROW], fields=fields) for fields in FAST_PATH_AND_APP)]:
        with Wire(server) as wire:
            answer = wire.ask(request)
        assert (answer.status, answer.headers["connection"]) == (200, "close")
    assert server.process.wait(10) == 0


def test_a_stalled_client_holds_the_drain_only_until_its_timeout(serve, model):
    server = serve(model, drain_timeout=0.3)
    with Wire(server) as wire:
        wire.send(request_headers(100) + b"{")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(10) == 0
    assert server.events("connections cut at the drain timeout")


def test_metrics_add_up_over_workers_and_outlive_one_that_is_replaced(serve, model):
    server = serve(model, workers=2)
    supervisor, first, second = server.processes()
    for resting in (first, second):
        with frozen(resting):
            for _ in range(5):
                with Wire(server) as wire:
                    assert wire.ask(post([ROW, ROW])).status == 200
    assert server.metric("polylogit_requests_total", model="numeric", version="1", status="200") == 10
    server.http.headers["connection"] = "close"
    server.http.get("/health/live")

    first.kill()
    wait_until(lambda: len(server.events("model loaded")) == 3)
    assert server.metric("polylogit_predictions_total") == 20
    second.kill()
    assert server.predict([ROW]).status_code == 200
    assert len(server.events("worker died and is being replaced")) >= 1

    wait_until(lambda: len(server.events("model loaded")) == 4)
    workers = server.processes()[1:]
    supervisor.kill()
    wait_until(lambda: all(map(has_ended, workers)))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's CPU affinity")
def test_one_usable_core_gives_one_process(serve, model):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        server = serve(model, workers="")
    finally:
        os.sched_setaffinity(0, cores)
    assert len(server.processes()) == server.events("ready")[0]["workers"] == 1


def test_serving_loads_no_training_library(serve, model_folder):
    server = serve(model_folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert server.predict([["Dream", None]], "/models/mixed/predict").status_code == 200
    assert server.http.get("/metrics").status_code == server.http.get("/openapi.json").status_code == 200
    imported = {line.split("|")[-1].strip() for line in server.log.splitlines() if line.startswith("import")}
    assert "onnxruntime" in imported
    assert not imported & {"sklearn", "scipy", "pyarrow", "onnx", "duckdb", "pandas", "polylogit.fit"}


NO_CUDA = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="onnxruntime-gpu is installed"
)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "POLYLOGIT_PATH"),
        (["nowhere"], "nowhere does not exist"),
        (["empty", "--workers=2"], "--allow-empty"),
        (["broken.onnx"], "broken.onnx: it is not an ONNX model"),
        (["good.onnx", "--default-model=best"], "'best' is not among those loaded"),
        (["good.onnx", "--max-body=lots"], "--max-body (POLYLOGIT_MAX_BODY) cannot be 'lots'"),
        (["good.onnx", "--tls-cert=broken.onnx"], "cannot use the certificate"),
        (["good.onnx", "--port=TAKEN"], "Address already in use"),
        pytest.param(["good.onnx", "--device=cuda"], "--device cuda cannot be used", marks=NO_CUDA),
    ],
)
def test_what_cannot_be_served_exits_with_the_reason(command, model, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.onnx").write_bytes(model.read_bytes()[:50])
    (tmp_path / "good.onnx").symlink_to(model)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [argument.replace("TAKEN", str(taken.getsockname()[1])) for argument in arguments]
        result = command("serve", "--port=0", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
    assert "traceback" not in result.stderr.lower()
