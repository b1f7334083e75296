"""KServe V1 and TensorFlow Serving."""

import pytest
from numpy.testing import assert_allclose

from tests.support import models

ROWS = [[1, 2.5, -3, 0], [0.1, 0, 7, -2]]
COLUMNS = {f"c{index + 1}": [row[index] for row in ROWS] for index in range(4)}
BODIES = {
    "rows": ({"instances": ROWS}, "predictions"),
    "signature": ({"signature_name": "serving_default", "instances": ROWS}, "predictions"),
    "records": ({"instances": [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]}, "predictions"),
    "named rows": ({"instances": [{"features": row} for row in ROWS]}, "predictions"),
    "tensor": ({"inputs": ROWS}, "outputs"),
    "named tensor": ({"inputs": {"features": ROWS}}, "outputs"),
    "columns": ({"inputs": COLUMNS}, "outputs"),
}


@pytest.mark.parametrize(("body", "key"), BODIES.values(), ids=BODIES)
def test_each_row_gets_its_probabilities(server, body, key):
    for model in "numeric", "numeric/versions/1":
        response = server.http.post(f"/v1/models/{model}:predict", json=body)
        assert list(response.json()) == [key]
        assert_allclose(response.json()[key], models.numeric().probabilities(ROWS), atol=1e-6)
        assert response.headers["x-model-version"] == "1"


def test_warnings_and_options_are_those_of_predict(server):
    rows = [["Dream", 4], ["Atlantis", None]]
    native = server.predict(rows, "/models/mixed/predict", top_k=1).json()
    reply = server.predict(rows, "/v1/models/mixed:predict", top_k=1).json()
    assert (reply["warnings"], reply["top"]) == (native["warnings"], native["top"])
    assert server.predict(rows, "/v1/models/mixed:predict", strict=True).status_code == 422


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"instance": ROWS}, "exactly one of"),
        ({"instances": ROWS, "inputs": ROWS}, "exactly one of"),
        ({"instances": [ROWS[0], [1, 2]]}, "row 1: expected 4 values"),
        ({"inputs": COLUMNS | {"c1": [1]}}, "differ in length"),
    ],
)
def test_a_wrong_body_is_refused(server, body, words):
    response = server.http.post("/v1/models/numeric:predict", json=body)
    assert response.status_code == 422
    assert words in response.json()["error"]


def test_the_value_of_a_lone_column_may_stand_for_its_row(serve, trained):
    server = serve(trained.folder)
    for name in "text", "embedding":
        records = trained.tables[name][0]
        expected = server.predict(records, f"/models/{name}/predict").json()["probabilities"]
        values = [value for record in records for value in record.values()]
        for rows in values, [[value] for value in values], records:
            assert server.predict(rows, f"/v1/models/{name}:predict").json() == {"predictions": expected}


def test_models_are_listed_and_ready(server):
    assert server.http.get("/v1/models").json() == {"models": ["mixed", "numeric"]}
    status = server.http.get("/v1/models/mixed").json()
    assert (status["name"], status["ready"]) == ("mixed", True)
    assert [(each["version"], each["state"]) for each in status["model_version_status"]] == [
        ("1", "AVAILABLE")
    ]
    assert server.http.get("/v1/models/other").status_code == 404
