"""Replies are bounded in size, and so is the memory of those that nobody has read."""

import select
import time
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polylogit.transforms.numeric import Numeric
from polylogit_service import Client
from tests.faults.watching import MIB, ROW, assert_serves, cpu_seconds, healthy, needs_proc
from tests.support import models
from tests.support.servers import Server, peak_mebibytes, wait_until
from tests.support.traffic import NPY, Answer, Wire, post_npy

WIDE = models.numeric(classes=1000)
LONG_LABELS = models.known(
    [Numeric(name=f"c{place + 1}", fill=0) for place in range(4)], [letter * 1000 for letter in "abcdefghij"]
)


def some_rows(count):
    return np.random.default_rng(count).normal(size=(count, 4)).round(3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    WIDE.save(folder / "wide.onnx")
    LONG_LABELS.save(folder / "long.onnx")
    return folder


@pytest.fixture(scope="module")
def limited(folder):
    with Server(folder, default_model="wide", max_reply="1MiB") as server:
        yield server


def assert_is_too_large(response):
    assert response.status_code == 413, f"it answered with {len(response.content)} bytes"
    assert "--max-reply" in response.json()["error"]


@needs_proc
def test_by_default_a_reply_of_twenty_million_objects_is_a_quick_413(serve, folder):
    server = serve(folder / "wide.onnx")
    # This comes first, since with no limit the request below takes gigabytes.
    assert server.http.get("/models/wide").json()["limits"].get("max_reply") == 256 * MIB
    assert_serves(server, WIDE)
    memory, seconds = peak_mebibytes(server), cpu_seconds(server)
    with healthy(server):
        assert_is_too_large(server.predict([ROW] * 20_000, top_k=1000))
    assert cpu_seconds(server) - seconds < 2  # which leaves room to start a subprocess
    assert peak_mebibytes(server) - memory < 50
    assert server.metric("polylogit_predictions_total") == 1

    best = server.predict([ROW] * 20_000, top_k=1).json()["top"]
    expected = [WIDE.probabilities([ROW]).max()] * 20_000
    assert_allclose([each["probability"] for [each] in best], expected, atol=1e-6)


def as_instances(rows):
    return {"instances": rows.tolist()}


def as_tensor(rows):
    return {"inputs": [{"name": "features", "datatype": "FP32", "shape": rows.shape, "data": rows.tolist()}]}


def read_top(response):
    ranked = response.json()["top"]
    return [[each["probability"] for each in sorted(row, key=lambda each: each["label"])] for row in ranked]


def read_tensor(response):
    output = response.json()["outputs"][0]
    return np.reshape(output["data"], output["shape"])


def read_npy(response):
    return Answer(response.status_code, {}, response.content).array()


def read_csv(response):
    return np.loadtxt(response.text.splitlines(), delimiter=",")


def read_key(key):
    return lambda response: response.json()[key]


# The model, the path, the type to accept, how to write the rows, and how to read their probabilities.
FORMS = {
    "JSON": (WIDE, "/predict", "*/*", as_instances, read_key("probabilities")),
    "top_k": (WIDE, "/predict?top_k=1000", "*/*", as_instances, read_top),
    "long labels": (LONG_LABELS, "/models/long/predict?top_k=10", "*/*", as_instances, read_top),
    "npy": (WIDE, "/predict", NPY, as_instances, read_npy),
    "V1": (WIDE, "/v1/models/wide:predict", "*/*", as_instances, read_key("predictions")),
    "V2": (WIDE, "/v2/models/wide/infer", "*/*", as_tensor, read_tensor),
    "CSV": (WIDE, "/invocations", "text/csv", as_instances, read_csv),
}


@pytest.mark.parametrize(("model", "path", "accept", "write", "read"), FORMS.values(), ids=FORMS)
def test_no_reply_is_over_the_limit_and_none_far_under_it_is_refused(
    limited, model, path, accept, write, read
):
    with healthy(limited):
        largest = 0
        for count in (4, 8, 16, 32, 64, 128, 256, 512):
            rows = some_rows(count)
            response = limited.http.post(path, json=write(rows), headers={"Accept": accept})
            if response.status_code != 200:
                break
            largest = len(response.content)
            assert largest <= MIB
            assert_allclose(read(response), model.probabilities(rows), atol=1e-6)
        assert_is_too_large(response)
        assert largest > MIB / 8


def test_the_client_splits_its_rows_so_that_each_reply_fits(limited):
    assert limited.http.get("/models/wide").json()["limits"].get("max_reply") == MIB
    rows = some_rows(1000)
    expected = WIDE.probabilities(rows)
    refused = limited.metric("polylogit_requests_total", status="413")
    with healthy(limited), Client(limited.url) as client:
        assert_allclose(client.predict_proba(rows), expected, atol=1e-6)
        assert client.predict(rows).tolist() == expected.argmax(axis=1).tolist()
    assert limited.metric("polylogit_requests_total", status="413") == refused


def has_something_to_read(wire):
    return bool(select.select([wire.socket], [], [], 0)[0])


@needs_proc
def test_40_slow_readers_grow_a_worker_by_a_bounded_amount(serve, folder):
    server = serve(folder / "wide.onnx", max_queue="16MiB")
    rows = some_rows(2500)  # a reply of 10 MB, of which the kernel holds 4 at most
    request, expected = post_npy(rows), WIDE.probabilities(rows)
    with Wire(server) as wire:
        assert wire.ask(request).status == 200
    before = peak_mebibytes(server)

    with healthy(server), ExitStack() as stack:
        readers = [stack.enter_context(Wire(server)) for _ in range(40)]
        for reader in readers:
            reader.send(request)
        wait_until(lambda: all(map(has_something_to_read, readers)), 30)
        assert_serves(server, WIDE)
        assert peak_mebibytes(server) - before < 100  # all of the replies together are 380

        statuses = set()
        for reader in readers:
            answer = reader.read()
            statuses.add(answer.status)
            if answer.status == 200:
                assert_allclose(answer.array(), expected, atol=1e-6)
            else:
                assert "retry-after" in answer.headers
        assert statuses == {200, 503}

        with Wire(server) as wire:
            assert_allclose(wire.ask(request).array(), expected, atol=1e-6)


@pytest.fixture(scope="module")
def impatient(folder):
    with Server(folder / "wide.onnx", keep_alive=1, read_timeout=1, max_queue="16MiB") as server:
        yield server


def is_connected(server, wire):
    own_port = wire.socket.getsockname()[1]
    connections = server.processes()[0].net_connections("tcp")
    return any(connection.raddr and connection.raddr.port == own_port for connection in connections)


def test_a_reader_that_makes_no_progress_is_cut_off_and_its_buffer_space_is_freed(impatient):
    rows = some_rows(6000)  # a reply of 24 MB, which fills the queue by itself
    with healthy(impatient):
        with Wire(impatient) as stalled:
            stalled.send(post_npy(rows))
            wait_until(lambda: has_something_to_read(stalled))
            assert is_connected(impatient, stalled)
            wait_until(lambda: not is_connected(impatient, stalled), 5)
        with Wire(impatient) as wire:
            answer = wire.ask(post_npy(rows))
    assert answer.status == 200, answer.body
    assert_allclose(answer.array(), WIDE.probabilities(rows), atol=1e-6)


def test_a_reader_that_keeps_making_progress_is_not_cut_off(impatient):
    rows = some_rows(8000)  # a reply of 32 MB, read in some three seconds
    with healthy(impatient), Wire(impatient) as wire, wire.socket.makefile("rb") as incoming:
        wire.send(post_npy(rows))
        assert incoming.readline().split()[1] == b"200"
        fields = dict(line.lower().split(b":", 1) for line in iter(incoming.readline, b"\r\n"))
        length = int(fields[b"content-length"])
        body = bytearray()
        while len(body) < length:
            piece = incoming.read(min(MIB, length - len(body)))
            assert piece, f"cut off after {len(body)} of {length} bytes"
            body += piece
            time.sleep(0.1)  # a slow reader, of 10 MiB a second
    assert_allclose(Answer(200, {}, body).array(), WIDE.probabilities(rows), atol=1e-6)


def test_rows_that_are_answered_in_blocks_keep_their_order(serve, folder):
    server = serve(folder / "wide.onnx")
    rows = some_rows(5000)  # five million probabilities
    expected = WIDE.probabilities(rows)
    best = [each for [each] in server.predict(rows.tolist(), top_k=1).json()["top"]]
    assert [each["label"] for each in best] == expected.argmax(axis=1).tolist()
    assert_allclose([each["probability"] for each in best], expected.max(axis=1), atol=1e-6)

    rows[4321] = 3e38
    assert server.predict(rows.tolist(), top_k=1).json()["error"].startswith("row 4321")


def test_one_reader_of_an_outsize_reply_shuts_nobody_out(serve, folder):
    server = serve(folder / "wide.onnx", max_queue="16MiB")
    with healthy(server), Wire(server) as stalled, Wire(server) as other:
        stalled.send(post_npy(some_rows(6000)))  # a reply of 24 MB
        wait_until(lambda: has_something_to_read(stalled))
        rows = some_rows(500)  # and of 2 MB
        assert_allclose(other.ask(post_npy(rows)).array(), WIDE.probabilities(rows), atol=1e-6)
        assert other.ask(post_npy(some_rows(6000))).status == 503
        heavy = {"c1": 1, "c2": 2, "c3": 3, "c4": 4, "history": [{"a": []}] * 250_000}
        assert server.predict([heavy], top_k=1).status_code == 200
