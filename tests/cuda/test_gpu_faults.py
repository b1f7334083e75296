"""Real servers on a stand-in for a GPU, which raises onnxruntime's errors."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from polylogit import train
from tests.service.conftest import serve  # noqa: F401 (a fixture)
from tests.support import models
from tests.support.servers import wait_until
from tests.support.text_encoders import queries, write_encoder
from tests.support.traffic import Wire, post

pytestmark = pytest.mark.slow

ROW = [[1, 2, 3, 4]]
LOST = "CUDA failure 700: an illegal memory access was encountered ; GPU=0 ; hostname=secret ; line=1"
FULL = "bfc_arena.cc:376 AllocateRawInternal Failed to allocate memory for requested buffer of size 1048576"


class Gpu:
    def __init__(self, folder):
        self._file = folder / ".fault"
        path = [str(Path(__file__).with_name("stand_in")), os.environ.get("PYTHONPATH")]
        self.env = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "GPU_FAULT": str(self._file)}

    def fail(self, text):
        draft = self._file.with_name(".draft-fault")
        draft.write_text(text)
        draft.replace(self._file)

    def recover(self):
        self._file.unlink()


@pytest.fixture
def gpu(tmp_path):
    models.numeric().save(tmp_path / "m.onnx")
    return Gpu(tmp_path)


@pytest.fixture
def start(serve, gpu, tmp_path):  # noqa: F811
    usual = {"env": gpu.env, "device": "cuda", "poll_interval": 0.05}
    return lambda *kind, **settings: serve(tmp_path, *kind, **usual | settings)


def test_after_error_700_the_requests_under_way_get_503_and_the_worker_ends(start, gpu):
    server = start(drain_delay=60)
    request = post(ROW)
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(8)]
        for wire in wires:
            wire.send(request[:-1])
        wait_until(lambda: server.metric("polylogit_queue_requests") == len(wires))
        gpu.fail(LOST)
        for wire in wires:
            answer = wire.ask(request[-1:])
            assert (answer.status, answer.json()["code"]) == (503, "device_unavailable")
            assert b"secret" not in answer.body
    assert server.process.wait(20) == 1


def test_a_supervisor_replaces_the_worker(start, gpu):
    server = start(workers=2)
    gpu.fail(LOST)
    assert server.predict(ROW).status_code == 503
    gpu.recover()
    wait_until(lambda: server.events("worker died and is being replaced"))
    assert server.predict(ROW).status_code == 200


def test_under_another_server_the_health_routes_say_so(start, gpu):
    server = start("app")
    gpu.fail(LOST)
    assert server.predict(ROW).status_code == 503
    for path in ("/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"):
        assert server.http.get(path).status_code == 503


def test_a_fault_inside_an_encoder_is_not_the_callers(start, gpu, tmp_path):
    encoder = write_encoder(tmp_path / ".tiny")
    train(queries(60), "topic", encoder=encoder, text="text", terms="linear").save(tmp_path / "m.onnx")
    server = start()
    for fault in (FULL, "CUBLAS failure 13: CUBLAS_STATUS_EXECUTION_FAILED ; GPU=0"):
        gpu.fail(f"Non-zero status code returned while running MatMul node. Status Message: {fault}")
        refusal = server.predict([["my card"]])
        assert (refusal.status_code, refusal.json()["code"]) == (503, "device_unavailable")
    gpu.recover()
    assert server.predict([["my card"]]).status_code == server.http.get("/health/live").status_code == 200


def test_a_file_that_meets_a_full_gpu_is_tried_again(start, gpu, tmp_path):
    server = start()
    gpu.fail(FULL)
    models.mixed().save(tmp_path / "later.onnx")
    wait_until(lambda: "the GPU is out of memory" in server.http.get("/models").text)
    gpu.recover()
    wait_until(lambda: server.http.get("/models/later").status_code == 200)
    assert len(server.events("model not loaded")) == 1


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_one_worker_is_the_default(start, device):
    server = start(device=device, workers="")
    assert server.events("ready")[0]["workers"] == len(server.processes()) == 1
    assert server.http.get("/models/m").json()["provider"] == "CUDAExecutionProvider"
