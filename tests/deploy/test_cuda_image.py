"""The image's `cuda` target, given no GPU. It downloads 2 GB, so only `make test-cuda-image` runs it."""

import secrets

import pytest

from tests.deploy import stand_ins
from tests.deploy.engine import docker, refusal, serving
from tests.support import models


@pytest.fixture(scope="module")
def cuda_image(base_image, tmp_path_factory):
    pins = (stand_ins.ROOT / "constraints.txt").read_text().split()
    [version] = [pin.partition("==")[2] for pin in pins if pin.startswith("onnxruntime==")]
    wheels = stand_ins.wheels(f"onnxruntime-gpu[cuda,cudnn]=={version}")
    folder = stand_ins.checkout(tmp_path_factory.mktemp("cuda"), wheels)
    name = stand_ins.build(folder, "cuda", f"polylogit-test:cuda-{secrets.token_hex(4)}")
    yield name
    docker("rmi", name)


def test_it_has_only_the_gpu_build_of_onnxruntime(cuda_image):
    packages = docker("run", "--rm", "--entrypoint", "pip", cuda_image, "freeze").splitlines()
    assert [line.partition("==")[0] for line in packages if "onnxruntime" in line] == ["onnxruntime-gpu"]


def test_it_exits_within_5_seconds_with_the_cause(cuda_image, folder):
    models.numeric().save(folder / "m.onnx")
    cause, seconds = refusal("--volume", f"{folder}:/models", cuda_image)
    assert "no NVIDIA driver" in cause
    assert seconds < 5


def test_auto_serves_on_the_cpu(cuda_image, folder):
    models.numeric().save(folder / "m.onnx")
    with serving("--volume", f"{folder}:/models", cuda_image, "serve", "--device", "auto") as (_, http):
        assert http.get("/models/m").json()["provider"] == "CPUExecutionProvider"
