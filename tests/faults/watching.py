"""What the tests measure of a server from outside: its health checks, its memory and its answers."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

MIB = 1 << 20
HEALTH_SECONDS = 0.1
ROW = [1, 2, 3, 4]
WATCHER = Path(__file__).with_name("watcher.py")

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")
needs_prlimit = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's prlimit, to limit a running server"
)


@contextmanager
def healthy(server):
    """Throughout the block, /health/live must answer within 100 ms, beyond what the machine's load adds."""
    root, *children = server.processes()
    # Workers are forked, and so share its command line. No health check waits for a subprocess.
    workers = [root, *(child for child in children if child.cmdline() == root.cmdline())]
    line = [sys.executable, "-I", WATCHER, str(server.address[1]), *(str(worker.pid) for worker in workers)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert watcher.stdout.readline().strip() == "200"
            yield
            checks = json.loads(watcher.communicate(timeout=30)[0])
        finally:
            watcher.kill()
    assert {check["status"] for check in checks} == {200}
    worst = max(checks, key=lambda check: check["seconds"] - check["noise_seconds"])
    assert worst["seconds"] - worst["noise_seconds"] < HEALTH_SECONDS, (
        f"a health check took {worst['seconds']:.3f} s, "
        f"of which the machine's load explains {worst['noise_seconds']:.3f} s"
    )


def cpu_seconds(server):
    """Used so far by all of the server's processes. Unlike the clock, it does not depend on other load."""
    times = [process.cpu_times() for process in server.processes()]
    return sum(each.user + each.system for each in times)


def assert_serves(server, model):
    """A small request gets the right answer, from this model's file."""
    response = server.predict([ROW])
    assert response.status_code == 200, response.text
    assert response.headers["x-model-digest"] == model.digest
    assert_allclose(response.json()["probabilities"], model.probabilities([ROW]), atol=1e-6)
