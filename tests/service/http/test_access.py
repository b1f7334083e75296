"""A server with no key, and other sites' pages."""

import os

import pytest

FEEDBACK = '{"instances": [[1, 2, 3, 4]], "labels": [0]}'


def status(server, host, path="/models"):
    return server.http.get(path, headers={"Host": host}).status_code


def feedback(server, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.http.post("/models/numeric/feedback", content=FEEDBACK, headers=headers)


def test_an_empty_key_variable_is_refused(command, model_folder):
    done = command("serve", model_folder, "--port", 0, env=os.environ | {"POLYLOGIT_API_KEY": ""})
    assert done.returncode == 1
    assert "POLYLOGIT_API_KEY" in done.stderr and "empty" in done.stderr


def test_on_loopback_only_local_names_are_answered(server):
    for host in ("localhost", "LOCALHOST.:8080", "app.localhost", "127.0.0.1:1", "127.8.8.8", "[::1]:8080"):
        assert status(server, host) == 200, host
    for host in ("site.example", "localhost.site.example", "127.0.0.1.site.example:8080", "[", ""):
        assert [status(server, host, path) for path in ("/models", "/", "/metrics")] == [403] * 3, host
    refusal = server.http.post("/predict", json={"instances": []}, headers={"Host": "site.example"}).json()
    assert refusal["code"] == "host_not_allowed" and "--allow-host" in refusal["error"]


def test_another_sites_page_cannot_post(server):
    before = server.http.get("/models/numeric/quality").json()
    for origin in ("https://site.example", "null", "http://127.0.0.1:1"):
        refusal = feedback(server, Origin=origin, Sec_Fetch_Site="cross-site")
        assert (refusal.status_code, refusal.json()["code"]) == (403, "origin_not_allowed")
    assert server.http.get("/models/numeric/quality").json() == before
    assert server.http.get("/models", headers={"Origin": "https://site.example"}).status_code == 200


def test_named_hosts_and_origins_and_its_own_pages_are_answered(serve, model_folder):
    server = serve(model_folder, allow_host="ML.example:443,other", cors_origin="https://app.example")
    assert [status(server, host) for host in ("ml.example", "other:80", "site.example")] == [200, 200, 403]
    assert feedback(server, Origin="https://app.example").status_code == 200
    assert feedback(server, Origin=server.url).status_code == 200
    assert feedback(server, Origin="https://ml.example", Host="ml.example").status_code == 200
    assert feedback(server, Origin="https://proxy.example", Sec_Fetch_Site="same-origin").status_code == 200
    assert feedback(server, Origin="https://site.example").status_code == 403


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "posted"),
    [({"api_key": "key"}, 200), ({"host": "0.0.0.0"}, 403), ({"allow_host": "*", "cors_origin": "*"}, 200)],
)
def test_where_any_host_is_answered(serve, model_folder, settings, posted):
    server = serve(model_folder, **settings)
    server.http.base_url = f"http://127.0.0.1:{server.address[1]}"
    server.http.headers["Authorization"] = "Bearer key"
    assert status(server, "site.example") == 200
    assert feedback(server, Origin="https://site.example").status_code == posted
