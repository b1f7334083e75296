"""The health watcher itself, which the other tests trust."""

import time

import pytest

from tests.faults.watching import healthy
from tests.support import models


def test_a_server_that_stalls_is_noticed(serve, tmp_path):
    server = serve(models.numeric().save(tmp_path / "m.onnx"))
    [worker] = server.processes()
    with pytest.raises(AssertionError, match="a health check took"), healthy(server):
        worker.suspend()
        time.sleep(0.6)
        worker.resume()
