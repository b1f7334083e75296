"""CUDA against the CPU. Run them with `pytest -m gpu`, after `polylogit install-cuda`."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import polylogit
from polylogit.artifact.session import CUDA, check_device
from polylogit.errors import PolylogitError
from polylogit.runtime.predictor import Predictor
from polylogit.training.pretrained import open_encoder
from tests.model.artifact.test_saved_answers import MODELS, SAVED
from tests.model.training.pretrained.test_vectors import POOLINGS, TEXTS, pooling, vectors
from tests.support import models
from tests.support.image_encoders import write_dinov2
from tests.support.pictures import write_photographs
from tests.support.servers import Server
from tests.support.tables import bent_and_mixed
from tests.support.text_encoders import downloaded_minilm, queries, token_vectors, write_encoder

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


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore:.*(not seen in training|far outside|no word that the model knows)")
def test_a_released_file_gives_its_saved_answers(device, name):
    model = polylogit.Model.load(SAVED / name, device=device)
    saved = MODELS[name]
    np.testing.assert_allclose(model.predict_proba(saved["rows"]), saved["probabilities"], rtol=0, atol=1e-5)


def test_the_command_predicts_with_curves_and_pairs(device, command, tmp_path):
    polylogit.train(bent_and_mixed(), "y", terms="auto", text="note").save(tmp_path / "m.onnx")
    bent_and_mixed(100_000, seed=1).to_csv(tmp_path / "rows.csv", index=False)

    def probabilities(where):
        done = command("predict", tmp_path / "m.onnx", tmp_path / "rows.csv", "--device", where)
        assert done.returncode == 0, done.stderr
        return pd.read_csv(io.StringIO(done.stdout)).select_dtypes("number")

    on_cpu = probabilities("cpu")
    assert on_cpu.shape == (100_000, 3)
    np.testing.assert_allclose(probabilities(device), on_cpu, rtol=0, atol=1e-5)


@pytest.mark.parametrize("mode", POOLINGS)
def test_each_pooling_gives_the_vectors_of_numpy(device, mode, tmp_path):
    embedder = open_encoder(str(write_encoder(tmp_path, pooling({"pooling_mode": mode}))), device)
    expected = [POOLINGS[mode](token_vectors(text)) for text in TEXTS]
    np.testing.assert_allclose(vectors(embedder), expected, rtol=0, atol=1e-5)


def test_minilm_gives_the_vectors_of_the_cpu_in_batches(device):
    folder = str(downloaded_minilm())
    texts = [*queries(500)["text"], "", "refund " * 1000]
    on_gpu = open_encoder(folder, device)
    assert on_gpu.pretrained.batched
    expected = vectors(open_encoder(folder, "cpu"), texts)
    np.testing.assert_allclose(vectors(on_gpu, texts), expected, rtol=0, atol=1e-5)


def test_an_encoder_is_trained_and_run_on_the_gpu(device, tmp_path):
    rows = queries(ROWS)
    on_gpu = polylogit.train(rows, "topic", encoder=write_encoder(tmp_path), device=device)
    on_cpu = polylogit.Model(Predictor(on_gpu.predictor.content))
    assert on_gpu.predictor.provider == CUDA
    np.testing.assert_allclose(on_gpu.predict_proba(rows), on_cpu.predict_proba(rows), rtol=0, atol=1e-5)


def test_dinov2_is_trained_and_run_on_the_gpu(device, tmp_path):
    photographs = write_photographs(tmp_path / "photographs", 10)
    on_gpu = polylogit.train(photographs, encoder=write_dinov2(tmp_path / "encoder"), device=device)
    on_cpu = polylogit.Model(Predictor(on_gpu.predictor.content))
    assert on_gpu.predictor.provider == CUDA
    expected = on_cpu.predict_proba(photographs)
    np.testing.assert_allclose(on_gpu.predict_proba(photographs), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_server_answers_from_the_gpu(device, workers, tmp_path):
    model = models.numeric(width=64, classes=10)
    with Server(model.save(tmp_path / "m.onnx"), device=device, workers=workers) as server:
        assert server.http.get("/models/m").json()["provider"] == CUDA
        for size in (1, 8192):  # the second is for the subprocess
            rows = np.random.default_rng(size).normal(size=(size, 64))
            answer = server.predict(rows.tolist()).json()["probabilities"]
            np.testing.assert_allclose(answer, model.probabilities(rows), rtol=0, atol=1e-5)


def test_the_server_gives_each_of_many_callers_its_own_answer(device, tmp_path):
    model = polylogit.train(queries(600), "topic", encoder=write_encoder(tmp_path / "encoder"))
    model.save(tmp_path / "m.onnx")
    sizes = [1, 3, 40] * 100 + [20_000]
    requests = [queries(size, seed)[["text"]].to_dict("records") for seed, size in enumerate(sizes)]
    with Server(tmp_path / "m.onnx", device=device) as server, ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(server.predict, requests))
    for rows, reply in zip(requests, replies, strict=True):
        answer = reply.raise_for_status().json()["probabilities"]
        np.testing.assert_allclose(answer, model.predict_proba(rows), rtol=0, atol=1e-5)


def test_auto_chooses_cuda(device):
    assert check_device("auto") == CUDA
