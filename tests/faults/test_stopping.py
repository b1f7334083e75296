"""Ctrl-C, which a terminal sends to every process in the server's group."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest
from numpy.testing import assert_allclose

from tests.faults.test_work import Network
from tests.faults.watching import ROW, cpu_seconds
from tests.support import models
from tests.support.servers import has_ended, wait_until
from tests.support.traffic import Wire, post, post_npy

MODEL = models.numeric()


@pytest.mark.parametrize("workers", [1, 2])
def test_one_ctrl_c_drains_and_a_second_ends_everything(serve, tmp_path, workers):
    server = serve(MODEL.save(tmp_path / "m.onnx"), workers=workers, own_group=True)
    request = post([ROW])
    with Wire(server) as finishing, Wire(server) as held:
        # A heavy request first, so that there is a subprocess to end too.
        records = [{"c1": None, "c2": 2, "c3": 3, "c4": 4}] * 50_000
        assert len(held.ask(post(records)).json()["labels"]) == 50_000
        finishing.send(request[:-5])
        held.send(request[:-5])
        wait_until(lambda: server.metric("polylogit_queue_requests") == 2)
        processes = server.processes()
        try:
            os.killpg(server.process.pid, signal.SIGINT)
            wait_until(lambda: len(server.events("draining")) == workers)
            time.sleep(0.5)  # the time in which a server that did not drain would have ended
            answer = finishing.ask(request[-5:])
            assert_allclose(answer.json()["probabilities"], MODEL.probabilities([ROW]), atol=1e-6)
            assert server.process.poll() is None, "the first Ctrl-C did not wait for the held request"

            os.killpg(server.process.pid, signal.SIGINT)
            wait_until(lambda: all(map(has_ended, processes)), 4)  # the drain itself would last for 20
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.parametrize(("workers", "write"), [(1, post_npy), (2, post)], ids=["thread", "subprocess"])
def test_a_second_ctrl_c_does_not_wait_for_a_long_job(serve, tmp_path, workers, write):
    server = serve(Network().save(tmp_path / "m.onnx"), workers=workers, own_group=True, max_rows=10**6)
    idle = cpu_seconds(server)
    with Wire(server) as wire:
        wire.send(write([ROW] * 500_000))  # half a minute's work
        wait_until(lambda: cpu_seconds(server) > idle + 3)
        processes = server.processes()
        try:
            os.killpg(server.process.pid, signal.SIGINT)
            wait_until(lambda: len(server.events("draining")) == workers)
            os.killpg(server.process.pid, signal.SIGINT)
            wait_until(lambda: all(map(has_ended, processes)), 4)
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    assert "Traceback" not in server.log
