"""Every whole request gets its reply, however the client frames it and ends it."""

import gzip
import json
import socket
import urllib.error
import urllib.request

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import models
from tests.support.servers import Server
from tests.support.traffic import NPY, Wire, post, request_headers

MIB = 1 << 20
JSON, CSV = "application/json", "text/csv"
MODEL = models.numeric()
ROWS = [[1, 2.5, -3, 0], [0.1, 0, 7, -2]]
BODY = json.dumps({"instances": ROWS}).encode()
EXPECTED = MODEL.probabilities(ROWS)


@pytest.fixture(scope="module")
def server(model_folder):
    """Only `serve` is tested, since under another server the connection is that server's."""
    with Server(model_folder / "numeric.onnx") as running:
        yield running


@pytest.fixture(params=[[], ["Proxy-Connection: keep-alive"]], ids=["fast path", "app"])
def fields(request):
    """Header fields for the fast path of `serve`, and one that sends a request through its app."""
    return request.param


def ask(server, request):
    with Wire(server, timeout=10) as wire:
        answer = wire.ask(request)
    assert answer is not None, "the connection was closed with no reply"
    return answer


def ask_and_half_close(server, request):
    with Wire(server) as wire:
        wire.send(request)
        wire.socket.shutdown(socket.SHUT_WR)
        answer = wire.read()
        assert answer is not None, "the connection was closed with no reply"
        assert wire.read() is None
    return answer


def as_http_1_0(request):
    return request.replace(b"HTTP/1.1\r\nHost: 127.0.0.1", b"HTTP/1.0", 1)


def assert_is_right(answer):
    assert answer.status == 200, answer.body
    assert_allclose(answer.json()["probabilities"], EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    ("path", "size", "status", "words"),
    [
        ("/predict", 20 * MIB, 413, "over the limit"),
        ("/models/absent/predict", 12 * MIB, 404, "there is no model 'absent'"),
        ("/nowhere", 12 * MIB, 404, "/nowhere"),
        ("/predict?top_k=0", 12 * MIB, 422, "top_k"),
    ],
    ids=["too large", "no such model", "no such route", "wrong option"],
)
@pytest.mark.slow
def test_urllib_gets_the_refusal_of_a_large_request(server, fields, path, size, status, words):
    """urllib says `Connection: close`, and sends the whole body before it listens."""
    headers = dict(field.split(": ") for field in fields)
    request = urllib.request.Request(server.url + path, BODY.ljust(size), headers)
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as caught:
        without_proxies.open(request, timeout=30)
    with caught.value as refusal:
        assert refusal.status == status
        assert words in json.load(refusal)["error"]


def test_a_client_that_half_closes_after_a_small_request_gets_its_reply(server, fields):
    assert_is_right(ask_and_half_close(server, post(ROWS, fields=fields)))


def test_a_client_that_half_closes_after_an_http_1_0_request_gets_its_reply(server):
    assert_is_right(ask_and_half_close(server, as_http_1_0(post(ROWS))))


@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.slow
def test_a_client_that_half_closes_after_a_heavy_request_gets_its_reply(server, fields, version):
    count = 50_000
    request = post([[None, 2, 3, 4]] * count, fields=fields)
    if version == "1.0":
        request = as_http_1_0(request)
    answer = ask_and_half_close(server, request)
    assert answer.status == 200, answer.body
    assert_allclose(answer.json()["probabilities"], MODEL.probabilities([[0.5, 2, 3, 4]] * count), atol=1e-6)


@pytest.mark.parametrize("send", [ask, ask_and_half_close])
def test_a_body_that_its_content_length_cuts_short_gets_a_400(server, fields, send):
    request = request_headers(len(BODY) - 5, fields=[*fields, "Connection: close"]) + BODY
    answer = send(server, request)
    assert answer.status == 400
    assert "JSON" in answer.json()["error"]


def test_a_cut_body_on_a_kept_connection_gets_its_400_before_the_rest_is_judged(server, fields):
    answer = ask(server, request_headers(len(BODY) - 5, fields=fields) + BODY)
    assert answer.status == 400
    assert "JSON" in answer.json()["error"]


def test_a_body_that_ends_before_its_content_length_gets_a_400(server, fields):
    answer = ask_and_half_close(server, request_headers(len(BODY) + 5, fields=fields) + BODY)
    assert answer.status == 400
    assert answer.json()["error"]


@pytest.mark.parametrize("zeros", [3, 30, 5000])
def test_a_content_length_with_leading_zeros_is_its_number_or_a_400(server, fields, zeros):
    answer = ask(server, request_headers("0" * zeros + str(len(BODY)), fields=fields) + BODY)
    if answer.status == 400:
        assert answer.json()["error"]
    else:
        assert_is_right(answer)


def probabilities_in(answer):
    media_type = answer.headers["content-type"]
    if media_type == NPY:
        return answer.array()
    if media_type == CSV:
        return np.loadtxt(answer.body.decode().splitlines(), delimiter=",")
    reply = answer.json()
    return reply.get("probabilities") or reply["predictions"]


@pytest.mark.parametrize(
    ("path", "accept", "media_type"),
    [
        ("/predict", NPY, NPY),
        ("/predict", "*/*", JSON),
        ("/predict", "text/html", JSON),
        ("/predict", f"{NPY};q=0", JSON),
        ("/predict", f"{NPY}; Q=0.000, */*", JSON),
        ("/predict", f"{NPY};q=0.2, {JSON};q=0.9", JSON),
        ("/predict", f"{JSON};q=0.2, {NPY}", NPY),
        ("/predict", f"{JSON};q=0, */*", NPY),
        ("/invocations", f"{NPY};q=0", JSON),
        ("/invocations", f"{CSV};q=0, {JSON}", JSON),
        ("/invocations", f"{JSON};q=0.1, {CSV}", CSV),
        ("/invocations", f"{CSV}, {JSON}", CSV),
    ],
)
def test_accept_is_followed_by_its_q_values(server, fields, path, accept, media_type):
    answer = ask(server, post(ROWS, path, [*fields, f"Accept: {accept}"]))
    assert (answer.status, answer.headers["content-type"]) == (200, media_type)
    assert_allclose(probabilities_in(answer), EXPECTED, atol=1e-6)


@pytest.mark.parametrize("path", ["/predict", "/invocations"])
@pytest.mark.parametrize("accept", [f"{JSON};q=0", f"{JSON};q=0, {NPY};q=0, text/html", "*/*;q=0"])
def test_a_request_that_accepts_nothing_on_offer_gets_a_406(server, fields, path, accept):
    answer = ask(server, post(ROWS, path, [*fields, f"Accept: {accept}"]))
    assert answer.status == 406
    assert answer.json()["error"]


@pytest.mark.parametrize("hosts", [b"", b"Host: 127.0.0.1\r\nHost: localhost\r\n"], ids=["none", "two"])
@pytest.mark.parametrize("path", ["/predict", "/health/live", "/metrics", "/", "/nowhere"])
def test_http_1_1_needs_exactly_one_host(server, path, hosts):
    request = post(ROWS) if path == "/predict" else request_headers(None, path, "GET")
    answer = ask(server, request.replace(b"Host: 127.0.0.1\r\n", hosts))
    assert answer.status == 400
    assert "host" in answer.json()["error"].lower()


def test_http_1_0_needs_no_host(server):
    assert_is_right(ask(server, as_http_1_0(post(ROWS))))


def ask_in_gzip(server, fields, zipped):
    return ask(server, request_headers(len(zipped), fields=[*fields, "Content-Encoding: gzip"]) + zipped)


def test_the_members_of_a_gzip_body_are_joined(server, fields):
    members = [gzip.compress(part) for part in (BODY[:10], b"", BODY[10:20], BODY[20:])]
    assert_is_right(ask_in_gzip(server, fields, b"".join(members)))


@pytest.mark.parametrize("tail", [gzip.compress(b"  ")[:-3], b"not gzip"], ids=["cut member", "other bytes"])
def test_a_gzip_body_that_does_not_end_with_a_whole_member_gets_a_400(server, fields, tail):
    answer = ask_in_gzip(server, fields, gzip.compress(BODY) + tail)
    assert answer.status == 400
    assert "gzip" in answer.json()["error"]


def test_the_body_limit_holds_for_all_members_together(server):
    answer = ask_in_gzip(server, [], gzip.compress(BODY) + gzip.compress(b" " * MIB) * 17)
    assert answer.status == 413
    assert "over the limit" in answer.json()["error"]
