"""The image without the trainer: its size, and that it serves all that the full one does."""

import gzip
import io
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polylogit import Model
from tests.deploy.engine import docker, inspect, refusal, serving
from tests.model.artifact.test_saved_models import ANSWERS, SAVED
from tests.service.models.test_foreign import NAMES, X, Y, from_sklearn, logistic
from tests.support import models

MAX_MEGABYTES = 300
# Between them: numbers, categories, dates, vectors, TF-IDF, LIBSVM, curves, pairs and a pretrained encoder.
KINDS = [file.removesuffix(".onnx") for file in ANSWERS]
EXPORTED = ["format-1-table", "format-3-grids", "format-4-encoder"]
NUMERIC = models.numeric()
ROWS = np.array([[1, 2, 3, 4], [0, -1, 0.5, 2]], np.float32)


@pytest.fixture(scope="module")
def scikit_learns():
    """Another trainer's model, its classes, and its probabilities on X."""
    return from_sklearn(logistic(), NAMES[Y])


@pytest.fixture(scope="module")
def http(serve_image, scikit_learns, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    folder.chmod(0o755)
    for file in ANSWERS:
        shutil.copy(SAVED / file, folder)
    for name in EXPORTED:
        Model.load(SAVED / f"{name}.onnx").export(folder / f"exported-{name}.onnx")
    (folder / "theirs.onnx").write_bytes(scikit_learns[0].SerializeToString())
    NUMERIC.save(folder / "m.onnx")
    options = ["--read-only", "--volume", f"{folder}:/models", "--env", "AIP_PREDICT_ROUTE=/vertex"]
    command = ["serve", "--default-model", "m", "--workers", 2, "--prediction-log", "/tmp/log.jsonl"]
    with serving(*options, serve_image, *command) as (_, http):
        yield http


def answer(http, path, **request):
    reply = http.post(path, **request)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_it_adds_at_most_300_megabytes_to_its_base(serve_image, image, base_image):
    def megabytes(name):
        return (inspect(name)["Size"] - inspect(base_image)["Size"]) / 1e6

    print(f"serve adds {megabytes(serve_image):.0f} MB, and cpu {megabytes(image):.0f} MB")
    assert megabytes(serve_image) <= MAX_MEGABYTES


def test_its_packages_are_some_of_the_full_images(serve_image, image):
    def packages(name):
        return set(docker("run", "--rm", "--entrypoint", "pip", name, "freeze").splitlines())

    assert packages(serve_image) < packages(image)


@pytest.mark.parametrize("name", KINDS)
def test_it_predicts_and_explains_with_each_kind_of_model(http, name):
    saved = ANSWERS[f"{name}.onnx"]
    path = f"/models/{name}/predict?explain=3&coverage=0.95"
    found = answer(http, path, json={"instances": saved["rows"]})
    assert_allclose(found["probabilities"], saved["probabilities"], atol=1e-5)
    assert found["sets"] == saved["sets"]
    assert_allclose([row["baseline"] for row in found["explanations"]], saved["baselines"], atol=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_it_describes_each_kind_of_model_with_its_drift_and_its_console(http, name):
    rows = ANSWERS[f"{name}.onnx"]["rows"]
    answer(http, f"/models/{name}/predict", json={"instances": rows * 100})
    paths = [f"/models/{name}{part}" for part in ("", "/typical", "/drift")]
    paths += [f"/v2/models/{name}", f"/?model={name}", f"/console/live?model={name}"]
    assert {path: http.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)


@pytest.mark.parametrize("name", EXPORTED)
def test_it_serves_exported_graphs(http, name):
    saved = ANSWERS[f"{name}.onnx"]
    found = answer(http, f"/models/exported-{name}/predict?explain=3", json={"instances": saved["rows"]})
    assert_allclose(found["probabilities"], saved["probabilities"], atol=1e-5)


def test_it_serves_another_trainers_file(http, scikit_learns):
    _, classes, probabilities = scikit_learns
    found = answer(http, "/models/theirs/predict", json={"instances": X.tolist()})
    assert found["classes"] == classes
    assert_allclose(found["probabilities"], probabilities, atol=1e-5)


def as_npy(rows):
    np.save(stream := io.BytesIO(), rows)
    return stream.getvalue()


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows.tolist())


INSTANCES = json.dumps({"instances": ROWS.tolist()})
FRAME = json.dumps({"dataframe_split": {"columns": ["c1", "c2", "c3", "c4"], "data": ROWS.tolist()}})
LINES = "\n".join(map(json.dumps, ROWS.tolist()))
# By name: the path, the headers, the body, and the reply's key for the probabilities.
REQUESTS = {
    "gzip": ("/predict", {"content-encoding": "gzip"}, gzip.compress(INSTANCES.encode()), "probabilities"),
    "CSV": ("/predict", {"content-type": "text/csv"}, as_csv(ROWS), "probabilities"),
    "npy": ("/predict", {"content-type": "application/x-npy"}, as_npy(ROWS), "probabilities"),
    "V1": ("/v1/models/m:predict", {}, INSTANCES, "predictions"),
    "Vertex AI": ("/vertex", {}, INSTANCES, "predictions"),
    "MLflow": ("/invocations", {}, FRAME, "predictions"),
    "JSON Lines": ("/invocations", {"content-type": "application/jsonl"}, LINES, "predictions"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_it_reads_each_protocol_and_body_format(http, name):
    path, headers, body, key = REQUESTS[name]
    found = answer(http, path, content=body, headers={"accept": "application/json"} | headers)
    assert_allclose(found[key], NUMERIC.probabilities(ROWS), atol=1e-5)


def test_it_reads_a_binary_tensor(http):
    headers = {"inference-header-content-length": "0", "content-type": "application/octet-stream"}
    reply = http.post("/v2/models/m/infer", content=ROWS.tobytes(), headers=headers).raise_for_status()
    tensors = reply.content[int(reply.headers["inference-header-content-length"]) :]
    assert_allclose(np.frombuffer(tensors, np.float32, 6), NUMERIC.probabilities(ROWS).ravel(), atol=1e-5)


def test_its_subprocess_answers_a_large_request(http):
    rows = np.tile(ROWS, (40_000, 1))
    found = answer(http, "/predict", content=as_csv(rows), headers={"content-type": "text/csv"})
    assert_allclose(found["probabilities"], NUMERIC.probabilities(rows), atol=1e-5)


def test_it_serves_its_documentation_and_metrics(http):
    paths = ["/docs", "/docs/swagger-ui-bundle.js", "/openapi.json", "/metrics"]
    assert {path: http.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)


def test_asked_to_train_it_says_in_one_line_that_it_has_no_trainer(serve_image, folder):
    (folder / "rows.csv").write_text("x,label\n1,a\n2,b\n")
    train = ["train", "rows.csv", "--label", "label", "--out", "/tmp/m.onnx"]
    cause, _ = refusal("--volume", f"{folder}:/data", serve_image, *train)
    [line] = cause.splitlines()
    assert line.startswith("error: this image has no trainer")
