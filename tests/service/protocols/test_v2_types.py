"""The Open Inference Protocol: labels in their own datatype, and MLServer's content types."""

import base64
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polylogit.transforms.one_hot import Categorical
from tests.service.protocols.test_v2 import LENGTH, binary, infer, probabilities, strings, tensor
from tests.support import models
from tests.support.servers import FAST_PATH, Server

CLASSES = {"BOOL": [False, True], "FP64": [0.1, 2.0], "BYTES": ["10", "9"]}
CITIES = ["Zürich", "São Paulo " * 9 + "Sul"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    models.numeric().save(folder / "numeric.onnx")
    for datatype, classes in CLASSES.items():
        models.known([Categorical(name="city", levels=CITIES)], classes).save(folder / f"{datatype}.onnx")
    with Server(folder, FAST_PATH) as running:
        yield running


def cities(data, content_type=None):
    return tensor(data, "BYTES", "city") | {"parameters": {"content_type": content_type}}


def refusal(response):
    assert response.status_code == 422, response.text
    return response.text


@pytest.mark.parametrize("datatype", CLASSES)
def test_the_label_has_the_datatype_of_the_classes(server, datatype):
    assert server.http.get(f"/v2/models/{datatype}").json()["outputs"][1]["datatype"] == datatype
    response = infer(server, cities(CITIES), model=datatype)
    expected = [CLASSES[datatype][index] for index in probabilities(response).argmax(axis=1)]
    label = response.json()["outputs"][1]
    assert label["datatype"] == datatype
    assert json.dumps(label["data"]) == json.dumps(expected)


@pytest.mark.parametrize(("datatype", "dtype"), [("BOOL", "?"), ("FP64", "<f8")])
def test_a_binary_label_has_it_too(server, datatype, dtype):
    expected = infer(server, cities(CITIES), model=datatype).json()["outputs"][1]["data"]
    outputs = [{"name": "label", "parameters": {"binary_data": True}}]
    response = infer(server, cities(CITIES), model=datatype, outputs=outputs)
    assert np.frombuffer(response.content[int(response.headers[LENGTH]) :], dtype).tolist() == expected


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_base64_is_decoded_in_json_and_in_bytes(server, encode):
    expected = probabilities(infer(server, cities([*CITIES, None]), model="BOOL"))
    encoded = [encode(city.encode()) for city in CITIES]
    in_json = cities([*map(bytes.decode, encoded), None], "base64")
    assert_allclose(probabilities(infer(server, in_json, model="BOOL")), expected)

    tail = strings(*encoded)
    in_bytes = binary(len(tail), "BYTES", "city", [2])
    in_bytes["parameters"]["content_type"] = "base64"
    assert_allclose(probabilities(infer(server, in_bytes, model="BOOL", tail=tail)), expected[:2])


@pytest.mark.parametrize("value", ["Zürich", "T3Nsbw", "T3N*sbw==", "/w=="])
def test_a_value_that_is_not_the_base64_of_text_is_named(server, value):
    message = refusal(infer(server, cities(["T3Nsbw==", value], "base64"), model="BOOL"))
    assert "row 1, column 'city': the content_type is 'base64'" in message


def test_base64_needs_bytes(server):
    numbers = tensor() | {"parameters": {"content_type": "base64"}}
    assert "needs the datatype BYTES, not FP32" in refusal(infer(server, numbers))


@pytest.mark.parametrize("content_type", ["np", "pd", "str", "datetime", ""])
def test_a_content_type_that_changes_nothing_passes(server, content_type):
    expected = probabilities(infer(server, cities(CITIES), model="BOOL"))
    parameters = {"content_type": content_type}
    response = infer(server, cities(CITIES, content_type), model="BOOL", parameters=parameters)
    assert_allclose(probabilities(response), expected)


@pytest.mark.parametrize("content_type", ["pd_json", "pillow_image"])
def test_any_other_is_refused_by_name(server, content_type):
    parameters = {"content_type": content_type}
    assert content_type in refusal(infer(server, cities(CITIES, content_type), model="BOOL"))
    assert content_type in refusal(infer(server, tensor() | {"parameters": parameters}))
    assert content_type in refusal(infer(server, tensor(), parameters=parameters))


def test_base64_for_a_whole_request_is_refused(server):
    response = infer(server, cities(["T3Nsbw=="]), model="BOOL", parameters={"content_type": "base64"})
    assert "'parameters.content_type'" in refusal(response)
