"""The health watcher itself, which the other tests trust."""

import time

import pytest

from tests.faults.watching import healthy
from tests.support import models
from tests.support.servers import frozen

STALL_SECONDS = 0.6


def test_a_server_that_stalls_is_noticed(serve, tmp_path):
    server = serve(models.numeric().save(tmp_path / "m.onnx"))
    [worker] = server.processes()
    with pytest.raises(AssertionError, match="a health check took"), healthy(server), frozen(worker):
        time.sleep(STALL_SECONDS)
