import gzip
import json
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import models
from tests.support.servers import Server, peak_mebibytes, wait_until
from tests.support.traffic import HEALTH, Wire, clients, post, request_headers

pytestmark = pytest.mark.slow

NUMERIC = models.numeric()
ROW = [1, 2, 3, 4]
MIB = 1 << 20


@pytest.fixture(scope="module")
def tight(model_folder, server_kind):
    limits = {"max_body": 1000, "max_queue": 1500, "max_rows": 3, "max_headers": 500, "max_depth": 8}
    with Server(model_folder / "numeric.onnx", server_kind, **limits) as server:
        yield server


def padded(size):
    return json.dumps({"instances": [ROW]}).encode().ljust(size)


@pytest.mark.parametrize(("size", "status"), [(1000, 200), (1001, 413)])
def test_the_body_limit_holds_as_sent_chunked_and_decompressed(tight, size, status):
    body = padded(size)
    zipped = {"content-encoding": "gzip"}
    assert tight.http.post("/predict", content=body).status_code == status
    assert tight.http.post("/predict", content=iter([body[:600], body[600:]])).status_code == status
    assert tight.http.post("/predict", content=gzip.compress(body), headers=zipped).status_code == status


def test_rows_nesting_and_headers_have_limits(tight):
    assert [tight.predict([ROW] * rows).status_code for rows in (3, 4)] == [200, 413]
    for depth, status in [(8, 200), (9, 400)]:
        extra = json.loads("[" * (depth - 1) + '"[[[[[[[[[["' + "]" * (depth - 1))
        assert tight.http.post("/predict", json={"instances": [ROW], "x": extra}).status_code == status
    assert tight.http.post("/predict", content=padded(0), headers={"cookie": "x" * 500}).status_code == 431


def test_a_full_queue_answers_503_at_once_and_recovers(tight):
    with Wire(tight) as slow:
        slow.send(request_headers(1000) + padded(900))
        wait_until(lambda: tight.metric("polylogit_queue_bytes") == 900)
        with Wire(tight) as other:
            refused = other.ask(request_headers(1000))
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        assert tight.predict([ROW]).status_code == 200
        assert slow.ask(b" " * 100).status == 200
    assert tight.http.post("/predict", content=padded(1000)).status_code == 200


def test_a_body_that_runs_out_of_buffer_space_halfway_is_skipped(tight):
    with Wire(tight) as late, Wire(tight) as early:
        late.send(request_headers(1000) + padded(100))
        wait_until(lambda: tight.metric("polylogit_queue_bytes") == 100)
        early.send(request_headers(1000) + padded(900))
        wait_until(lambda: tight.metric("polylogit_queue_bytes") == 1000)
        assert late.ask(b" " * 100).status == 503
        assert late.ask(b" " * 800 + post([ROW])).status == 200
        assert early.ask(b" " * 100).status == 200


def test_a_client_that_leaves_gives_back_its_buffer_space(tight):
    with Wire(tight) as wire:
        wire.send(request_headers(1000) + padded(900))
        wait_until(lambda: tight.metric("polylogit_queue_requests") == 1)
    wait_until(lambda: tight.metric("polylogit_queue_bytes") == tight.metric("polylogit_queue_requests") == 0)


def test_a_slow_body_gets_a_408(serve, model_folder, server_kind):
    server = serve(model_folder / "numeric.onnx", server_kind, read_timeout=0.5)
    with Wire(server) as wire:
        assert wire.ask(request_headers(100) + b"{").status == 408
        assert wire.read() is None
    assert server.metric("polylogit_queue_bytes") == 0


def test_serve_ends_slow_headers_endless_headers_and_idle_connections(serve, model_folder):
    server = serve(model_folder / "numeric.onnx", read_timeout=0.3, keep_alive=4)
    with Wire(server) as slow, Wire(server) as endless, Wire(server) as idle:
        assert idle.ask(HEALTH).status == 200
        assert endless.ask(b"GET / HTTP/1.1\r\nA: " + b"a" * 66_000).status == 431
        assert slow.ask(b"POST /predict HTTP/1.1\r\n").status == 408
        assert idle.ask(HEALTH).status == 200
        assert idle.read() is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")
def test_200_megabytes_are_refused_with_memory_flat(serve, model_folder, server_kind):
    server = serve(model_folder / "numeric.onnx", server_kind)
    server.predict([ROW])
    before = peak_mebibytes(server)
    with Wire(server) as wire:
        assert wire.ask(request_headers(200 * MIB)).status == 413
    pieces = [b" " * MIB] * 200
    declared = server.http.post("/predict", content=iter(pieces), headers={"content-length": str(200 * MIB)})
    assert declared.status_code == 413
    assert peak_mebibytes(server) - before < 5
    assert server.http.post("/predict", content=iter(pieces)).status_code == 413
    bomb = gzip.compress(b"".join(pieces), 1)
    assert server.http.post("/predict", content=bomb, headers={"content-encoding": "gzip"}).status_code == 413
    assert peak_mebibytes(server) - before < 40  # the 16 MiB that it had to read to know


def test_bad_and_departing_neighbours_change_no_answer(server):
    bad = [[[1, 2, 3, 1e39]], [[1, 2, 3]], [ROW, [1, "x", 3, 4]], [{"c1": 1}]]

    def client(number, _):
        random = np.random.default_rng(number)
        with ExitStack() as stack:
            wires = [stack.enter_context(Wire(server)) for _ in range(8)]
            for _ in range(25):
                batches = [random.normal(size=(random.integers(1, 4), 4)).tolist() for _ in wires]
                batches[1] = [{f"c{index + 1}": value for index, value in enumerate(batches[1][0])}]
                batches[2] = bad[random.integers(len(bad))]
                with Wire(server) as departing:
                    departing.send(post([ROW]))
                for wire, batch in zip(wires, batches, strict=True):
                    wire.send(post(batch))
                answers = [wire.read() for wire in wires]
                assert answers[2].json()["error"].startswith(f"row {len(batches[2]) - 1}")
                batches[1] = [list(batches[1][0].values())]
                del answers[2], batches[2]
                for answer, batch in zip(answers, batches, strict=True):
                    assert_allclose(answer.json()["probabilities"], NUMERIC.probabilities(batch), atol=1e-6)

    runs_before = server.metric("polylogit_batch_rows_count")
    answered_before = server.metric("polylogit_requests_total")
    with clients(3, client):
        pass
    runs = server.metric("polylogit_batch_rows_count") - runs_before
    answered = server.metric("polylogit_requests_total") - answered_before
    assert runs < 3 * 25 * 7 <= answered, "nothing was merged"


def test_the_largest_bodies_are_answered_while_health_checks_are_too(server):
    rows = np.random.default_rng(0).normal(size=(100_000, 4))
    records = [{f"c{index + 1}": value for index, value in enumerate(row)} for row in rows.tolist()]
    with Wire(server) as heavy, Wire(server) as probe:
        heavy.send(post(records))
        wait_until(lambda: server.metric("polylogit_queue_bytes") > 10e6)
        assert probe.ask(HEALTH).status == probe.ask(post([ROW])).status == 200
        assert server.metric("polylogit_queue_requests") == 1, "the checks waited for the large request"
        answer = heavy.read()
        assert answer.headers["x-model-digest"] == NUMERIC.digest
        assert_allclose(answer.json()["probabilities"], NUMERIC.probabilities(rows), atol=1e-5)
        records[-1]["c2"] = "two"
        assert heavy.ask(post(records)).json()["error"].startswith("row 99999, column 'c2'")


def test_a_killed_subprocess_costs_one_retry(serve, model_folder):
    server = serve(model_folder / "numeric.onnx")
    rows = [{"c1": None, "c2": 2, "c3": 3, "c4": 4}] * 50_000
    with Wire(server) as wire:
        wire.send(post(rows))
        children = wait_until(lambda: server.processes()[1:])
        children[0].kill()
        assert wire.read().status == 503
        assert len(wire.ask(post(rows)).json()["labels"]) == len(rows)
    assert server.metric("polylogit_predictions_total") == len(rows)
