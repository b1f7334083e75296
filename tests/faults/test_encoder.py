"""A pretrained encoder takes milliseconds a text, and a request may hold thousands."""

import os
import time
from contextlib import ExitStack

import pytest

from polylogit import train
from polylogit_service.engine.threads import RECOUNT_SECONDS
from tests.faults.watching import cpu_seconds, healthy, needs_proc
from tests.support.servers import wait_until
from tests.support.text_encoders import downloaded_minilm, queries
from tests.support.traffic import Wire, post

pytestmark = needs_proc


@pytest.fixture(autouse=True)
def two_cores():
    """With many more, these jobs would not be long."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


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
    time.sleep(0.5)  # the interval over which its use of the CPU is measured
    return cpu_seconds(server) - before < 0.1


@pytest.mark.parametrize("rows", [1_500, 60_000], ids=["slow thread", "subprocess"])
def test_a_long_job_holds_up_no_other_and_ends_when_its_client_leaves(serve, router_file, rows):
    server = serve(router_file, max_rows=rows)
    request = request_of(rows)
    with healthy(server), Wire(server) as wire:
        wire.send(request)
        wait_until(lambda: server.metric("polylogit_queue_requests"))
        for _ in range(10):
            ticket = {"text": "my card is blocked", "never read": "x" * 20_000}
            assert server.predict([ticket]).json()["labels"] == ["card"]
        assert server.metric("polylogit_queue_requests") == 1
    wait_until(lambda: is_resting(server), seconds=15)
    assert server.metric("polylogit_predictions_total") < rows
    assert server.predict([["a refund, please"]]).json()["labels"] == ["refund"]
    assert not server.events("subprocess failed")


def test_minutes_of_waiting_work_get_a_refusal_and_short_requests_go_on(serve, router_file):
    server = serve(router_file)
    request = request_of(600)
    with ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(Wire(server)).send(request)
        wait_until(lambda: server.metric("polylogit_requests_total", status="503") > 50)
        assert server.predict([["my card is blocked"]]).json()["labels"] == ["card"]
    # The work of clients that have gone is no longer counted, although the one before it is still under way.
    wait_until(lambda: server.metric("polylogit_queue_requests") == 0)
    time.sleep(2 * RECOUNT_SECONDS)  # a full queue is recounted only so often
    with Wire(server) as wire:
        assert wire.ask(request).status == 200
