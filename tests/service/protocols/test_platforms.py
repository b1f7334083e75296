"""SageMaker, MLflow and Vertex AI."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit_service import Settings, settings
from tests.support import models

ROWS = [[1, 2.5, -3, 0], [0.1, 0, 7, -2]]
EXPECTED = models.numeric().probabilities(ROWS)
FRAME = pd.DataFrame(ROWS, columns=["c1", "c2", "c3", "c4"])
SHUFFLED = FRAME[["c3", "c1", "c4", "c2"]]
JSON, LINES, CSV, NPY = "application/json", "application/jsonlines", "text/csv", "application/x-npy"


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def invoke(server, body, content_type=JSON, accept="*/*"):
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    headers = {"Content-Type": content_type, "Accept": accept}
    return server.http.post("/invocations", content=content, headers=headers)


BODIES = {
    "instances": ({"instances": ROWS}, JSON),
    "bare rows": (ROWS, JSON),
    "inputs": ({"inputs": ROWS, "params": {}}, JSON),
    "inputs by column": ({"inputs": SHUFFLED.to_dict("list")}, JSON),
    "dataframe_split": ({"dataframe_split": SHUFFLED.to_dict("split")}, JSON),
    "numbered columns": ({"dataframe_split": pd.DataFrame(ROWS).to_dict("split")}, JSON),
    "no columns": ({"dataframe_split": {"data": ROWS}}, JSON),
    "dataframe_records": ({"dataframe_records": SHUFFLED.to_dict("records")}, f"{JSON}; charset=utf-8"),
    "CSV": (FRAME.to_csv(index=False, header=False), CSV),
    "CSV with a header": (SHUFFLED.to_csv(), CSV),
    "lines of lists": ("".join(f"{row}\r\n\n" for row in ROWS), LINES),
    "lines of features": ("\n".join(json.dumps({"features": row}) for row in ROWS), LINES),
    "lines of records": (SHUFFLED.to_json(orient="records", lines=True), "application/x-ndjson"),
    "npy": (npy(ROWS), NPY),
}


@pytest.mark.parametrize(("body", "content_type"), BODIES.values(), ids=BODIES)
def test_every_body_gives_the_same_predictions(server, body, content_type):
    response = invoke(server, body, content_type)
    assert list(response.json()) == ["predictions"], response.text
    assert_allclose(response.json()["predictions"], EXPECTED, atol=1e-6)
    assert response.headers["x-model-digest"] == models.numeric().digest


def test_one_row_may_come_bare(server):
    for body in ROWS[0], {"inputs": FRAME.iloc[0].to_dict()}:
        assert_allclose(invoke(server, body).json()["predictions"], EXPECTED[:1], atol=1e-6)


def test_nan_is_a_missing_value_in_a_data_frame_alone(server):
    frame = FRAME.assign(c2=np.nan)
    expected = models.numeric().probabilities(frame.fillna(0.5))
    for orient in "split", "records":
        reply = invoke(server, {f"dataframe_{orient}": frame.to_dict(orient)}).json()
        assert_allclose(reply["predictions"], expected, atol=1e-6)
    assert "row 0, column 'c2'" in invoke(server, {"instances": frame.to_numpy().tolist()}).json()["error"]


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        (CSV, lambda content: np.loadtxt(io.BytesIO(content), delimiter=",")),
        (LINES, lambda content: [json.loads(line) for line in content.splitlines()]),
        (NPY, lambda content: np.load(io.BytesIO(content))),
    ],
)
def test_the_reply_is_in_the_first_accepted_type(server, accept, read):
    response = invoke(server, ROWS, accept=f"text/html, {accept}, {JSON}")
    assert response.headers["content-type"] == accept
    assert_allclose(read(response.content), EXPECTED, atol=1e-6)
    assert len(invoke(server, [], accept=accept).content) == (128 if accept == NPY else 0)


FAULTS = {
    "two forms": ({"inputs": ROWS, "instances": ROWS}, JSON, 422, "exactly one of"),
    "no form": (FRAME.to_dict("split"), JSON, 422, "'dataframe_split'"),
    "short row": (
        {"dataframe_split": {"columns": list(FRAME), "data": [[1]]}},
        JSON,
        422,
        "row 0: expected 4",
    ),
    "name twice": ({"dataframe_split": {"columns": ["c1", "c1"], "data": []}}, JSON, 422, "'c1' twice"),
    "infinity": ({"dataframe_records": FRAME.assign(c3=np.inf).to_dict("records")}, JSON, 422, "'c3'"),
    "bad line": ("[1,2,3,4]\n[1,2,", LINES, 400, "row 1: the body is not valid JSON"),
    "pickled npy": (npy(np.array(ROWS, object)), NPY, 400, "pickled"),
    "image": (b"", "image/png", 415, "takes no pictures"),
    "video": (b"", "video/mp4", 415, "video/mp4"),
}


@pytest.mark.parametrize(("body", "content_type", "status", "words"), FAULTS.values(), ids=FAULTS)
def test_a_wrong_body_is_refused_with_its_cause(server, body, content_type, status, words):
    response = invoke(server, body, content_type)
    assert words in response.json()["error"]
    assert response.status_code == status


def test_ping(server):
    assert server.http.get("/ping").status_code == server.http.get("/health").status_code == 200


@pytest.mark.parametrize("route", ["/v1/endpoints/12/deployedModels/34", "/v1/models/numeric/versions/v1"])
@pytest.mark.slow
def test_vertex_ai_names_the_routes(serve, model_folder, server_kind, route):
    variables = {"AIP_HEALTH_ROUTE": route, "AIP_PREDICT_ROUTE": f"{route}:predict"}
    http = serve(model_folder / "numeric.onnx", server_kind, env=variables).http
    assert http.get(route).status_code == 200
    reply = http.post(f"{route}:predict", json={"instances": ROWS, "parameters": {}}).json()
    assert_allclose(reply["predictions"], EXPECTED, atol=1e-6)


def test_a_platform_gives_the_defaults_and_the_user_overrides_them(monkeypatch, tmp_path):
    def address(**given):
        loaded = Settings.load(**given)
        return loaded.path, loaded.host, loaded.port

    monkeypatch.setattr(settings, "SAGEMAKER_MODELS", tmp_path)
    own = tmp_path / "own.onnx"
    assert address() == (tmp_path, "0.0.0.0", 8080)
    assert address(path=own) == (own, "127.0.0.1", 8080)
    monkeypatch.setenv("SAGEMAKER_BIND_TO_PORT", "9001")
    assert address() == (tmp_path, "0.0.0.0", 9001)
    monkeypatch.setenv("AIP_HTTP_PORT", "9002")
    assert address(path=own) == (own, "0.0.0.0", 9002)
    monkeypatch.setenv("POLYLOGIT_PORT", "9003")
    assert address(host="::1") == (tmp_path, "::1", 9003)
