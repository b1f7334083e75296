"""Work is bounded by what it really costs."""

import gzip
import json
import socket
import struct
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import polylogit
from tests.faults.watching import MIB, ROW, assert_serves, cpu_seconds, healthy, needs_proc
from tests.support import models
from tests.support.servers import Server, proc_number, wait_until
from tests.support.traffic import Wire, post, post_npy, request_headers

NUMERIC = models.numeric()


class Network:
    """Another trainer's model, 4-2048-2048-3. Its few inputs and classes say nothing of its cost."""

    def __init__(self):
        random = np.random.default_rng(0)
        shapes = pairwise([4, 2048, 2048, 3])
        self.layers = [(random.normal(size=shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]

    def probabilities(self, rows):
        values = np.asarray(rows, np.float32)
        for layer in self.layers[:-1]:
            values = np.maximum(values @ layer, 0)
        return softmax(values @ self.layers[-1], axis=1)

    def save(self, path):
        path.write_bytes(models.network(self.layers, "Relu"))
        return path


@pytest.fixture(scope="module")
def network():
    return Network()


@pytest.fixture(scope="module")
def network_server(network, tmp_path_factory):
    with Server(network.save(tmp_path_factory.mktemp("network") / "network.onnx")) as server:
        yield server


@pytest.mark.parametrize(("requests", "rows"), [(1, 10_000), (50, 100)], ids=["one large", "many at once"])
def test_a_slow_network_does_not_hold_up_health_checks(network, network_server, requests, rows):
    block = np.random.default_rng(1).normal(size=(100, 4))
    repeats = (rows // len(block), 1)
    request = post_npy(np.tile(block, repeats))
    with healthy(network_server), ExitStack() as stack:
        wires = [stack.enter_context(Wire(network_server)) for _ in range(requests)]
        for wire in wires:
            wire.send(request)
        answers = [wire.read() for wire in wires]
    expected = np.tile(network.probabilities(block), repeats)
    for answer in answers:
        assert answer.status == 200, answer.body
        assert_allclose(answer.array(), expected, atol=1e-4)


@needs_proc
def test_the_subprocess_is_sent_a_model_only_once(network, network_server):
    record = {"c1": 1, "c2": 2, "c3": 3, "c4": 4}
    # Half a million objects are too many to parse in the worker, whatever the model costs.
    request = post([record | {"history": [{"a": []}] * 250_000}])
    expected = network.probabilities([ROW])

    def ask():
        with Wire(network_server) as wire:
            assert_allclose(wire.ask(request).json()["probabilities"], expected, atol=1e-4)

    with healthy(network_server):
        ask()
        children = network_server.processes()[1:]
        assert children, "the request was not heavy enough to start a subprocess"
        before = sum(proc_number(each.pid, "io", "rchar") for each in children)
        for _ in range(3):
            ask()
        read = sum(proc_number(each.pid, "io", "rchar") for each in children) - before
    model_bytes = sum(layer.nbytes for layer in network.layers)
    assert read - 3 * len(request) < model_bytes


ZIPPED_ROWS = 40_000
ZIPPED_REQUESTS = 40


def zipped_request():
    """Some 12 KB, which inflate to 4 MiB of rows that all lack their first value."""
    records = [{"c1": None, "c2": 2, "c3": 3, "c4": 4}] * ZIPPED_ROWS
    body = gzip.compress(json.dumps({"instances": records}).encode().ljust(4 * MIB))
    return request_headers(len(body), fields=["Content-Encoding: gzip", "Accept: application/x-npy"]) + body


def assert_answers_zipped_rows(answer):
    assert answer.status == 200, answer.body
    assert_allclose(answer.array(), NUMERIC.probabilities([[0.5, 2, 3, 4]] * ZIPPED_ROWS), atol=1e-6)


def is_idle(server):
    return server.metric("polylogit_queue_requests") == server.metric("polylogit_queue_bytes") == 0


def test_gzip_bodies_fill_the_queue_at_their_inflated_size(serve, tmp_path):
    server = serve(NUMERIC.save(tmp_path / "m.onnx"), max_queue="16MiB")
    request = zipped_request()
    with healthy(server), ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(ZIPPED_REQUESTS)]
        for wire in wires:
            wire.send(request)
        answers = [wire.read() for wire in wires]
        refused = [answer for answer in answers if answer.status == 503]
        # Four fit at once, and a few more may get in as those finish.
        assert ZIPPED_REQUESTS // 2 <= len(refused) < ZIPPED_REQUESTS
        for answer in answers:
            if answer.status == 503:
                assert "retry-after" in answer.headers
            else:
                assert_answers_zipped_rows(answer)

        wait_until(lambda: is_idle(server))
        with Wire(server) as wire:
            assert_answers_zipped_rows(wire.ask(request))


@pytest.mark.parametrize("leaving", ["reset", "close"])
def test_queued_work_is_dropped_when_its_client_has_gone(serve, tmp_path, leaving):
    server = serve(NUMERIC.save(tmp_path / "m.onnx"), max_queue="256MiB")
    request = zipped_request()
    assert is_idle(server)
    with healthy(server):
        with ExitStack() as stack:
            for _ in range(ZIPPED_REQUESTS):
                wire = stack.enter_context(Wire(server))
                if leaving == "reset":
                    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                wire.send(request)
            wait_until(lambda: server.metric("polylogit_queue_requests") >= 0.75 * ZIPPED_REQUESTS)
        with Wire(server) as patient:
            assert_answers_zipped_rows(patient.ask(request))
        wait_until(lambda: is_idle(server))
        worked = server.metric("polylogit_predictions_total") / ZIPPED_ROWS
        assert worked <= ZIPPED_REQUESTS // 2
        assert_serves(server, NUMERIC)


@pytest.mark.parametrize("column", ["note", "shade"], ids=["text", "category"])
def test_stacked_accents_are_cheap(serve, trained_file, column):
    server = serve(trained_file)
    record = {"size": 1, "shade": "red", "note": "red green"}
    # Normalising sorts accents by their class, and these 120 KB of them are in the worst order.
    accents = "\N{COMBINING ACUTE ACCENT}" * 30_000 + "\N{COMBINING GRAVE ACCENT BELOW}" * 30_000
    stacked = record | {column: f"red green z{accents}"}
    body = json.dumps({"instances": [stacked]}, ensure_ascii=False).encode()

    with healthy(server):
        server.http.post("/predict", content=body)  # this one may pay for starting a subprocess
        before = cpu_seconds(server)
        response = server.http.post("/predict", content=body)
        spent = cpu_seconds(server) - before
    assert spent < 0.5

    # With or without its accents, the last word is one that training never saw.
    plain = server.predict([record | {column: "red green z"}]).json()["probabilities"]
    assert response.json()["probabilities"] == plain
    if column == "note":
        expected = polylogit.Model.load(trained_file).predict_proba([record | {"note": "red green z"}])
        assert_allclose(plain, expected, atol=1e-6)


def test_thousands_of_gzip_members_do_not_hold_up_health_checks(serve, tmp_path):
    server = serve(NUMERIC.save(tmp_path / "m.onnx"))
    body = gzip.compress(b"") * 3000 + gzip.compress(json.dumps({"instances": [ROW]}).encode())
    with healthy(server), ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(60)]
        for wire in wires:
            wire.send(request_headers(len(body), fields=["Content-Encoding: gzip"]) + body)
        for wire in wires:
            assert_allclose(wire.read().json()["probabilities"], NUMERIC.probabilities([ROW]), atol=1e-6)
