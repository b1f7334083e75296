"""CUDA against the CPU. Run them with `pytest -m gpu`, after `polylogit install-cuda`."""

import numpy as np
import pandas as pd
import pytest

import polylogit
from polylogit.artifact.session import CUDA, check_device
from polylogit.errors import PolylogitError
from polylogit.runtime.predictor import Predictor
from tests.integration import models
from tests.integration.servers import Server
from tests.pretrained.encoders import queries, write_encoder

pytestmark = pytest.mark.gpu

ROWS = 4096
# Each is a column made from one of deviation 1, and each needs another form of the graph.
COLUMNS = {
    "plain": lambda x: x,
    "mean 100": lambda x: x + 100,
    "mean 2,000": lambda x: x + 2000,  # TF32 would round it to a whole number
    "timestamp": lambda x: 1.7e9 + 100 * x,
    "category": lambda x: [f"level {round(value)}" for value in x],
    "text": lambda x: [f"note {row} says word{round(2 * value)} today" for row, value in enumerate(x)],
}


@pytest.fixture(scope="module")
def device():
    try:
        check_device("cuda")
    except PolylogitError as error:
        pytest.skip(f"needs a GPU: {error}")
    return "cuda"


@pytest.mark.parametrize("kind", COLUMNS)
def test_cuda_gives_the_probabilities_of_the_cpu(device, kind, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 16))  # wide enough for cuBLAS to use the tensor cores, where TF32 is
    label = (x[:, :8] + 2 * x[:, :1] * np.linspace(-1, 1, 8) + random.gumbel(size=(ROWS, 8))).argmax(axis=1)
    rows = pd.DataFrame(x).add_prefix("x").assign(x0=COLUMNS[kind](x[:, 0]))
    text = ["x0"] if kind == "text" else []
    polylogit.train(rows.assign(label=label), label="label", text=text, folds=0).save(tmp_path / "m.onnx")

    on_gpu, on_cpu = Predictor.load(tmp_path / "m.onnx", device), Predictor.load(tmp_path / "m.onnx")
    assert on_gpu.provider == CUDA
    for size in (1, 7, ROWS):
        batch = rows[:size].to_dict("records")
        expected = polylogit.Model(on_cpu).predict_proba(batch)
        np.testing.assert_allclose(polylogit.Model(on_gpu).predict_proba(batch), expected, rtol=0, atol=1e-5)


def test_an_encoder_is_trained_and_run_on_the_gpu(device, tmp_path):
    rows = queries(ROWS)
    on_gpu = polylogit.train(rows, "topic", encoder=write_encoder(tmp_path), device=device)
    on_cpu = polylogit.Model(Predictor(on_gpu.predictor.content))
    assert on_gpu.predictor.provider == CUDA
    np.testing.assert_allclose(on_gpu.predict_proba(rows), on_cpu.predict_proba(rows), rtol=0, atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_server_answers_from_the_gpu(device, workers, tmp_path):
    model = models.numeric(width=64, classes=10)
    with Server(model.save(tmp_path / "m.onnx"), device=device, workers=workers) as server:
        assert server.http.get("/models/m").json()["provider"] == CUDA
        for size in (1, 8192):  # the second is for the helper process
            rows = np.random.default_rng(size).normal(size=(size, 64))
            answer = server.predict(rows.tolist()).json()["probabilities"]
            np.testing.assert_allclose(answer, model.probabilities(rows), rtol=0, atol=1e-5)


def test_auto_chooses_cuda(device):
    assert check_device("auto") == CUDA
