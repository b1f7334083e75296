"""Keys, prefixes, CORS, TLS, metrics and logs."""

import json
import shutil
import ssl
import subprocess

import httpx
import pytest

from tests.support import models
from tests.support.servers import Server, wait_until

BODY = {"instances": [[1, 2, 3, 4]]}


@pytest.fixture(scope="module")
def guarded(model_folder, server_kind):
    settings = {"api_key": "old, new", "root_path": "ml/", "cors_origin": "https://shop.example"}
    with Server(model_folder, server_kind, default_model="numeric", access_log=True, **settings) as server:
        server.http.headers["authorization"] = "Bearer new"
        yield server


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer ne", "Basic new", "new"])
def test_without_a_key_only_health_and_the_bare_schema_answer(guarded, authorization):
    headers = {"authorization": authorization} if authorization else {}
    with httpx.Client(base_url=guarded.url, headers=headers, trust_env=False) as http:
        refused = [http.post("/predict", json=BODY), *map(http.get, ["/models", "/models/x", "/metrics"])]
        assert {(r.status_code, r.headers["www-authenticate"]) for r in refused} == {(401, "Bearer")}
        assert http.get("/health/live").status_code == http.get("/health/ready").status_code == 200
        assert "Dream" not in http.get("/openapi.json").raise_for_status().text


def test_any_of_the_keys_will_do(guarded):
    assert guarded.http.post("/predict", json=BODY, headers={"authorization": "bearer old"}).is_success


@pytest.mark.parametrize("prefix", ["", "/ml"])
def test_every_route_answers_with_and_without_the_root_path(guarded, prefix):
    assert guarded.http.post(f"{prefix}/predict", json=BODY).status_code == 200
    for path in ["/models", "/models/mixed", "/health/ready", "/metrics", "/docs"]:
        assert guarded.http.get(prefix + path).status_code == 200
    assert guarded.http.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/ml"}]


def test_cors_admits_only_the_listed_origin(guarded):
    for origin, allowed in [
        ("https://shop.example", "https://shop.example"),
        ("https://other.example", None),
    ]:
        asking = {"origin": origin, "access-control-request-method": "POST", "authorization": ""}
        preflight = guarded.http.options("/predict", headers=asking)
        response = guarded.http.post("/predict", json=BODY, headers={"origin": origin})
        assert [r.headers.get("access-control-allow-origin") for r in (preflight, response)] == [allowed] * 2


def test_the_log_has_the_request_id_and_neither_values_nor_keys(guarded):
    body = {"instances": [["Secret Island", "Secret Mass"]]}
    response = guarded.http.post("/models/mixed/predict", json=body, headers={"x-request-id": 'a"b'})
    assert response.headers["x-request-id"] == 'a"b'
    (entry,) = wait_until(lambda: [each for each in guarded.events("request") if each["request_id"] == 'a"b'])
    assert (entry["path"], entry["status"]) == ("/models/mixed/predict", 422)
    assert "Secret" not in guarded.log
    assert "Bearer" not in guarded.log


def test_metrics_count_what_happened_and_clients_make_no_labels(serve, model_folder, server_kind):
    server = serve(model_folder, server_kind, default_model="numeric")
    rows = [[1, 2, 3, 4], [-5, 0, 0, 0], [1, 2, 3, 4]]
    labels = models.numeric().probabilities(rows).argmax(axis=1).tolist()
    server.predict(rows)
    server.predict([[1]])
    for path in ["/models/invented/predict", "/models/numeric/versions/invented/predict", "/invented"]:
        server.predict(rows, path)
    assert "invented" not in server.http.get("/metrics").text
    for status, model, count in [("200", "numeric", 1), ("422", "numeric", 1), ("404", "", 2)]:
        assert server.metric("polylogit_requests_total", model=model, status=status) == count
    for label in range(3):
        assert server.metric("polylogit_predictions_total", **{"class": str(label)}) == labels.count(label)
    assert server.metric("polylogit_batch_rows_sum") == 3
    assert server.metric("polylogit_request_duration_seconds_bucket", model="numeric", le="+Inf") == 2
    assert server.metric("polylogit_model_info", digest=models.mixed().digest) == 1
    assert not server.events("request"), "the access log is off by default"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.slow
def test_tls(serve, model_folder, tmp_path):
    line = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    line += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    files = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    trust = ssl.create_default_context(cafile=files["tls_cert"])
    server = serve(model_folder / "numeric.onnx", verify=trust, **files)
    assert server.url.startswith("https://127.0.0.1:")
    with pytest.raises(httpx.TransportError):
        server.http.get(server.url.replace("https", "http"))
    assert len(server.predict([[1, 2, 3, 4]] * 20_000).json()["labels"]) == 20_000
    assert all(json.loads(line)["level"] == "info" for line in server.log.splitlines())
