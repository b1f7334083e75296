"""What --device does where CUDA cannot run. CUDA_VISIBLE_DEVICES hides any GPU that there is."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from polylogit.artifact import session
from polylogit.cli.install_cuda import install_cuda
from polylogit.errors import PolylogitError
from tests.support import models
from tests.support.servers import Server

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def files(tmp_path):
    (tmp_path / "rows.csv").write_text("c1,c2,c3,c4\n1,2,3,4\n")
    return models.numeric().save(tmp_path / "model.onnx"), tmp_path / "rows.csv"


def test_cuda_is_refused_by_predict_and_by_a_server_that_has_no_model_yet(command, files, tmp_path):
    (tmp_path / "empty").mkdir()
    for line in (["predict", *files], ["serve", tmp_path / "empty", "--allow-empty", "--port", 0]):
        done = command(*line, "--device", "cuda", env=os.environ | NO_GPU)
        assert (done.returncode, done.stdout) == (1, "")
        assert done.stderr.startswith("error: --device cuda cannot be used: ")


def test_auto_predicts_on_the_cpu_and_says_why(command, files):
    done = command("predict", *files, "--device", "auto", env=os.environ | NO_GPU)
    assert done.stdout == command("predict", *files).stdout != ""
    assert done.stderr.startswith("--device auto chose the CPU, since ")


def test_auto_serves_on_the_cpu_and_logs_why(files):
    with Server(files[0], device="auto", env=NO_GPU) as server:
        assert server.http.get("/models/model").json()["provider"] == session.CPU
        assert server.log.count('"message": "--device auto chose the CPU, since ') == 1


def no_driver(name):
    raise OSError(name)


def driver_of(cuda, status=0):
    """A stand-in for loading NVIDIA's driver, which runs CUDA up to this version."""

    def get_version(version):
        version[0] = cuda
        return 0

    return lambda _: SimpleNamespace(cuInit=lambda _: status, cuDriverGetVersion=get_version)


@pytest.mark.parametrize(
    ("provider", "built_with", "driver", "cause"),
    [
        ("AzureExecutionProvider", "", no_driver, "polylogit install-cuda"),
        (session.CUDA, "13.0", no_driver, "there is no NVIDIA driver"),
        (session.CUDA, "13.0", driver_of(13000, status=100), r"no usable GPU \(CUDA error 100\)"),
        (session.CUDA, "13.0", driver_of(12080), r"^.*CUDA 13 needs NVIDIA driver 580 .*CUDA 12\.8\..*$"),
        (session.CUDA, "13.2", driver_of(13000), "did not load.*libcublas"),
        (session.CUDA, "12.8", driver_of(12040), "did not load.*libcublas"),
    ],
)
def test_each_missing_piece_is_named(monkeypatch, capsys, provider, built_with, driver, cause):
    on_cpu = session.ort.InferenceSession
    monkeypatch.setattr(session.ort, "InferenceSession", lambda model, *_, **__: on_cpu(model))
    monkeypatch.setattr(session.ort, "get_available_providers", lambda: [provider, session.CPU])
    monkeypatch.setattr(session.ort, "preload_dlls", lambda: print("Failed to load libcublas.so"))
    monkeypatch.setattr(session.ort, "cuda_version", built_with)
    monkeypatch.setattr(session.ctypes, "CDLL", driver)
    with pytest.raises(PolylogitError, match=cause):
        session.check_device.__wrapped__("cuda")
    assert capsys.readouterr().out == ""


def test_install_cuda_removes_nothing_when_the_download_fails(monkeypatch):
    lines = []
    monkeypatch.setattr(
        subprocess, "run", lambda line, check: lines.append(line) or SimpleNamespace(returncode=1)
    )
    with pytest.raises(PolylogitError, match="Nothing was changed"):
        install_cuda()
    [line] = lines
    assert line[:4] == [sys.executable, "-m", "pip", "download"]
    assert line[-1] == f"onnxruntime-gpu[cuda,cudnn]=={session.ort.__version__}"
