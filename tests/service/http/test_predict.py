import gzip
import io
import json
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import models

NUMERIC, MIXED = models.numeric(), models.mixed()
ROWS = [[1, 2.5, -3, 0], [0.1, 0, 7, -2], [4, 4, 4, 4]]
NPY = {"content-type": "application/x-npy"}
CSV = {"content-type": "text/csv"}


def npy(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()


def probabilities(response):
    assert response.status_code == 200, response.text
    return response.json()["probabilities"]


def test_the_reply_is_numpys_answer_and_names_its_model(server):
    response = server.predict(ROWS)
    expected = NUMERIC.probabilities(ROWS)
    reply = response.json()
    assert_allclose(reply.pop("probabilities"), expected, atol=1e-6)
    assert reply == {
        "model": "numeric",
        "version": "1",
        "classes": [0, 1, 2],
        "labels": expected.argmax(axis=1).tolist(),
    }
    assert response.headers["x-model-version"] == "1"
    assert response.headers["x-model-digest"] == NUMERIC.digest


JSON = json.dumps({"instances": ROWS}).encode()
RECORDS = [{"other": "x", "c4": d, "c3": c, "c2": b, "c1": a} for a, b, c, d in ROWS]
LINES = "".join(",".join(map(str, row)) + "\r\n" for row in ROWS)
FORMS = {
    "no content type": (JSON, {}),
    "plain curl": (JSON, {"content-type": "application/x-www-form-urlencoded"}),
    "byte-order mark": (b"\xef\xbb\xbf" + JSON, {"content-type": "Application/JSON; charset=utf-8"}),
    "records": (json.dumps({"instances": RECORDS, "note": [1]}), {}),
    "gzip": (gzip.compress(JSON), {"content-encoding": "gzip"}),
    "deflate": (zlib.compress(JSON), {"content-encoding": "deflate"}),
    "csv": (LINES, CSV),
    "csv with a header": ("\ufeffc1,c2,c3,c4\n" + LINES + "\n", CSV),
    "csv with blank lines": ("\n" + LINES.replace("\n", "\n  \n"), CSV),
    "npy": (npy(np.array(ROWS, np.float32)), NPY),
    "npy, big-endian by columns": (npy(np.asfortranarray(ROWS, ">f8")), NPY),
    "npy images": (npy(np.array(ROWS).reshape(3, 2, 2)), NPY),
}


@pytest.mark.parametrize(("body", "headers"), FORMS.values(), ids=FORMS)
def test_every_form_of_body_gives_the_same_answer(server, body, headers):
    response = server.http.post("/predict", content=body, headers=headers)
    assert_allclose(probabilities(response), NUMERIC.probabilities(ROWS), atol=1e-6)


def test_a_chunked_body(server):
    response = server.http.post("/predict", content=iter([JSON[:7], JSON[7:]]))
    assert_allclose(probabilities(response), NUMERIC.probabilities(ROWS), atol=1e-6)


def test_the_reply_may_be_npy(server):
    response = server.http.post("/predict", content=JSON, headers={"accept": "application/x-npy"})
    assert response.headers["content-type"] == "application/x-npy"
    assert_allclose(np.load(io.BytesIO(response.content)), NUMERIC.probabilities(ROWS), atol=1e-6)


@pytest.mark.parametrize(
    ("body", "headers"),
    [('{"instances": [[1, null, 3, 4]]}', {}), ("1,,3,4", CSV), (npy(np.array([[1, np.nan, 3, 4]])), NPY)],
    ids=["json", "csv", "npy"],
)
def test_a_missing_value_is_imputed(server, body, headers):
    response = server.http.post("/predict", content=body, headers=headers)
    assert_allclose(probabilities(response), NUMERIC.probabilities([[1, 0.5, 3, 4]]), atol=1e-6)


def test_an_empty_batch_gives_empty_lists(server):
    reply = server.predict([]).json()
    assert reply["labels"] == reply["probabilities"] == []


def test_an_unseen_category_warns_unless_strict(server):
    rows = [{"island": "Dream", "mass": None}, ["Atlantis", 2]]
    response = server.predict(rows, "/models/mixed/predict")
    assert_allclose(probabilities(response), MIXED.probabilities([[3, 0, 1], [2, 0, 0]]), atol=1e-6)
    [warning] = response.json()["warnings"]
    assert (warning["row"], warning["column"]) == (1, "island")
    assert "Atlantis" in warning["message"]
    assert server.predict(rows, "/models/mixed/versions/1/predict", strict=True).status_code == 422


def test_top_k_replaces_the_probabilities(server):
    reply = server.predict(ROWS, top_k=2).json()
    expected = NUMERIC.probabilities(ROWS)
    assert not {"classes", "probabilities"} & reply.keys()
    assert [[each["label"] for each in row] for row in reply["top"]] == np.argsort(-expected)[:, :2].tolist()
    assert_allclose([row[0]["probability"] for row in reply["top"]], expected.max(axis=1), atol=1e-6)


def test_threshold_moves_the_cut_off_of_two_classes(server):
    for threshold, label in [(0, "Gentoo"), (1, "Adelie")]:
        reply = server.predict([["Dream", 1]], "/models/mixed/predict", threshold=threshold).json()
        assert reply["labels"] == [label]


def rows(text):
    return f'{{"instances": [[1, 2, 3, 4], {text}]}}'


FAULTS = {
    "NaN": (rows("[1, NaN, 3, 4]"), {}, 422, "row 1, column 'c2'"),
    "infinity": (rows("[1, 2, -Infinity, 4]"), {}, 422, "row 1, column 'c3'"),
    "past float32": (rows("[1e39, 2, 3, 4]"), {}, 422, "row 1, column 'c1'"),
    "past float64": (rows("[1e999, 2, 3, 4]"), {}, 422, "row 1, column 'c1'"),
    "huge integer": (rows(f"[1, 2, 3, {10**400}]"), {}, 422, "row 1, column 'c4'"),
    "endless integer": (rows(f"[1, 2, 3, {'9' * 5000}]"), {}, 422, "row 1, column 'c4'"),
    "boolean": (rows("[1, true, 3, 4]"), {}, 422, "row 1, column 'c2'"),
    "string": (rows('[1, 2, "3", 4]'), {}, 422, "row 1, column 'c3'"),
    "nested": (rows("[1, 2, [3], 4]"), {}, 422, "row 1, column 'c3'"),
    "short row": (rows("[1, 2, 3]"), {}, 422, "row 1: expected 4 values"),
    "ragged, with the right total": (rows("[1, 2, 3], [1, 2, 3, 4, 5]"), {}, 422, "row 1: expected 4"),
    "absent key": (rows('{"c1": 1, "c2": 2, "c3": 3}'), {}, 422, "row 1, column 'c4'"),
    "flat": ('{"instances": [1, 2, 3, 4]}', {}, 422, "row 0: expected a list"),
    "no instances": ('{"inputs": []}', {}, 422, "instances"),
    "not an object": ("[[1, 2, 3, 4]]", {}, 422, "instances"),
    "cut short": ('{"instances": [[1, 2', {}, 400, "not valid JSON"),
    "empty": ("", {}, 400, "not valid JSON"),
    "not UTF-8": (b'{"instances": [["\xff"]]}', {}, 400, "not valid JSON"),
    "too deep": ("[" * 5000 + "]" * 5000, {}, 400, "nested"),
    "xml": ("<a/>", {"content-type": "text/xml"}, 415, "text/xml"),
    "brotli": (JSON, {"content-encoding": "br"}, 415, "gzip"),
    "broken gzip": (gzip.compress(JSON)[:-5], {"content-encoding": "gzip"}, 400, "gzip"),
    "csv text": ("1,2,3,4\n1,x,3,4", CSV, 422, "row 1, column 'c2'"),
    "csv quote": ('1,2,3,"4', CSV, 400, "CSV"),
    "csv semicolons": ("c1;c2;c3;c4\n1;2;3;4", CSV, 422, "with commas"),
    "csv long row": ("1,2,3,4\n1,2,3,4,5", CSV, 422, "row 1: expected 4 values"),
    "csv column twice": ("c1,c2,c3,c4,c2\n1,2,3,4,5", CSV, 422, "more than one column 'c2'"),
    "csv rows are not read past the limit": ("1,2,3,4\n" * 100_002 + '"', CSV, 413, "100000"),
    "csv ragged": ("c1,c2,c3,c4\n1,2,3", CSV, 422, "row 0"),
    "npy infinity": (npy(np.array([[1, 2, np.inf, 4]])), NPY, 422, "row 0, column 'c3'"),
    "npy pickle": (npy(np.array([[{}]]), allow_pickle=True), NPY, 400, "pickle"),
    "npy cut short": (npy(np.ones((2, 4)))[:-1], NPY, 400, "bytes"),
    "npy width": (npy(np.ones((2, 5))), NPY, 422, "expected 4 values"),
}


@pytest.mark.parametrize(("body", "headers", "status", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_bad_body_gets_its_status_and_cause(server, body, headers, status, cause):
    response = server.http.post("/predict", content=body, headers=headers)
    assert response.status_code == status
    assert {"error", "code"} <= response.json().keys() <= {"error", "code", "row", "column"}
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/predict?top_k=0", 422, "top_k"),
        ("/predict?api-version=1&topk=2", 422, "Did you mean top_k"),
        ("/predict?threshold=0.5", 422, "two classes"),
        ("/models/nobody/predict", 404, "nobody"),
        ("/models/numeric/versions/7/predict", 404, "version '7'"),
        ("/nowhere", 404, "/nowhere"),
        ("/health/live", 405, "POST"),
    ],
)
def test_a_bad_path_or_option_gets_its_status_and_cause(server, path, status, cause):
    response = server.http.post(path, content=JSON) if "?" in path else server.predict(ROWS, path)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_models_are_listed_and_described(server):
    listed = server.http.get("/models").json()["models"]
    assert [(model["name"], model["digest"]) for model in listed] == [
        ("mixed", MIXED.digest),
        ("numeric", NUMERIC.digest),
    ]
    detail = server.http.get("/models/mixed").json()
    assert [(f["name"], f["kind"]) for f in detail["features"]] == [
        ("island", "categorical"),
        ("mass", "numeric"),
    ]
    assert detail["provider"] == "CPUExecutionProvider"
    assert server.predict([detail["example"]], "/models/mixed/predict").status_code == 200


def test_health(server):
    assert server.http.get("/health/live").json() == {"status": "live"}
    assert server.http.get("/health/ready").json() == {"status": "ready"}


def test_the_openapi_example_is_a_valid_request(server):
    operation = server.http.get("/openapi.json").json()["paths"]["/predict"]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
    assert len(probabilities(server.http.post("/predict", json=example))) == 1
    assert "openapi.json" in server.http.get("/docs").text
