"""The fast path against the ordinary app under a stock uvicorn: no client can tell them apart."""

import gzip
import json
import re
import time
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.support import models
from tests.support.servers import APP, FAST_PATH, Server, wait_until
from tests.support.traffic import HEALTH, Wire, post, request_headers

KEY = "Authorization: Bearer sesame"
PACKET_GAP_SECONDS = 0.0005  # so that the server usually reads each piece of a request by itself
SETTINGS = {
    "default_model": "numeric",
    "api_key": "sesame",
    "max_body": 600,
    "max_rows": 5,
    "max_headers": 1000,
    "root_path": "/api",
    "cors_origin": "https://shop.example",
    "access_log": True,
}


@pytest.fixture
def pair(serve, model_folder):
    """New servers, since their counts and logs are compared whole."""
    servers = [serve(model_folder, kind, **SETTINGS) for kind in (FAST_PATH, APP)]
    for server in servers:
        server.http.headers["authorization"] = "Bearer sesame"
    return servers


@pytest.fixture(scope="module")
def fast_server(model_folder):
    with Server(model_folder, FAST_PATH, **SETTINGS) as server:
        yield server


def mostly(usual, *others):
    return st.sampled_from([usual] * 2 * len(others) + list(others))


number = st.integers(-9, 9) | st.floats(-1e3, 1e3)
cell = number | st.sampled_from([None, True, "Dream", "7", [1], 1e39, float("nan"), 2**70])
row = st.lists(number, min_size=4, max_size=4)
odd_row = st.lists(cell, max_size=5) | st.dictionaries(st.sampled_from(["island", "mass", "c1"]), cell)
rows = st.lists(row, max_size=3) | st.lists(row | odd_row, max_size=7)
documents = rows.map(lambda instances: json.dumps({"instances": instances}).encode())
bodies = documents | st.binary(max_size=20) | st.sampled_from([b"1,2,3,4\r\n\r\n", b" " * 601, HEALTH])
FIELDS = [
    *(f"Content-Type: {kind}" for kind in ("application/json", "text/csv", "application/x-npy", "a/b")),
    *(f"X-Request-ID: {value}" for value in ("abc", "", " a\tb ", "é")),
    *("Accept: application/x-npy", "connection: Keep-Alive", "Content-Encoding: gzip", "a_b:c"),
    *("Origin: https://shop.example", "Origin: https://other.example", f"Cookie: {'x' * 1000}"),
]
PATHS = [
    *("/api/predict", "/models/mixed/predict", "/models/numeric/versions/1/predict", "/%70redict"),
    *("/models/x/predict", "/models/a%2Fb/predict", "/predict/", "/predict%0A", "/api", "//predict"),
    *("/models", "/api/health/ready", "/models/nobody"),
]


@st.composite
def requests(draw):
    method = draw(mostly("POST", "GET", "PUT"))
    path = draw(mostly("/predict", *PATHS)) + draw(mostly("", "?", "?top_k=2", "?top_k=x", "?strict=1", "#a"))
    fields = [draw(mostly(KEY, "Authorization: Bearer open", "Via: nobody"))]
    fields += draw(st.lists(st.sampled_from(FIELDS), max_size=2))
    body = b"" if method == "GET" and draw(st.booleans()) else draw(bodies)
    if "Content-Encoding: gzip" in fields and draw(st.booleans()):
        body = gzip.compress(body, mtime=0)
    if body and draw(mostly(False, True)):
        chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        return request_headers(None, path, method, [*fields, "Transfer-Encoding: chunked"]) + chunked
    return request_headers(len(body), path, method, fields) + body


ROWS = [[1, 2, 3, 4]]
# So that no status is left to the luck of the draw.
BY_STATUS = {
    200: post(ROWS, fields=[KEY]),
    400: request_headers(1, fields=[KEY]) + b"{",
    401: post(ROWS),
    404: request_headers(0, "/models/x/predict", fields=[KEY]),
    405: request_headers(0, "/models", fields=[KEY]),
    413: post(ROWS * 6, fields=[KEY]),
    415: post(ROWS, fields=[KEY, "Content-Encoding: br"]),
    422: post([[1]], fields=[KEY]),
    431: post(ROWS, fields=[KEY, f"Cookie: {'x' * 1000}"]),
}


def converse(server, sent, cuts, pipelined):
    """Send the requests, cut into packets at `cuts`, and give what a client can see of the answers."""
    answers = []
    with Wire(server) as wire:
        for request in sent:
            edges = {0, len(request)} | {cut % len(request) for cut in cuts}
            for start, stop in pairwise(sorted(edges)):
                wire.send(request[start:stop])
                if cuts:
                    time.sleep(PACKET_GAP_SECONDS)
            if not pipelined:
                answers.append(wire.read())
        if pipelined:
            answers = [wire.read() for _ in sent]
    for answer in answers:
        assert answer.status < 500
        assert answer.headers.pop("date")
        answer.headers.pop("server", None)  # a stock uvicorn names itself
    return list(map(without_nonce, answers))


def without_nonce(answer):
    """The console's page has a new one every time."""
    policy = answer.headers.get("content-security-policy", "")
    if found := re.search("nonce-([^']+)", policy):
        answer.headers["content-security-policy"] = policy.replace(found[1], "")
        return answer._replace(body=answer.body.replace(found[1].encode(), b""))
    return answer


def counts(server):
    names = (
        "polylogit_requests_total",
        "polylogit_predictions_total",
        "polylogit_queue_bytes",
        "polylogit_queue_requests",
    )
    return sorted(line for line in server.http.get("/metrics").text.splitlines() if line.startswith(names))


def logged(server):
    """Up to the last request, which was for the counts."""
    wait_until(lambda: server.events("request")[-1]["path"] == "/metrics")
    return [(e["method"], e["path"], e["status"], e["request_id"]) for e in server.events("request")]


def test_the_fast_path_and_the_app_answer_count_and_log_any_requests_alike(pair):
    @settings(max_examples=150)
    @example(list(BY_STATUS.values()), [], False, False)
    @example([request_headers(0, "/api", "GET", [KEY])], [], False, False)
    @given(
        st.lists(requests(), min_size=1, max_size=4),
        st.lists(st.integers(-40, 200), max_size=3),
        st.booleans(),
        st.booleans(),
    )
    def check(sent, cuts, pipelined, closing):
        if closing:
            sent = [*sent, post([[1, 2, 3, 4]], fields=[KEY, "Connection: close"])]
        fast_path, app = (converse(server, sent, cuts, pipelined) for server in pair)
        assert fast_path == app

    check()
    assert counts(pair[0]) == counts(pair[1])
    assert logged(pair[0]) == logged(pair[1])
    assert {status for _, _, status, _ in logged(pair[0])} == set(BY_STATUS)


@pytest.mark.slow
def test_many_pipelined_requests_are_answered_in_order(server):
    instances = [[index / 100, 0, 0, 1] for index in range(500)]
    with Wire(server) as wire:
        wire.send(b"".join(post([row]) for row in instances))
        found = [wire.read().json()["probabilities"][0] for _ in instances]
    assert_allclose(found, models.numeric().probabilities(instances), atol=1e-6)


def test_expect_100_continue(server):
    first, body = post([[1, 2, 3, 4]], fields=["Expect: 100-continue"]).split(b"\r\n\r\n")
    with Wire(server) as wire:
        assert wire.ask(first + b"\r\n\r\n").status == 100
        assert wire.ask(body).status == 200


@pytest.mark.slow
def test_an_offer_to_upgrade_is_declined_and_the_body_is_read(fast_server):
    offer = [KEY, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA"]
    with Wire(fast_server) as wire:
        plain = wire.ask(post([[1, 2, 3, 4]], fields=[KEY]))
        wire.send(2 * post([[1, 2, 3, 4]], fields=offer))
        assert [wire.read().body, wire.read().body] == [plain.body] * 2


@pytest.mark.parametrize(
    "request_",
    [
        b"hello\r\n\r\n",
        request_headers(None, "127.0.0.1:1", "CONNECT"),
        request_headers(2, fields=["Content-Length: 3"]) + b"{}",
        request_headers(2, fields=["Transfer-Encoding: chunked"]) + b"{}",
        request_headers("+2") + b"{}",
        request_headers(2, fields=["X-Request-ID: a\rb"]) + b"{}",
    ],
)
def test_what_is_not_http_gets_a_400_and_a_closed_connection(fast_server, request_):
    with Wire(fast_server) as wire:
        answer = wire.ask(request_)
        assert (answer.status, list(answer.json())) == (400, ["error", "code"])
        assert wire.read() is None
