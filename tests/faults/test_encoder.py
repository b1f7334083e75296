"""A pretrained encoder takes milliseconds a text, and a request may hold thousands."""

import time

import pytest

from polylogit import train
from tests.faults.watching import cpu_seconds, healthy
from tests.integration.servers import wait_until
from tests.integration.traffic import Wire, post
from tests.pretrained.encoders import downloaded_minilm, queries


@pytest.fixture(scope="module")
def router_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("router") / "router.onnx"
    train(queries(60), "topic", encoder=downloaded_minilm(), text="text").save(path)
    return path


def request_of(rows):
    return post(
        [[f"please tell me where my new card is, as I ordered it on day {row}"] for row in range(rows)]
    )


def is_resting(server):
    before = cpu_seconds(server)
    time.sleep(0.5)
    return cpu_seconds(server) - before < 0.1


@pytest.mark.parametrize("rows", [1_500, 60_000], ids=["slow thread", "helper"])
def test_a_long_job_holds_up_no_other_and_ends_when_its_client_leaves(serve, router_file, rows):
    server = serve(router_file, max_rows=rows)
    request = request_of(rows)
    with healthy(server), Wire(server) as wire:
        wire.send(request)
        wait_until(lambda: server.metric("polylogit_queue_requests"))
        for _ in range(10):
            assert server.predict([["my card is blocked"]]).json()["labels"] == ["card"]
        assert server.metric("polylogit_queue_requests") == 1
    wait_until(lambda: is_resting(server), seconds=15)
    assert server.metric("polylogit_predictions_total") < rows
    assert server.predict([["a refund, please"]]).json()["labels"] == ["refund"]
    assert not server.events("helper process failed")
