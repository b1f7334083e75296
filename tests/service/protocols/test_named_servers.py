"""Requests that TensorFlow Serving, KServe, MLServer and SageMaker take, as their clients write them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical
from tests.support import models
from tests.support.servers import Server

DIGITS = models.numeric(width=64, classes=10)
IMAGES = np.random.default_rng(0).integers(0, 17, size=(3, 8, 8))
ON_IMAGES = DIGITS.probabilities(IMAGES.reshape(3, 64))

PEOPLE = models.known(
    [Numeric(name="age", fill=40.0), Categorical(name="town", levels=["Leeds", "York"])], ["no", "yes"]
)
ON_PEOPLE = PEOPLE.probabilities([[1, 0, 1], [2, 1, 0]])  # age 1 in York, and age 2 in Leeds

AGES = models.known([Numeric(name="age", fill=40.0)], ["no", "yes"])
ON_AGES = AGES.probabilities([[1], [2]])

BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8"


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    for name, model in {"digits": DIGITS, "people": PEOPLE, "ages": AGES}.items():
        model.save(folder / f"{name}.onnx")
    with Server(folder, default_model="digits") as server:
        yield server.http


def predict_v1(http, model, body):
    response = http.post(f"/v1/models/{model}:predict", json=body)
    assert response.status_code == 200, response.text
    key = "predictions" if "instances" in body else "outputs"
    assert list(response.json()) == [key]
    return response.json()[key]


IMAGE_BODIES = {
    "instances": {"instances": IMAGES.tolist()},
    "with a channel": {"instances": IMAGES[..., None].tolist()},
    "named instances": {"instances": [{"features": image} for image in IMAGES.tolist()]},
    "inputs": {"inputs": IMAGES.tolist()},
}


@pytest.mark.parametrize("body", IMAGE_BODIES.values(), ids=IMAGE_BODIES)
def test_v1_flattens_images(http, body):
    assert_allclose(predict_v1(http, "digits", body), ON_IMAGES, atol=1e-5)


def test_v1_refuses_a_ragged_image_even_if_its_values_add_up(http):
    images = IMAGES.tolist()
    images[1][0].append(images[1][1].pop())
    response = http.post("/v1/models/digits:predict", json={"instances": images})
    assert response.status_code == 422
    assert response.json()["error"].startswith("row 1")


CELLS_OF_ONE = {
    "columns": ("people", {"inputs": {"age": [[1], [2]], "town": [["York"], ["Leeds"]]}}),
    "columns of both shapes": ("people", {"inputs": {"age": [[1], [2]], "town": ["York", "Leeds"]}}),
    "records": ("people", {"instances": [{"age": [1], "town": ["York"]}, {"age": [2], "town": ["Leeds"]}]}),
    "a lone column": ("ages", {"inputs": {"age": [[1], [2]]}}),
    "records of a lone column": ("ages", {"instances": [{"age": [1]}, {"age": [2]}]}),
}


@pytest.mark.parametrize(("model", "body"), CELLS_OF_ONE.values(), ids=CELLS_OF_ONE)
def test_v1_takes_columns_shaped_n_by_1(http, model, body):
    expected = {"people": ON_PEOPLE, "ages": ON_AGES}[model]
    assert_allclose(predict_v1(http, model, body), expected, atol=1e-6)


def test_v1_refuses_two_values_for_one_number(http):
    response = http.post("/v1/models/ages:predict", json={"inputs": {"age": [[1, 2], [3, 4]]}})
    assert response.status_code == 422
    assert "'age'" in response.json()["error"]


@pytest.mark.parametrize("extra", ["premium", None, [7, "Leeds"], {"age": 7, "town": "Leeds"}], ids=str)
@pytest.mark.parametrize(("age", "town"), [("age", "town"), ("Age", "Town")])
def test_v1_ignores_an_extra_key_called_features(http, age, town, extra):
    records = [{"features": extra, age: 1, town: "York"}, {age: 2, town: "Leeds", "features": extra}]
    assert_allclose(predict_v1(http, "people", {"instances": records}), ON_PEOPLE, atol=1e-6)


def test_v1_ignores_an_extra_column_called_features(http):
    columns = {"features": ["a", "b"], "age": [1, 2], "town": ["York", "Leeds"]}
    assert_allclose(predict_v1(http, "people", {"inputs": columns}), ON_PEOPLE, atol=1e-6)


def test_the_root_asked_for_json_is_kserves_liveness_check(http):
    response = http.get("/", headers={"Accept": "application/json"})
    assert (response.status_code, response.headers["content-type"]) == (200, "application/json")
    assert response.json() == {"status": "alive"}


def test_the_root_is_the_console_for_a_browser(http):
    response = http.get("/", headers={"Accept": BROWSER})
    assert response.headers["content-type"].startswith("text/html")
    assert "digits" in response.text


def infer_v2(http, model, tensor, tail=b""):
    text = json.dumps({"inputs": [tensor]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))} if tail else {}
    response = http.post(f"/v2/models/{model}/infer", content=text + tail, headers=headers)
    assert response.status_code == 200, response.text
    output = response.json()["outputs"][0]
    return np.reshape(output["data"], output["shape"])


@pytest.mark.parametrize("shape", [[3, 64], [3, 8, 8]], ids=str)
@pytest.mark.parametrize("name", ["input-0", "input__0", "features"])
def test_v2_takes_a_sole_matrix_under_any_name(http, name, shape):
    tensor = {"name": name, "shape": shape, "datatype": "FP32"}
    in_json = tensor | {"data": IMAGES.ravel().tolist()}
    assert_allclose(infer_v2(http, "digits", in_json), ON_IMAGES, atol=1e-5)

    values = IMAGES.astype("<f4").tobytes()
    in_binary = tensor | {"parameters": {"binary_data_size": len(values)}}
    assert_allclose(infer_v2(http, "digits", in_binary, values), ON_IMAGES, atol=1e-5)


def test_v2_refuses_a_sole_matrix_of_the_wrong_width(http):
    tensor = {"name": "input-0", "shape": [1, 63], "datatype": "FP32", "data": [0] * 63}
    response = http.post("/v2/models/digits/infer", json={"inputs": [tensor]})
    assert response.status_code == 422
    assert "64" in response.json()["error"]


def test_sagemaker_is_told_a_payload_that_fits_the_body_limit(http):
    response = http.get("/execution-parameters")
    assert response.status_code == 200
    parameters = response.json()
    megabytes = parameters.pop("MaxPayloadInMB")
    assert parameters == {"MaxConcurrentTransforms": 1, "BatchStrategy": "MULTI_RECORD"}
    assert isinstance(megabytes, int)
    assert 1 <= megabytes <= http.get("/models/digits").json()["limits"]["max_body"] >> 20
