"""Rows are placed by what they turn out to cost, and get the same answer wherever that is."""

import json
import socket
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polylogit.transforms.one_hot import Categorical
from tests.faults.watching import MIB, healthy
from tests.support import models
from tests.support.servers import wait_until
from tests.support.traffic import Wire, request_headers

NAMES = [f"k{place}" for place in range(8)]
MODEL = models.known([Categorical(name=name, levels=["a", "b"]) for name in NAMES], ["no", "yes"])
ROWS = 2000  # too many to take on trust, were all their categories unseen


@pytest.fixture
def server(serve, tmp_path):
    return serve(MODEL.save(tmp_path / "m.onnx"))


def usual_cells():
    return np.random.default_rng(0).choice(np.array(["a", "b"], object), (ROWS, len(NAMES)))


def expected(cells):
    return MODEL.probabilities(np.stack([cells == "a", cells == "b"], axis=2).reshape(len(cells), -1))


def as_records(cells):
    return {"instances": [dict(zip(NAMES, row, strict=True)) for row in cells]}


def as_columns(cells):
    return {"inputs": dict(zip(NAMES, cells.T.tolist(), strict=True))}


@pytest.mark.parametrize(("write", "key"), [(as_records, "predictions"), (as_columns, "outputs")])
def test_warnings_and_faults_name_their_rows_in_a_large_request(server, write, key):
    cells = usual_cells()
    unseen = [(0, 1), (777, 2), (ROWS - 1, 7)]
    for place in unseen:
        cells[place] = "new"
    reply = server.http.post("/v1/models/m:predict", json=write(cells)).json()
    assert_allclose(reply[key], expected(cells), atol=1e-6)
    assert [(each["row"], NAMES.index(each["column"])) for each in reply["warnings"]] == unseen

    cells[1500, 3] = 2.5
    refusal = server.http.post("/v1/models/m:predict", json=write(cells)).json()
    assert refusal["error"] == "row 1500, column 'k3': expected a string, got 2.5"


@pytest.mark.parametrize(("requests", "rows"), [(4, ROWS), (60, 200)], ids=["large", "many at once"])
def test_unseen_categories_do_not_hold_up_health_checks(server, requests, rows):
    cells = np.array([[f"new {row}"] * len(NAMES) for row in range(rows)], object)
    body = json.dumps(as_records(cells)).encode()
    with healthy(server), ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(requests)]
        for wire in wires:
            wire.send(request_headers(len(body)) + body)
        answers = [wire.read() for wire in wires]
    for answer in answers:
        reply = answer.json()
        assert_allclose(reply["probabilities"], expected(cells), atol=1e-6)
        assert len(reply["warnings"]) == cells.size


def test_stacked_accents_in_a_category_are_cheap_where_the_model_has_no_text(server):
    record = dict.fromkeys(NAMES, "a") | {"k0": "a" + "\u0301\u0316" * 200_000}
    body = json.dumps({"instances": [record]}, ensure_ascii=False).encode()
    with healthy(server):
        reply = server.http.post("/predict", content=body).json()
    assert_allclose(reply["probabilities"], expected(np.array([list(record.values())], object)), atol=1e-6)


def test_replies_that_warnings_make_large_take_buffer_space_too(serve, tmp_path):
    server = serve(MODEL.save(tmp_path / "m.onnx"), max_queue="1MiB")
    body = json.dumps({"instances": [["z"] * len(NAMES)] * 200}).encode()  # its reply has some 130 KB
    with ExitStack() as stack:
        for _ in range(10):
            wire = stack.enter_context(Wire(server))
            wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            wire.send((request_headers(len(body)) + body) * 40)  # more replies than the kernel will hold
        wait_until(lambda: server.metric("polylogit_requests_total", status="503"), 60)
        assert server.metric("polylogit_queue_bytes") < 1.25 * MIB
