"""Codes, rows and columns in the service's errors and warnings, and in `Client`'s."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from polylogit import PolylogitWarning
from polylogit.transforms.one_hot import Categorical
from polylogit_service import Client, ServiceError
from tests.support import models
from tests.support.proxy import proxy
from tests.support.servers import Server, reserved_port
from tests.support.traffic import NPY

GOOD = ["Dream", 1.0]
KEY = {"Authorization": "Bearer k"}
PREDICT = "/models/mixed/predict"


@pytest.fixture(scope="module")
def small(model_folder, server_kind):
    settings = {
        "default_model": "mixed",
        "max_rows": 10,
        "max_body": 2000,
        "max_headers": 2000,
        "api_key": "k",
    }
    with Server(model_folder, server_kind, **settings) as server:
        server.http.headers.update(KEY)
        yield server


def location_of(error):
    return error.code, error.row, error.column


def post_to(server, protocol, rows, **options):
    if protocol == "v2":
        islands, masses = zip(*rows, strict=True)
        inputs = [
            {"name": "island", "datatype": "BYTES", "shape": [len(rows)], "data": islands},
            {"name": "mass", "datatype": "FP32", "shape": [len(rows)], "data": masses},
        ]
        return server.http.post("/v2/models/mixed/infer", json={"inputs": inputs}, params=options)
    if protocol == "csv":
        lines = "".join(f"{island},{mass}\n" for island, mass in rows)
        return server.http.post(PREDICT, content=lines, headers={"Content-Type": "text/csv"}, params=options)
    return server.predict(rows, protocol, **options)


@pytest.mark.parametrize("protocol", [PREDICT, "/v1/models/mixed:predict", "/invocations", "v2", "csv"])
def test_every_protocol_gives_the_code_row_and_column(small, protocol):
    rows = [["Atlantis", 1.0], GOOD]
    problem = "the category 'Atlantis' was not seen in training"
    location = {"code": "unseen_category", "row": 0, "column": "island"}
    refused = post_to(small, protocol, rows, strict=True)
    assert refused.status_code == 422
    assert refused.json() == {"error": f"row 0, column 'island': {problem}", **location}
    reply = post_to(small, protocol, rows).json()
    found = json.loads(reply["parameters"]["warnings"]) if protocol == "v2" else reply["warnings"]
    assert found == [{"message": problem, **location}]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "expected"),
    [
        (PREDICT, b"{", {}, 400, {"code": "unreadable_request"}),
        (
            "/invocations",
            b'["Dream", 1]\n[',
            {"Content-Type": "application/jsonlines"},
            400,
            {"code": "unreadable_request", "row": 1},
        ),
        (PREDICT, b"", {"Authorization": "Bearer x"}, 401, {"code": "unauthorized"}),
        ("/models/absent/predict", b"", {}, 404, {"code": "no_such_model"}),
        ("/absent", b"", {}, 404, {"code": "no_such_route"}),
        ("/models", b"", {}, 405, {"code": "method_not_allowed"}),
        (PREDICT, b"", {"Accept": "*/*;q=0"}, 406, {"code": "not_acceptable"}),
        (PREDICT, b" " * 2001, {}, 413, {"code": "body_too_large"}),
        (PREDICT, json.dumps({"instances": [GOOD] * 11}), {}, 413, {"code": "too_many_rows"}),
        (PREDICT, b"", {"Content-Type": "image/png"}, 415, {"code": "unsupported_media_type"}),
        (PREDICT, b"{}", {}, 422, {"code": "invalid_body"}),
        (f"{PREDICT}?topk=1", b"", {}, 422, {"code": "unknown_option"}),
        (f"{PREDICT}?top_k=0", b"", {}, 422, {"code": "invalid_option"}),
        (
            PREDICT,
            b'{"instances": [["Dream", NaN]]}',
            {},
            422,
            {"code": "not_finite", "row": 0, "column": "mass"},
        ),
        (
            PREDICT,
            b'{"instances": [{"\\ud800": NaN}]}',
            {},
            422,
            {"code": "not_finite", "row": 0, "column": "?"},
        ),
        (
            "/models/mixed/feedback",
            json.dumps({"instances": [GOOD, GOOD], "labels": ["Adelie", "Emu"]}),
            {},
            422,
            {"code": "unknown_label", "row": 1},
        ),
        (PREDICT, b"", {"Cookie": "x" * 2000}, 431, {"code": "headers_too_large"}),
    ],
    ids=lambda value: value["code"] if isinstance(value, dict) and "code" in value else "",
)
def test_a_refusal_has_its_code_and_only_the_location_that_it_knows(
    small, path, body, headers, status, expected
):
    reply = small.http.post(path, content=body, headers=headers)
    found = reply.json()
    assert found.pop("error")
    assert (reply.status_code, found) == (status, expected)


def test_the_service_names_flags(small):
    refusal = small.predict([GOOD], coverage=0.9).json()
    assert refusal["code"] == "unsupported_by_model"
    assert refusal["error"].endswith("without --folds 0")


def test_the_header_of_warnings_has_codes(small):
    rows = [GOOD, ["Mu", 1], ["Atlantis", 1]]
    reply = small.http.post(PREDICT, json={"instances": rows}, headers={"Accept": NPY})
    message = "the category 'Mu' was not seen in training"
    assert json.loads(reply.headers["x-warnings"]) == [
        {"code": "unseen_category", "row": 1, "column": "island", "message": message, "rows": 2}
    ]


@pytest.mark.parametrize(("length", "kept"), [(300, 300), (3000, 40)])
def test_the_header_cuts_a_columns_name_only_where_it_must(serve, tmp_path, length, kept):
    known = models.known([Categorical(name="n" * length, levels=["a", "b"])], [0, 1])
    with (
        Client(serve(known.save(tmp_path / "m.onnx")).url) as client,
        pytest.warns(PolylogitWarning) as caught,
    ):
        client.predict_proba([["c"]])
    assert [each.message.column for each in caught] == ["n" * kept]


def test_openapi_describes_them(small):
    schemas = small.http.get("/openapi.json").json()["components"]["schemas"]
    assert list(schemas["Error"]["properties"]) == ["error", "code", "row", "column"]
    assert schemas["Error"]["required"] == ["error", "code"]
    assert "code" in schemas["RowWarning"]["required"]
    assert list(schemas["Typical"]["properties"]) == list(small.http.get("/models/mixed/typical").json())


@pytest.mark.parametrize(("form", "location"), [("records", "row 23"), ("file", "rows.csv, line 25")])
def test_the_client_counts_from_the_callers_first_row(small, tmp_path, form, location):
    frame = pd.DataFrame([GOOD] * 23 + [["row 3", 1.0]] * 10, columns=["island", "mass"])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    rows = frame.to_dict("records") if form == "records" else tmp_path / "rows.csv"
    message = f"{location}, column 'island': the category 'row 3' was not seen in training"
    with Client(small.url, api_key="k") as client:
        with pytest.raises(ServiceError, match=message) as refused:
            client.predict(rows, strict=True)
        for method in (client.predict, client.predict_proba):
            with pytest.warns(PolylogitWarning, match=f"{message}.* has 10 such rows") as caught:
                method(rows)
            assert [location_of(each.message) for each in caught] == [("unseen_category", 23, "island")]
    copy = pickle.loads(pickle.dumps(refused.value))
    for error in (refused.value, copy):
        assert (error.status, *location_of(error)) == (422, "unseen_category", 23, "island")
    assert (type(copy), str(copy)) == (ServiceError, str(refused.value))


def test_a_categorical_models_probabilities_come_as_npy(small, monkeypatch):
    loaded = []
    load = np.load

    def watched_load(file):
        loaded.append(file)
        return load(file)

    monkeypatch.setattr(np, "load", watched_load)
    with Client(small.url, api_key="k") as client:
        found = client.predict_proba([GOOD])
    np.testing.assert_allclose(found, models.mixed().probabilities([[1, 0, 1]]), atol=1e-6)
    assert len(loaded) == 1


@pytest.mark.parametrize(
    "body", [b"<h1>Bad gateway</h1>", b'{"error": "row 1 is down", "code": 502, "row": "a"}']
)
def test_a_proxys_refusal_has_no_location(small, body):
    with proxy(small, lambda _: (502, body)) as url, pytest.raises(ServiceError) as caught:
        Client(url).predict([[1, 2, 3, 4]])
    assert (caught.value.status, *location_of(caught.value)) == (502, "service_error", None, None)


def test_no_answer_has_a_code_and_no_status():
    with pytest.raises(ServiceError) as caught:
        Client(f"127.0.0.1:{reserved_port()}", retries=0).predict([GOOD])
    assert (caught.value.status, caught.value.code) == (None, "unreachable")
